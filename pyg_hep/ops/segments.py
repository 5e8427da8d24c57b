"""Reductions over the rows that share an index, and look-ups by index."""

from typing import Any

import torch
from torch import Tensor

from pyg_hep.ops.backend import as_array, kernel_op, use_kernel
from pyg_hep.ops.kernels import segments as kernels
from pyg_hep.translatable import translatable

__all__ = [
    "look_up",
    "order_by",
    "segment_max",
    "segment_mean",
    "segment_softmax",
    "segment_sum",
    "stable_order",
]

# Sums over many rows overflow or stall in these.
_HALVES = torch.float16, torch.bfloat16


def segment_sum(rows: Tensor, index: Tensor, count: int) -> Tensor:
    """The sum of the `rows` (N, ...) that have each `index` (N,) below `count`."""
    if rows.dtype in _HALVES:
        return segment_sum(rows.float(), index, count).to(rows.dtype)
    if _suits_kernel(rows):
        return _sum_op(rows, index, count, False)
    return add_rows(rows, index, count)


@translatable
def add_rows(rows: Tensor, index: Tensor, count: int) -> Tensor:
    """The definition of `segment_sum`."""
    return rows.new_zeros(count, *rows.shape[1:]).scatter_add(0, _spread(index, rows), rows)


def segment_mean(rows: Tensor, index: Tensor, count: int) -> Tensor:
    """Like `segment_sum`, but the mean. It is zero where there is no row."""
    if rows.dtype in _HALVES:
        return segment_mean(rows.float(), index, count).to(rows.dtype)
    if _suits_kernel(rows):
        return _sum_op(rows, index, count, True)
    return segment_sum(rows, index, count) / _sizes(index, count, rows)


def segment_max(rows: Tensor, index: Tensor, count: int) -> Tensor:
    """Like `segment_sum`, but the maximum. It is minus infinity where there is no row."""
    lowest = rows.new_full((count, *rows.shape[1:]), -torch.inf)
    return lowest.scatter_reduce(0, _spread(index, rows), rows, "amax")


def segment_softmax(logits: Tensor, index: Tensor, count: int) -> Tensor:
    """A softmax over the rows of each `index`."""
    if logits.dtype in _HALVES:
        return segment_softmax(logits.float(), index, count).to(logits.dtype)
    largest = segment_max(logits.detach(), index, count).index_select(0, index)
    weight = (logits - largest).exp()
    return weight / segment_sum(weight, index, count).index_select(0, index)


@translatable
def look_up(table: Tensor, index: Tensor) -> Tensor:
    """`table[index]` for a table (K,), but faster."""
    return table.index_select(0, index.flatten()).view_as(index)


@translatable
def stable_order(keys: Tensor, descending: bool = False) -> Tensor:
    """The rows of `keys` (N,) in order, with equal ones as they came."""
    return keys.argsort(descending=descending, stable=True)


def order_by(*keys: Tensor) -> Tensor:
    """The rows in the order of the first key (N,), then of the second, and so on."""
    order = stable_order(keys[-1])
    for key in reversed(keys[:-1]):
        order = look_up(order, stable_order(look_up(key, order)))
    return order


def _suits_kernel(rows: Tensor) -> bool:
    return rows.dim() == 2 and rows.dtype in (torch.float32, torch.float64) and use_kernel(rows)


def _spread(index: Tensor, rows: Tensor) -> Tensor:
    return index.view(-1, *[1] * (rows.dim() - 1)).expand_as(rows)


def _sizes(index: Tensor, count: int, like: Tensor) -> Tensor:
    """The rows of each index, at least 1, in a shape that divides `like`."""
    sizes = segment_sum(torch.ones_like(index), index, count).clamp(min=1)
    return sizes.view(-1, *[1] * (like.dim() - 1))


def _sum(rows: Tensor, index: Tensor, count: int, mean: bool) -> Tensor:
    if index.dim() != 1 or index.size(0) != rows.size(0):
        raise ValueError(f"expected {len(rows)} indices, one per row, got {tuple(index.shape)}")
    return torch.from_numpy(kernels.add_rows(as_array(rows), as_array(index), count, mean))


def _fake_sum(rows: Tensor, _index: Tensor, count: int, _mean: bool) -> Tensor:
    return rows.new_empty(count, rows.size(1))


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _rows, index, _count, mean = inputs
    ctx.save_for_backward(index)
    ctx.mean = mean


def _differentiate(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (index,) = ctx.saved_tensors
    grad = grad / _sizes(index, grad.size(0), grad) if ctx.mean else grad
    return grad.index_select(0, index), None, None, None


_sum_op = kernel_op("segment_sum", _sum, _fake_sum, _save, _differentiate)
