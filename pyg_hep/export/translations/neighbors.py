"""The nearest-neighbour search with no binary search, which ONNX lacks, and no slow masks."""

from functools import partial

import torch
from torch import Tensor

from pyg_hep.loops import repeat_while
from pyg_hep.ops import neighbors, windows
from pyg_hep.translatable import translates

__all__: list[str] = []

_QUERIES_PER_CHUNK = 256
# The square of this is too large for a float32.
_OVERFLOWS = 2.0**64


@translates(neighbors.nearest_pairs)
def _nearest_pairs(
    x: Tensor, y: Tensor, batch_x: Tensor, batch_y: Tensor, k: int, dims: int, loop: bool | None
) -> Tensor:
    scan = partial(_scan_all_points, x.size(0), y.size(0))
    return neighbors._definition(x, y, batch_x, batch_y, k, dims, loop, scan)


def _scan_all_points(
    points: int, queries: int, compare: windows.Compare, k: int
) -> tuple[Tensor, Tensor]:
    """Like `Windows.scan`, but all queries share one window, which holds every point."""
    window = torch.arange(points + k + 1)[None]
    last = torch.arange(queries).max()

    def queries_remain(chunk: Tensor, _found: Tensor) -> Tensor:
        return chunk[0] <= last

    def compare_chunk(chunk: Tensor, found: Tensor) -> tuple[Tensor, Tensor]:
        query = chunk.minimum(last)
        found = found.scatter(0, query[:, None].expand(-1, k), compare(query, window))
        return chunk + _QUERIES_PER_CHUNK, found

    first_chunk = torch.arange(torch.sym_min(queries, _QUERIES_PER_CHUNK))
    none_found = torch.zeros(queries, k, dtype=torch.long)
    _, found = repeat_while(queries_remain, compare_chunk, first_chunk, none_found)
    return found, (found >= 0).nonzero()


@translates(neighbors.first_where_equal)
def _first_where_equal(distance: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return distance.minimum(_infinite_unless_equal(a, b) - 1)


@translates(neighbors.last_unless_equal)
def _last_unless_equal(distance: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return distance + _infinite_unless_equal(a, b)


def _infinite_unless_equal(a: Tensor, b: Tensor) -> Tensor:
    """Zero where two integers are equal. They must be below 2 ** 24, to be exact as floats."""
    gap = a.float() * _OVERFLOWS - b.float() * _OVERFLOWS
    return gap * gap


@translates(neighbors.smallest)
def _smallest(distance: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """ONNX's TopK already prefers the earlier of equal values."""
    least, column = distance.topk(k, largest=False)
    return least, column
