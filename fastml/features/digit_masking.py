"""Masking long numbers for character n-grams. Saved models rely on this rule.

A model leaves out the word that is one row's PIN. But other numbers share that PIN's runs of digits, and the weights of
those would give it away. So character n-grams see each digit of a long number as 0. The rule reads the text before
normalisation, which would turn the № of №4821 into letters, and covers all that `long_numbers.py` matches.
"""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy import uint64

from fastml.features.alphabet import DIGIT, Alphabet, alphabet_for, first_code
from fastml.features.texts import Utf8, encode
from fastml.runtime.arrays import Array
from fastml.runtime.jit import ONE, inlined, kernel

# A PIN has four digits or more, and a longer number may be written in parts, as in (555) 867-5309. Beside letters it
# takes six, since names such as GTX1080 have fewer.
MIN_DIGITS, MIN_DIGITS_BESIDE_LETTERS, MAX_SEPARATORS = 4, 6, 3
_ZERO = ord("0")


def mask_long_numbers(texts: Utf8, alphabet: Alphabet) -> tuple[Array, Array]:
    """The data and the offsets of the masked texts. Each keeps its number of characters."""
    masked = np.empty(len(texts.data), np.uint8), np.zeros(len(texts.offsets), uint64)
    _mask(texts[:], alphabet[:], *masked)
    return masked


def masked_texts(block: Any) -> list[str]:
    texts = encode(block)
    data, offsets = mask_long_numbers(texts, alphabet_for(texts.data, True)[0])
    return [str(data.data[slice(*ends)], "utf-8", "surrogatepass") for ends in pairwise(offsets.tolist())]


@kernel
def _mask(utf8: tuple[Array, Array], pages: tuple[Array, Array, Array], data: Array, offsets: Array) -> None:
    texts, alphabet, n = Utf8(*utf8), Alphabet(*pages), uint64(0)
    for i in range(len(texts.offsets) - 1):
        text, p, number_end, is_long = texts.data[texts.offsets[i] : texts.offsets[i + 1]], uint64(0), uint64(0), False
        while p < len(text):
            code, end = first_code(text, p, alphabet)
            if code & DIGIT and p >= number_end:
                number_end, is_long = _number_at(text, p, alphabet)
            if code & DIGIT and is_long:
                data[n], n, p = _ZERO, n + ONE, end
            while p < end:
                data[n], n, p = text[p], n + ONE, p + ONE
        offsets[i + 1] = n


@inlined
def _number_at(text: Array, start: uint64, alphabet: Alphabet) -> tuple[uint64, bool]:
    """Where the number that starts here ends, and whether it is long."""
    p, end, n_digits, n_separators, n_beside_letters = start, start, 0, 0, 0
    in_run, follows_letter = 0, bool(start > 0 and _is_letter(text[start - ONE]))
    while p < len(text) and n_separators <= MAX_SEPARATORS and not _is_letter(text[p]):
        code, after = first_code(text, p, alphabet)
        if code & DIGIT:
            end, n_digits, n_separators = after, n_digits + 1, 0
        else:
            n_separators += 1
        # Only the first and the last run of ASCII digits can touch a letter.
        in_run = in_run + 1 if code & DIGIT and after == p + ONE else 0
        follows_letter &= in_run > 0
        n_beside_letters, p = n_beside_letters + follows_letter, after
    if p < len(text) and _is_letter(text[p]) and not follows_letter:
        n_beside_letters += in_run
    return end, n_digits >= MIN_DIGITS_BESIDE_LETTERS or n_digits - n_beside_letters >= MIN_DIGITS


@inlined
def _is_letter(byte: int) -> bool:
    return ord("a") <= byte | 0x20 <= ord("z")
