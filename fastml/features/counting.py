"""Counting the n-grams of each text, straight from its bytes."""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32, uint32, uint64

from fastml.core.jit import inlined, kernel
from fastml.core.memory import Array, aligned_empty
from fastml.core.rows import Csr, csr_rows
from fastml.core.threads import parallel_map
from fastml.features.alphabet import SPACE, Alphabet, alphabet_for, read_codes
from fastml.features.ngrams import add_character_ngrams, add_word_ngrams, add_word_shapes
from fastml.features.texts import MAX_TEXT_BYTES, encode

MAX_NGRAM = 16
ALL_KEYS = 2**32
_ONE, _LOW_HALF = uint64(1), uint64(2**32 - 1)


class TokenRules(NamedTuple):
    """Which features a text yields. A family that is None is left out, and is not compiled."""

    words: tuple[int, int] | None
    characters: tuple[int, int, bool] | None = None  # The lowest size, the highest, and whether to stay within words.
    shapes: bool = False
    lowercase: bool = True

    def keys_for_each_code(self) -> int:
        """A bound, once two codes are added to each text."""
        sizes = [rule[1] - rule[0] + 1 for rule in (self.words, self.characters) if rule]
        is_padded = self.characters is not None and self.characters[2]  # A space between two words counts twice.
        return sum(sizes) + is_padded + self.shapes


class Counts(NamedTuple):
    """A block of sparse rows that the later stages change in place: keys become columns, and counts weights."""

    indptr: Array
    indices: Array
    data: Array

    def rows(self, n_columns: int) -> Csr:
        return csr_rows(*self, n_columns)


def count_ngrams(block: Any, rules: TokenRules, n_buckets: int = ALL_KEYS, alternate_sign: bool = False) -> Counts:
    """How often each key, or each bucket of keys, occurs in each text of a block from `text_blocks`."""
    texts = encode(block)
    n_texts = len(texts.offsets) - 1
    longest = len(texts.data) if n_texts <= 1 else int(np.diff(texts.offsets).max())
    if longest > MAX_TEXT_BYTES:
        raise ValueError(f"A text has {longest:,} bytes, and the limit is {MAX_TEXT_BYTES:,}. Cut it into parts.")
    alphabet, growth = alphabet_for(texts.data, rules.lowercase)

    # These are bounds. The pages that stay untouched cost nothing.
    density = rules.keys_for_each_code()
    max_codes, capacity = longest * growth + 3, (len(texts.data) * growth + 2 * n_texts) * density + 1
    scratch = np.empty((3, max_codes), uint64)
    keys, table = np.empty(max_codes * density, uint32), np.zeros(_table_size(max_codes * density), uint64)
    indptr = np.zeros(n_texts + 1, uint64)
    indices, data = aligned_empty(capacity, uint32), aligned_empty(capacity, float32)
    families = rules.words, rules.characters, rules.shapes or None
    n = _count(*texts, *alphabet, *families, scratch, keys, table, n_buckets, alternate_sign, indptr, indices, data)
    return Counts(indptr, indices[:n], data[:n])


def stack(blocks: list[Counts], n_threads: int) -> Counts:
    """The blocks' rows as one block. `blocks` is emptied on the way, so that the rows are never held twice."""
    if len(blocks) == 1:
        return blocks.pop()
    starts = np.cumsum([0, *(len(block.data) for block in blocks)]).tolist()
    ends = [block.indptr[1:] + uint64(start) for block, start in zip(blocks, starts, strict=False)]
    indices, data = aligned_empty(starts[-1], uint32), aligned_empty(starts[-1], blocks[0].data.dtype)
    waiting = dict(enumerate(blocks))
    blocks.clear()

    def move(number: int) -> None:
        place = slice(starts[number], starts[number + 1])
        _, indices[place], data[place] = waiting.pop(number)

    parallel_map(move, list(waiting), n_threads)
    return Counts(np.concatenate([np.zeros(1, uint64), *ends]), indices, data)


@inlined
def _table_size(n_keys: int) -> int:
    """A power of two. Nearly empty tables avoid mispredicted probes, as long as they fit in the fastest cache."""
    size = 64
    while size < 2 * n_keys or size < min(8 * n_keys, 4096):
        size *= 2
    return size


@kernel
def _count(
    text: Array,
    text_offsets: Array,
    slots: Array,
    code_offsets: Array,
    known_codes: Array,
    words: tuple[int, int] | None,
    characters: tuple[int, int, bool] | None,
    shapes: bool | None,
    scratch: Array,
    keys: Array,
    table: Array,
    n_buckets: int,
    alternate_sign: bool,
    indptr: Array,
    indices: Array,
    data: Array,
) -> uint64:
    alphabet = Alphabet(slots, code_offsets, known_codes)
    out = Counts(indptr, indices, data)
    codes, units, rolled = scratch[0], scratch[1], scratch[2]
    for i in range(len(text_offsets) - 1):
        n_codes = read_codes(text, text_offsets[i], text_offsets[i + 1], alphabet, codes)
        codes[n_codes] = SPACE
        n_keys = uint64(0)
        if words is not None:
            n_keys = add_word_ngrams(codes, n_codes, words, units, rolled, keys, n_keys)
        if characters is not None:
            n_keys = add_character_ngrams(codes, n_codes, characters, units, rolled, keys, n_keys)
        if shapes is not None:
            n_keys = add_word_shapes(codes, n_codes, keys, n_keys)
        indptr[i + 1] = _tally(keys[:n_keys], uint64(n_buckets), uint64(alternate_sign), table, out, indptr[i])
    return indptr[-1]


@inlined
def _tally(keys: Array, n_buckets: uint64, sign_bit: uint64, table: Array, out: Counts, start: uint64) -> uint64:
    """Append the distinct buckets of `keys`, with their counts, to `out` at `start`, and return where they end.

    A slot of `table` holds a bucket and one more than its place in `out`. Earlier rows have earlier places, so
    their slots count as free and the table is never cleared.
    """
    mask, end = uint64(_table_size(len(keys)) - 1), start
    for t in range(uint64(len(keys))):
        bucket = uint64(keys[t]) * n_buckets >> uint64(32)
        slot = bucket & mask
        while True:
            is_taken = uint64((table[slot] & _LOW_HALF) > start)
            if not (table[slot] >> uint64(32) ^ bucket) * is_taken:  # One branch, which nearly always goes one way.
                break
            slot = (slot + _ONE) & mask
        place = end + ((table[slot] & _LOW_HALF) - _ONE - end) * is_taken
        table[slot] = bucket << uint64(32) | (place + _ONE)
        out.indices[end], out.data[end] = bucket, 0
        out.data[place] += float32(1 - 2 * np.int64(keys[t] & sign_bit))
        end += _ONE - is_taken
    return end
