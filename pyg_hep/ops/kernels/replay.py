"""Reads and writes one table, step after step."""

import numpy as np
from numpy.typing import NDArray

from pyg_hep.ops.kernels.bounds import all_below
from pyg_hep.ops.kernels.runtime import kernel

__all__ = ["replay"]


@kernel
def replay(reads: NDArray, writes: NDArray, values: NDArray, batch: NDArray, size: int) -> NDArray:
    """The value at each place of `reads`, as the event's earlier steps left it."""
    for places in reads, writes:
        if not all_below(places, size):
            raise IndexError("a place lies outside the table")
    table, found, first = np.zeros(size, values.dtype), np.empty(reads.shape, values.dtype), 0
    for step in range(len(batch)):
        if batch[step] != batch[first]:
            for place in writes[first:step].flat:
                table[place] = 0
            first = step
        for read in range(reads.shape[1]):
            found[step, read] = table[np.uint64(reads[step, read])]
        for write in range(writes.shape[1]):
            table[np.uint64(writes[step, write])] = values[step, write]
    return found
