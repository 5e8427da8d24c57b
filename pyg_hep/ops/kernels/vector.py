"""Short vectors that live in registers, for use inside kernels.

Numba vectorises only long loops, and a head of attention is 8 to 64 numbers. These become
LLVM vector instructions, so they suit any processor. Widths must be compile-time constants.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from itertools import batched
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

__all__ = [
    "PARTIAL_LANES",
    "Vector",
    "add",
    "add_scaled",
    "divide",
    "dot",
    "finish_dots",
    "full",
    "larger",
    "least",
    "load",
    "multiply",
    "partial_dot",
    "piece_by_piece",
    "pieces_of",
    "smaller",
    "sort_keys",
    "store",
    "subtract",
    "where_equal",
    "where_less",
]

PARTIAL_LANES = 8
_FAST = ("reassoc", "contract", "nsz")


class Vector(types.Type):
    """Held as pieces, since LLVM takes a vector apart between blocks unless its width is 2 ** n."""

    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype, self.width = dtype, width
        whole = 8 if width % 16 else 16
        self.pieces = [whole] * (width // whole) + [n for n in (4, 2, 1) if width & n]
        super().__init__(f"Vector({dtype}, {width})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        pieces = [ir.VectorType(element, width) for width in vector.pieces]
        super().__init__(manager, vector, ir.LiteralStructType(pieces))


def pieces_of(builder: Any, value: Any) -> list[Any]:
    """The LLVM vectors that make up one of ours."""
    return [builder.extract_value(value, n) for n in range(len(value.type.elements))]


def piece_by_piece(operation: Callable[..., Any]) -> Any:
    """A code generator that calls `operation(builder, *arguments)` on each piece of the result."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        widths = signature.return_type.pieces
        columns = [
            pieces_of(builder, value)
            if isinstance(kind, Vector)
            else [_broadcast(builder, value, width) for width in widths]
            for kind, value in zip(signature.args, arguments, strict=True)
        ]
        results = [operation(builder, *row) for row in zip(*columns, strict=True)]
        return cgutils.make_anonymous_struct(builder, results)

    return generate


def _broadcast(builder: Any, scalar: Any, width: int) -> Any:
    zeros = ir.Constant(ir.VectorType(scalar.type, width), None)
    single = builder.insert_element(zeros, scalar, ir.IntType(32)(0))
    first_lane = ir.Constant(ir.VectorType(ir.IntType(32), width), None)
    return builder.shuffle_vector(single, zeros, first_lane)


