"""Portable SIMD and bit intrinsics for kernels, written as LLVM IR.

LLVM vectorises along a row, but not across the classes of a weight matrix whose rows are picked by a sparse index.
These intrinsics do that by hand. A `lanes` argument is a dummy tuple whose length is the vector width, because a
tuple's length is a compile-time constant. Width 1 compiles to scalars, and LLVM may then vectorise the outer loop.
Arrays are C-contiguous, and indices count from their first element.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

I32, I64, I128 = ir.IntType(32), ir.IntType(64), ir.IntType(128)
_FLAGS = ("reassoc", "contract")


class _Vector(types.Type):
    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"Vector({dtype}, {width})")


class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Vector) -> None:
        scalar = manager.lookup(kind.dtype).get_value_type()
        value_type = scalar if kind.width == 1 else ir.VectorType(scalar, kind.width)
        super().__init__(manager, kind, value_type)  # type: ignore[no-untyped-call]


register_model(_Vector)(_VectorModel)


def _intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    return cast(Callable[..., Any], intrinsic(definition))


def _address(context: Any, builder: Any, signature: Any, args: Any, n_checked: int) -> Any:
    """The address of `args[0][args[1]]`. With bounds checks on, `n_checked` elements from there must exist."""
    array = context.make_array(signature.args[0])(context, builder, args[0])
    index = context.cast(builder, args[1], signature.args[1], types.intp)
    if context.enable_boundscheck and n_checked:
        for checked in (index, builder.add(index, index.type(n_checked - 1))):
            cgutils.do_boundscheck(context, builder, checked, array.nitems)
    return builder.gep(array.data, [index])


def _load(context: Any, builder: Any, signature: Any, args: Any, value_type: Any, n_elements: int) -> Any:
    """The `n_elements` from `args[0][args[1]]` on, as one value. It is aligned only as a single element is."""
    address = builder.bitcast(_address(context, builder, signature, args, n_elements), value_type.as_pointer())
    return builder.load(address, align=signature.args[0].dtype.bitwidth // 8, typ=value_type)


def _broadcast(context: Any, builder: Any, scalar: Any, scalar_type: Any, kind: _Vector) -> Any:
    scalar = context.cast(builder, scalar, scalar_type, kind.dtype)
    if kind.width == 1:
        return scalar
    vector = builder.insert_element(ir.Constant(context.get_value_type(kind), ir.Undefined), scalar, I32(0))
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(I32, kind.width), None))


@_intrinsic
def zeros(_: Any, array: Any, lanes: Any) -> Any:
    """A vector of zeros of `array`'s dtype."""
    kind = _Vector(array.dtype, len(lanes))
    return kind(array, lanes), lambda context, *_: ir.Constant(context.get_value_type(kind), None)


