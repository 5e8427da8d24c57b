"""Sorts one event's points, and builds its k-d tree."""

import numpy as np
from numpy.typing import NDArray

from pyg_hep.ops.kernels.runtime import kernel

__all__ = ["CHILD", "START", "STOP", "build_tree", "sort_by_coordinates"]

_LEAF_SIZE = 12
# Columns of the node table. The two children of a node are adjacent; a leaf's child is 0.
START, STOP, CHILD = 0, 1, 2


@kernel
def sort_by_coordinates(points: NDArray, members: NDArray, spare: NDArray) -> None:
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
def build_tree(at: NDArray, items: NDArray, count: int, nodes: NDArray, boxes: NDArray) -> None:
    """Split boxes at the middle of their longest side, reordering `items` to match.

    `at` is (axes, points), and the first `count` of `items` are its columns.
    """
    nodes[0, START], nodes[0, STOP] = 0, count
    node, size = 0, 1
    while node < size:
        start, stop = np.uint64(nodes[node, START]), np.uint64(nodes[node, STOP])
        widest, width = 0, 0.0
        for axis in range(len(at)):
            low = high = at[axis, items[start]]
            for slot in range(start, stop):
                here = at[axis, items[slot]]
                low, high = here if here < low else low, here if here > high else high
            boxes[node, axis, 0], boxes[node, axis, 1] = low, high
            if high - low > width:
                widest, width = axis, high - low
        nodes[node, CHILD] = 0
        if stop - start > _LEAF_SIZE:
            middle, cut = boxes[node, widest, 0] / 2 + boxes[node, widest, 1] / 2, start
            for slot in range(start, stop):  # every step swaps, so no branch is mispredicted
                item = items[slot]
                items[slot], items[cut] = items[cut], item
                cut += np.uint64(at[np.uint64(widest), item] < middle)
            if start < cut < stop:
                nodes[node, CHILD] = size
                nodes[size, START], nodes[size, STOP] = start, cut
                nodes[size + 1, START], nodes[size + 1, STOP] = cut, stop
                size += 2
        node += 1
