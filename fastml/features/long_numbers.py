"""The n-grams that hold part of a long number, such as a PIN, or a card, phone or account number."""

import re
from typing import Any

import numpy as np

from fastml.features.counting import Counts, TokenRules, count_ngrams
from fastml.features.digit_masking import MAX_SEPARATORS, MIN_DIGITS, MIN_DIGITS_BESIDE_LETTERS
from fastml.features.fingerprints import is_among
from fastml.features.texts import encode
from fastml.runtime.arrays import offsets_of

_NEXT_DIGIT = rf"(?:[\W_]{{0,{MAX_SEPARATORS}}}\d)"
_LONG_NUMBER = re.compile(
    rf"\d(?:{_NEXT_DIGIT}{{{MIN_DIGITS_BESIDE_LETTERS - 1},}}"
    rf"|(?<![A-Za-z\d]\d){_NEXT_DIGIT}{{{MIN_DIGITS - 1},}}(?![A-Za-z\d]))"
)


def long_number_ngrams(block: Any, rules: TokenRules) -> Counts:
    """For a block from `text_blocks`, each text's n-grams that are gone once its long numbers are masked."""
    data, offsets = encode(block)
    may_be_digit = np.flatnonzero((data - np.uint8(ord("0")) < 10) | (data >= 0xD9))  # Or start a non-ASCII one.
    n_digits, raw = np.diff(np.searchsorted(may_be_digit, offsets.astype(np.int64))), data.tobytes()
    rows = np.flatnonzero(n_digits >= MIN_DIGITS)
    spans = zip(offsets[rows].tolist(), offsets[rows + 1].tolist(), strict=True)
    texts = [raw[start:stop].decode("utf-8", "surrogatepass") for start, stop in spans]
    masked = [_LONG_NUMBER.sub("x", text) for text in texts]
    changed = [at for at, text in enumerate(texts) if text != masked[at]]
    if not changed:
        return Counts(np.zeros(len(offsets), np.uint64), np.zeros(0, np.uint32), np.zeros(0, np.float32))
    before, after = (count_ngrams([each[at] for at in changed], rules) for each in (texts, masked))
    is_gone, sizes = ~is_among(before.indices, after.indices), np.zeros(len(n_digits), np.uint64)
    sizes[rows[changed]] = np.diff(offsets_of(is_gone)[before.indptr])
    return Counts(offsets_of(sizes), before.indices[is_gone], before.data[is_gone])
