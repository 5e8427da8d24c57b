"""A tile is a few rows of a table, transposed, so that each column is one vector."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

import pyg_hep.ops.kernels.arithmetic  # noqa: F401, since it gives vectors their operators
from pyg_hep.ops.kernels.runtime import kernel
from pyg_hep.ops.kernels.vector import Vector, add_scaled, full, load, pieces_of, store

__all__ = ["TILE_ROWS", "add_product", "columns_of", "multiply", "rectify", "transpose"]

TILE_ROWS = 16
_BLOCK = 4


@intrinsic
def columns_of(_typing: Any, tile: Any) -> Any:
    """The columns of a whole tile that was loaded as one vector, as a tuple."""
    columns = types.UniTuple(Vector(tile.dtype, TILE_ROWS), tile.width // TILE_ROWS)

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        pieces = pieces_of(builder, arguments[0])
        vectors = [cgutils.make_anonymous_struct(builder, [piece]) for piece in pieces]
        return context.make_tuple(builder, columns, vectors)

    return columns(tile), generate


@intrinsic
def _interleaved(_typing: Any, a: Any, b: Any) -> Any:
    """The lanes of two vectors in turn, as two vectors."""
    pair = types.UniTuple(a, 2)

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        (left,), (right,) = (pieces_of(builder, vector) for vector in arguments)
        order = [lane + side for lane in range(_BLOCK) for side in (0, _BLOCK)]
        lanes = ir.VectorType(ir.IntType(32), _BLOCK)
        halves = [
            builder.shuffle_vector(left, right, lanes(half))
            for half in (order[:_BLOCK], order[_BLOCK:])
        ]
        vectors = [cgutils.make_anonymous_struct(builder, [half]) for half in halves]
        return context.make_tuple(builder, pair, vectors)

    return pair(a, a), generate


@kernel
def transpose(source: NDArray, target: NDArray, rows: int, columns: int) -> None:
    """Copy the first `rows` and `columns` of `source` into `target`, transposed."""
    if rows < _BLOCK or columns < _BLOCK:
        for row in range(np.uint64(rows)):
            for column in range(np.uint64(columns)):
                target[column, row] = source[row, column]
        return
    # The last block along each axis overlaps the one before.
    for first_row in range(0, rows, _BLOCK):
        i = min(first_row, rows - _BLOCK)
        for first_column in range(0, columns, _BLOCK):
            j = min(first_column, columns - _BLOCK)
            even = _interleaved(load(source, (i, j), _BLOCK), load(source, (i + 2, j), _BLOCK))
            odd = _interleaved(load(source, (i + 1, j), _BLOCK), load(source, (i + 3, j), _BLOCK))
            for half in range(2):
                first, second = _interleaved(even[half], odd[half])
                store(target, (j + 2 * half, i), first)
                store(target, (j + 2 * half + 1, i), second)


@kernel
def multiply(tile: NDArray, weight: NDArray, bias: NDArray, out: NDArray) -> None:
    """A linear layer."""
    for output in range(len(weight)):
        store(out, output, full(bias[np.uint64(output)], TILE_ROWS))
    add_product(out, weight, tile)


@kernel
def add_product(out: NDArray, weight: NDArray, tile: NDArray) -> None:
    """`out += weight @ tile`. Six outputs at a time fill AVX2's registers. The last may repeat."""
    outputs, inputs = weight.shape
    for first in range(0, outputs, 6):
        a, b, c, d, e, f = (
            np.uint64(first),
            np.uint64(min(first + 1, outputs - 1)),
            np.uint64(min(first + 2, outputs - 1)),
            np.uint64(min(first + 3, outputs - 1)),
            np.uint64(min(first + 4, outputs - 1)),
            np.uint64(min(first + 5, outputs - 1)),
        )
        sum_a = load(out, a, TILE_ROWS)
        sum_b = load(out, b, TILE_ROWS)
        sum_c = load(out, c, TILE_ROWS)
        sum_d = load(out, d, TILE_ROWS)
        sum_e = load(out, e, TILE_ROWS)
        sum_f = load(out, f, TILE_ROWS)
        for column in range(np.uint64(inputs)):
            value = load(tile, column, TILE_ROWS)
            sum_a = add_scaled(sum_a, weight[a, column], value)
            sum_b = add_scaled(sum_b, weight[b, column], value)
            sum_c = add_scaled(sum_c, weight[c, column], value)
            sum_d = add_scaled(sum_d, weight[d, column], value)
            sum_e = add_scaled(sum_e, weight[e, column], value)
            sum_f = add_scaled(sum_f, weight[f, column], value)
        store(out, a, sum_a)
        store(out, b, sum_b)
        store(out, c, sum_c)
        store(out, d, sum_d)
        store(out, e, sum_e)
        store(out, f, sum_f)


@kernel
def rectify(tile: NDArray) -> NDArray:
    """ReLU, in place."""
    for column in range(len(tile)):
        store(tile, column, load(tile, column, TILE_ROWS).maximum(0))
    return tile
