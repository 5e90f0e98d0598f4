"""Stateless random numbers for kernels: SplitMix64 (Steele, Lea and Flood, 2014) as a counter-based generator."""

from typing import Any

from numpy import uint64

from fastml.runtime.arrays import Array
from fastml.runtime.jit import GOLDEN_RATIO, ONE, inlined

_MIX_1, _MIX_2 = uint64(0xBF58476D1CE4E5B9), uint64(0x94D049BB133111EB)


@inlined
def random_bits(seed: Any, index: Any) -> uint64:
    """Output number `index` for this seed. Callers pass a step number, so there is no generator state to save."""
    bits = uint64(seed) + uint64(index) * GOLDEN_RATIO
    bits = (bits ^ bits >> uint64(30)) * _MIX_1
    bits = (bits ^ bits >> uint64(27)) * _MIX_2
    return bits ^ bits >> uint64(31)


@inlined
def sample_index(cumulative: Array, first: Any, last: Any, threshold: float) -> uint64:
    """Inverse-CDF sampling: the first index in [first, last) where `cumulative` exceeds `threshold`, or the last."""
    index, size = uint64(first), uint64(last) - uint64(first)
    while size > ONE:
        half = size >> ONE
        index += half * uint64(cumulative[index + half - ONE] <= threshold)
        size -= half
    return index
