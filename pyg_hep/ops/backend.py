"""Chooses between an op's CPU kernel and its plain-torch definition."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

__all__ = ["at_least_float32", "plain_torch", "use_kernel"]

_kernels_enabled = True


@contextmanager
def plain_torch() -> Iterator[None]:
    """Run every op's plain-torch definition, in all threads. Second derivatives need it."""
    global _kernels_enabled
    previous, _kernels_enabled = _kernels_enabled, False
    try:
        yield
    finally:
        _kernels_enabled = previous


def use_kernel(tensor: Tensor) -> bool:
    """Whether a kernel may process `tensor`. An exported graph could not call one."""
    exporting = torch.jit.is_tracing() or torch.compiler.is_exporting()
    return _kernels_enabled and tensor.is_cpu and not exporting


def at_least_float32(tensor: Tensor) -> Tensor:
    """Widen integers and half precision to float32, and keep float64."""
    return tensor if tensor.dtype in (torch.float32, torch.float64) else tensor.float()
