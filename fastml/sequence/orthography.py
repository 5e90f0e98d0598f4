"""What the spelling of a word tells, as 64-bit hashes. Saved taggers rely on them.

Characters are those of the tokeniser's alphabet: normalised, case-folded, and each with its combining marks.
"""

import numpy as np
from numpy import uint64

from fastml.core.jit import inlined, kernel
from fastml.core.memory import Array
from fastml.core.threads import checkpoint
from fastml.features.alphabet import DIGIT, FLAG_BITS, JOINS, UPPER, Alphabet, alphabet_for, read_codes
from fastml.features.texts import Utf8, encode, text_blocks

# The columns of `spellings`. SHAPE has a sign for each run of capitals, other letters or digits, and other characters
# as they are: X-xd for B-day2. KIND has only the sort of the first character, and the set of the sorts that follow.
WORD, CASED, SHAPE, KIND = range(4)
_LONGEST_AFFIX = 5
PREFIXES, SUFFIXES = (tuple(range(first, first + _LONGEST_AFFIX)) for first in (4, 4 + _LONGEST_AFFIX))
N_TRAITS = SUFFIXES[-1] + 1

_SORT = JOINS | UPPER | DIGIT
_SEED, _FACTOR = uint64(0x452821E638D01377), uint64(0xBE5466CF34E90C6D)


def spellings(words: list[str]) -> Array:
    """A row of hashes for each word."""
    out, first = np.empty((len(words), N_TRAITS), uint64), 0
    for block in text_blocks(words, 1):
        checkpoint()
        texts = encode(block)
        alphabet, growth = alphabet_for(texts.data, True)
        codes = np.empty(int(np.diff(texts.offsets).max(initial=0)) * growth + 1, uint64)
        _spell(texts, alphabet, codes, out[first : first + len(block)])
        first += len(block)
    return out


@inlined
def joined(bits: uint64, more: uint64) -> uint64:
    """A hash of two hashes, or of two arrays of them."""
    product = (bits ^ bits >> uint64(32)) * _FACTOR + more
    return (product ^ product >> uint64(29)) * _FACTOR


@kernel
def _spell(texts: Utf8, alphabet: Alphabet, codes: Array, out: Array) -> None:
    for i in range(len(out)):
        length = np.int64(read_codes(texts.data, texts.offsets[i], texts.offsets[i + 1], alphabet, codes))
        word = cased = shape = prefix = suffix = _SEED
        previous = sorts = uint64(0)
        for p in range(length):
            character, sort = codes[p] >> FLAG_BITS, codes[p] & _SORT
            word, cased = joined(word, character), joined(cased, codes[p])
            sign = sort if sort else codes[p]
            shape, previous = shape if sign == previous else joined(shape, sign), sign
            sorts |= uint64(1) << sort if p else uint64(0)
        out[i, WORD], out[i, CASED], out[i, SHAPE] = word, cased, shape
        out[i, KIND] = joined(joined(_SEED, codes[0] & _SORT), sorts)
        for size in range(_LONGEST_AFFIX):
            # A word that is too short is filled up with spaces.
            prefix = joined(prefix, codes[size if size < length else length] >> FLAG_BITS)
            suffix = joined(suffix, codes[length - 1 - size if size < length else length] >> FLAG_BITS)
            out[i, PREFIXES[size]], out[i, SUFFIXES[size]] = prefix, suffix
