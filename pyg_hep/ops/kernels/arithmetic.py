"""Gives vectors the operators and some methods of a tensor.

So numba can compile a formula that was written for tensors. The logarithm is only for float32. It
and that type's exponential are series, right to about a part in a million, since the C library's
take one number at a time.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, overload, overload_method

from pyg_hep.ops.kernels import vector as v
from pyg_hep.ops.kernels.vector import Vector, piece_by_piece

__all__: list[str] = []

_MANTISSA_BITS = 23
_EXPONENT_BIAS = 127
_LARGEST_EXPONENT = 80.0  # whose exponential, and its inverse, are still normal numbers
_LOG_2 = math.log(2)
_SQRT_2 = math.sqrt(2)


def _as_vector(value: Any, like: Any) -> Any:
    """A vector as it is, or copies of a number."""


@overload(_as_vector, strict=False)
def _compile_as_vector(value: Any, like: Any) -> Any:
    if isinstance(value, Vector):
        return lambda value, like: value
    width = like.width
    real = like.dtype
    return lambda value, like: v.full(real(value), width)


def _operator(operation: Callable[..., Any]) -> Callable[..., Any]:
    def compile_for(a: Any, b: Any) -> Any:
        if isinstance(a, Vector):
            return lambda a, b: operation(a, _as_vector(b, a))
        if isinstance(b, Vector):
            return lambda a, b: operation(_as_vector(a, b), b)
        return None

    return compile_for


overload(operator.add, strict=False)(_operator(v.add))
overload(operator.sub, strict=False)(_operator(v.subtract))
overload(operator.mul, strict=False)(_operator(v.multiply))
overload(operator.truediv, strict=False)(_operator(v.divide))
overload_method(Vector, "maximum", strict=False)(_operator(v.larger))
overload_method(Vector, "minimum", strict=False)(_operator(v.smaller))


def _unary(operation: Callable[..., Any]) -> Any:
    return intrinsic(lambda _typing, x: (x(x), piece_by_piece(operation)))


def _instruction(name: str) -> Any:
    def call(builder: Any, x: Any) -> Any:
        kind = ir.FunctionType(x.type, [x.type])
        full_name = f"llvm.{name}.v{x.type.count}{x.type.element.intrinsic_name}"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, full_name), [x])

    return _unary(call)


_sqrt = _instruction("sqrt")
_abs = _instruction("fabs")
_round = _instruction("rint")
_library_exp = _instruction("exp")


@intrinsic
def _multiply_add(_typing: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, in one instruction if the processor has it."""

    def operation(builder: Any, a: Any, b: Any, c: Any) -> Any:
        return builder.fadd(builder.fmul(a, b, flags=["contract"]), c, flags=["contract"])

    return a(a, a, a), piece_by_piece(operation)


@_unary
def _exponent(builder: Any, x: Any) -> Any:
    """The logarithm to base 2 of a positive number, rounded down."""
    whole = ir.VectorType(ir.IntType(32), x.type.count)
    biased = builder.lshr(builder.bitcast(x, whole), whole(_MANTISSA_BITS))
    return builder.sitofp(builder.sub(biased, whole(_EXPONENT_BIAS)), x.type)


@_unary
def _power_of_two(builder: Any, exponent: Any) -> Any:
    whole = ir.VectorType(ir.IntType(32), exponent.type.count)
    biased = builder.add(builder.fptosi(exponent, whole), whole(_EXPONENT_BIAS))
    return builder.bitcast(builder.shl(biased, whole(_MANTISSA_BITS)), exponent.type)


def _method(function: Callable[..., Any]) -> None:
    def compile_for(x: Any) -> Any:
        return function

    name = function.__name__.removeprefix("_vector_")
    overload_method(Vector, name, strict=False, jit_options={"forceinline": True})(compile_for)


@_method
def _vector_abs(x: Any) -> Any:
    return _abs(x)


@_method
def _vector_sign(x: Any) -> Any:
    zero = _as_vector(0, x)
    return v.where_less(zero, x, zero + 1, v.where_less(x, zero, zero - 1, zero))


@_method
def _vector_square(x: Any) -> Any:
    return x * x


@_method
def _vector_sqrt(x: Any) -> Any:
    return _sqrt(x)


@_method
def _vector_rsqrt(x: Any) -> Any:
    return 1 / _sqrt(x)


@_method
def _vector_log(x: Any) -> Any:
    """Of a positive number. What remains of it near 1 has the logarithm 2 artanh(s)."""
    exponent = _exponent(x * _SQRT_2)
    rest = x * _power_of_two(0 - exponent)
    s = (rest - 1) / (rest + 1)
    square = s * s
    return exponent * _LOG_2 + s * (2 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7))))


@_method
def _vector_log1p(x: Any) -> Any:
    return (1 + x).log()


@overload_method(Vector, "exp", strict=False, jit_options={"forceinline": True})
def _compile_exp(x: Any) -> Any:
    return _series_exp if x.dtype.bitwidth == 32 else lambda x: _library_exp(x)


def _series_exp(x: Any) -> Any:
    """A power of two, times Taylor's series of what remains."""
    x = x.maximum(-_LARGEST_EXPONENT).minimum(_LARGEST_EXPONENT)
    exponent = _round(x * (1 / _LOG_2))
    rest = _multiply_add(exponent, _as_vector(-_LOG_2, x), x)
    total = _as_vector(1 / 720, x)
    for factor in 1 / 120, 1 / 24, 1 / 6, 1 / 2, 1.0, 1.0:
        total = _multiply_add(total, rest, _as_vector(factor, x))
    return _power_of_two(exponent) * total
