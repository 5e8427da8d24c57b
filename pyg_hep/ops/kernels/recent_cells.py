"""The cell-by-cell design's work on its few recent cells, which torch would do in many passes.

`RecentCells` and `TrackAttention` define these. The last two columns of a row are its x and y.
"""

import numpy as np
from numpy.typing import NDArray

from pyg_hep.ops.kernels.runtime import kernel

__all__ = ["add_scores", "find_parents", "push_rows"]


@kernel
def find_parents(
    rows: NDArray, fading: NDArray, across: NDArray, freshness: int, least: float, touching: float
) -> tuple[NDArray, NDArray]:
    """For each shower, a 1 for the parent among its rows, and the parent's faded row."""
    showers, length, columns = rows.shape
    is_parent = np.zeros((showers, length), np.float32)
    parent = np.zeros((showers, columns), np.float32)
    for shower in range(showers):
        nearest = -1
        shortest = touching
        for row in range(length):
            gap_x = rows[shower, row, columns - 2] - across[shower, 0]
            gap_y = rows[shower, row, columns - 1] - across[shower, 1]
            distance = gap_x * gap_x + gap_y * gap_y
            is_fresh = rows[shower, row, freshness] * fading[shower, freshness] >= least
            if is_fresh and distance < shortest:
                nearest = row
                shortest = distance
        if nearest >= 0:
            is_parent[shower, nearest] = 1
            for column in range(columns):
                parent[shower, column] = rows[shower, nearest, column] * fading[shower, column]
    return is_parent, parent


@kernel
def push_rows(
    rows: NDArray,
    fading: NDArray,
    is_parent: NDArray,
    childless: int,
    new: NDArray,
    is_kept: NDArray,
) -> None:
    """In place: fade the rows, mark the parent, and put the new row first if it is kept."""
    showers, length, columns = rows.shape
    for shower in range(showers):
        for row in range(length):
            rows[shower, row, childless] *= 1 - is_parent[shower, row]
        shift = np.int64(is_kept[shower, 0])
        for row in range(length - 1, shift - 1, -1):
            target = np.uint64(row)
            source = np.uint64(row - shift)
            for column in range(np.uint64(columns)):
                rows[shower, target, column] = rows[shower, source, column] * fading[shower, column]
        if shift:
            for column in range(columns):
                rows[shower, 0, column] = new[shower, column]


@kernel
def add_scores(logits: NDArray, keys: NDArray, queries: NDArray, start: NDArray) -> None:
    """In place: add each key's three scores to the logits before, at and after its start."""
    showers, length, channels = keys.shape
    for shower in range(showers):
        for row in range(length):
            place = start[shower, row, 0]
            if not 0 < place < logits.shape[1] - 1:
                continue  # an unused row
            before = at = after = np.float32(0)
            for channel in range(np.uint64(channels)):
                key = keys[shower, row, channel]
                before += key * queries[shower, channel, 0]
                at += key * queries[shower, channel, 1]
                after += key * queries[shower, channel, 2]
            logits[shower, place - 1] += before
            logits[shower, place] += at
            logits[shower, place + 1] += after
