"""Exact nearest neighbours, with one k-d tree an event.

A candidate is one 64-bit key: its float32 squared distance, then its rank by coordinates.
Keys are compared as float64, whose order is that of its bits and which has vector minima.
"""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyg_hep.ops.kernels.runtime import kernel, run_in_threads
from pyg_hep.ops.kernels.vector import full, insert_sorted, lane, store

__all__ = ["nearest"]

_LEAF_SIZE = 32
_WORK_PER_NEIGHBOR = 100
_RANK_BITS = 31
_RANK_MASK = (1 << _RANK_BITS) - 1
# Keys start above the denormal numbers, which a processor may be told to read as zero.
_SELF_KEY = 1 << 52
_FIRST_KEY = 2 * _SELF_KEY
# Columns of the node table. The two children of a node are adjacent; a leaf's child is 0.
_START, _STOP, _CHILD = 0, 1, 2


def nearest(
    points: NDArray,
    queries: NDArray,
    point_event: NDArray,
    query_event: NDArray,
    k: int,
    loop: bool | None,
) -> NDArray:
    """Rows (point, query), grouped by query. Distance covers the columns of `queries`."""
    order = np.argsort(point_event, kind="stable")
    sorted_event = point_event[order]
    query_order = np.argsort(query_event, kind="stable")
    starts = np.searchsorted(sorted_event, query_event, "left")
    stops = np.searchsorted(sorted_event, query_event, "right")
    ptr = np.zeros(len(queries) + 1, np.int64)
    np.cumsum(np.minimum(stops - starts - (loop is False), k), out=ptr[1:])
    edges = np.empty((2, ptr[-1]), np.int64)
    search = _search_kernel(8 if k <= 8 else 16, queries.shape[1])
    arguments = points, order, queries, query_order, starts, stops, ptr, loop is not None
    work = _WORK_PER_NEIGHBOR * int(ptr[-1])
    run_in_threads(search, len(queries), work, *arguments, bool(loop), edges)
    return edges


@kernel
def _sort_by_coordinates(points: NDArray, members: NDArray, spare: NDArray) -> None:
    """A stable merge sort, which only looks at points that are sorted already."""

    def after(a: int, b: int) -> bool:
        for axis in range(points.shape[1]):
            if points[a, axis] != points[b, axis]:
                return points[a, axis] > points[b, axis]
        return False

    run = 1
    while run < len(members):
        for start in range(0, len(members) - run, 2 * run):
            middle, stop = start + run, min(start + 2 * run, len(members))
            if not after(members[middle - 1], members[middle]):
                continue
            for slot in range(start, middle):
                spare[slot] = members[slot]
            left, right = start, middle
            while left < middle:
                if right < stop and after(spare[left], members[right]):
                    members[left + right - middle] = members[right]
                    right += 1
                else:
                    members[left + right - middle] = spare[left]
                    left += 1
        run *= 2


@kernel
def _build_tree(at: NDArray, ranks: NDArray, count: int, nodes: NDArray, boxes: NDArray) -> None:
    """Split boxes at the middle of their longest side, reordering `at` and `ranks` to match."""
    nodes[0, _START], nodes[0, _STOP] = 0, count
    node, size = 0, 1
    while node < size:
        start, stop = nodes[node, _START], nodes[node, _STOP]
        widest, width = 0, 0.0
        for axis in range(at.shape[1]):
            low = high = at[start, axis]
            for slot in range(start + 1, stop):
                low, high = min(low, at[slot, axis]), max(high, at[slot, axis])
            boxes[node, axis, 0], boxes[node, axis, 1] = low, high
            if high - low > width:
                widest, width = axis, high - low
        nodes[node, _CHILD] = 0
        if stop - start > _LEAF_SIZE:
            middle, cut = boxes[node, widest, 0] + width / 2, start
            for slot in range(start, stop):
                if at[slot, widest] < middle:
                    ranks[cut], ranks[slot] = ranks[slot], ranks[cut]
                    for axis in range(at.shape[1]):
                        at[cut, axis], at[slot, axis] = at[slot, axis], at[cut, axis]
                    cut += 1
            if start < cut < stop:
                nodes[node, _CHILD] = size
                nodes[size, _START], nodes[size, _STOP] = start, cut
                nodes[size + 1, _START], nodes[size + 1, _STOP] = cut, stop
                size += 2
        node += 1


