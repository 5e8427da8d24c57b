"""Exact k nearest neighbours within each event.

Neighbours come nearest first, by squared distance rounded to float32. In a tie, the point with the
smaller first coordinate wins, then the smaller second, and so on; only identical points are
ordered by index. So the graph does not depend on the back end, the batch or the order of the hits.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from pyg_hep.loops import repeat_while
from pyg_hep.ops.backend import as_array, at_least_float32, kernel_op, kernels_allowed, use_kernel
from pyg_hep.ops.checks import all_finite, batch_or_zeros, require_finite
from pyg_hep.ops.kernels import neighbors as kernels
from pyg_hep.ops.segments import look_up, stable_order

__all__ = ["knn", "knn_graph"]

# The definition compares this many pairs at a time, which keeps its memory linear in points.
_PAIRS_PER_CHUNK = {"cpu": 1 << 21, "cuda": 1 << 24}
_EXPORTED_ROWS = 256
# A GPU compares all pairs of an event. Past this many points the host's tree is faster, and so it
# is for so few that the GPU would only be starting kernels.
_LARGE_EVENT, _FEW_QUERIES = 2_000, 5_000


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
        k: Neighbours a query.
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
    (x, batch_x), (y, batch_y) = _points(x, batch_x, cosine), _points(y, batch_y, cosine)
    if x.size(1) != y.size(1):
        raise ValueError(f"x has {x.size(1)} coordinates a point but y has {y.size(1)}")
    if dims is not None and not 1 <= dims <= x.size(1):
        raise ValueError(f"expected dims from 1 to {x.size(1)}, got {dims}")
    if x.dtype != y.dtype:
        x, y = x.double(), y.double()
    return _nearest(x, y, batch_x, batch_y, k, dims or x.size(1), None)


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
        k: Neighbours a point.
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
    x, batch = _points(x, batch, cosine)
    edges = _nearest(x, x, batch, batch, k, x.size(1), bool(loop))
    return edges if flow == "source_to_target" else edges.flip(0)


def _require_k(k: int) -> None:
    if k < 1:
        raise ValueError(f"expected k of at least 1, got {k}")


def _points(pos: Tensor, batch: Tensor | None, cosine: bool) -> tuple[Tensor, Tensor]:
    pos = at_least_float32(pos.unsqueeze(1) if pos.dim() == 1 else pos)
    if pos.dim() != 2 or pos.size(1) == 0:
        raise ValueError(f"expected points of shape (N, D), got {tuple(pos.shape)}")
    return normalize(pos, dim=1) if cosine else pos, batch_or_zeros(batch, pos)


def _nearest(
    x: Tensor, y: Tensor, batch_x: Tensor, batch_y: Tensor, k: int, dims: int, loop: bool | None
) -> Tensor:
    """Rows (query, point) if `loop` is None. Otherwise x is y, and the rows are (point, query)."""
    if not torch.compiler.is_compiling():
        k = min(k, max(x.size(0), 1))
    on_host = use_kernel(x) or (kernels_allowed() and y.size(0) <= _FEW_QUERIES)
    return (_search_op if on_host else _definition)(x, y, batch_x, batch_y, k, dims, loop)


def _definition(
    x: Tensor, y: Tensor, batch_x: Tensor, batch_y: Tensor, k: int, dims: int, loop: bool | None
) -> Tensor:
    """Each query is compared with a window of the points, sorted by event and coordinates."""
    x, y, order = x.detach(), y.detach(), torch.arange(x.size(0), device=x.device)
    for key in (*reversed(x.unbind(1)), batch_x):
        order = look_up(order, stable_order(look_up(key, order)))
    event, queries = look_up(batch_x, order), torch.arange(y.size(0), device=x.device)
    start, window = None, x.size(0)  # ONNX has no binary search, so there the window is everything
    if not torch.compiler.is_exporting():
        if x.size(0) == 0 or y.size(0) == 0:
            return batch_x.new_empty(2, 0)
        start = torch.searchsorted(event, batch_y := batch_y.contiguous())
        count = torch.searchsorted(event, batch_y, right=True) - start
        total = (count - int(loop is False)).clamp(max=k).sum()
        facts = torch.stack([count.max(), total, all_finite(x) & all_finite(y)])
        window, edges, finite = facts.tolist()
        if not torch.compiler.is_compiling():
            if not finite:
                _refuse(x, y, batch_x, batch_y)
            if window > _LARGE_EVENT and kernels_allowed():
                return _search_op(x, y, batch_x, batch_y, k, dims, loop)
        # Events are compared as floats below, so each is named by its first row, which is exact.
        event, batch_y = torch.searchsorted(event, event), start.masked_fill(count == 0, -1)
    # A window may run past the last point, into padding that belongs to no event.
    slot, spare = torch.arange(window + k, device=x.device), (0, window + k)
    points = [pad(look_up(x[:, axis], order), spare) for axis in range(dims)]
    # A float32 leaves room in a float64 for a candidate's rank, which breaks ties. ONNX defines
    # that the lower rank wins, so it needs no such room.
    wide = torch.float32 if start is None else torch.float64
    far, tie_break = torch.finfo(wide).max / 4, 1 + slot.to(wide) * 2.0**-50
    numbers, query_event = pad(order, spare), batch_y.to(wide)
    events = pad(event.to(wide), spare, value=torch.inf)
    identities = pad(order.to(wide), spare)

    def nearest(query: Tensor) -> Tensor:
        """Each query's k points, with -1 for none. ONNX's runtimes are slow with masks."""
        rank = slot[None] if start is None else start[query, None] + slot

        def differs(candidates: Tensor, own: Tensor) -> Tensor:
            return (look_up(candidates, rank) - own[:, None]).abs().clamp(max=1.0)

        own = y.index_select(0, query)
        gaps = [look_up(along, rank) - own[:, axis, None] for axis, along in enumerate(points)]
        distance = reduce(torch.add, [gap * gap for gap in gaps])
        key = distance.float().to(wide).clamp(torch.finfo(wide).tiny, far / 2)
        key = key if start is None else key * tie_break
        if loop is not None:
            other = differs(identities, query.to(wide))
            key = key * other if loop else key + (1 - other) * far
        key, place = (key + differs(events, look_up(query_event, query)) * far).topk(
            k, largest=False
        )
        return look_up(numbers, place + rank[:, :1]).masked_fill(key >= far, -1)

    found = _in_chunks(nearest, queries, window + k, k)
    kept = found >= 0
    query, place = (kept.nonzero() if start is None else kept.nonzero_static(size=edges)).unbind(1)
    return torch.stack(
        [query, look_up(found.flatten(), query * k + place)][:: 1 if loop is None else -1]
    )


def _in_chunks(function: Callable[[Tensor], Tensor], rows: Tensor, pairs: int, k: int) -> Tensor:
    """`function(rows)`, of shape (N, k), without holding `pairs` numbers for every row at once."""
    if not torch.compiler.is_compiling():
        size = max(_PAIRS_PER_CHUNK["cpu" if rows.is_cpu else "cuda"] // pairs, 1)
        return torch.cat([function(chunk) for chunk in rows.split(size)])
    if not torch.compiler.is_exporting():
        return function(rows)

    def step(chunk: Tensor, found: Tensor) -> tuple[Tensor, ...]:
        own = chunk.minimum(rows[-1])
        return chunk + _EXPORTED_ROWS, found.scatter(0, own[:, None].expand(-1, k), function(own))

    start = (
        torch.arange(torch.sym_min(rows.size(0), _EXPORTED_ROWS)),
        rows.new_zeros(rows.size(0), k),
    )
    return repeat_while(lambda chunk, _: chunk[0] <= rows[-1], step, *start)[1]


def _refuse(x: Tensor, y: Tensor, batch_x: Tensor, batch_y: Tensor) -> None:
    require_finite(x, batch_x, "position")
    require_finite(y, batch_y, "position")


def _search(
    x: Tensor, y: Tensor, batch_x: Tensor, batch_y: Tensor, k: int, dims: int, loop: bool | None
) -> Tensor:
    points, event = as_array(x), as_array(batch_x)
    queries = (as_array(y), as_array(batch_y)) if loop is None else (points, event)
    found = kernels.nearest(points, event, *queries, k, dims, loop)
    if found is None:
        _refuse(x, y, batch_x, batch_y)
    return torch.from_numpy(found) if x.is_cpu else torch.from_numpy(found).to(x.device)


def _fake_search(_x: Tensor, _y: Tensor, batch_x: Tensor, *_: Any) -> Tensor:
    return batch_x.new_empty(2, torch.library.get_ctx().new_dynamic_size())


_search_op = kernel_op("knn", _search, _fake_search)
