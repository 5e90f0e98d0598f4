"""Unicode normalisation and character classes for the tokeniser, as lookup tables.

A code point maps to zero or more *codes*: one for each character of its case-folded NFKD decomposition, with a hash
in the high 56 bits and class flags in the low byte. A combining mark's hash is added to the code before it. Addition
commutes, so texts with the same NFKC form get the same codes without being rewritten. Saved models rely on all this.
"""

import functools
import unicodedata
from typing import NamedTuple

import numpy as np
from numpy import uint64

from fastml.runtime.arrays import Array, offsets_of
from fastml.runtime.jit import inlined, kernel

SPACE = uint64(0)
VISIBLE, WORD_CHAR, UPPER, DIGIT, MARK = (uint64(1 << bit) for bit in range(5))
FLAG_BITS = uint64(8)

_PAGE_SIZE = 128
_N_PAGES = 0x110000 // _PAGE_SIZE
_ZERO_WIDTH_SPACE = "\u200b"
_INVISIBLE_MARKS = ((0x034F, 0x034F), (0x180B, 0x180F), (0xFE00, 0xFE0F), (0xE0100, 0xE01EF))
_HANGUL_VOWELS_AND_FINALS = ((0x1160, 0x11FF), (0xD7B0, 0xD7FF))
_SCRIPTS_WITHOUT_SPACES = (
    (0x0E00, 0x0EFF),  # Thai, Lao
    (0x1000, 0x109F),  # Myanmar
    (0x1780, 0x17FF),  # Khmer
    (0x1950, 0x19DF),  # Tai Le, New Tai Lue
    (0x1A20, 0x1AAF),  # Tai Tham
    (0x1B00, 0x1B7F),  # Balinese
    (0x3000, 0x312F),  # Ideographic marks, Hiragana, Katakana, Bopomofo
    (0x31A0, 0xA4CF),  # Han, Yi
    (0xA980, 0xA9FF),  # Javanese
    (0xF900, 0xFAFF),  # Han
    (0x1AFF0, 0x1B16F),  # Kana
    (0x20000, 0x3FFFF),  # Han
)


class Alphabet(NamedTuple):
    """The codes of some pages of 128 code points. Page 0 comes first, with exactly one code for each byte."""

    slots: Array  # For each page, where its code points start in `offsets`; -1 if the page is absent.
    offsets: Array
    codes: Array


@functools.lru_cache(maxsize=4096)
def codes_of(character: str, lowercase: bool) -> tuple[int, ...]:
    codes = []
    for part in unicodedata.normalize("NFKD", character):
        case = int(UPPER) if part.isupper() else 0
        for piece in unicodedata.normalize("NFKD", part.casefold()) if lowercase else part:
            category = unicodedata.category(piece)
            if category[0] == "Z" or category == "Cc" or piece == _ZERO_WIDTH_SPACE:
                codes.append(int(SPACE))
            elif category != "Cf" and not _within(piece, _INVISIBLE_MARKS):
                codes.append(_hash_code_point(ord(piece)) << int(FLAG_BITS) | int(_flags(piece, category)) | case)
    return tuple(codes)


def _flags(piece: str, category: str) -> uint64:
    if category[0] == "M" or _within(piece, _HANGUL_VOWELS_AND_FINALS):
        return VISIBLE | WORD_CHAR | MARK
    if category == "Nd":
        return VISIBLE | WORD_CHAR | DIGIT
    if category[0] in "LN" and not _within(piece, _SCRIPTS_WITHOUT_SPACES):
        return VISIBLE | WORD_CHAR
    return VISIBLE


def _within(piece: str, ranges: tuple[tuple[int, int], ...]) -> bool:
    point = ord(piece)
    return point >= ranges[0][0] and any(first <= point <= last for first, last in ranges)


def _hash_code_point(point: int) -> int:
    """ASCII hashes to itself. Any other code point gives the top 56 bits of SplitMix64's output for that seed."""
    if point < 0x80:
        return point
    bits = (point + 0x9E3779B97F4A7C15) % 2**64
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
    return (bits ^ bits >> 31) >> 8


