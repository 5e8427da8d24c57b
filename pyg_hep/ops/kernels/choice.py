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
    found = np.empty(len(probability), np.int64)
    for row in range(len(probability)):
        total, limit, passed = probability.dtype.type(0), uniform[row, 0] * np.float32(BELOW_ONE), 0
        for number in range(probability.shape[1] - 1):
            total += probability[row, number]
            passed += total <= limit
        found[row] = passed
    return found


@kernel
def _below(indices: NDArray, limit: int) -> bool:
    flat, low, high = indices.reshape(-1), indices.dtype.type(0), indices.dtype.type(0)
    for number in range(len(flat)):
        low, high = min(low, flat[number]), max(high, flat[number])
    return low >= 0 and high < limit


@kernel
def sum_terms(terms: NDArray, direct: NDArray, codes: NDArray, meaning: NDArray) -> NDArray:
    """Each class's direct term, plus the terms that its codes mean."""
    sums, classes = np.empty(direct.shape, terms.dtype), direct.shape[1]
    if not (
        _below(direct, terms.shape[1])
        and _below(meaning, terms.shape[1])
        and _below(codes, len(meaning))
    ):
        raise IndexError("a choice or a code names a term that does not exist")
    for row in range(len(terms)):
        for number in range(classes):
            sums[row, number] = terms[row, np.uint64(direct[row, number])]
        for start in range(0, codes.shape[1], classes):
            for number in range(classes):
                code = np.uint64(codes[row, np.uint64(start + number)])
                sums[row, number] += terms[row, np.uint64(meaning[code])]
    return sums
