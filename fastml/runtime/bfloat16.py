"""Numbers that travel as the upper half of a float32 (bfloat16): its whole range, and an error of at most 0.4%."""

import math

import numpy as np
from numpy import float32, uint16, uint32, uint64

from fastml.runtime.arrays import Array, aligned_empty
from fastml.runtime.jit import inlined, kernel


@inlined
def to_bfloat16(number: float) -> uint16:
    return uint16((float32(number).view(uint32) + uint32(0x8000)) >> uint32(16))


@inlined
def from_bfloat16(half: uint16) -> float32:
    return uint32(uint32(half) << uint32(16)).view(float32)


def empty_bfloat16(shape: tuple[int, ...]) -> Array:
    return aligned_empty(math.prod(shape), uint16).reshape(shape)


def as_bfloat16(numbers: Array) -> Array:
    halves = empty_bfloat16(numbers.shape)
    _halve(np.ravel(numbers).astype(float32, copy=False), halves.ravel())
    return halves


def as_float32(halves: Array) -> Array:
    return (halves.astype(uint32) << 16).view(float32)


@kernel
def _halve(numbers: Array, halves: Array) -> None:
    for p in range(uint64(len(numbers))):
        halves[p] = to_bfloat16(numbers[p])
