"""Sums, look-ups and sorts, in the forms that ONNX Runtime is fast at."""

import math
from typing import Any

import torch
from torch import Tensor

from pyg_hep.ops import segments
from pyg_hep.translatable import translates, untranslated

__all__ = ["gather_rows", "side_by_side"]

# ONNX Runtime scatters number by number, so from this width on a gather is faster.
_WIDE_ROW = 32
# It must stay a `scatter_add`: `index_add` would become ScatterND, which races between threads.
_scatter_rows = untranslated(segments.add_rows)


def side_by_side(index: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The rows of each index as a table (count, most rows), and a 1 for each real entry.

    The other entries name the row after the last.
    """
    rows = index.size(0)
    sizes = _scatter_rows(torch.ones_like(index), index, count)
    most: Any = sizes.max().clamp(min=1).item()
    torch._check(most > 0)
    slot = torch.arange(most, device=index.device)
    real = (sizes.unsqueeze(1) - slot).clamp(0, 1)
    start = sizes.cumsum(0) - sizes
    place = rows + real * (start.unsqueeze(1) + slot - rows)
    order = torch.cat([_stable_order(index), index.new_full((1,), rows)])
    return _look_up(order, place), real


def gather_rows(rows: Tensor, table: Tensor) -> Tensor:
    """`rows[table]` for a table from `side_by_side`, with zeros where an entry is not real."""
    padded = torch.cat([rows, rows.new_zeros(1, *rows.shape[1:])])
    return padded.index_select(0, table.flatten()).unflatten(0, table.shape)


@translates(segments.add_rows)
def _add_rows(rows: Tensor, index: Tensor, count: int) -> Tensor:
    if math.prod(rows.shape[1:]) < _WIDE_ROW:
        return _scatter_rows(rows, index, count)
    table, _ = side_by_side(index, count)
    return gather_rows(rows, table).sum(dim=1)


@translates(segments.look_up)
def _look_up(table: Tensor, index: Tensor) -> Tensor:
    """One Gather, with no reshaping of `index`."""
    torch._check(table.size(0) > 0)
    return table.take(index.long())


@translates(segments.stable_order)
def _stable_order(keys: Tensor, descending: bool = False) -> Tensor:
    """torch cannot export a stable sort, but its plain one becomes TopK, which is stable."""
    return keys.sort(descending=descending).indices
