"""Several columns in one row of keys: categories, and keeping each column's keys apart. Saved models rely on both."""

import math
import re
import unicodedata
import zlib
from typing import Any

import numpy as np
from numpy import float32, uint32, uint64

from fastml.core.jit import kernel
from fastml.core.memory import Array, aligned_empty, offsets_of
from fastml.core.targets import is_missing
from fastml.features.counting import Counts
from fastml.features.ngrams import IS_WORD
from fastml.features.texts import as_list_or_arrow

_WHOLE_NUMBER = re.compile(r"(-?\d+)\.0")  # pandas turns a column's 7 into 7.0 as soon as one cell is empty.


def category_keys(column: Any) -> Array:
    """One key for each cell, or 0 if it is empty. Letter case and surrounding spaces do not count."""
    cells = as_list_or_arrow(column)
    cells = cells if isinstance(cells, list) else cells.to_pylist()
    try:
        key_of = {cell: _category_key(cell) for cell in set(cells)}
    except TypeError:
        raise ValueError("A category must be a string, a number or a date, not a list or a dict.") from None
    return np.fromiter(map(key_of.__getitem__, cells), uint32, len(cells))


def _category_key(cell: object) -> int:
    spelling = "" if is_missing(cell) else unicodedata.normalize("NFKC", str(cell)).strip().casefold()
    if match := _WHOLE_NUMBER.fullmatch(spelling):
        spelling = match[1]
    return zlib.crc32(spelling.encode(errors="surrogatepass")) | int(IS_WORD) if spelling else 0


def category_counts(keys: Array) -> Counts:
    return Counts(offsets_of(keys != 0), keys[keys != 0], np.ones(np.count_nonzero(keys), float32))


def salt(counts: Counts, field: int) -> Counts:
    """Give the keys of the column at this position a hash of their own, in place. An odd factor keeps `IS_WORD`."""
    if field:
        np.multiply(counts.indices, uint32((2 * 0x9E3779B9 * field + 1) % 2**32), out=counts.indices)
    return counts


def side_by_side_fields(fields: list[Counts]) -> Counts:
    """Join the fields' rows. Each part gets length 1, so that a long body does not drown a subject or a category."""
    indptr = np.sum([field.indptr for field in fields], axis=0)
    joined = Counts(indptr, *(aligned_empty(int(indptr[-1]), kind) for kind in (uint32, float32)))
    cursors = indptr[:-1].copy()
    for field in fields:
        _append(field, cursors, joined)
    return joined


@kernel
def _append(field: Counts, cursors: Array, out: Counts) -> None:
    for i in range(len(cursors)):
        start, length, squares = field.indptr[i], field.indptr[i + 1] - field.indptr[i], 0.0
        for p in range(length):
            squares += field.data[start + p] * field.data[start + p]
        factor = float32(1 / math.sqrt(squares))
        for p in range(length):
            out.indices[cursors[i] + p] = field.indices[start + p]
            out.data[cursors[i] + p] = field.data[start + p] * factor
        cursors[i] += uint64(length)
