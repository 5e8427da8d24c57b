"""Linear maps of tables on the CPU, where torch's own way is slow."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyg_hep.ops.backend import is_plain_backward, use_kernel

__all__ = ["in_cpu_autocast", "large_linears", "linear", "on_padded_rows"]

_LEAST_PADDING_STEP = 64


def in_cpu_autocast(x: Tensor) -> bool:
    """Whether torch would hand a product of `x` to oneDNN, in half precision."""
    eager = not torch.compiler.is_compiling() and use_kernel(x)
    return eager and torch.is_autocast_enabled("cpu") and x.dtype != torch.float64


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`x @ weight.T + bias`."""
    return on_padded_rows(lambda rows: torch.nn.functional.linear(rows, weight, bias), x)


def on_padded_rows(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """`function(x)`, for a function whose results do not change if rows of zeros follow.

    oneDNN compiles a kernel for each shape, which takes longer than the product, and every batch of
    events has new shapes. So in autocast the rows are padded to one of four sizes in each octave.
    """
    if x.dim() != 2 or not in_cpu_autocast(x):
        return function(x)
    rows = len(x)
    padding = -rows % max(1 << max(rows.bit_length() - 3, 0), _LEAST_PADDING_STEP)
    if not padding:
        return function(x)
    out = function(_Resize.apply(x, rows + padding, torch.get_autocast_dtype("cpu")))
    return _Resize.apply(out, rows, out.dtype)


class _Resize(torch.autograd.Function):
    """Cuts a table, or pads it with zeros, and casts it, all in one copy at the most."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, rows: int, dtype: torch.dtype) -> Tensor:
        ctx.original = len(x), x.dtype
        if rows <= len(x):
            return x.detach()[:rows].to(dtype)
        out = x.new_empty(rows, x.size(1), dtype=dtype)
        out[: len(x)], out[len(x) :] = x, 0
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return _Resize.apply(grad, *ctx.original), None, None


def large_linears(
    x: Tensor, weights: Sequence[Tensor], biases: Sequence[Tensor]
) -> Sequence[Tensor]:
    """`x @ weight.T + bias` for each pair.

    On a large table a third of the time would go to page faults. NumPy asks for huge pages and
    torch does not, so the results live in NumPy's memory, and the input's gradient is summed in
    place.
    """
    plain = x.dtype == torch.float32 and x.dim() == 2 and not torch.is_autocast_enabled("cpu")
    if plain and use_kernel(x) and not torch.compiler.is_compiling():
        return _Linears.apply(x, *weights, *biases)
    return [torch.nn.functional.linear(x, *pair) for pair in zip(weights, biases, strict=True)]


def _empty(*shape: int) -> Tensor:
    return torch.from_numpy(np.empty(shape, np.float32))


class _Linears(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, *parameters: Tensor) -> tuple[Tensor, ...]:
        weights, biases = parameters[: len(parameters) // 2], parameters[len(parameters) // 2 :]
        ctx.save_for_backward(x, *weights)
        pairs = zip(weights, biases, strict=True)
        return tuple(torch.addmm(b, x, w.T, out=_empty(len(x), len(w))) for w, b in pairs)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (x, *weights), total = ctx.saved_tensors, None
        for grad, weight in zip(grads, weights, strict=True) if ctx.needs_input_grad[0] else ():
            if total is not None:
                total = total.addmm_(grad, weight)
            else:  # a second derivative cannot go through `out`
                total = torch.mm(
                    grad, weight, out=_empty(*x.shape) if is_plain_backward(grad) else None
                )
        return total, *(grad.T @ x for grad in grads), *(grad.sum(dim=0) for grad in grads)