@_intrinsic
def load(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """array[index : index + len(lanes)]"""
    kind = _Vector(array.dtype, len(lanes))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _load(context, builder, signature, args, context.get_value_type(kind), kind.width)

    return kind(array, index, lanes), emit


@_intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """array[index : index + width] = vector"""
    if array.dtype != vector.dtype or not array.mutable:
        return None  # Numba reports that no signature fits.

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.bitcast(_address(context, builder, signature, args, vector.width), args[2].type.as_pointer())
        builder.store(args[2], address, align=array.dtype.bitwidth // 8)
        return context.get_dummy_value()

    return types.void(array, index, vector), emit


@_intrinsic
def add_scaled(_: Any, total: Any, scale: Any, vector: Any) -> Any:
    """total + scale * vector"""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        product = builder.fmul(_broadcast(context, builder, args[1], scale, total), args[2], flags=_FLAGS)
        return builder.fadd(args[0], product, flags=_FLAGS)

    return total(total, scale, vector), emit


@_intrinsic
def add_intersection(_: Any, total: Any, scalar: Any, vector: Any) -> Any:
    """total + min(|scalar|, |vector|), in the lanes where the two have the same sign."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def lower(left: Any, right: Any) -> Any:
            return builder.select(builder.fcmp_ordered("<", left, right), left, right)

        is_negative = builder.fcmp_ordered("<", args[1], args[1].type(0))
        sign = builder.select(is_negative, args[1].type(-1), args[1].type(1))
        size, sign = (_broadcast(context, builder, x, scalar, total) for x in (builder.fmul(sign, args[1]), sign))
        shared, zero = lower(builder.fmul(sign, args[2]), size), ir.Constant(args[0].type, None)
        return builder.fadd(args[0], builder.select(builder.fcmp_ordered(">", shared, zero), shared, zero))

    return total(total, scalar, vector), emit


@_intrinsic
def soft_threshold(_: Any, vector: Any, threshold: Any) -> Any:
    """sign(vector) * max(|vector| - threshold, 0), the proximal operator of the L1 norm."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        high = _broadcast(context, builder, args[1], threshold, vector)
        low = builder.fneg(high)
        clipped = builder.select(builder.fcmp_ordered(">", args[0], high), high, args[0])
        clipped = builder.select(builder.fcmp_ordered("<", clipped, low), low, clipped)
        return builder.fsub(args[0], clipped)

    return vector(vector, threshold), emit


@_intrinsic
def load_uint64(_: Any, array: Any, index: Any) -> Any:
    """array[index : index + 8] as one number, with the first byte lowest. All of Numba's CPUs are little-endian."""
    return types.uint64(array, index), partial(_load, value_type=I64, n_elements=8)


@_intrinsic
def flag_mask(_: Any, array: Any, index: Any, flag: Any) -> Any:
    """A bit for each byte of array[index : index + 64], set where the byte has `flag`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        flags = _broadcast(context, builder, args[2], flag, _Vector(types.uint8, 64))
        found = builder.and_(_load(context, builder, signature, args, flags.type, 64), flags)
        return builder.bitcast(builder.icmp_unsigned("==", found, flags), I64)

    return types.uint64(array, index, flag), emit


@_intrinsic
def equal_mask(_: Any, array: Any, index: Any, byte: Any) -> Any:
    """A bit for each byte of array[index : index + 64], set where it equals `byte`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        wanted = _broadcast(context, builder, args[2], byte, _Vector(types.uint8, 64))
        found = builder.icmp_unsigned("==", _load(context, builder, signature, args, wanted.type, 64), wanted)
        return builder.bitcast(found, I64)

    return types.uint64(array, index, byte), emit


@_intrinsic
def large_mask(_: Any, array: Any, index: Any, bound: Any) -> Any:
    """A bit for each number of array[index : index + 16], set where its absolute value exceeds `bound`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bounds = _broadcast(context, builder, args[2], bound, _Vector(array.dtype, 16))
        values = _load(context, builder, signature, args, bounds.type, 16)
        found = builder.or_(*(builder.fcmp_ordered(">", side, bounds) for side in (values, builder.fneg(values))))
        return builder.zext(builder.bitcast(found, ir.IntType(16)), I64)

    return types.uint64(array, index, bound), emit


@_intrinsic
def range_mask(_: Any, array: Any, index: Any, low: Any, size: Any) -> Any:
    """A bit for each unsigned integer of array[index : index + 16], set where it lies in [low, low + size)."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lows, sizes = (
            _broadcast(context, builder, args[k], signature.args[k], _Vector(array.dtype, 16)) for k in (2, 3)
        )
        above = builder.sub(_load(context, builder, signature, args, lows.type, 16), lows)
        return builder.zext(builder.bitcast(builder.icmp_unsigned("<", above, sizes), ir.IntType(16)), I64)

    return types.uint64(array, index, low, size), emit


@_intrinsic
def popcount(_: Any, bits: Any) -> Any:
    """The number of set bits."""
    return types.int64(types.uint64), lambda _, builder, __, args: builder.ctpop(args[0])


@_intrinsic
def trailing_zeros(_: Any, bits: Any) -> Any:
    """The position of the lowest bit that is set, or 64."""
    return types.uint64(types.uint64), lambda _, builder, __, args: builder.cttz(args[0], cgutils.false_bit)


@_intrinsic
def leading_zeros(_: Any, bits: Any) -> Any:
    """The number of clear bits above the highest that is set, or 64."""
    return types.uint64(types.uint64), lambda _, builder, __, args: builder.ctlz(args[0], cgutils.false_bit)


@_intrinsic
def multiply_high(_: Any, left: Any, right: Any) -> Any:
    """The high 64 bits of the 128-bit product."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        product = builder.mul(builder.zext(args[0], I128), builder.zext(args[1], I128))
        return builder.trunc(builder.lshr(product, I128(64)), I64)

    return types.uint64(types.uint64, types.uint64), emit


@_intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start fetching the cache line of array[index]. An index out of range is harmless."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.bitcast(_address(context, builder, signature, args, 0), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, I32, I32, I32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, I32(0), I32(2), I32(1)])  # For reading, into L2, as data.
        return context.get_dummy_value()

    return types.void(array, index), emit


@_intrinsic
def add_scalar(_: Any, vector: Any, scalar: Any) -> Any:
    """vector + scalar"""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fadd(args[0], _broadcast(context, builder, args[1], scalar, vector))

    return vector(vector, scalar), emit


@_intrinsic
def multiply_vectors(_: Any, left: Any, right: Any) -> Any:
    """left * right, in each lane."""
    return left(left, right), lambda _, builder, __, args: builder.fmul(*args)


def _maximum(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


@_intrinsic
def max_vectors(_: Any, left: Any, right: Any) -> Any:
    """max(left, right), in each lane."""
    return left(left, right), lambda _, builder, __, args: _maximum(builder, *args)


@_intrinsic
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


@_intrinsic
def reduce_sum(_: Any, vector: Any) -> Any:
    return _reduce(vector, ir.IRBuilder.fadd)


@_intrinsic
def reduce_max(_: Any, vector: Any) -> Any:
    return _reduce(vector, _maximum)
