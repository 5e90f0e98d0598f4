"""bfloat16, stored as uint16, to halve network traffic. It has float32's range, and a relative error of up to 0.4%."""

import math

import numpy as np
from numpy import float32, uint16, uint32, uint64

from fastml.runtime.arrays import Array, aligned_empty
from fastml.runtime.jit import inlined, kernel


@inlined
def to_bfloat16(value: float) -> uint16:
    return uint16((float32(value).view(uint32) + uint32(0x8000)) >> uint32(16))


@inlined
def from_bfloat16(bits: uint16) -> float32:
    return uint32(uint32(bits) << uint32(16)).view(float32)


def empty_bfloat16(shape: tuple[int, ...]) -> Array:
    return aligned_empty(math.prod(shape), uint16).reshape(shape)


def as_bfloat16(values: Array) -> Array:
    out = empty_bfloat16(values.shape)
    _convert(np.ravel(values).astype(float32, copy=False), out.ravel())
    return out


def as_float32(bits: Array) -> Array:
    return (bits.astype(uint32) << 16).view(float32)


@kernel
def _convert(values: Array, out: Array) -> None:
    for p in range(uint64(len(values))):
        out[p] = to_bfloat16(values[p])
