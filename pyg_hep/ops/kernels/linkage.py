"""Average linkage, on a list of links that shrinks with every pass."""

import numpy as np
from numpy.typing import NDArray

from pyg_hep.ops.kernels.bounds import all_below
from pyg_hep.ops.kernels.runtime import kernel

__all__ = ["average_linkage"]

# A link's sums: of weighted scores and of weights, for pairs within a view and between views.
_WITHIN, _BETWEEN = 0, 2


@kernel
def average_linkage(
    pairs: NDArray, score: NDArray, weight: NDArray, view: NDArray, num_views: int
) -> NDArray:
    """The lowest node of each node's cluster."""
    count, links = len(view), pairs.shape[1]
    if len(score) != links or len(weight) != links:
        raise ValueError("expected one score and one weight for each pair")
    if not all_below(view, num_views):
        raise IndexError("a node's view does not exist")
    if not all_below(pairs, count):
        raise IndexError("a pair names a node that does not exist")
    ends, sums = pairs.T.copy(), np.zeros((links, 4))
    for link in range(links):
        column = _WITHIN if view[ends[link, 0]] == view[ends[link, 1]] else _BETWEEN
        sums[link, column], sums[link, column + 1] = score[link] * weight[link], weight[link]
    cluster, views = np.arange(count), 1 << view
    best, partner = np.zeros(count, np.float32), np.full(count, count)
    first_link, place = np.full(count, -1), np.full(count, -1)

    joins = 1
    while joins:
        links = _merge_repeats(ends[:links], sums, cluster, first_link, place)
        for link in range(links):
            a, b = ends[link, 0], ends[link, 1]
            column = _WITHIN if views[a] & views[b] else _BETWEEN
            if sums[link, column] > 0:
                mean = np.float32(sums[link, column] / sums[link, column + 1])
                for own, other in (a, b), (b, a):
                    if mean > best[own] or (mean == best[own] and other < partner[own]):
                        best[own], partner[own] = mean, other
        joins = 0
        for link in range(links):
            a, b = ends[link, 0], ends[link, 1]
            if partner[a] == b and partner[b] == a:
                cluster[b], views[a], joins = a, views[a] | views[b], joins + 1
        for link in range(links):
            for node in ends[link, 0], ends[link, 1]:
                best[node], partner[node] = 0, count
    for node in range(count):
        cluster[node] = cluster[cluster[node]]
    return cluster


@kernel
def _merge_repeats(
    ends: NDArray, sums: NDArray, cluster: NDArray, first_link: NDArray, place: NDArray
) -> int:
    """Leave one link, lower end first, for each two clusters. Returns how many there are.

    `first_link` and `place` are scratch space, which comes and goes filled with -1.
    """
    following = np.empty(len(ends), np.int64)
    for link in range(len(ends)):
        a, b = cluster[ends[link, 0]], cluster[ends[link, 1]]
        ends[link, 0], ends[link, 1] = min(a, b), max(a, b)
        following[link], first_link[min(a, b)] = first_link[min(a, b)], link
    for low in ends[:, 0]:
        link = first_link[low]
        while link >= 0:
            high = ends[link, 1]
            if place[high] < 0:
                place[high] = link
            else:
                for column in range(4):
                    sums[place[high], column] += sums[link, column]
                ends[link, 1] = low
            link = following[link]
        link, first_link[low] = first_link[low], -1
        while link >= 0:
            place[ends[link, 1]], link = -1, following[link]
    kept = 0
    for link in range(len(ends)):
        if ends[link, 0] != ends[link, 1]:
            ends[kept, 0], ends[kept, 1] = ends[link, 0], ends[link, 1]
            for column in range(4):
                sums[kept, column] = sums[link, column]
            kept += 1
    return kept
