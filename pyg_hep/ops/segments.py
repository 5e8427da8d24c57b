"""Reductions over the rows that share an index, and look-ups by index."""

import math
from typing import Any

import torch
from torch import Tensor

from pyg_hep.ops.backend import as_array, kernel_op, use_kernel
from pyg_hep.ops.kernels import segments as kernels

__all__ = [
    "look_up",
    "segment_max",
    "segment_mean",
    "segment_softmax",
    "segment_sum",
    "side_by_side",
    "stable_order",
]

# ONNX Runtime scatters number by number, so from this width on a gather is faster.
_WIDE_ROW = 32
# Sums over many rows overflow or stall in these.
_HALVES = torch.float16, torch.bfloat16


def segment_sum(rows: Tensor, index: Tensor, count: int) -> Tensor:
    """The sum of the `rows` (N, ...) that have each `index` (N,) below `count`."""
    if rows.dtype in _HALVES:
        return segment_sum(rows.float(), index, count).to(rows.dtype)
    if _suits_kernel(rows):
        return _sum_op(rows, index, count, False)
    if torch.compiler.is_exporting() and math.prod(rows.shape[1:]) >= _WIDE_ROW:
        table = side_by_side(index, count)[0]
        padded = torch.cat([rows, rows.new_zeros(1, *rows.shape[1:])])
        return padded.index_select(0, table.flatten()).unflatten(0, table.shape).sum(dim=1)
    # index_add would export as ScatterND, which races between threads.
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
    weight = (logits - segment_max(logits.detach(), index, count).index_select(0, index)).exp()
    return weight / segment_sum(weight, index, count).index_select(0, index)


def look_up(table: Tensor, index: Tensor) -> Tensor:
    """`table[index]` for a table (K,), in the form that is fastest in torch, or in ONNX."""
    if torch.compiler.is_exporting():
        torch._check(table.size(0) > 0)
        return torch.nn.functional.embedding(index, table.unsqueeze(1)).squeeze(-1)
    return table.index_select(0, index.flatten()).view_as(index)


def stable_order(keys: Tensor, descending: bool = False) -> Tensor:
    """The rows of `keys` (N,) in order, with equal ones as they came.

    torch cannot export a stable sort, but its plain one becomes ONNX's TopK, which is stable.
    """
    if torch.compiler.is_exporting():
        return keys.sort(descending=descending).indices
    return keys.argsort(descending=descending, stable=True)


def side_by_side(index: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The rows of each index as a table (count, most rows), and which of its entries are real.

    The others name the row after the last.
    """
    sizes, rows = segment_sum(torch.ones_like(index), index, count), index.size(0)
    most: Any = sizes.max().clamp(min=1).item()
    torch._check(most > 0)
    slot = torch.arange(most, device=index.device)
    real = (sizes.unsqueeze(1) - slot).clamp(0, 1)
    place = rows + real * ((sizes.cumsum(0) - sizes).unsqueeze(1) + slot - rows)
    order = torch.cat([stable_order(index), index.new_full((1,), rows)])
    return look_up(order, place), real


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
        raise ValueError(f"expected {len(rows)} indices, one a row, got {tuple(index.shape)}")
    return torch.from_numpy(kernels.add_rows(as_array(rows), as_array(index), count, mean))


def _fake_sum(rows: Tensor, _index: Tensor, count: int, _mean: bool) -> Tensor:
    return rows.new_empty(count, rows.size(1))


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(inputs[1])
    ctx.mean = inputs[3]


def _differentiate(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (index,) = ctx.saved_tensors
    grad = grad / _sizes(index, grad.size(0), grad) if ctx.mean else grad
    return grad.index_select(0, index), None, None, None


_sum_op = kernel_op("segment_sum", _sum, _fake_sum, _save, _differentiate)
