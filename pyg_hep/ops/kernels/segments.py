"""Adds up the rows that share an index."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyg_hep.ops.kernels.runtime import kernel
from pyg_hep.ops.kernels.vector import add, divide, full, load, store

__all__ = ["add_rows"]

_MAX_LANES = 128


def add_rows(rows: NDArray, index: NDArray, count: int, mean: bool) -> NDArray:
    """The sum, or the mean, of the rows of each index below `count`."""
    out = np.empty((count, rows.shape[1]), rows.dtype)
    if rows.shape[1]:
        _add_kernel(min(rows.shape[1], _MAX_LANES))(rows, index, mean, out)
    return out


@cache
def _add_kernel(lanes: int) -> Any:
    @kernel
    def add_up(rows: NDArray, index: NDArray, mean: bool, out: NDArray) -> None:
        # Each segment's rows form a linked list, so a sum stays in registers until it is whole.
        head, following = np.full(len(out), -1), np.empty(len(rows), np.int64)
        for row in range(len(rows) - 1, -1, -1):
            if not 0 <= index[row] < len(out):
                raise IndexError("an index names a segment that does not exist")
            following[row], head[np.uint64(index[row])] = head[np.uint64(index[row])], row
        real, width = rows.dtype.type, rows.shape[1]
        for segment in range(len(out)):
            for start in range(0, width, lanes):
                column = min(start, width - lanes)
                total, size, row = full(real(0), lanes), 0, head[segment]
                while row >= 0:
                    total, size = add(total, load(rows, (row, column), lanes)), size + 1
                    row = following[np.uint64(row)]
                if mean:
                    total = divide(total, full(real(max(size, 1)), lanes))
                store(out, (segment, column), total)

    return add_up
