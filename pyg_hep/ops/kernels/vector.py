"""Short vectors that live in registers, for use inside kernels.

Numba vectorises only long loops, and a head of attention is 8 to 64 numbers. These become
LLVM vector instructions, so they suit any processor. Widths must be compile-time constants.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

__all__ = [
    "add",
    "add_scaled",
    "divide",
    "dot",
    "full",
    "larger",
    "least",
    "load",
    "multiply",
    "smaller",
    "sort_keys",
    "store",
    "subtract",
    "where_equal",
    "where_less",
]

_FAST = ("reassoc", "contract", "nsz")


class Vector(types.Type):
    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"Vector({dtype}, {width})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.width))


def _broadcast(builder: Any, scalar: Any, width: int) -> Any:
    zeros = ir.Constant(ir.VectorType(scalar.type, width), None)
    single = builder.insert_element(zeros, scalar, ir.IntType(32)(0))
    first_lane = ir.Constant(ir.VectorType(ir.IntType(32), width), None)
    return builder.shuffle_vector(single, zeros, first_lane)


def _pointer(context: Any, builder: Any, signature: Any, arguments: Any, vector: Vector) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    index = arguments[1]
    indices = [index] if isinstance(index.type, ir.IntType) else cgutils.unpack_tuple(builder, index)
    start = builder.bitcast(array.data, ir.IntType(8).as_pointer())
    for along, stride in zip(indices, cgutils.unpack_tuple(builder, array.strides), strict=False):
        start = builder.gep(start, [builder.mul(along, stride)])
    return builder.bitcast(start, context.get_value_type(vector).as_pointer())


def _index_type(index: Any) -> Any:
    is_tuple = isinstance(index, types.BaseTuple)
    return types.UniTuple(types.intp, len(index)) if is_tuple else types.intp


def _reduce(builder: Any, name: str, vector: Vector, *arguments: Any, flags: Any) -> Any:
    real = arguments[-1].type.element
    function = cgutils.get_or_insert_function(
        builder.module,
        ir.FunctionType(real, [argument.type for argument in arguments]),
        f"llvm.vector.reduce.{name}.v{vector.width}f{vector.dtype.bitwidth}",
    )
    return builder.call(function, arguments, fastmath=flags)


@intrinsic(prefer_literal=True)
def full(_typing: Any, scalar: Any, width: Any) -> Any:
    """`width` copies of `scalar`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _broadcast(builder, arguments[0], width.literal_value)

    return Vector(types.unliteral(scalar), width.literal_value)(scalar, width), generate


@intrinsic(prefer_literal=True)
def load(_typing: Any, array: Any, index: Any, width: Any) -> Any:
    """`width` numbers from where `array[index]` starts. The last axis must be contiguous."""
    vector = Vector(array.dtype, width.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, arguments, vector), align=1)

    return vector(array, _index_type(index), width), generate


@intrinsic
def store(_typing: Any, array: Any, index: Any, vector: Any) -> Any:
    """The reverse of `load`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _pointer(context, builder, signature, arguments, vector)
        builder.store(arguments[2], pointer, align=1)
        return context.get_dummy_value()

    return types.none(array, _index_type(index), vector), generate


def _lane_by_lane(operation: Callable[[Any, Any, Any], Any]) -> Any:
    def function(_typing: Any, left: Any, right: Any) -> Any:
        return left(left, left), lambda _, builder, __, arguments: operation(builder, *arguments)

    return intrinsic(function)


def _choice(comparison: str) -> Any:
    def function(_typing: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.select(builder.fcmp_ordered(comparison, *arguments[:2]), *arguments[2:])

        return left(left, left, left, left), generate

    return intrinsic(function)


# These round after each step, exactly as torch does.
add = _lane_by_lane(lambda builder, a, b: builder.fadd(a, b))
subtract = _lane_by_lane(lambda builder, a, b: builder.fsub(a, b))
multiply = _lane_by_lane(lambda builder, a, b: builder.fmul(a, b))
divide = _lane_by_lane(lambda builder, a, b: builder.fdiv(a, b))
smaller = _lane_by_lane(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
larger = _lane_by_lane(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
where_less, where_equal = _choice("<"), _choice("==")


@intrinsic
def add_scaled(_typing: Any, total: Any, scale: Any, vector: Any) -> Any:
    """`total + scale * vector`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        scales = _broadcast(builder, arguments[1], vector.width)
        product = builder.fmul(scales, arguments[2], flags=_FAST)
        return builder.fadd(arguments[0], product, flags=_FAST)

    return vector(vector, vector.dtype, vector), generate


@intrinsic
def dot(_typing: Any, left: Any, right: Any) -> Any:
    """`left @ right`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        product = builder.fmul(*arguments, flags=_FAST)
        return _reduce(builder, "fadd", left, product.type.element(-0.0), product, flags=_FAST)

    return left.dtype(left, left), generate


@intrinsic
def least(_typing: Any, vector: Any) -> Any:
    """The smallest lane. None may be NaN."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _reduce(builder, "fmin", vector, arguments[0], flags=("nnan", "nsz"))

    return vector.dtype(vector), generate


@intrinsic
def sort_keys(_typing: Any, values: Any, shift: Any, offset: Any) -> Any:
    """The float32 bits of `values`, shifted left and added to `offset`, seen as float64."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        single, bits, wide, double = (
            ir.VectorType(element, values.width)
            for element in (ir.FloatType(), ir.IntType(32), ir.IntType(64), ir.DoubleType())
        )
        rounded = builder.bitcast(builder.fptrunc(arguments[0], single), bits)
        by, plus = (_broadcast(builder, scalar, values.width) for scalar in arguments[1:])
        return builder.bitcast(builder.add(builder.shl(builder.zext(rounded, wide), by), plus), double)

    return Vector(types.float64, values.width)(values, types.int64, types.int64), generate
