"""Takes each tile of a table through several layers, while it is in the processor's cache."""

import numpy as np
from numpy.typing import NDArray

from pyg_hep.ops.kernels.runtime import kernel
from pyg_hep.ops.kernels.tiles import TILE_ROWS, multiply, transpose
from pyg_hep.ops.kernels.vector import full, load, store

__all__ = ["ADD", "LINEAR", "NORM", "NORM_EPSILON", "SILU", "run_steps"]

ADD, LINEAR, NORM, SILU = range(4)
NORM_EPSILON = 1e-5


@kernel
def run_steps(
    x: NDArray, kinds: NDArray, tables: tuple[NDArray, ...], biases: tuple[NDArray, ...]
) -> NDArray:
    """A step's table is its weight, as one row for a norm, or the rows that it adds."""
    out_width = x.shape[1]
    widest = out_width
    for step, kind in enumerate(kinds):
        rows, columns = tables[step].shape
        expected_rows = len(x) if kind == ADD else len(biases[step]) if kind == LINEAR else 1
        if kind != SILU and (columns != out_width or rows != expected_rows):
            raise ValueError("the shapes of a layer's input and weights do not match")
        if kind == LINEAR:
            out_width = rows
            widest = max(widest, rows)
    out = np.empty((len(x), out_width), np.float32)
    tile = np.zeros((widest, TILE_ROWS), np.float32)
    spare = np.zeros((widest, TILE_ROWS), np.float32)

    for first in range(0, len(x), TILE_ROWS):
        rows = min(len(x) - first, TILE_ROWS)
        width = x.shape[1]
        transpose(x[first:], tile, rows, width)
        for step, kind in enumerate(kinds):
            if kind == LINEAR:
                multiply(tile, tables[step], biases[step], spare)
                tile, spare = spare, tile
                width = len(tables[step])
            elif kind == NORM:
                _normalize(tile, tables[step][0], biases[step])
            elif kind == SILU:
                for column in range(width):
                    value = load(tile, column, TILE_ROWS)
                    store(tile, column, value / (1 + (0 - value).exp()))
            else:
                transpose(tables[step][first:], spare, rows, width)
                for column in range(width):
                    total = load(tile, column, TILE_ROWS) + load(spare, column, TILE_ROWS)
                    store(tile, column, total)
        transpose(tile, out[first:], width, rows)
    return out


@kernel
def _normalize(tile: NDArray, weight: NDArray, bias: NDArray) -> None:
    width = len(weight)
    total = full(np.float32(0), TILE_ROWS)
    for column in range(width):
        total = total + load(tile, column, TILE_ROWS)
    mean = total / width
    squares = full(np.float32(0), TILE_ROWS)
    for column in range(width):
        squares = squares + (load(tile, column, TILE_ROWS) - mean).square()
    scale = (squares / width + NORM_EPSILON).rsqrt()
    for column in range(width):
        normal = (load(tile, column, TILE_ROWS) - mean) * scale
        store(tile, column, normal * weight[column] + bias[column])
