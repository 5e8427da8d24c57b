"""Exact k nearest neighbours within each event.

Neighbours come nearest first, by squared distance rounded to float32. In a tie, the point with the
smaller first coordinate wins, then the smaller second, and so on; only identical points are
ordered by index. So the graph does not depend on the back end, the batch or the order of the hits.
"""

import torch
from torch import Tensor

from pyg_hep.ops.backend import at_least_float32, use_kernel
from pyg_hep.ops.checks import batch_or_zeros, require_finite
from pyg_hep.ops.kernels import neighbors as kernels

__all__ = ["knn", "knn_graph"]

# The definition compares this many pairs at a time, which keeps its memory linear in points.
_PAIRS_PER_CHUNK = 1 << 22


def knn(
    x: Tensor,
    y: Tensor,
    k: int,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    *,
    dims: int | None = None,
) -> Tensor:
    """For each point of `y`, find the `k` nearest points of `x` in its event (all, if fewer).

    Args:
        x: Points to search, (N, D).
        y: Queries, (M, D).
        k: Neighbours a query.
        batch_x: The event of each point of `x`, in any order.
        batch_y: The event of each query, in any order.
        dims: Measure distance along the first `dims` axes only. The others still break ties.

    Returns:
        Pairs (2, E), grouped by query. As in PyG, row 0 indexes `y` and row 1 indexes `x`;
        `.flip(0)` gives an `edge_index` from `x` to `y`.
    """
    _require_k(k)
    if (batch_x is None) != (batch_y is None):
        raise ValueError("expected both batch_x and batch_y, or neither")
    (x, batch_x), (y, batch_y) = _points(x, batch_x), _points(y, batch_y)
    if x.size(1) != y.size(1):
        raise ValueError(f"x has {x.size(1)} coordinates a point but y has {y.size(1)}")
    if dims is not None and not 1 <= dims <= x.size(1):
        raise ValueError(f"expected dims from 1 to {x.size(1)}, got {dims}")
    dtype = torch.promote_types(x.dtype, y.dtype)
    return _nearest(x.to(dtype), y[:, :dims].to(dtype), batch_x, batch_y, k, None).flip(0)


def knn_graph(pos: Tensor, k: int, batch: Tensor | None = None, loop: bool = False) -> Tensor:
    """Connect each point to its `k` nearest in the same event (all, if fewer).

    Args:
        pos: Points, (N, D).
        k: Neighbours a point.
        batch: The event of each point, in any order.
        loop: Count each point as its own first neighbour.

    Returns:
        `edge_index` (2, E), grouped by row 1. Row 0 is the neighbour.
    """
    _require_k(k)
    pos, batch = _points(pos, batch)
    return _nearest(pos, pos, batch, batch, k, loop)


def _require_k(k: int) -> None:
    if k < 1:
        raise ValueError(f"expected k of at least 1, got {k}")


def _points(pos: Tensor, batch: Tensor | None) -> tuple[Tensor, Tensor]:
    pos = at_least_float32(pos.detach().unsqueeze(1) if pos.dim() == 1 else pos.detach())
    if pos.dim() != 2 or pos.size(1) == 0:
        raise ValueError(f"expected points of shape (N, D), got {tuple(pos.shape)}")
    batch = batch_or_zeros(batch, pos)
    require_finite(pos, batch, "position")
    return pos, batch


def _nearest(
    x: Tensor, y: Tensor, batch_x: Tensor, batch_y: Tensor, k: int, loop: bool | None
) -> Tensor:
    """Rows (point of x, query of y). `loop` is None unless x and y are the same points."""
    search = _nearest_kernel if use_kernel(x) else _nearest_definition
    return search(x, y, batch_x, batch_y, k, loop)


def _nearest_definition(
    x: Tensor, y: Tensor, batch_x: Tensor, batch_y: Tensor, k: int, loop: bool | None
) -> Tensor:
    if x.size(0) == 0 or y.size(0) == 0:
        return batch_x.new_empty(2, 0)
    # With points sorted by event and coordinates, a stable sort by distance breaks the ties.
    order = torch.arange(x.size(0), device=x.device)
    for key in (*reversed(x.unbind(1)), batch_x):
        order = order[key[order].argsort(stable=True)]
    sorted_event, batch_y = batch_x[order], batch_y.contiguous()
    start = torch.searchsorted(sorted_event, batch_y)
    count = torch.searchsorted(sorted_event, batch_y, right=True) - start
    slot = torch.arange(max(int(count.max()), 1), device=x.device)

    pairs, kept = [], []
    queries = torch.arange(y.size(0), device=x.device)
    for query in queries.split(max(_PAIRS_PER_CHUNK // len(slot), 1)):
        candidate = order[(start[query, None] + slot).clamp(max=x.size(0) - 1)]
        valid = slot < count[query, None]
        distance = x.new_zeros(candidate.shape)
        for axis in range(y.size(1)):
            distance += (x[candidate, axis] - y[query, axis, None]).square()
        distance = distance.float()
        if loop:
            distance.masked_fill_(candidate == query[:, None], -1)
        elif loop is not None:
            valid &= candidate != query[:, None]
        # NaN sorts last, even after a distance that overflowed.
        rank = distance.masked_fill(~valid, torch.nan).argsort(dim=1, stable=True)[:, :k]
        pairs.append(torch.stack([candidate.gather(1, rank), query[:, None].expand_as(rank)]))
        kept.append(valid.gather(1, rank))
    return torch.cat(pairs, dim=1)[:, torch.cat(kept)]


@torch.library.custom_op("pyg_hep::knn", mutates_args=(), device_types="cpu")
def _nearest_kernel(
    x: Tensor, y: Tensor, batch_x: Tensor, batch_y: Tensor, k: int, loop: bool | None
) -> Tensor:
    arrays = (tensor.contiguous().numpy() for tensor in (x, y, batch_x, batch_y))
    points, queries, point_event, query_event = arrays
    return torch.from_numpy(kernels.nearest(points, queries, point_event, query_event, k, loop))


@_nearest_kernel.register_fake
def _(x: Tensor, y: Tensor, batch_x: Tensor, batch_y: Tensor, k: int, loop: bool | None) -> Tensor:
    return batch_x.new_empty(2, torch.library.get_ctx().new_dynamic_size())
