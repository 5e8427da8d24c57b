"""Greedy clustering around seeds, one event after another."""

import numpy as np
from numpy.typing import NDArray

from pyg_hep.ops.kernels.runtime import kernel

__all__ = ["cluster"]


@kernel
def cluster(
    embedding: NDArray, score: NDArray, event: NDArray, radius: float, size_bonus: float
) -> NDArray:
    """The cluster of each point. Points are sorted by `event`."""
    count, dims = embedding.shape
    found, free = np.zeros(count, np.int64), np.ones(count, np.bool_)
    least, distance = np.full(count, np.inf), np.empty(count)
    centre, total = np.empty(dims), np.empty(dims)

    def from_centre(point: int) -> float:
        squared = 0.0
        for axis in range(dims):
            squared += (embedding[point, axis] - centre[axis]) ** 2
        return squared

    stop = 0
    while stop < count:
        start = stop
        while stop < len(event) and event[stop] == event[start]:
            stop += 1
        left, number = stop - start, 0
        while left:
            seed, near, taken = -1, 0, 0
            for point in range(start, stop):
                if free[point] and (seed < 0 or score[point] > score[seed]):
                    seed = point
            for axis in range(dims):
                centre[axis], total[axis] = embedding[seed, axis], 0
            for point in range(start, stop):
                if free[point] and from_centre(point) <= radius**2:
                    near += 1
                    for axis in range(dims):
                        total[axis] += embedding[point, axis]
            for axis in range(dims):
                centre[axis] = total[axis] / near
            for point in range(start, stop):
                distance[point] = -np.inf if point == seed else from_centre(point)
                if free[point] and distance[point] <= radius**2:
                    free[point], taken = False, taken + 1
            bonus = size_bonus * np.log(taken)
            for point in range(start, stop):
                if distance[point] - bonus < least[point]:
                    least[point], found[point] = distance[point] - bonus, number
            left, number = left - taken, number + 1
    return found
