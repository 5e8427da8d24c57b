"""Linear maps of tables on the CPU, where torch's own way is slow."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pyg_hep.ops.backend import is_plain_backward, use_kernel

__all__ = ["Linear", "empty_table", "in_cpu_autocast", "large_linears", "linear", "on_padded_rows"]

_LEAST_PADDING_STEP = 64
_HUGE_NUMBERS = 1 << 20
_LINE_NUMBERS = 16


def in_cpu_autocast(x: Tensor) -> bool:
    """Whether torch would hand a product of `x` to oneDNN, in half precision."""
    if not torch.is_autocast_enabled("cpu") or torch.compiler.is_compiling():
        return False
    return use_kernel(x) and x.dtype != torch.float64


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`x @ weight.T + bias`."""
    if not in_cpu_autocast(x):
        return torch.nn.functional.linear(x, weight, bias)
    return on_padded_rows(lambda rows: torch.nn.functional.linear(rows, weight, bias), x)


class Linear(nn.Linear):
    """torch's layer, but fast in CPU autocast although the number of rows keeps changing."""

    def forward(self, x: Tensor) -> Tensor:
        """`x @ weight.T + bias`."""
        return linear(x, self.weight, self.bias)


def on_padded_rows(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """`function(x)`, for a function whose results do not change if rows of zeros follow.

    oneDNN compiles a kernel for each shape, which takes longer than the product, and every batch of
    events has new shapes. So in autocast the rows are padded to one of four sizes in each octave,
    and `function` gets them in half precision.
    """
    if x.dim() != 2 or not in_cpu_autocast(x):
        return function(x)
    rows = len(x)
    dtype = torch.get_autocast_dtype("cpu")
    quarter_octave = 1 << max(rows.bit_length() - 3, 0)
    padding = -rows % max(quarter_octave, _LEAST_PADDING_STEP)
    if not padding:
        return function(x.to(dtype))
    out = function(_Resize.apply(x, rows + padding, dtype))
    return _Resize.apply(out, rows, out.dtype)


class _Resize(torch.autograd.Function):
    """Cuts a table, or pads it with zeros, and casts it, all in one copy at the most."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, rows: int, dtype: torch.dtype) -> Tensor:
        ctx.rows = len(x)
        ctx.dtype = x.dtype
        if rows <= len(x):
            # Detached last, since torch forbids changing a view from here in place.
            return x[:rows].detach().to(dtype)
        out = x.new_empty(rows, *x.shape[1:], dtype=dtype)
        out[: len(x)] = x
        out[len(x) :] = 0
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return _Resize.apply(grad, ctx.rows, ctx.dtype), None, None


def large_linears(
    x: Tensor, weights: Sequence[Tensor], biases: Sequence[Tensor]
) -> Sequence[Tensor]:
    """`x @ weight.T + bias` for each pair.

    On a large table a third of the time would go to page faults. So the results live in NumPy's
    memory, and the input's gradient is summed in place.
    """
    plain = x.dtype == torch.float32 and x.dim() == 2 and not torch.is_autocast_enabled("cpu")
    if plain and use_kernel(x) and not torch.compiler.is_compiling():
        return _Linears.apply(x, *weights, *biases)
    return [torch.nn.functional.linear(x, *pair) for pair in zip(weights, biases, strict=True)]


def empty_table(like: Tensor, *shape: int) -> Tensor:
    """Room for float32 numbers on the CPU. It starts on a cache line, which no vector crosses."""
    count = math.prod(shape)
    if count < _HUGE_NUMBERS:
        return like.new_empty(shape)
    room = np.empty(count + _LINE_NUMBERS, np.float32)  # unlike torch, NumPy asks for huge pages
    first = -room.ctypes.data // room.itemsize % _LINE_NUMBERS
    return torch.from_numpy(room[first : first + count].reshape(shape))


class _Linears(torch.autograd.Function):
    """Takes `x`, then all weights, then all biases."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, *parameters: Tensor) -> tuple[Tensor, ...]:
        count = len(parameters) // 2
        weights = parameters[:count]
        biases = parameters[count:]
        ctx.save_for_backward(x, *weights)
        return tuple(
            torch.addmm(bias, x, weight.T, out=empty_table(x, len(x), len(weight)))
            for weight, bias in zip(weights, biases, strict=True)
        )

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        x, *weights = ctx.saved_tensors
        x_needs_grad, *parameter_needs_grad = ctx.needs_input_grad
        d_x = _input_gradient(grads, weights) if x_needs_grad else None
        d_weights = [
            grad.T @ x if parameter_needs_grad[n] else None for n, grad in enumerate(grads)
        ]
        d_biases = [grad.sum(dim=0) for grad in grads]
        return d_x, *d_weights, *d_biases


def _input_gradient(grads: Sequence[Tensor], weights: Sequence[Tensor]) -> Tensor:
    """The sum of each `grad @ weight`. Only a plain backward pass may write it in place."""
    in_place = all(map(is_plain_backward, grads))
    out = empty_table(grads[0], len(grads[0]), weights[0].size(1)) if in_place else None
    total = torch.mm(grads[0], weights[0], out=out)
    for grad, weight in zip(grads[1:], weights[1:], strict=True):
        total = total.addmm_(grad, weight) if in_place else total + grad @ weight
    return total
