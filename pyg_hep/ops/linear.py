"""Several linear maps of one large table, on the CPU.

At this size a third of the time would go to page faults. NumPy asks for huge pages and torch does
not, so the results live in NumPy's memory, and the input's gradient is summed in place.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyg_hep.ops.backend import use_kernel

__all__ = ["large_linears"]


def large_linears(
    x: Tensor, weights: Sequence[Tensor], biases: Sequence[Tensor]
) -> Sequence[Tensor]:
    """`x @ weight.T + bias` for each pair."""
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
                    grad, weight, out=None if torch.is_grad_enabled() else _empty(*x.shape)
                )
        return total, *(grad.T @ x for grad in grads), *(grad.sum(dim=0) for grad in grads)
