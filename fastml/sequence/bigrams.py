"""How often words, and classes of words, stand side by side."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from fastml.core.jit import inlined
from fastml.core.memory import Array
from fastml.core.threads import checkpoint
from fastml.sequence.input_validation import openings

_TOKENS_IN_A_BLOCK, _TABULATED = 2**21, 2**16


class WordGraph(NamedTuple):
    """Row 2w has the words that follow the word w, and row 2w + 1 those that precede it, each with their number."""

    indptr: Array
    indices: Array
    data: Array


def count_pairs(codes: Array, offsets: Array, n_words: int) -> Any:
    """How often each word stands right before each other in a text, as a CSR matrix."""
    from scipy.sparse import csr_array

    left, right = codes[:-1], codes[1:]
    is_pair = (left >= 0) & (right >= 0) & ~openings(offsets)[1:-1]
    pairs = csr_array((n_words, n_words), dtype=np.int64)
    for first in range(0, len(left), _TOKENS_IN_A_BLOCK):
        checkpoint()
        block = slice(first, first + _TOKENS_IN_A_BLOCK)
        cells = (left[block].astype(np.int64) * n_words + right[block])[is_pair[block]]
        cells, counts = np.unique(cells, return_counts=True)
        pairs += csr_array((counts, np.divmod(cells, n_words)), pairs.shape)
    return pairs


def word_graph(pairs: Any) -> WordGraph:
    from scipy.sparse import csr_array, vstack

    rows = csr_array(pairs)
    both = vstack([rows, rows.T.tocsr()], "csr")[np.arange(2 * rows.shape[0]).reshape(2, -1).T.ravel()]
    return WordGraph(both.indptr.astype(np.int64), both.indices.astype(np.int32), both.data.astype(np.int64))


def class_pairs(pairs: Any, classes: Array) -> Array:
    """The same counts for classes, as a dense table."""
    entries, size = pairs.tocoo(), int(classes.max()) + 1
    cells = classes[entries.row] * size + classes[entries.col]
    return np.bincount(cells, entries.data, size**2).reshape(size, size).astype(np.int64)


def mutual_information(table: Array) -> float:
    """Σ p(a, b) ln(p(a, b) / (p(a, ·) p(·, b)))"""
    joint, occurs = table / table.sum(), table > 0
    apart = np.outer(joint.sum(axis=1), joint.sum(axis=0))
    return float(np.sum(joint[occurs] * np.log(joint[occurs] / apart[occurs])))


def x_log_x_table() -> Array:
    numbers = np.arange(_TABULATED, dtype=np.float64)
    return numbers * np.log(np.maximum(numbers, 1))


@inlined
def x_log_x(count: int, table: Array) -> float:
    return table[uint64(count)] if count < _TABULATED else count * math.log(count)