@cache
def _search_kernel(width: int, dims: int) -> Any:
    """A search that finds `width` neighbours in each pass over the tree."""

    @kernel
    def search(
        first: int,
        last: int,
        points: NDArray,
        order: NDArray,
        queries: NDArray,
        query_order: NDArray,
        starts: NDArray,
        stops: NDArray,
        ptr: NDArray,
        same_points: bool,
        loop: bool,
        edges: NDArray,
    ) -> None:
        size = 1
        for query in query_order[first:last]:
            size = max(size, stops[query] - starts[query])
        members, ranks = np.empty(size, np.int64), np.empty(size, np.int64)
        at, nodes = np.empty((size, dims), points.dtype), np.empty((2 * size, 3), np.int64)
        boxes = np.empty((2 * size, dims, 2), points.dtype)
        stack, bounds, found = np.empty(size, np.int64), np.empty(size), np.empty(width)
        zero = points.dtype.type(0)
        self_key = np.int64(_SELF_KEY).view(np.float64) if loop else np.inf

        # Inner functions are inlined, which spares the reference counting of array arguments.
        def key_of(distance: float, rank: int) -> float:
            bits = np.int64(np.float32(distance).view(np.int32))
            return np.int64(_FIRST_KEY + (bits << _RANK_BITS) + rank).view(np.float64)

        def bound_of(node: int, query: int) -> float:
            distance = zero
            for axis in range(dims):
                here = queries[query, axis]
                gap = max(boxes[node, axis, 0] - here, here - boxes[node, axis, 1], zero)
                distance += gap * gap
            return key_of(distance, 0)

        built = -1
        for query in query_order[first:last]:
            if ptr[query] < ptr[query + 1] and starts[query] != built:
                built, count = starts[query], stops[query] - starts[query]
                for rank in range(count):
                    members[rank] = order[built + rank]
                _sort_by_coordinates(points, members[:count], ranks)
                for rank in range(count):
                    ranks[rank] = rank
                    for axis in range(dims):
                        at[rank, axis] = points[members[rank], axis]
                _build_tree(at, ranks, count, nodes, boxes)

            own, taken = query if same_points else -1, 0.0
            for edge in range(ptr[query], ptr[query + 1], width):
                best, depth = full(np.inf, width), 1
                stack[0], bounds[0] = 0, 0.0
                while depth:
                    depth -= 1
                    if bounds[depth] > lane(best, width - 1):
                        continue
                    node = stack[depth]
                    child = nodes[node, _CHILD]
                    if child:
                        left, right = bound_of(child, query), bound_of(child + 1, query)
                        stack[depth], bounds[depth] = child + (left <= right), max(left, right)
                        depth += 1
                        stack[depth], bounds[depth] = child + (left > right), min(left, right)
                        depth += 1
                        continue
                    start, stop = np.uint64(nodes[node, _START]), np.uint64(nodes[node, _STOP])
                    for slot in range(start, stop):
                        distance = zero
                        for axis in range(dims):
                            gap = at[slot, axis] - queries[np.uint64(query), axis]
                            distance += gap * gap
                        key = key_of(distance, ranks[slot])
                        key = self_key if members[np.uint64(ranks[slot])] == own else key
                        best = insert_sorted(best, key if key > taken else np.inf)
                store(found, 0, best)
                for place in range(min(width, ptr[query + 1] - edge)):
                    taken = found[place]
                    point = members[np.float64(taken).view(np.int64) & _RANK_MASK]
                    edges[0, edge + place] = own if taken == self_key else point
                    edges[1, edge + place] = query

    return search
