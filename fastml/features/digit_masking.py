"""Masking long numbers for character n-grams. Saved models rely on this rule.

A model leaves out the word that is one row's PIN. But other numbers share that PIN's runs of digits, and the weights of
those would give it away. So character n-grams see each digit of a long number as the same character.
"""

from numpy import uint64

from fastml.features.alphabet import DIGIT, FLAG_BITS, VISIBLE, WORD_CHAR
from fastml.runtime.arrays import Array
from fastml.runtime.jit import ONE, inlined

# A PIN has four digits or more, and a longer number may be written in parts, as in (555) 867-5309. Beside letters it
# takes six, since names such as GTX1080 have fewer.
MIN_DIGITS, MIN_DIGITS_BESIDE_LETTERS, MAX_SEPARATORS = 4, 6, 3
_MASK = uint64(0x452821E638D01377) << FLAG_BITS | VISIBLE | WORD_CHAR | DIGIT


@inlined
def mask_long_numbers(codes: Array, n: uint64) -> None:
    """Replace the digits of each long number in `codes[:n]`. `codes[n]` is a space."""
    start = uint64(0)
    while start < n:
        stop, n_digits, n_free = _number_at(codes, n, start)
        if n_digits >= MIN_DIGITS_BESIDE_LETTERS or n_free >= MIN_DIGITS:
            for p in range(start, stop):
                codes[p] = _MASK if codes[p] & DIGIT else codes[p]
        start = max(stop, start + ONE)


@inlined
def _is_ascii_letter(code: uint64) -> bool:
    return (code & (WORD_CHAR | DIGIT) == WORD_CHAR) & (code >> FLAG_BITS < uint64(128))


@inlined
def _number_at(codes: Array, n: uint64, start: uint64) -> tuple[uint64, int, int]:
    """Where a number and its separators end, its digits, and those of them in runs that touch no ASCII letter."""
    p, n_digits, n_free = start, 0, 0
    while codes[p] & DIGIT:
        first = p
        while codes[p] & DIGIT:
            p += ONE
        touches_letter = (first > 0 and _is_ascii_letter(codes[first - ONE])) or _is_ascii_letter(codes[p])
        n_digits, n_free = n_digits + int(p - first), n_free + int(p - first) * (not touches_letter)
        limit = min(p + uint64(MAX_SEPARATORS), n)
        while p < limit and not codes[p] & WORD_CHAR:
            p += ONE
    return p, n_digits, n_free
