"""Exact k nearest neighbours within each event.

Neighbours come nearest first, by squared distance rounded to float32. In a tie, the point with the
smaller first coordinate wins, then the smaller second, and so on; only identical points are
ordered by index. So the graph does not depend on the back end, the batch or the order of the hits.
"""

from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from pyg_hep.ops.backend import as_array, at_least_float32, kernel_op, kernels_allowed
from pyg_hep.ops.checks import all_finite, batch_or_zeros, require_finite
from pyg_hep.ops.kernels import neighbors as kernels
from pyg_hep.ops.segments import look_up, order_by
from pyg_hep.ops.windows import Scan, SortedPoints, Windows
from pyg_hep.translatable import translatable

__all__ = ["knn", "knn_graph"]

# A GPU compares all pairs of an event. Past this many points the host's tree is faster.
_LARGE_EVENT = 2_000
# So it is for this few queries, where the GPU would only be starting kernels.
_FEW_QUERIES = 5_000
_FARTHEST = torch.finfo(torch.float32).max


def knn(
    x: Tensor,
    y: Tensor,
    k: int,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
    *,
    dims: int | None = None,
) -> Tensor:
    """For each point of `y`, find the `k` nearest points of `x` in its event (all, if fewer).

    Args:
        x: Points to search, (N, D).
        y: Queries, (M, D).
        k: Neighbours per query.
        batch_x: The event of each point of `x`, in any order.
        batch_y: The event of each query, in any order.
        cosine: Measure the angle between points, and not their distance.
        num_workers: As in PyG, but unused: torch's thread count applies.
        batch_size: As in PyG, but not needed.
        dims: Measure distance along the first `dims` axes only. The others still break ties.

    Returns:
        Pairs (2, E), grouped by query. As in PyG, row 0 indexes `y` and row 1 indexes `x`;
        `.flip(0)` gives an `edge_index` from `x` to `y`.
    """
    _require_k(k)
    if (batch_x is None) != (batch_y is None):
        raise ValueError("expected both batch_x and batch_y, or neither")
    x = _as_points(x, cosine)
    y = _as_points(y, cosine)
    batch_x = batch_or_zeros(batch_x, x)
    batch_y = batch_or_zeros(batch_y, y)
    if x.size(1) != y.size(1):
        raise ValueError(f"x has {x.size(1)} coordinates a point but y has {y.size(1)}")
    if dims is not None and not 1 <= dims <= x.size(1):
        raise ValueError(f"expected dims from 1 to {x.size(1)}, got {dims}")
    if x.dtype != y.dtype:
        x = x.double()
        y = y.double()
    return nearest_pairs(x, y, batch_x, batch_y, k, dims or x.size(1), None)


