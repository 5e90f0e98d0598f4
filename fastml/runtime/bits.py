"""uint64 constants for kernels: Numba promotes a uint64 and a signed integer to float64."""

from numpy import uint64

ONE = uint64(1)
HIGH_SHIFT, LOW_MASK = uint64(32), uint64(2**32 - 1)  # The shift and the mask that split a uint64 in two.
GOLDEN_RATIO = uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ / φ, the multiplier of Fibonacci hashing.