class _PageCache:
    """The pages seen so far. Building the tables for all of Unicode would take seconds.

    The tables are replaced and never changed, so threads need no lock. A lost update is only repeated work.
    """

    def __init__(self, lowercase: bool) -> None:
        self._lowercase = lowercase
        empty = Alphabet(np.full(_N_PAGES, -1, np.int32), np.zeros(1, uint64), np.zeros(0, uint64))
        self._known = self._extended(empty, np.zeros(_N_PAGES, np.int64), [0])

    def covering(self, data: Array) -> tuple[Alphabet, int]:
        alphabet, expansion = self._known
        is_used = np.zeros(_N_PAGES, np.bool_)
        if not _mark_pages(data, is_used):
            return alphabet, 1
        [pages] = is_used.nonzero()
        if absent := pages[alphabet.slots[pages] < 0].tolist():
            alphabet, expansion = self._known = self._extended(alphabet, expansion, absent)
        return alphabet, int(expansion[pages].max())

    def _extended(self, alphabet: Alphabet, expansion: Array, pages: list[int]) -> tuple[Alphabet, Array]:
        characters = [chr(page * _PAGE_SIZE + offset) for page in pages for offset in range(_PAGE_SIZE)]
        page_codes = [codes_of(character, self._lowercase) for character in characters]
        lengths = np.array([len(codes) for codes in page_codes])
        slots, expansion = alphabet.slots.copy(), expansion.copy()
        slots[pages] = len(alphabet.offsets) - 1 + _PAGE_SIZE * np.arange(len(pages))
        expansion[pages] = np.maximum(1, (lengths.reshape(-1, _PAGE_SIZE).max(axis=1) + 1) // 2)  # Codes per byte.
        offsets = np.concatenate([alphabet.offsets[:-1], alphabet.offsets[-1] + offsets_of(lengths)])
        codes = np.concatenate([alphabet.codes, np.array([code for codes in page_codes for code in codes], uint64)])
        return Alphabet(slots, offsets, codes), expansion


_page_cache = functools.cache(_PageCache)


def alphabet_for(data: Array, lowercase: bool) -> tuple[Alphabet, int]:
    """An alphabet that covers the UTF-8 in `data`, and an upper bound on the number of codes per byte."""
    return _page_cache(lowercase).covering(data)


@inlined
def _code_point(data: Array, p: uint64) -> tuple[uint64, uint64]:
    """The code point of two to four bytes that starts at p, and where it ends."""
    lead = uint64(data[p])
    length = uint64(2 + (lead >= 0xE0) + (lead >= 0xF0))
    point = lead & (uint64(0x7F) >> length)
    for q in range(p + uint64(1), p + length):
        point = point << uint64(6) | uint64(data[q] & 0x3F)
    return point, p + length


@inlined
def first_code(data: Array, p: uint64, alphabet: Alphabet) -> tuple[uint64, uint64]:
    """The first code of the character at p, or a space if it has none, and where the character ends."""
    if data[p] < 0x80:
        return alphabet.codes[data[p]], p + uint64(1)
    point, end = _code_point(data, p)
    slot = uint64(alphabet.slots[point // uint64(_PAGE_SIZE)]) + point % uint64(_PAGE_SIZE)
    first = alphabet.offsets[slot]
    return alphabet.codes[first] if first < alphabet.offsets[slot + uint64(1)] else SPACE, end


@kernel
def _mark_pages(data: Array, is_used: Array) -> bool:
    """Flag the pages beyond ASCII that occur in `data`, and say whether there are any."""
    found = False
    for start in range(uint64(0), uint64(len(data)), uint64(256)):
        stop = min(uint64(start) + uint64(256), uint64(len(data)))
        highest = np.uint8(0)
        for p in range(uint64(start), stop):
            highest = max(highest, data[p])
        if highest >= 0xC0:
            found = True
            for p in range(uint64(start), stop):
                if data[p] >= 0xC0:
                    is_used[_code_point(data, uint64(p))[0] // uint64(_PAGE_SIZE)] = True
    return found


@inlined
def read_codes(data: Array, start: uint64, stop: uint64, alphabet: Alphabet, codes: Array) -> uint64:
    """Write the codes of data[start:stop], one for each character with its marks, and a space. Return their number."""
    n, p = uint64(0), start
    while p < stop:
        if data[p] < 0x80:
            codes[n] = alphabet.codes[data[p]]
            n, p = n + uint64(1), p + uint64(1)
            continue
        point, p = _code_point(data, p)
        slot = uint64(alphabet.slots[point // uint64(_PAGE_SIZE)]) + point % uint64(_PAGE_SIZE)
        for q in range(alphabet.offsets[slot], alphabet.offsets[slot + uint64(1)]):
            code = alphabet.codes[q]
            if code & MARK and n and codes[n - uint64(1)] != SPACE:
                codes[n - uint64(1)] += code >> FLAG_BITS << FLAG_BITS
            else:
                codes[n] = code
                n += uint64(1)
    codes[n] = SPACE
    return n