def knn_graph(
    x: Tensor,
    k: int,
    batch: Tensor | None = None,
    loop: bool = False,
    flow: str = "source_to_target",
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """Connect each point to its `k` nearest in the same event (all, if fewer).

    Args:
        x: Points, (N, D).
        k: Neighbours per point.
        batch: The event of each point, in any order.
        loop: Count each point as its own first neighbour.
        flow: With `target_to_source`, the rows change places.
        cosine: Measure the angle between points, and not their distance.
        num_workers: As in PyG, but unused: torch's thread count applies.
        batch_size: As in PyG, but not needed.

    Returns:
        `edge_index` (2, E), grouped by row 1. Row 0 is the neighbour.
    """
    _require_k(k)
    if flow not in ("source_to_target", "target_to_source"):
        raise ValueError(f"expected the flow source_to_target or target_to_source, got {flow}")
    x = _as_points(x, cosine)
    batch = batch_or_zeros(batch, x)
    edges = nearest_pairs(x, x, batch, batch, k, x.shape[1], bool(loop))
    return edges if flow == "source_to_target" else edges.flip(0)


def _require_k(k: int) -> None:
    if k < 1:
        raise ValueError(f"expected k of at least 1, got {k}")


def _as_points(pos: Tensor, cosine: bool) -> Tensor:
    pos = at_least_float32(pos.unsqueeze(1) if pos.dim() == 1 else pos)
    if pos.dim() != 2 or pos.shape[1] == 0:
        raise ValueError(f"expected points of shape (N, D), got {tuple(pos.shape)}")
    return normalize(pos, dim=1) if cosine else pos


def _definition(
    x: Tensor,
    y: Tensor,
    batch_x: Tensor,
    batch_y: Tensor,
    k: int,
    dims: int,
    loop: bool | None,
    scan: Scan,
) -> Tensor:
    """Sort the points by event and coordinates, and compare each query with a window of them."""
    x = x.detach()
    y = y.detach()
    order = order_by(batch_x, *x.unbind(1))
    # A window may run past the last point, into padding that is in no query's event.
    padding = x.size(0) + k + 1
    event = torch.cat([look_up(batch_x, order), (batch_y.max() + 1).expand(padding)])
    order = pad(order, (0, padding))
    axes = [look_up(x[:, axis], order) for axis in range(dims)]
    skipped = 1 if loop is False else 0  # a point finds itself first

    def compare(query: Tensor, window: Tensor) -> tuple[Tensor, Tensor]:
        own = y.index_select(0, query)
        gaps = [look_up(along, window) - own[:, axis, None] for axis, along in enumerate(axes)]
        distance = reduce(torch.add, [gap * gap for gap in gaps]).float().clamp(max=_FARTHEST)
        if loop is not None:
            distance = first_where_equal(distance, look_up(order, window), query[:, None])
        own_event = look_up(batch_y, query)[:, None]
        distance = last_unless_equal(distance, look_up(event, window), own_event)
        distance, column = smallest(distance, skipped + k)
        nearest = look_up(order, window[:, :1] + column)
        return nearest.masked_fill(distance == torch.inf, -1)[:, skipped:], distance[:, -1:]

    found, places = scan(SortedPoints(order, event, axes[0], compare), k)
    query, column = places.unbind(1)
    point = look_up(found.flatten(), query * k + column)
    return torch.stack([query, point] if loop is None else [point, query])


@translatable
def first_where_equal(distance: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """The distances, but -1 where the integers `a` and `b` are equal."""
    return distance.masked_fill(a == b, -1)


@translatable
def last_unless_equal(distance: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """The distances, but infinity where the integers `a` and `b` differ."""
    return distance.masked_fill(a != b, torch.inf)


@translatable
def smallest(distance: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The `k` least distances of each row, and their columns. In a tie the earlier column wins."""
    # A float32 leaves room in the last bits of a float64 for the column.
    columns = torch.arange(distance.size(1), dtype=torch.float64, device=distance.device)
    above_zero = distance.double() + torch.finfo(torch.float64).tiny
    column = (above_zero * (1 + columns * 2.0**-50)).topk(k, largest=False).indices
    return distance.gather(1, column), column


@translatable
def nearest_pairs(
    x: Tensor, y: Tensor, batch_x: Tensor, batch_y: Tensor, k: int, dims: int, loop: bool | None
) -> Tensor:
    """Rows (query, point) if `loop` is None. Otherwise x is y, and the rows are (point, query)."""
    return _search_op(x, y, batch_x, batch_y, k, dims, loop)


def _search(
    x: Tensor, y: Tensor, batch_x: Tensor, batch_y: Tensor, k: int, dims: int, loop: bool | None
) -> Tensor:
    """Choose between the kernel and the definition. `torch.compile` sees all this as one op."""
    k = min(k, max(x.shape[0], 1))
    if kernels_allowed() and (x.is_cpu or y.size(0) <= _FEW_QUERIES):
        return _search_tree(x, y, batch_x, batch_y, k, dims, loop)
    if x.size(0) == 0 or y.size(0) == 0:
        return batch_x.new_empty(2, 0)

    event = batch_x.sort().values
    batch_y = batch_y.contiguous()
    start = torch.searchsorted(event, batch_y)
    event_size = torch.searchsorted(event, batch_y, right=True) - start
    neighbors = (event_size - int(loop is False)).clamp(max=k)
    # These come to the host together, so that a GPU waits once.
    facts = torch.stack([event_size.max(), neighbors.sum(), all_finite(x) & all_finite(y)])
    largest_event, pairs, finite = facts.tolist()
    if not finite:
        _refuse(x, y, batch_x, batch_y)
    if kernels_allowed() and largest_event > _LARGE_EVENT:
        return _search_tree(x, y, batch_x, batch_y, k, dims, loop)
    windows = Windows(start, largest_event, pairs)
    return _definition(x, y, batch_x, batch_y, k, dims, loop, windows.scan)


def _search_tree(
    x: Tensor, y: Tensor, batch_x: Tensor, batch_y: Tensor, k: int, dims: int, loop: bool | None
) -> Tensor:
    points = (as_array(x), as_array(batch_x))
    queries = (as_array(y), as_array(batch_y)) if loop is None else points
    found = kernels.nearest(*points, *queries, k, dims, loop)
    if found is None:
        _refuse(x, y, batch_x, batch_y)
    pairs = torch.from_numpy(found)
    return pairs if x.is_cpu else pairs.to(x.device)


def _refuse(x: Tensor, y: Tensor, batch_x: Tensor, batch_y: Tensor) -> None:
    require_finite(x, batch_x, "position")
    require_finite(y, batch_y, "position")


def _fake_search(_x: Tensor, _y: Tensor, batch_x: Tensor, *_: Any) -> Tensor:
    return batch_x.new_empty(2, torch.library.get_ctx().new_dynamic_size())


_search_op = kernel_op("knn", _search, _fake_search)
