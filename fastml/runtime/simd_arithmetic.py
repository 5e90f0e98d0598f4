"""Element-wise arithmetic and reductions on SIMD vectors, for recurrences over rows of a few registers."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir

from fastml.runtime.simd import I32, broadcast, typed_intrinsic


@typed_intrinsic
def add_scalar(_: Any, vector: Any, scalar: Any) -> Any:
    """vector + scalar"""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fadd(args[0], broadcast(context, builder, args[1], scalar, vector))

    return vector(vector, scalar), emit


@typed_intrinsic
def multiply_vectors(_: Any, left: Any, right: Any) -> Any:
    """left * right, in each lane."""
    return left(left, right), lambda _, builder, __, args: builder.fmul(*args)


def _maximum(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


@typed_intrinsic
def max_vectors(_: Any, left: Any, right: Any) -> Any:
    """max(left, right), in each lane."""
    return left(left, right), lambda _, builder, __, args: _maximum(builder, *args)


@typed_intrinsic
def where_positive(_: Any, test: Any, vector: Any) -> Any:
    """`vector` in the lanes where `test` is above 0, and 0 in the others."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        zero = ir.Constant(args[0].type, None)
        return builder.select(builder.fcmp_ordered(">", args[0], zero), args[1], zero)

    return vector(test, vector), emit


def _reduce(vector: Any, combine: Callable[[Any, Any, Any], Any]) -> Any:
    """An intrinsic for the pairwise reduction of a vector of 2, 4, 8 or 16 lanes to a scalar."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value, width = args[0], vector.width
        while width := width // 2:
            halves = (ir.Constant(ir.VectorType(I32, width), list(range(k, k + width))) for k in (0, width))
            value = combine(builder, *[builder.shuffle_vector(value, value, half) for half in halves])
        return builder.extract_element(value, I32(0))

    return vector.dtype(vector), emit


@typed_intrinsic
def reduce_sum(_: Any, vector: Any) -> Any:
    return _reduce(vector, ir.IRBuilder.fadd)


@typed_intrinsic
def reduce_max(_: Any, vector: Any) -> Any:
    return _reduce(vector, _maximum)
