"""Near-duplicate texts or numeric rows, by exact search on cosine similarity."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from fastml.core.checks import check_rows
from fastml.core.rows import Csr, csr_rows
from fastml.features.counting import TokenRules, count_ngrams
from fastml.features.text_vectorizers import TextVectorizer
from fastml.features.texts import text_blocks
from fastml.linalg.pairwise.distance_metrics import COSINE
from fastml.models.neighbors.brute_force import BruteForceIndex
from fastml.runtime.arrays import Array
from fastml.tools.input_files import vstack

_TOLERANCE = 1e-9  # Rows with the same entries in another order must match at 1.
_MAX_DISTANCE = 1 - 1e-6  # Excludes orthogonal and empty rows, whose distance is 1.


def without_unused_columns(rows: Csr) -> tuple[Csr, Array]:
    """The rows with their non-empty columns renumbered from 0, and those columns' original indices."""
    used, indices = np.unique(rows.indices, return_inverse=True)
    return csr_rows(rows.indptr, indices.astype(np.uint32), rows.data, max(len(used), 1)), used


def has_words(texts: Any) -> bool:
    return any(len(count_ngrams(block, TokenRules((1, 1))).data) for block in text_blocks(texts, 1, cost_factor=32))


def vectorize_together(inputs: Sequence[Any], n_threads: int) -> list[Csr]:
    """The inputs as matrices with shared columns. Texts become TF-IDF of unigrams and bigrams, fitted on all."""
    if all(isinstance(part, Csr) for part in inputs):
        rows, sizes = without_unused_columns(vstack(inputs))[0], [part.n_rows for part in inputs]
    elif any(isinstance(part, Csr) for part in inputs):
        raise ValueError("One file holds texts and the other svmlight rows, so they cannot be compared.")
    else:
        texts, sizes = pa.chunked_array([chunk for part in inputs for chunk in part.chunks]), list(map(len, inputs))
        if has_words(texts):
            matrix = TextVectorizer(ngram_range=(1, 2), n_jobs=n_threads).fit_transform(texts)
            rows = check_rows(matrix, n_threads).sparse()
        else:
            rows = csr_rows(np.zeros(len(texts) + 1, np.uint64), np.empty(0, np.uint32), np.empty(0, np.float32), 1)
    return [rows.between(*ends) for ends in pairwise(accumulate(sizes, initial=0))]


def similar_pairs(parts: Sequence[Csr], threshold: float, n_threads: int) -> Iterator[tuple[Array, Array, Array]]:
    """Sorted batches of the pairs whose cosine is at least `threshold`, as (first rows, second rows, cosines).

    Pairs lie within one matrix, or between two. No batch is empty, and none splits the pairs of a first row.
    """
    radius = min(1 - threshold + _TOLERANCE, _MAX_DISTANCE)
    for firsts, seconds, distances in BruteForceIndex(parts[-1], COSINE, n_threads).within(parts[0], radius, n_threads):
        is_kept = firsts < seconds if len(parts) == 1 else np.ones(len(firsts), bool)
        if is_kept.any():
            yield firsts[is_kept], seconds[is_kept], 1 - distances[is_kept]
