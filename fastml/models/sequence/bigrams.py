"""Bigram counts of words and of word classes, for Brown clustering."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from fastml.models.sequence.encoding import start_flags
from fastml.runtime.arrays import Array
from fastml.runtime.jit import inlined
from fastml.runtime.threads import check_cancelled

_BLOCK_SIZE, _TABLE_SIZE = 2**21, 2**16


class BigramGraph(NamedTuple):
    """CSR bigram counts. Row 2w has the words that follow the word w, and row 2w + 1 those that precede it."""

    indptr: Array
    indices: Array
    data: Array


def count_bigrams(codes: Array, offsets: Array, n_words: int) -> Any:
    """The bigram counts as a CSR matrix. Bigrams do not cross sequences, and negative codes are skipped."""
    from scipy.sparse import csr_array

    left, right = codes[:-1], codes[1:]
    is_bigram = (left >= 0) & (right >= 0) & ~start_flags(offsets)[1:-1]
    bigrams = csr_array((n_words, n_words), dtype=np.int64)
    for first in range(0, len(left), _BLOCK_SIZE):
        check_cancelled()
        block = slice(first, first + _BLOCK_SIZE)
        cells = (left[block].astype(np.int64) * n_words + right[block])[is_bigram[block]]
        cells, counts = np.unique(cells, return_counts=True)
        bigrams += csr_array((counts, np.divmod(cells, n_words)), bigrams.shape)
    return bigrams


def bigram_graph(bigrams: Any) -> BigramGraph:
    from scipy.sparse import csr_array, vstack

    rows = csr_array(bigrams)
    both = vstack([rows, rows.T.tocsr()], "csr")[np.arange(2 * rows.shape[0]).reshape(2, -1).T.ravel()]
    return BigramGraph(both.indptr.astype(np.int64), both.indices.astype(np.int32), both.data.astype(np.int64))


def class_bigrams(bigrams: Any, classes: Array) -> Array:
    """The bigram counts of classes, as a dense matrix."""
    entries, size = bigrams.tocoo(), int(classes.max()) + 1
    cells = classes[entries.row] * size + classes[entries.col]
    return np.bincount(cells, entries.data, size**2).reshape(size, size).astype(np.int64)


def mutual_information(table: Array) -> float:
    """Σ p(a, b) ln(p(a, b) / (p(a, ·) p(·, b)))"""
    joint, occurs = table / table.sum(), table > 0
    independent = np.outer(joint.sum(axis=1), joint.sum(axis=0))
    return float(np.sum(joint[occurs] * np.log(joint[occurs] / independent[occurs])))


def x_log_x_table() -> Array:
    numbers = np.arange(_TABLE_SIZE, dtype=np.float64)
    return numbers * np.log(np.maximum(numbers, 1))


@inlined
def x_log_x(count: int, table: Array) -> float:
    return table[uint64(count)] if count < _TABLE_SIZE else count * math.log(count)
