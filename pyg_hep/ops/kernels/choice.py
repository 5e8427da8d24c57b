"""Categorical draws, one row after another."""

import numpy as np
from numpy.typing import NDArray

from pyg_hep.ops.kernels.runtime import kernel

__all__ = ["BELOW_ONE", "choose", "sum_terms"]

BELOW_ONE = 1 - 2.0**-17
"""Rounding may leave a sum of probabilities under 1, but not this far."""


@kernel
def choose(probability: NDArray, uniform: NDArray) -> NDArray:
    """The first class of each row whose cumulative probability passes the row's number."""
    found = np.empty((len(probability), 1), np.int64)
    for row in range(len(probability)):
        total, limit, passed = probability.dtype.type(0), uniform[row, 0] * np.float32(BELOW_ONE), 0
        for number in range(probability.shape[1] - 1):
            total += probability[row, number]
            passed += total <= limit
        found[row, 0] = passed
    return found


@kernel
def sum_terms(terms: NDArray, chosen: NDArray) -> NDArray:
    """`terms[row, chosen[row, :, number]].sum()` for each row and number."""
    rows, summands, classes = chosen.shape
    sums = np.zeros((rows, classes), terms.dtype)
    for row in range(rows):
        for summand in range(summands):
            for number in range(classes):
                term = np.uint64(chosen[row, summand, number])
                if term >= terms.shape[1]:
                    raise IndexError("a choice names a term that does not exist")
                sums[row, number] += terms[row, term]
    return sums
