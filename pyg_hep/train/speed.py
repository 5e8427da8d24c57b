"""Settings of the whole process that make training faster, and are undone afterwards."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import torch

__all__ = ["freed_memory_kept", "tensor_cores_allowed"]

# The numbers of two settings in glibc's malloc.h.
_TRIM_THRESHOLD = -1
_MMAP_THRESHOLD = -3
# Left alone, glibc raises its thresholds up to these by itself.
_USUAL_MMAP_BYTES = 32 << 20
_USUAL_TRIM_BYTES = 64 << 20
_KEPT_BYTES = 1 << 30


@contextmanager
def freed_memory_kept() -> Iterator[None]:
    """Keep freed memory in the process. With a C library other than glibc, do nothing.

    A step frees all its activations, and glibc would hand them back to the system. The next step
    would then spend a sixth of its time on page faults.
    """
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


@contextmanager
def tensor_cores_allowed() -> Iterator[None]:
    """Let a GPU multiply in TensorFloat-32, which is precise enough to train with."""
    matmul = torch.backends.cuda.matmul
    with ExitStack() as stack:
        # Torch raises if the caller has made a choice through its newer setting, which then holds.
        with suppress(RuntimeError):
            stack.callback(setattr, matmul, "allow_tf32", matmul.allow_tf32)
            matmul.allow_tf32 = True
        yield
