"""Numbers the occupied voxels in order, with a bitmap in place of a sort where that is small."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from pyg_hep.ops.kernels.runtime import kernel

__all__ = ["KEY_LIMIT", "assign"]

KEY_LIMIT = 2.0**62
_BITS_PER_POINT = 1024


def assign(pos: NDArray, sides: NDArray, batch: NDArray) -> tuple[NDArray, NDArray] | None:
    """Each point's voxel and each voxel's event, or None if the voxels cannot be numbered."""
    keys, span = _keys(pos, sides, batch)
    if span < 0:
        return None
    if span <= _BITS_PER_POINT * len(keys):
        return _rank(keys, span, batch)
    _, first, voxel = np.unique(keys, return_index=True, return_inverse=True)
    return voxel, batch[first]


@kernel
def _keys(pos: NDArray, sides: NDArray, batch: NDArray) -> tuple[NDArray, int]:
    """Keys in the order of event and cell, and a number above them all; -1 on overflow or NaN."""
    keys, cells = np.empty(len(pos), np.int64), np.empty(len(pos), pos.dtype)
    if len(pos) == 0:
        return keys, 0
    first = last = batch[0]
    for point in range(len(pos)):
        first, last = min(first, batch[point]), max(last, batch[point])
    if last - first < 0:  # it overflowed
        return keys, -1
    span, whole = float(last - first) + 1, np.empty(len(pos), np.int64)
    for point in range(len(pos)):
        keys[point] = batch[point] - first
    for axis in range(pos.shape[1]):
        side, outside = sides[axis % len(sides)], 0
        for point in range(len(pos)):
            cells[point] = pos[point, axis]
        for point in range(len(pos)):
            cells[point] = np.floor(cells[point] / side)
            outside += not abs(cells[point]) < KEY_LIMIT
        if outside:
            return keys, -1
        low = high = np.int64(cells[0])
        for point in range(len(pos)):
            whole[point] = cell = np.int64(cells[point])
            low, high = min(low, cell), max(high, cell)
        span *= float(high - low) + 1
        for point in range(len(pos)):
            keys[point] = keys[point] * (high - low + 1) + (whole[point] - low)
    return keys, int(span) if span < KEY_LIMIT else -1


@intrinsic
def _count_ones(_typing: Any, word: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, arguments: builder.ctpop(arguments[0])


@kernel
def _rank(keys: NDArray, span: int, batch: NDArray) -> tuple[NDArray, NDArray]:
    """Replace each key by the number of distinct keys below it."""
    words = np.zeros(span // 64 + 1, np.int64)
    before = np.empty(span // 64 + 1, np.int64)
    voxels = 0
    for key in keys:
        words[np.uint64(key >> 6)] |= 1 << (key & 63)
    for word in range(len(words)):
        before[word], voxels = voxels, voxels + _count_ones(words[word])
    voxel_batch = np.empty(voxels, np.int64)
    for point in range(len(keys)):
        at, below = np.uint64(keys[point] >> 6), (1 << (keys[point] & 63)) - 1
        keys[point] = before[at] + _count_ones(words[at] & below)
        voxel_batch[np.uint64(keys[point])] = batch[point]
    return keys, voxel_batch
