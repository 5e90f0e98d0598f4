"""Pairs of texts, or of numeric rows, that are nearly the same."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from fastml.core.checks import check_rows
from fastml.core.rows import Csr, csr_rows
from fastml.features.counting import Counts, TokenRules, count_ngrams, stack
from fastml.features.text_vectorizers import TextVectorizer
from fastml.features.texts import text_blocks
from fastml.linalg.pairwise.distance_metrics import COSINE
from fastml.models.neighbors.brute_force import BruteForceIndex
from fastml.runtime.arrays import Array

_ROUNDING = 1e-9  # Rows with the same entries in another order must match at 1.
_FARTHEST = 1 - 1e-6  # Rows that share nothing, and rows of zeros, are 1 apart.


def stacked(parts: Sequence[Csr]) -> Csr:
    blocks = [Counts(part.indptr, part.indices, part.data) for part in parts]
    return stack(blocks, 1).rows(parts[0].n_columns)


def without_unused_columns(rows: Csr) -> tuple[Csr, Array]:
    """Rows as narrow as they can be, and the number that each column had."""
    used, indices = np.unique(rows.indices, return_inverse=True)
    return csr_rows(rows.indptr, indices.astype(np.uint32), rows.data, max(len(used), 1)), used


def has_words(texts: Any) -> bool:
    return any(len(count_ngrams(block, TokenRules((1, 1))).data) for block in text_blocks(texts, 1, effort=32))


def comparable_rows(sides: Sequence[Any], n_threads: int) -> list[Csr]:
    """Columns of texts as TF-IDF rows of words and word pairs, fitted on all of them. Numeric rows stay as they are."""
    if all(isinstance(side, Csr) for side in sides):
        rows, sizes = without_unused_columns(stacked(sides))[0], [side.n_rows for side in sides]
    elif any(isinstance(side, Csr) for side in sides):
        raise ValueError("One file holds texts and the other svmlight rows, so they cannot be compared.")
    else:
        texts, sizes = pa.chunked_array([chunk for side in sides for chunk in side.chunks]), list(map(len, sides))
        if has_words(texts):
            matrix = TextVectorizer(ngram_range=(1, 2), n_jobs=n_threads).fit_transform(texts)
            rows = check_rows(matrix, n_threads).sparse()
        else:
            rows = csr_rows(np.zeros(len(texts) + 1, np.uint64), np.empty(0, np.uint32), np.empty(0, np.float32), 1)
    return [rows.between(*ends) for ends in pairwise(accumulate(sizes, initial=0))]


def similar_pairs(sides: Sequence[Csr], threshold: float, n_threads: int) -> Iterator[tuple[Array, Array, Array]]:
    """Runs of pairs whose cosine is at least `threshold`, in order: their first rows, their second rows, their cosines.

    The pairs are those within one side, or between two. No run is empty, and all pairs of a first row are in one.
    """
    radius = min(1 - threshold + _ROUNDING, _FARTHEST)
    for firsts, seconds, distances in BruteForceIndex(sides[-1], COSINE, n_threads).within(sides[0], radius, n_threads):
        is_kept = firsts < seconds if len(sides) == 1 else np.ones(len(firsts), bool)
        if is_kept.any():
            yield firsts[is_kept], seconds[is_kept], 1 - distances[is_kept]
