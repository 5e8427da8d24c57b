"""Takes each tile of a table through several layers, while it is in the processor's cache.

A tile's values lie one below the other on a tape. Each step of a program has its kind, the first
row and the width on the tape of what it reads, the same of what it writes, and two tensors. Those
come as addresses, since making arrays of them would take longer than one event's arithmetic. The
caller vouches for their shapes, and the address 0 stands for none.
"""

import math
from typing import Any

import numpy as np
from numba import carray, types
from numba.extending import intrinsic, register_jitable
from numpy.typing import NDArray

from pyg_hep.ops.kernels.runtime import kernel
from pyg_hep.ops.kernels.tiles import TILE_ROWS, add_product, transpose
from pyg_hep.ops.kernels.vector import full, load, store

__all__ = ["NORM_EPSILON", "run_program"]

READ, WRITE, ADD_ROWS, ADD_EARLIER, LINEAR, NORM, SILU, GELU = range(8)
"""`ADD_ROWS` reads no tape, and has the length of its table in the place of that width."""
NORM_EPSILON = 1e-5

_STEP_FIELDS = 7


@kernel
def run_program(program: NDArray, count: int, tape_length: int) -> None:
    """Run `count` rows. `program` has its steps end to end."""
    steps = program.reshape(-1, _STEP_FIELDS)
    tape = np.zeros((tape_length, TILE_ROWS), np.float32)
    widest = max([steps[number, 4] for number in range(len(steps))])
    spare = np.zeros((widest, TILE_ROWS), np.float32)
    gathered = np.empty((TILE_ROWS, widest), np.float32)
    for first in range(0, count, TILE_ROWS):
        rows = min(count - first, TILE_ROWS)
        for number in range(len(steps)):
            kind, source_row, inputs, target_row, width, one, other = steps[number]
            source = _floats(tape[source_row:].ctypes.data, inputs, TILE_ROWS)
            target = _floats(tape[target_row:].ctypes.data, width, TILE_ROWS)
            if kind == READ:
                transpose(_floats(one, count, width)[first:], target, rows, width)
            elif kind == WRITE:
                transpose(source, _floats(one, count, width)[first:], width, rows)
            elif kind == ADD_ROWS:
                table = _floats(one, inputs, width)
                if other:
                    _gather(table, _integers(other, count)[first : first + rows], gathered)
                transpose(gathered if other else table[first:], spare, rows, width)
                _add(target, spare)
            elif kind == ADD_EARLIER:
                _add(target, source)
            elif kind == LINEAR:
                bias = _floats(other, 1, width)
                for column in range(width):
                    start = bias[0, column] if other else np.float32(0)
                    store(target, column, full(start, TILE_ROWS))
                add_product(target, _floats(one, width, inputs), source)
            elif kind == NORM:
                _normalize(source, _floats(one, 1, width), _floats(other, 1, width), target)
            elif kind == SILU:
                for column in range(width):
                    x = load(source, column, TILE_ROWS)
                    store(target, column, x / (1 + (0 - x).exp()))
            else:
                for column in range(width):
                    x = load(source, column, TILE_ROWS)
                    store(target, column, x * _normal_cdf(x))


@intrinsic
def _pointer(_typing: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(types.voidptr))

    return types.voidptr(address), generate


@register_jitable
def _floats(address: int, rows: int, columns: int) -> NDArray:
    return carray(_pointer(address), (rows, columns), np.float32)


@register_jitable
def _integers(address: int, count: int) -> NDArray:
    return carray(_pointer(address), count, np.int64)


@kernel
def _add(tile: NDArray, other: NDArray) -> None:
    for column in range(len(tile)):
        store(tile, column, load(tile, column, TILE_ROWS) + load(other, column, TILE_ROWS))


@kernel
def _gather(table: NDArray, index: NDArray, out: NDArray) -> None:
    for number, row in enumerate(index):
        if not 0 <= row < len(table):
            raise IndexError("an index names a row that does not exist")
        for column in range(np.uint64(table.shape[1])):
            out[np.uint64(number), column] = table[np.uint64(row), column]


@kernel
def _normalize(tile: NDArray, weight: NDArray, bias: NDArray, out: NDArray) -> None:
    width = len(tile)
    total = squares = full(np.float32(0), TILE_ROWS)
    for column in range(width):
        total = total + load(tile, column, TILE_ROWS)
    mean = total / width
    for column in range(width):
        squares = squares + (load(tile, column, TILE_ROWS) - mean).square()
    scale = (squares / width + NORM_EPSILON).rsqrt()
    for column in range(width):
        normal = (load(tile, column, TILE_ROWS) - mean) * scale
        store(out, column, normal * weight[0, column] + bias[0, column])


@register_jitable(forceinline=True)
def _normal_cdf(x: Any) -> Any:
    """Formula 26.2.17 of Abramowitz and Stegun, which is right to 1e-7."""
    t = 1 / (1 + 0.2316419 * x.abs())
    series = 0 * t
    for factor in 1.330274429, -1.821255978, 1.781477937, -0.356563782, 0.31938153:
        series = t * (series + factor)
    tail = (-0.5 * x * x).exp() * series * (1 / math.sqrt(2 * math.pi))
    return 0.5 + x.sign() * (0.5 - tail)