def _pointers(context: Any, builder: Any, signature: Any, arguments: Any, vector: Vector) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    index = arguments[1]
    indices = (
        [index] if isinstance(index.type, ir.IntType) else cgutils.unpack_tuple(builder, index)
    )
    start = builder.bitcast(array.data, ir.IntType(8).as_pointer())
    for along, stride in zip(indices, cgutils.unpack_tuple(builder, array.strides), strict=False):
        start = builder.gep(start, [builder.mul(along, stride)])
    for piece in context.get_value_type(vector).elements:
        yield builder.bitcast(start, piece.as_pointer())
        start = builder.gep(start, [ir.IntType(64)(piece.count * vector.dtype.bitwidth // 8)])


def _index_type(index: Any) -> Any:
    is_tuple = isinstance(index, types.BaseTuple)
    return types.UniTuple(types.intp, len(index)) if is_tuple else types.intp


def _reduce(builder: Any, name: str, dtype: Any, *arguments: Any, flags: Any) -> Any:
    vector = arguments[-1].type
    function = cgutils.get_or_insert_function(
        builder.module,
        ir.FunctionType(vector.element, [argument.type for argument in arguments]),
        f"llvm.vector.reduce.{name}.v{vector.count}f{dtype.bitwidth}",
    )
    return builder.call(function, arguments, fastmath=flags)


@intrinsic(prefer_literal=True)
def full(_typing: Any, scalar: Any, width: Any) -> Any:
    """`width` copies of `scalar`."""
    vector = Vector(types.unliteral(scalar), width.literal_value)
    return vector(scalar, width), piece_by_piece(lambda _builder, copies, _width: copies)


@intrinsic(prefer_literal=True)
def load(_typing: Any, array: Any, index: Any, width: Any) -> Any:
    """`width` numbers from where `array[index]` starts. The last axis must be contiguous."""
    vector = Vector(array.dtype, width.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointers = _pointers(context, builder, signature, arguments, vector)
        return cgutils.make_anonymous_struct(builder, [builder.load(p, align=1) for p in pointers])

    return vector(array, _index_type(index), width), generate


@intrinsic
def store(_typing: Any, array: Any, index: Any, vector: Any) -> Any:
    """The reverse of `load`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointers = _pointers(context, builder, signature, arguments, vector)
        for piece, pointer in zip(pieces_of(builder, arguments[2]), pointers, strict=True):
            builder.store(piece, pointer, align=1)
        return context.get_dummy_value()

    return types.none(array, _index_type(index), vector), generate


def _binary(operation: Callable[..., Any]) -> Any:
    return intrinsic(lambda _typing, a, b: (a(a, a), piece_by_piece(operation)))


def _choice(comparison: str) -> Any:
    """`(a, b, then, otherwise)` gives `then` in the lanes where `a` and `b` compare so."""
    generate = piece_by_piece(
        lambda builder, a, b, *rest: builder.select(builder.fcmp_ordered(comparison, a, b), *rest)
    )
    return intrinsic(lambda _typing, a, b, then, otherwise: (a(a, a, a, a), generate))


# These round after each step, exactly as torch does.
add = _binary(lambda builder, a, b: builder.fadd(a, b))
subtract = _binary(lambda builder, a, b: builder.fsub(a, b))
multiply = _binary(lambda builder, a, b: builder.fmul(a, b))
divide = _binary(lambda builder, a, b: builder.fdiv(a, b))
smaller = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
larger = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
where_less, where_equal = _choice("<"), _choice("==")


@intrinsic
def add_scaled(_typing: Any, total: Any, scale: Any, vector: Any) -> Any:
    """`total + scale * vector`."""

    def operation(builder: Any, total: Any, scale: Any, vector: Any) -> Any:
        return builder.fadd(total, builder.fmul(scale, vector, flags=_FAST), flags=_FAST)

    return vector(vector, vector.dtype, vector), piece_by_piece(operation)


@intrinsic
def dot(_typing: Any, left: Any, right: Any) -> Any:
    """`left @ right`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums: dict[int, Any] = {}
        for a, b in zip(*(pieces_of(builder, vector) for vector in arguments), strict=True):
            product, width = builder.fmul(a, b, flags=_FAST), a.type.count
            sums[width] = (
                builder.fadd(sums[width], product, flags=_FAST) if width in sums else product
            )
        total = context.get_constant(left.dtype, -0.0)
        for piece in sums.values():
            total = _reduce(builder, "fadd", left.dtype, total, piece, flags=_FAST)
        return total

    return left.dtype(left, left), generate


def _shuffle(builder: Any, a: Any, b: Any, lanes: Sequence[int]) -> Any:
    """Those lanes of `a` followed by `b`."""
    return builder.shuffle_vector(a, b, ir.VectorType(ir.IntType(32), len(lanes))(list(lanes)))


def _in_eights(builder: Any, vector: Any) -> Iterator[Any]:
    """A vector in pieces of `PARTIAL_LANES`. Shorter ones are filled up with zeros."""
    for piece in pieces_of(builder, vector):
        count = piece.type.count
        for first in range(0, count, PARTIAL_LANES):
            lanes = [min(first + lane, count) for lane in range(PARTIAL_LANES)]
            yield _shuffle(builder, piece, ir.Constant(piece.type, None), lanes)


@intrinsic
def partial_dot(_typing: Any, left: Any, right: Any) -> Any:
    """`PARTIAL_LANES` numbers whose sum is `left @ right`."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        pairs = zip(*(_in_eights(builder, vector) for vector in arguments), strict=True)
        products = [builder.fmul(a, b, flags=_FAST) for a, b in pairs]
        total = reduce(partial(builder.fadd, flags=_FAST), products)
        return cgutils.make_anonymous_struct(builder, [total])

    return Vector(left.dtype, PARTIAL_LANES)(left, left), generate


# Two rounds add neighbouring lanes within each half of a register, and the last adds the halves.
_NEIGHBORS = (0, 2, 8, 10, 4, 6, 12, 14), (1, 3, 9, 11, 5, 7, 13, 15)
_HALVES = (0, 1, 2, 3, 8, 9, 10, 11), (4, 5, 6, 7, 12, 13, 14, 15)


@intrinsic
def finish_dots(_typing: Any, partials: Any) -> Any:
    """The sums of eight results of `partial_dot`, which lie end to end in `partials`.

    Adding across lanes is slow, and this takes a third of the steps that eight `dot` would.
    """

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        rows = list(_in_eights(builder, arguments[0]))
        for orders in _NEIGHBORS, _NEIGHBORS, _HALVES:
            rows = [
                builder.fadd(*(_shuffle(builder, a, b, lanes) for lanes in orders))
                for a, b in batched(rows, 2, strict=True)
            ]
        return cgutils.make_anonymous_struct(builder, rows)

    return Vector(partials.dtype, PARTIAL_LANES)(partials), generate


@intrinsic
def least(_typing: Any, vector: Any) -> Any:
    """The smallest lane of a vector in one piece. None may be NaN."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (piece,) = pieces_of(builder, arguments[0])
        return _reduce(builder, "fmin", vector.dtype, piece, flags=("nnan", "nsz"))

    return vector.dtype(vector), generate


@intrinsic
def sort_keys(_typing: Any, values: Any, shift: Any, offset: Any) -> Any:
    """The float32 bits of `values`, shifted left and added to `offset`, seen as float64."""

    def operation(builder: Any, values: Any, shift: Any, offset: Any) -> Any:
        single, bits, double = (
            ir.VectorType(element, values.type.count)
            for element in (ir.FloatType(), ir.IntType(32), ir.DoubleType())
        )
        wide = builder.zext(builder.bitcast(builder.fptrunc(values, single), bits), shift.type)
        return builder.bitcast(builder.add(builder.shl(wide, shift), offset), double)

    keys = Vector(types.float64, values.width)
    return keys(values, types.int64, types.int64), piece_by_piece(operation)
