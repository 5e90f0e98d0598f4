"""Exact substring counts, with tries stored in hash tables.

A substring's key packs its prefix's id and its last character, so there are no collisions. Each text is first counted
in a small trie of its own, which stays in the cache. Only its distinct substrings are then looked up in the large trie
that assigns the columns.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint32, uint64

from fastml.core.checks import MAX_COLUMNS
from fastml.features.counting import Counts
from fastml.features.texts import encode
from fastml.runtime.arrays import Array, aligned_empty, offsets_of
from fastml.runtime.bits import GOLDEN_RATIO, HIGH_SHIFT, ONE
from fastml.runtime.jit import inlined, kernel

MAX_SUBSTRINGS = 2**25  # Of one text.
_CODE_BITS, _CODE_MASK = uint64(21), uint64(2**21 - 1)
_EMPTY_STRING = 2**32 - 1
_KEYS_PER_CALL = 2**22


class Substrings(NamedTuple):
    """The distinct substrings of each text of a block, short ones first. Entry 0 stands for the empty string."""

    indptr: Array  # Counts from entry 1.
    keys: Array  # The prefix's entry << 21 | the last code point.
    counts: Array
    diagonal: Array  # k(x, x): each text's sum of squared counts.


def count_substrings(block: Any, max_length: int) -> Substrings:
    """Count the substrings of each text in a block from `text_blocks`."""
    utf8 = encode(block)
    wide = utf8.data.tobytes().decode("utf-8", "surrogatepass").encode("utf-32-le", "surrogatepass")
    offsets = offsets_of(utf8.data & 0xC0 != 0x80)[utf8.offsets]
    lengths = np.diff(offsets).astype(np.int64)
    depths = np.minimum(lengths, max_length)
    totals = depths * lengths - depths * (depths - 1) // 2
    if totals.max() > MAX_SUBSTRINGS:
        raise ValueError(
            f"A text has {totals.max():,} substrings, and the limit is {MAX_SUBSTRINGS:,}. Lower max_length, or cut it."
        )
    capacity, n_texts = int(totals.sum()) + 1, len(lengths)  # An upper bound. Untouched pages cost nothing.
    arrays = aligned_empty(capacity, uint64), aligned_empty(capacity, np.float64)
    out = Substrings(np.zeros(n_texts + 1, uint64), *arrays, np.empty(n_texts))
    scratch = _slots_for(int(totals.max())), np.empty(lengths.max(), uint64)
    _count(np.frombuffer(wide, uint32), offsets, depths, *scratch, out)
    return out._replace(keys=out.keys[: out.indptr[-1] + ONE], counts=out.counts[: out.indptr[-1] + ONE])


class Trie:
    """A column for each substring that was added. All others share column 0."""

    def __init__(self) -> None:
        self.n_columns, self._keys, self._slots = 1, np.empty(1, uint64), _slots_for(1)

    def add(self, found: Substrings) -> Counts:
        if (needed := self.n_columns + len(found.keys)) > MAX_COLUMNS:
            raise ValueError(f"There are about {MAX_COLUMNS:,} different substrings, the limit. Lower max_length.")
        if needed > len(self._keys):
            self._slots = _slots_for(needed)
            self._keys, old = np.empty(len(self._slots) // 2, uint64), self._keys[: self.n_columns]
            self._keys[: len(old)] = old
            for first in range(1, len(old), _KEYS_PER_CALL):
                _rehash(self._slots, self._keys, first, min(first + _KEYS_PER_CALL, len(old)))
        counts, self.n_columns = self._columns(found, is_growing=True)
        return counts

    def find(self, found: Substrings) -> Counts:
        return self._columns(found, is_growing=False)[0]

    def _columns(self, found: Substrings, is_growing: bool) -> tuple[Counts, int]:
        columns = aligned_empty(len(found.keys), uint32)
        columns[0] = _EMPTY_STRING
        n_columns = _fill_columns(found.keys, self._slots, self._keys, self.n_columns, is_growing, columns)
        return Counts(found.indptr, columns[1:], found.counts[1:]), n_columns


def _slots_for(n_keys: int) -> Array:
    return np.zeros(2 << n_keys.bit_length(), uint32)


@inlined
def _slot_of(key: uint64, slots: Array, mask: uint64, keys: Array) -> uint64:
    """Linear probing: the slot that holds the index of `key` in `keys`, or else the first free one."""
    mixed = key * GOLDEN_RATIO
    slot = (mixed ^ mixed >> HIGH_SHIFT) * GOLDEN_RATIO >> HIGH_SHIFT & mask
    while slots[slot] and keys[slots[slot]] != key:
        slot = (slot + ONE) & mask
    return slot


@kernel
def _count(codes: Array, offsets: Array, depths: Array, slots: Array, entries: Array, out: Substrings) -> None:
    """`entries[p]` is the substring that starts at p. All are extended in lockstep, so their lookups can overlap."""
    n = uint64(0)
    for i in range(len(depths)):
        text, mask = codes[offsets[i] : offsets[i + 1]], ONE
        while mask < min(uint64(2 * depths[i] * len(text)), uint64(len(slots) - 1)):
            mask += mask + ONE
        slots[: mask + ONE] = 0
        entries[: len(text)] = 0
        for depth in range(uint64(depths[i])):
            for p in range(uint64(len(text)) - depth):
                key = entries[p] << _CODE_BITS | uint64(text[p + depth])
                slot = _slot_of(key, slots, mask, out.keys)
                if not slots[slot]:
                    n += ONE
                    slots[slot], out.keys[n], out.counts[n] = n, key, 0
                entries[p] = slots[slot]
                out.counts[slots[slot]] += 1
        total = 0.0
        for entry in range(out.indptr[i] + ONE, n + ONE):
            total += out.counts[entry] * out.counts[entry]
        out.indptr[i + 1], out.diagonal[i] = n, total


@kernel
def _fill_columns(wanted: Array, slots: Array, keys: Array, n_columns: int, is_growing: bool, out: Array) -> int:
    for entry in range(ONE, uint64(len(wanted))):
        key = uint64(out[wanted[entry] >> _CODE_BITS]) << _CODE_BITS | wanted[entry] & _CODE_MASK
        slot = _slot_of(key, slots, uint64(len(slots) - 1), keys)
        if is_growing and not slots[slot]:
            slots[slot], keys[n_columns] = n_columns, key
            n_columns += 1
        out[entry] = slots[slot]
    return n_columns


@kernel
def _rehash(slots: Array, keys: Array, first: int, last: int) -> None:
    for position in range(first, last):
        slots[_slot_of(keys[position], slots, uint64(len(slots) - 1), keys)] = position
