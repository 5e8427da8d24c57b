"""Exact nearest neighbours, with one k-d tree an event.

A candidate is one 64-bit key: its float32 squared distance, then its rank by coordinates.
Keys are compared as float64, whose order is that of its bits and which has vector minima.
Eight queries that lie close together walk the tree at once, one in each lane of a vector.
"""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyg_hep.ops.kernels import vector as v
from pyg_hep.ops.kernels.kd_tree import CHILD, START, STOP, build_tree, sort_by_coordinates
from pyg_hep.ops.kernels.runtime import kernel, run_in_threads

__all__ = ["nearest"]

_LANES = 8
_QUERIES_PER_SORT = 1024
_WORK_PER_NEIGHBOR = 40
_RANK_BITS = 31
_RANK_MASK = (1 << _RANK_BITS) - 1
# Keys start above the denormal numbers, which a processor may be told to read as zero.
_SELF_KEY = 1 << 52
_FIRST_KEY = 2 * _SELF_KEY


def nearest(
    points: NDArray,
    point_event: NDArray,
    queries: NDArray,
    query_event: NDArray,
    k: int,
    dims: int,
    loop: bool | None,
) -> NDArray | None:
    """The pairs, grouped by query, or None if a coordinate is not finite."""
    finite, *plan, ptr = _plan(points, point_event, queries, query_event, k, loop is False)
    if not finite:
        return None
    edges = np.empty((2, ptr[-1]), np.int64)
    rows = (edges[1], edges[0]) if loop is None else (edges[0], edges[1])
    search = _search_kernel(8 if k <= 8 else 12 if k <= 12 else 16, dims)
    arguments = points, queries, *plan, ptr, loop is not None, bool(loop), *rows
    run_in_threads(search, len(queries), _WORK_PER_NEIGHBOR * edges.shape[1], *arguments)
    return edges


@kernel
def _by_event(event: NDArray) -> NDArray:
    for point in range(1, len(event)):
        if event[point] < event[point - 1]:
            return np.argsort(event, kind="mergesort")
    return np.arange(len(event))


@kernel
def _plan(
    points: NDArray,
    point_event: NDArray,
    queries: NDArray,
    query_event: NDArray,
    k: int,
    without_self: bool,
) -> tuple[bool, NDArray, NDArray, NDArray, NDArray]:
    """Both sets' order by event, each query's range in the first, and where its pairs start."""
    bad = 0
    for table in points, queries:
        flat = table.reshape(-1)
        for number in range(len(flat)):
            bad += not np.isfinite(flat[number])
    order, query_order = _by_event(point_event), _by_event(query_event)
    ranges, ptr = np.empty((len(queries), 2), np.int64), np.zeros(len(queries) + 1, np.int64)
    start = stop = 0
    for query in query_order:
        while start < len(order) and point_event[order[start]] < query_event[query]:
            start += 1
        while stop < len(order) and point_event[order[stop]] <= query_event[query]:
            stop += 1
        ranges[query, 0], ranges[query, 1] = start, stop
        ptr[query + 1] = min(stop - start - without_self, k)
    for query in range(len(queries)):
        ptr[query + 1] += ptr[query]
    return bad == 0, order, query_order, ranges, ptr


