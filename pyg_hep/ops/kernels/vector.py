"""Short vectors that live in registers, for use inside kernels.

Numba vectorises only long loops, and a head of attention is 8 to 64 numbers. These become
LLVM vector instructions, so they suit any processor. Widths must be compile-time constants.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

__all__ = ["add_scaled", "dot", "full", "insert_sorted", "lane", "load", "store"]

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


def _shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), lanes)
    return builder.shuffle_vector(first, second, mask)


def _broadcast(builder: Any, scalar: Any, width: int) -> Any:
    zeros = ir.Constant(ir.VectorType(scalar.type, width), None)
    single = builder.insert_element(zeros, scalar, ir.IntType(32)(0))
    return _shuffle(builder, single, zeros, [0] * width)


def _row(context: Any, builder: Any, signature: Any, arguments: Any, vector: Vector) -> Any:
    """A pointer to row `arguments[1]` of `arguments[0]`, seen as a table of vectors."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    start = builder.gep(data, [builder.mul(arguments[1], arguments[1].type(vector.width))])
    return builder.bitcast(start, context.get_value_type(vector).as_pointer())


@intrinsic(prefer_literal=True)
def full(_typing: Any, scalar: Any, width: Any) -> Any:
    """`width` copies of `scalar`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _broadcast(builder, arguments[0], width.literal_value)

    return Vector(types.unliteral(scalar), width.literal_value)(scalar, width), generate


@intrinsic(prefer_literal=True)
def load(_typing: Any, array: Any, row: Any, width: Any) -> Any:
    """`array.reshape(-1, width)[row]`, of a contiguous array."""
    vector = Vector(array.dtype, width.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_row(context, builder, signature, arguments, vector), align=1)

    return vector(array, types.intp, width), generate


@intrinsic
def store(_typing: Any, array: Any, row: Any, vector: Any) -> Any:
    """The reverse of `load`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _row(context, builder, signature, arguments, vector), align=1)
        return context.get_dummy_value()

    return types.none(array, types.intp, vector), generate


@intrinsic
def lane(_typing: Any, vector: Any, index: Any) -> Any:
    """`vector[index]`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.extract_element(*arguments)

    return vector.dtype(vector, types.intp), generate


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
        real = product.type.element
        name = f"llvm.vector.reduce.fadd.v{left.width}f{left.dtype.bitwidth}"
        function_type = ir.FunctionType(real, [real, product.type])
        add_lanes = cgutils.get_or_insert_function(builder.module, function_type, name)
        return builder.call(add_lanes, [real(-0.0), product], fastmath=_FAST)

    return left.dtype(left, left), generate


@intrinsic
def insert_sorted(_typing: Any, ascending: Any, scalar: Any) -> Any:
    """Put `scalar` in its place and drop the largest lane, with no branch to mispredict."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        old, new = arguments[0], _broadcast(builder, arguments[1], ascending.width)
        shifted = _shuffle(builder, old, new, [ascending.width, *range(ascending.width - 1)])
        pushed = builder.select(builder.fcmp_ordered(">", shifted, new), shifted, new)
        return builder.select(builder.fcmp_ordered("<", pushed, old), pushed, old)

    return ascending(ascending, ascending.dtype), generate
