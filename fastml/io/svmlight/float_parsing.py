"""Parsing decimal numbers inside kernels, with exactly the rounding of Python's `float`.

Short numbers take one exact division (Clinger 1990), and long ones the Eisel-Lemire algorithm (Lemire 2021, "Number
parsing at a gigabyte per second"). The very few that neither can decide come back as NaN, for Python to parse.
"""

import numpy as np
from numpy import float64, int64, uint64

from fastml.runtime.arrays import Array
from fastml.runtime.jit import ONE, inlined
from fastml.runtime.simd import leading_zeros, load_uint64, multiply_high, trailing_zeros

PADDING = 8  # Bytes that are read past the end of a number.
MAX_DIGITS = 19  # This many digits always fit in 64 bits.

_TEN, _ZERO_DIGIT = uint64(10), uint64(ord("0"))
_PLUS, _MINUS, _POINT, _LOWER_E = b"+-.e"
_INTEGER_POWERS = np.array([10**power for power in range(9)], uint64)
_EXACT_POWERS = np.array([float(10**power) for power in range(23)])
# With these powers of ten, any digits give a normal, finite number.
_MIN_POWER, _MAX_POWER = -307, 289


def _leading_bits(power: int) -> tuple[int, int]:
    """The first 128 bits of 10 ** power, in two halves. The paper's proof needs those from -27 to -1 rounded up."""
    five = 5 ** abs(power)
    bits = five << 128 >> five.bit_length() if power >= 0 else (2**127 << five.bit_length()) // five + (power >= -27)
    return divmod(bits, 2**64)


_POWER_MANTISSAS = np.array([_leading_bits(power) for power in range(_MIN_POWER, _MAX_POWER + 1)], uint64)


@inlined
def read_digits(text: Array, p: uint64, number: uint64) -> tuple[uint64, uint64]:
    """`number` with the digits at `p` appended, modulo 2 ** 64, and where they end. Eight are read at a time."""
    while True:
        digits = load_uint64(text, p) ^ uint64(0x3030303030303030)
        count = trailing_zeros((digits + uint64(0x7676767676767676) | digits) & uint64(0x8080808080808080)) >> uint64(3)
        half_shift = uint64(32) - uint64(4) * count  # One shift by all 64 bits would be undefined.
        digits = digits << half_shift << half_shift
        pairs = digits * uint64(10 << 8 | 1) >> uint64(8) & uint64(0x00FF00FF00FF00FF)
        fours = pairs * uint64(100 << 16 | 1) >> uint64(16) & uint64(0x0000FFFF0000FFFF)
        number, p = number * _INTEGER_POWERS[count] + (fours * uint64(10_000 << 32 | 1) >> uint64(32)), p + count
        if count < uint64(8):
            return number, p


@inlined
def read_decimal(text: Array, start: uint64) -> tuple[float, uint64]:
    """The number at `start`, and where it ends: at `start`, if there is none."""
    is_negative = text[start] == _MINUS
    first = p = start + uint64(is_negative | (text[start] == _PLUS))
    digits, power = uint64(0), int64(0)
    while text[p] - _ZERO_DIGIT < _TEN:  # The integer part is usually one digit, for which this loop is fastest.
        digits, p = digits * _TEN + (text[p] - _ZERO_DIGIT), p + ONE
    n_digits = p - first
    if text[p] == _POINT:
        digits, end = read_digits(text, p + ONE, digits)
        n_digits, power, p = end - first - ONE, int64(p + ONE - end), end
    if not n_digits:
        return 0.0, start
    if text[p] | 0x20 == _LOWER_E:
        exponent, p = _read_exponent(text, p)
        power += exponent
    if n_digits <= uint64(15) and uint64(-power) < uint64(len(_EXACT_POWERS)):
        magnitude = float64(int64(digits)) / _EXACT_POWERS[uint64(-power)]
    else:
        magnitude = _long_decimal(text, first, n_digits, digits, power)
    return -magnitude if is_negative else magnitude, p


@inlined
def _read_exponent(text: Array, start: uint64) -> tuple[int64, uint64]:
    sign = text[start + ONE]
    first = start + ONE + uint64((sign == _MINUS) | (sign == _PLUS))
    digits, stop = read_digits(text, first, uint64(0))
    magnitude = int64(digits) if stop - first < uint64(MAX_DIGITS) else int64(2**62)  # Out of range, so left to Python.
    return -magnitude if sign == _MINUS else magnitude, stop if stop > first else start


@inlined
def _long_decimal(text: Array, p: uint64, n_digits: uint64, digits: uint64, power: int64) -> float:
    """digits * 10 ** power, where `digits` has wrapped around if the `n_digits` at `p` are too many."""
    n_truncated = uint64(0)
    if n_digits > uint64(MAX_DIGITS):
        digits, n_truncated = uint64(0), n_digits
        while n_truncated and digits < uint64(10 ** (MAX_DIGITS - 1)):
            if text[p] != _POINT:
                digits, n_truncated = digits * _TEN + (text[p] - _ZERO_DIGIT), n_truncated - ONE
            p += ONE
        power += int64(n_truncated)
    if not digits:
        return 0.0
    if not _MIN_POWER <= power <= _MAX_POWER:
        return np.nan
    bits = _eisel_lemire(digits, power)
    if n_truncated and bits != _eisel_lemire(digits + ONE, power):  # The truncated digits decide the rounding.
        return np.nan
    return uint64(bits).view(float64)


@inlined
def _eisel_lemire(digits: uint64, power: int64) -> uint64:
    """The bits of the float64 nearest to digits * 10 ** power."""
    n_zeros, row = leading_zeros(digits), uint64(power - _MIN_POWER)
    digits <<= n_zeros
    high, low = multiply_high(digits, _POWER_MANTISSAS[row, 0]), digits * _POWER_MANTISSAS[row, 0]
    if high & uint64(0x1FF) == uint64(0x1FF):  # Only then can the second half carry into the bits that are kept.
        carried = multiply_high(digits, _POWER_MANTISSAS[row, 1])
        low += carried
        high += uint64(low < carried)
    n_dropped = uint64(9) + (high >> uint64(63))
    mantissa = high >> n_dropped  # The 53 bits of the result, and one to round by.
    is_tie = (low <= ONE) & (mantissa << n_dropped == high) & (power >= -4) & (power <= 23)
    rounds_down_to_even = is_tie & (mantissa & uint64(3) == ONE)
    exponent = uint64((217_706 * power >> 16) + 1076) + n_dropped - n_zeros  # 217,706 / 2 ** 16 is log2(10).
    return (exponent << uint64(52)) + (mantissa + uint64(not rounds_down_to_even) >> ONE)
