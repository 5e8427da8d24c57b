"""The nearest-neighbour search with no binary search, which ONNX lacks, and no slow masks."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from pyg_hep.loops import repeat_while
from pyg_hep.ops import neighbors
from pyg_hep.ops.segments import look_up, order_by
from pyg_hep.ops.windows import SortedPoints
from pyg_hep.translatable import translates

__all__: list[str] = []

_QUERIES_PER_CHUNK = 256
_LEAST_MARGIN = 64
# The square of this is too large for a float32.
_OVERFLOWS = 2.0**64


@translates(neighbors.nearest_pairs)
def _nearest_pairs(
    x: Tensor, y: Tensor, batch_x: Tensor, batch_y: Tensor, k: int, dims: int, loop: bool | None
) -> Tensor:
    query_axis = y[:, 0].clone()  # a loop may not see two tensors that share memory
    scan = partial(_scan_strips, x.size(0), query_axis, batch_y, loop is not None)
    return neighbors._definition(x, y, batch_x, batch_y, k, dims, loop, scan)


def _scan_strips(
    count: int,
    query_axis: Tensor,
    query_event: Tensor,
    same_points: bool,
    points: SortedPoints,
    k: int,
) -> tuple[Tensor, Tensor]:
    """A `Scan` in which queries that are close along the first axis share one window.

    The window holds the points among them, and a margin. If a point beyond it could be a
    neighbour, the chunk is compared again with a wider margin. So the result is exact.
    """
    queries = query_axis.size(0)
    if same_points:
        place = torch.arange(queries)
        query_order = look_up(points.order, place)
    else:
        query_order, place = _places(count, query_axis, query_event, points)
    last = torch.arange(queries).max()
    end = torch.arange(count + 1).max()

    def queries_remain(chunk: Tensor, *_: Tensor) -> Tensor:
        return chunk[0] <= last

    def compare_chunk(chunk: Tensor, margin: Tensor, found: Tensor) -> tuple[Tensor, ...]:
        rows = chunk.minimum(last)
        query = look_up(query_order, rows)
        own_place = look_up(place, rows)
        start = (own_place.min() - margin).clamp(min=0)
        stop = (own_place.max() + margin).minimum(end) + (k + 1)
        width: Any = (stop - start).item()
        torch._check(width > k)
        nearest, reach = points.compare(query, start + torch.arange(width)[None])
        found = found.scatter(0, query[:, None].expand(-1, k), nearest)

        beyond = torch.stack([(start - 1).where(start > 0, end), stop])
        gap = look_up(points.first_axis, beyond) - look_up(query_axis, query)[:, None]
        in_event = look_up(points.event, beyond) == look_up(query_event, query)[:, None]
        exact = (in_event & ((gap * gap).float() <= reach)).sum() == 0
        next_margin = (margin // 2).clamp(min=_LEAST_MARGIN).where(exact, 4 * margin)
        return chunk + _QUERIES_PER_CHUNK * exact.long(), next_margin, found

    first_chunk = torch.arange(torch.sym_min(queries, _QUERIES_PER_CHUNK))
    first_margin = torch.full((), _QUERIES_PER_CHUNK)
    none_found = torch.zeros(queries, k, dtype=torch.long)
    *_, found = repeat_while(queries_remain, compare_chunk, first_chunk, first_margin, none_found)
    return found, (found >= 0).nonzero()


def _places(
    count: int, query_axis: Tensor, query_event: Tensor, points: SortedPoints
) -> tuple[Tensor, Tensor]:
    """The queries by event and first coordinate, and how many points come before each."""
    real = torch.arange(count)
    event = torch.cat([look_up(points.event, real), query_event])
    order = order_by(event, torch.cat([look_up(points.first_axis, real), query_axis]))
    rank = (order >= count).nonzero().squeeze(1)
    torch._check(rank.size(0) > 0)
    return look_up(order, rank) - count, rank - torch.arange(rank.size(0))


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
