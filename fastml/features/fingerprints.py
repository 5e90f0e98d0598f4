"""64-bit hashes that identify duplicate rows, so that they can be kept in one fold."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import uint8, uint32, uint64

from fastml.features.counting import Counts
from fastml.features.texts import Utf8
from fastml.runtime.arrays import Array
from fastml.runtime.jit import inlined, kernel

_MULTIPLIER = uint64(0xD6E8FEB86659FD93)
# These bits of a text's fingerprint hash only its words, so texts that differ in numbers and punctuation share them.
WORDING = uint64(2**64 - 2**24)
_MAX_WORDING_BYTES = 256  # In a longer text, numbers are too small a part to hide a near-duplicate.


@inlined
def mix64(numbers: Any) -> Any:
    """A bijective xorshift-multiply hash of uint64 numbers."""
    numbers = (numbers ^ numbers >> uint64(32)) * _MULTIPLIER
    numbers = (numbers ^ numbers >> uint64(32)) * _MULTIPLIER
    return numbers ^ numbers >> uint64(32)


def fingerprints(counts: Counts, repeats_by_chance: Array | None = None) -> Array:
    """A hash of each row's keys and values, whatever their order.

    A row that `repeats_by_chance` is an independent observation each time, so it gets a hash of its own.
    """
    hashes = np.empty(len(counts.indptr) - 1, uint64)
    _fingerprint(counts.indptr, counts.indices, counts.data.view(uint32), hashes)
    if repeats_by_chance is not None:
        hashes += repeats_by_chance * mix64(np.arange(1, len(hashes) + 1, dtype=uint64))
    return hashes


def with_wording(hashes: Array, columns: Sequence[Utf8]) -> Array:
    """The rows' fingerprints, whose `WORDING` bits are replaced where a row's texts are short and have a word."""
    wordings, is_short = np.zeros(len(hashes), uint64), np.ones(len(hashes), bool)
    for texts in columns:
        is_short &= np.diff(texts.offsets) <= _MAX_WORDING_BYTES
        _hash_words(*texts, is_short, wordings)
    return np.where(is_short & (wordings != 0), mix64(wordings) & WORDING | hashes & ~WORDING, hashes)


@kernel
def _hash_words(data: Array, offsets: Array, is_wanted: Array, out: Array) -> None:
    """Add to `out` each run of letters, digits and non-ASCII bytes that is not all digits. It has no branches."""
    for i in range(len(out)):
        kept = pending = out[i]
        in_word = False
        for p in range(offsets[i], offsets[i + 1] if is_wanted[i] else offsets[i]):
            is_letter = (uint8((data[p] | 0x20) - 0x61) < 26) | (data[p] >= 0x80)
            is_part = is_letter | (uint8(data[p] - 0x30) < 10)
            in_word = is_part & (in_word | is_letter)
            pending = (pending + uint64(data[p] | 0x20)) * _MULTIPLIER if is_part else kept
            kept = pending if in_word else kept
        out[i] = kept


@kernel
def _fingerprint(indptr: Array, keys: Array, values: Array, out: Array) -> None:
    for i in range(len(out)):
        total = uint64(0)
        for p in range(indptr[i], indptr[i + 1]):
            total += mix64(uint64(keys[p]) << uint64(32) | uint64(values[p]))
        out[i] = total
