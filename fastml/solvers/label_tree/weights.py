"""A node's pruned weights, each quantised to one byte: a sign, four bits of exponent and three of mantissa."""

from typing import NamedTuple

import numpy as np
from numpy import float32, uint8, uint32, uint64

from fastml.runtime.arrays import Array
from fastml.runtime.jit import ONE, kernel
from fastml.runtime.simd import large_mask, popcount, trailing_zeros

_LOWEST = (127 - 10) << 3  # The top bits of 2⁻¹⁰ as a float32. The largest weight is then 60.
_SIZES = ((np.arange(128, dtype=uint32) + uint32(_LOWEST)) << uint32(20)).view(float32)
LEVELS = np.concatenate([_SIZES, -_SIZES])  # The weight of each code.


class NodeWeights(NamedTuple):
    columns: Array  # uint32
    children: Array  # uint8
    codes: Array  # uint8
    intercepts: Array  # One for each child.

    @classmethod
    def of(cls, tile: Array, intercepts: Array, columns: Array, min_weight: float) -> "NodeWeights":
        masks = np.empty(len(tile), uint64)
        size = _mark_large(tile, float32(min_weight), masks)
        out = cls(np.empty(size, uint32), np.empty(size, uint8), np.empty(size, uint8), intercepts.astype(float32))
        _quantize(tile.view(uint32), masks, columns, out)
        return out

    @property
    def values(self) -> Array:
        return LEVELS[self.codes]

    def from_level(self, level: int) -> "NodeWeights":
        kept = np.flatnonzero(self.codes & uint8(127) >= level)
        return NodeWeights(self.columns[kept], self.children[kept], self.codes[kept], self.intercepts)


def pruned(nodes: list[NodeWeights], max_weights: int) -> list[NodeWeights]:
    """The largest weights of all nodes."""
    if sum(len(node.codes) for node in nodes) <= max_weights:
        return nodes
    counts = sum(np.bincount(node.codes & uint8(127), minlength=128) for node in nodes)
    level = int(np.count_nonzero(np.cumsum(np.flip(counts)) > max_weights))
    return [node.from_level(level) for node in nodes]


@kernel
def _mark_large(tile: Array, min_weight: float32, masks: Array) -> int:
    """Set a bit for each weight that is kept, and return their number."""
    total = uint64(0)
    for j in range(uint64(len(tile))):
        mask = uint64(0)
        for first in range(uint64(0), uint64(tile.shape[1]), uint64(16)):
            mask |= large_mask(tile, j * uint64(tile.shape[1]) + uint64(first), min_weight) << uint64(first)
        masks[j] = mask
        total += uint64(popcount(mask))
    return int(total)


@kernel
def _quantize(bits: Array, masks: Array, columns: Array, out: NodeWeights) -> None:
    n = uint64(0)
    for j in range(uint64(len(masks))):
        mask = masks[j]
        while mask:
            k, mask = trailing_zeros(mask), mask & (mask - ONE)
            size = ((int(bits[j, k]) & 0x7FFFFFFF) + (1 << 19) >> 20) - _LOWEST
            out.columns[n], out.children[n] = columns[j], k
            out.codes[n] = min(max(size, 0), 127) | int(bits[j, k]) >> 31 << 7
            n += ONE
