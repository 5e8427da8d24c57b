"""Measures groups of points, in the definition's order of operations, so that it rounds alike."""

import numpy as np
from numpy.typing import NDArray

from pyg_hep.ops.kernels.bounds import all_below
from pyg_hep.ops.kernels.runtime import kernel

__all__ = ["LEAN", "LEAST_SPREAD", "outlines"]

LEAN = 0.013, 0.007
"""Each point's push on the axis, which gives a round group one that rounding does not decide."""
LEAST_SPREAD = 0.3
"""What each point adds to the squared spread of its group."""

_AXIS, _LOWEST, _HIGHEST, _START, _END = 2, 4, 7, 10, 12
_SIZE, _VALUE, _ELONGATION, _COLUMNS = 14, 15, 16, 17


@kernel
def outlines(pos: NDArray, value: NDArray, index: NDArray, count: int) -> NDArray:
    """A row for each group."""
    if pos.shape != (len(index), 2) or len(value) != len(index):
        raise ValueError("expected two coordinates, a value and an index for each point")
    if not all_below(index, count):
        raise IndexError("an index names a group that does not exist")
    real = np.float32
    table = np.zeros((count, _COLUMNS), real)
    for point, group in enumerate(index):
        table[group, 0] += pos[point, 0]
        table[group, 1] += pos[point, 1]
        table[group, _SIZE] += 1
        table[group, _VALUE] += value[point]
    for row in table:
        row[0] /= max(row[_SIZE], real(1))
        row[1] /= max(row[_SIZE], real(1))

    moments = np.zeros((count, 3), real)
    for point, group in enumerate(index):
        x = pos[point, 0] - table[group, 0]
        y = pos[point, 1] - table[group, 1]
        moments[group, 0] += x * x
        moments[group, 1] += y * y
        moments[group, 2] += x * y
    for group, row in enumerate(table):
        x_squares, y_squares, products = moments[group]
        cos_twice = x_squares - y_squares + real(LEAN[0]) * row[_SIZE]
        sin_twice = real(2) * products + real(LEAN[1]) * row[_SIZE]
        anisotropy = np.sqrt(cos_twice * cos_twice + sin_twice * sin_twice)
        half = min(max(real(0.5) * cos_twice / anisotropy, real(-0.5)), real(0.5))
        row[_AXIS] = np.sqrt(real(0.5) + half)
        row[_AXIS + 1] = np.sqrt(real(0.5) - half) * np.sign(sin_twice)
        row[_ELONGATION] = anisotropy / (x_squares + y_squares + real(LEAST_SPREAD) * row[_SIZE])
        row[_LOWEST:_HIGHEST] = np.inf
        row[_HIGHEST:_START] = -np.inf

    for point, group in enumerate(index):
        x = pos[point, 0]
        y = pos[point, 1]
        depth = (x - table[group, 0]) * table[group, _AXIS]
        depth += (y - table[group, 1]) * table[group, _AXIS + 1]
        for axis, place in enumerate((x, y, depth)):
            table[group, _LOWEST + axis] = min(table[group, _LOWEST + axis], place)
            table[group, _HIGHEST + axis] = max(table[group, _HIGHEST + axis], place)
    for row in table:
        for axis in range(2):
            row[_START + axis] = row[axis] + row[_AXIS + axis] * row[_LOWEST + 2]
            row[_END + axis] = row[axis] + row[_AXIS + axis] * row[_HIGHEST + 2]
    return table
