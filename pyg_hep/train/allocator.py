"""Keeps freed memory in the process while it trains.

A step frees all its activations, and glibc would hand them back to the system. The next step would
then spend a sixth of its time on page faults.
"""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

__all__ = ["freed_memory_kept"]

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # as in glibc's malloc.h
# Left alone, glibc raises its thresholds up to these by itself.
_USUAL_MMAP_BYTES, _USUAL_TRIM_BYTES = 32 << 20, 64 << 20
_KEPT_BYTES = 1 << 30


@contextmanager
def freed_memory_kept() -> Iterator[None]:
    """With any other C library this does nothing."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    glibc = ctypes.CDLL(None)
    glibc.mallopt(_MMAP_THRESHOLD, _USUAL_MMAP_BYTES)
    glibc.mallopt(_TRIM_THRESHOLD, _KEPT_BYTES)
    try:
        yield
    finally:
        glibc.mallopt(_TRIM_THRESHOLD, _USUAL_TRIM_BYTES)
        glibc.malloc_trim(0)
