"""A setting of the whole process that makes long jobs faster, and is undone afterwards."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

__all__ = ["freed_memory_kept"]

# The numbers of three settings in glibc's malloc.h.
_TRIM_THRESHOLD = -1
_MMAP_THRESHOLD = -3
_MMAP_MAX = -4
# Left alone, glibc raises its thresholds up to these by itself.
_USUAL_MMAP_BYTES = 32 << 20
_USUAL_TRIM_BYTES = 64 << 20
_USUAL_MAPPINGS = 65536
_KEPT_BYTES = (1 << 31) - 1


@contextmanager
def freed_memory_kept() -> Iterator[None]:
    """Keep freed memory in the process. With a C library other than glibc, do nothing.

    A batch frees all its activations, and glibc would hand them back to the system. The next batch
    would then spend up to half of its time on page faults.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    glibc = ctypes.CDLL(None)
    glibc.mallopt(_MMAP_THRESHOLD, _USUAL_MMAP_BYTES)
    glibc.mallopt(_MMAP_MAX, 0)  # or each larger block would still be mapped anew
    glibc.mallopt(_TRIM_THRESHOLD, _KEPT_BYTES)
    try:
        yield
    finally:
        glibc.mallopt(_MMAP_MAX, _USUAL_MAPPINGS)
        glibc.mallopt(_TRIM_THRESHOLD, _USUAL_TRIM_BYTES)
        glibc.malloc_trim(0)