@cache
def _search_kernel(width: int, dims: int) -> Any:
    """A search that finds `width` neighbours in each pass over the tree."""

    @kernel
    def search(
        first: int,
        last: int,
        points: NDArray,
        queries: NDArray,
        order: NDArray,
        query_order: NDArray,
        ranges: NDArray,
        ptr: NDArray,
        same_points: bool,
        loop: bool,
        point_row: NDArray,
        query_row: NDArray,
    ) -> None:
        size, real = 1, points.dtype.type
        for query in query_order[first:last]:
            size = max(size, ranges[query, 1] - ranges[query, 0])
        size = max(size, min(last - first, _QUERIES_PER_SORT))
        members, stack = np.empty(size, np.int64), np.empty(size, np.int64)
        ranks, asked = np.empty(size, np.uint64), np.empty(size, np.uint64)
        at, nodes = np.empty((dims, size), real), np.empty((2 * size, 3), np.int64)
        boxes, askers = np.empty((2 * size, dims, 2), real), np.empty(size, np.int64)
        packet, own, taken = np.empty((dims, _LANES), real), np.empty(_LANES), np.empty(_LANES)
        best, never = np.empty((width, _LANES)), v.full(np.inf, _LANES)
        found, zeros = best.view(np.int64), v.full(real(0), _LANES)
        self_key = v.full(np.int64(_SELF_KEY).view(np.float64), _LANES) if loop else never

        # Inner functions are inlined, which spares the reference counting of array arguments.
        def plant(table: NDArray, rows: NDArray, items: NDArray, count: int) -> None:
            for item in range(count):
                items[item] = item
                for axis in range(dims):
                    at[axis, item] = table[np.uint64(rows[item]), axis]
            build_tree(at, items, count, nodes, boxes)

        def reach(node: int) -> float:
            """The least distance to a box, among the queries that it could still serve."""
            distance = zeros
            for axis in range(dims):
                here = v.load(packet, axis, _LANES)
                below = v.subtract(v.full(boxes[np.uint64(node), axis, 0], _LANES), here)
                above = v.subtract(here, v.full(boxes[np.uint64(node), axis, 1], _LANES))
                gap = v.larger(v.larger(below, above), zeros)
                distance = v.add(distance, v.multiply(gap, gap))
            bound = v.sort_keys(distance, _RANK_BITS, _FIRST_KEY)
            return v.least(v.where_less(bound, v.load(best, width - 1, _LANES), bound, never))

        def offer(rank: int) -> None:
            distance = zeros
            for axis in range(dims):
                gap = v.subtract(v.full(at[axis, rank], _LANES), v.load(packet, axis, _LANES))
                distance = v.add(distance, v.multiply(gap, gap))
            key = v.sort_keys(distance, _RANK_BITS, _FIRST_KEY + np.int64(rank))
            point = v.full(np.float64(members[rank]), _LANES)
            key = v.where_equal(point, v.load(own, 0, _LANES), self_key, key)
            key = v.where_less(v.load(taken, 0, _LANES), key, key, never)
            for place in range(width):
                old = v.load(best, place, _LANES)
                v.store(best, place, v.smaller(old, key))
                key = v.larger(old, key)

        def walk() -> None:
            for place in range(width):
                v.store(best, place, never)
            stack[0], depth = 0, 1
            while depth:
                depth -= 1
                node = stack[depth]
                if reach(node) == np.inf:
                    continue
                while nodes[np.uint64(node), CHILD]:
                    child = nodes[np.uint64(node), CHILD]
                    left, right = reach(child), reach(child + 1)
                    stack[np.uint64(depth)], node = child + (left <= right), child + (left > right)
                    depth += max(left, right) < np.inf
                    if min(left, right) == np.inf:
                        break
                else:
                    leaf = np.uint64(node)
                    for slot in range(np.uint64(nodes[leaf, START]), np.uint64(nodes[leaf, STOP])):
                        offer(ranks[slot])

        while first < last:
            head, group = query_order[first], 0
            start, stop = ranges[head, 0], ranges[head, 1]
            while first < last and group < size:
                query = query_order[first]
                if ranges[query, 0] != start or ranges[query, 1] != stop:
                    break
                askers[group], group, first = query, group + 1, first + 1
            degree, count = ptr[head + 1] - ptr[head], stop - start
            if degree == 0:
                continue
            # The order of a tree's leaves puts queries that are close into the same packet.
            shared = same_points and group == count
            if not shared:
                plant(queries, askers, asked, group)
            for rank in range(count):
                members[rank] = order[start + rank]
            sort_by_coordinates(points, members[:count], stack)
            plant(points, members, ranks, count)
            for item in range(group * shared):
                askers[item], asked[item] = members[item], ranks[item]
            for base in range(0, group, _LANES):
                for lane in range(_LANES):
                    query = askers[asked[np.uint64(min(base + lane, group - 1))]]
                    own[lane], taken[lane] = query if same_points else -1, 0.0
                    for axis in range(dims):
                        packet[axis, lane] = queries[np.uint64(query), axis]
                for done in range(0, degree, width):
                    walk()
                    v.store(taken, 0, v.load(best, width - 1, _LANES))
                    for lane in range(min(_LANES, group - base)):
                        query = askers[asked[np.uint64(base + lane)]]
                        edge = np.uint64(ptr[np.uint64(query)] + done)
                        for place in range(np.uint64(min(width, degree - done))):
                            point = members[np.uint64(found[place, lane] & _RANK_MASK)]
                            point_row[edge + place], query_row[edge + place] = point, query
                        if loop and done == 0:
                            point_row[edge] = query

    return search
