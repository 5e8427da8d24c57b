"""Compiles a formula over rows, or over pairs of rows, and evaluates it a tile at a time."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyg_hep.ops.kernels.bounds import all_below
from pyg_hep.ops.kernels.runtime import kernel
from pyg_hep.ops.kernels.tiles import TILE_ROWS, columns_of, transpose
from pyg_hep.ops.kernels.vector import load, store

__all__ = ["pair_kernel", "row_kernel"]


@cache
def row_kernel(formula: Callable[..., Any], columns: int) -> Any:
    """A kernel from a table with that many columns to the features of each row."""
    numbers = columns * TILE_ROWS

    @kernel
    def evaluate(table: NDArray) -> NDArray:
        inputs = np.zeros((columns, TILE_ROWS), np.float32)
        channels = len(formula(columns_of(load(inputs, 0, numbers))))
        tile = np.empty((channels, TILE_ROWS), np.float32)
        out = np.empty((len(table), channels), np.float32)
        for first in range(0, len(table), TILE_ROWS):
            lanes = min(len(table) - first, TILE_ROWS)
            transpose(table[first:], inputs, lanes, columns)
            for channel, feature in enumerate(formula(columns_of(load(inputs, 0, numbers)))):
                store(tile, channel, feature)
            transpose(tile, out[first:], channels, lanes)
        return out

    return evaluate


@cache
def pair_kernel(formula: Callable[..., Any], columns: int) -> Any:
    """A kernel from a table with that many columns, and pairs of its rows, to their features."""
    numbers = columns * TILE_ROWS

    @kernel
    def evaluate(table: NDArray, pairs: NDArray) -> NDArray:
        count = pairs.shape[1]
        if not all_below(pairs, len(table)):
            raise IndexError("a pair names a row that does not exist")
        sides = np.zeros((2, columns, TILE_ROWS), np.float32)
        blank = columns_of(load(sides, 0, numbers))
        channels = len(formula(blank, blank))
        tile = np.empty((channels, TILE_ROWS), np.float32)
        out = np.empty((count, channels), np.float32)

        for first in range(0, count, TILE_ROWS):
            lanes = min(count - first, TILE_ROWS)
            for side in range(2):
                for lane in range(np.uint64(lanes)):
                    row = np.uint64(pairs[side, np.uint64(first) + lane])
                    for column in range(columns):
                        sides[side, column, lane] = table[row, column]
            a = columns_of(load(sides, 0, numbers))
            b = columns_of(load(sides, 1, numbers))
            for channel, feature in enumerate(formula(a, b)):
                store(tile, channel, feature)
            transpose(tile, out[first:], channels, lanes)
        return out

    return evaluate
