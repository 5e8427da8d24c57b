"""Runs several small layers in turn, in one pass over the rows."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from pyg_hep.ops.backend import as_array, is_hooked, use_eager_kernel
from pyg_hep.ops.kernels import dense as kernels
from pyg_hep.ops.linear import Linear

__all__ = ["in_turn"]

# The kernel has one thread. On more rows than this, torch gains from having several.
_MANY_ROWS = 1024
_MOST_STEPS = 6
_NO_TABLE = np.empty((0, 0), np.float32)
_NO_BIAS = np.empty(0, np.float32)
_NO_STEP = _NO_TABLE, _NO_BIAS


def in_turn(x: Tensor, *steps: nn.Module | Tensor) -> Tensor:
    """Take the table `x` through each step. A layer is called, and a tensor is added.

    If no gradient is recorded, a kernel runs plain linear layers, layer norms and SiLUs.
    """
    if _suits_kernel(x):
        described: list[Any] = [_for_kernel(step, x) for step in _unpacked(steps)]
        if 0 < len(described) <= _MOST_STEPS and all(described):
            kinds, arrays = zip(*described, strict=True)
            # With always as many arrays, the kernel is compiled only once.
            tables, biases = zip(*arrays, *[_NO_STEP] * (_MOST_STEPS - len(kinds)), strict=True)
            return torch.from_numpy(kernels.run_steps(as_array(x), np.array(kinds), tables, biases))
    for step in steps:
        x = step + x if isinstance(step, Tensor) else step(x)
    return x


def _suits_kernel(x: Tensor) -> bool:
    if torch.is_grad_enabled() or not use_eager_kernel(x) or torch.is_autocast_enabled("cpu"):
        return False
    return x.dim() == 2 and (x.size(0) <= _MANY_ROWS or torch.get_num_threads() == 1)


def _unpacked(steps: Iterable[nn.Module | Tensor]) -> Iterator[nn.Module | Tensor]:
    for step in steps:
        if type(step) is nn.Sequential and not is_hooked(step):
            yield from step
        else:
            yield step


def _for_kernel(step: nn.Module | Tensor, x: Tensor) -> tuple[int, tuple[NDArray, NDArray]] | None:
    """The step's kind, and its table and bias, or None if the kernel would not do the same."""
    if isinstance(step, Tensor):
        whole = step.dtype == x.dtype and step.dim() == 2 and step.size(0) == x.size(0)
        return (kernels.ADD, (as_array(step), _NO_BIAS)) if whole else None
    if is_hooked(step):
        return None
    if type(step) is nn.SiLU:
        return kernels.SILU, _NO_STEP
    # Reading `_parameters` spares a slow lookup, which counts on one event.
    weight = step._parameters.get("weight")
    bias = step._parameters.get("bias")
    if weight is None or weight.dtype != x.dtype:
        return None
    if type(step) is Linear:
        shift = np.zeros(weight.size(0), np.float32) if bias is None else as_array(bias)
        return kernels.LINEAR, (as_array(weight), shift)
    if type(step) is nn.LayerNorm and step.eps == kernels.NORM_EPSILON and bias is not None:
        return kernels.NORM, (as_array(weight)[None], as_array(bias))
    return None
