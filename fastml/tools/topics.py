"""Groups of texts that share their words, and the words that tell the groups apart."""

import warnings
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from fastml.core.checks import check_rows
from fastml.core.errors import ConvergenceWarning, counted, warn
from fastml.core.labels import entry_rows
from fastml.core.memory import check_fits
from fastml.core.rows import Csr
from fastml.features.counting import TokenRules, count_ngrams
from fastml.features.text_vectorizers import TextVectorizer
from fastml.linalg.tiles import multiply, read_only_tile
from fastml.models.cluster.kmeans import KMeans
from fastml.runtime.arrays import Array
from fastml.runtime.blas import single_threaded_blas
from fastml.tools.near_duplicates import has_words, without_unused_columns
from fastml.training.explanation import word_spans

_MOST_WORDS, _MOST_CANDIDATES, _MOST_LETTERS = 10, 30, 30
_FEW_TEXTS = 1000
_DIRECTIONS, _POWER_STEPS = 96, 4
_MOST_RESTARTS, _MOST_SEEDS = 8, 160  # Restarts gain little once there are many clusters.


class Topics(NamedTuple):
    """The clusters that have rows, numbered by falling size."""

    labels: Array
    sizes: list[int]
    words: list[list[str]]
    n_blank: int  # Rows with nothing to go by. They are in cluster 0.


def find_topics(inputs: Any, n_clusters: int, seed: int, n_threads: int) -> Topics:
    """Cluster a column of texts, or numeric rows, whose column numbers then stand in for words."""
    if isinstance(inputs, Csr):
        narrow, keys = without_unused_columns(inputs)
        rows = csr_array(narrow.matrix())
        rows.eliminate_zeros()
    else:
        rows, keys = _word_rows(inputs, n_threads)
    is_blank, labels = np.diff(rows.indptr) == 0, np.zeros(rows.shape[0], np.intp)
    if rows.nnz:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            found = _labels(rows, n_clusters, seed, n_threads)[~is_blank]
        _, firsts, codes, sizes = np.unique(found, return_index=True, return_inverse=True, return_counts=True)
        labels[~is_blank] = np.argsort(np.lexsort((firsts, -sizes)))[codes]
    sizes = np.bincount(labels)
    if len(sizes) < n_clusters:
        warn(UserWarning, f"The rows are so alike that they make only {counted(len(sizes), 'cluster')}.")
    columns = _telling_columns(rows, labels)
    if isinstance(inputs, Csr):
        words = [list(map(str, keys[own].tolist())) for own in columns]
    else:
        words = _spelled(columns, inputs, rows, keys)
    return Topics(labels, sizes.tolist(), [own[:_MOST_WORDS] for own in words], int(is_blank.sum()))


def _word_rows(texts: Any, n_threads: int) -> tuple[csr_array, Array]:
    """Which words each text holds, each worth ln(texts / texts with it), and the columns' keys.

    Counts and the usual floor under idf would let function words and quotation marks decide.
    """
    if not has_words(texts):
        return csr_array((len(texts), 1), dtype=np.float32), np.zeros(1, np.uint32)
    vectorizer = TextVectorizer(binary=True, norm=None, use_idf=False, n_jobs=n_threads)
    rows = csr_array(vectorizer.fit_transform(texts))
    frequencies = np.bincount(rows.indices)
    if len(texts) > _FEW_TEXTS and (n_shared := np.count_nonzero(frequencies > 1)):
        rows = rows[:, :n_shared]  # The commonest come first.
    rows.data = np.log((len(texts) + 1) / frequencies).astype(np.float32)[rows.indices]
    return rows, vectorizer.vocabulary_keys_


def _labels(rows: csr_array, n_clusters: int, seed: int, n_threads: int) -> Array:
    """Spherical k-means, from the clusters of a low-rank sketch.

    Among so many columns, a row is held in a poor cluster by its own share in the centre. A sketch frees it.
    """
    lengths = np.sqrt(rows.astype(np.float64).power(2).sum(axis=1))
    data = (rows.data / lengths[entry_rows(rows.indptr)]).astype(np.float32)
    rows = csr_array((data, rows.indices, rows.indptr), rows.shape)
    n_init = min(-(-_MOST_SEEDS // n_clusters), _MOST_RESTARTS)
    model = KMeans(n_clusters=n_clusters, spherical=True, n_init=n_init, random_state=seed, n_jobs=n_threads)
    rough = model.fit_predict(_sketch(rows, seed, n_threads))
    sums = _members(rough) @ rows
    init = sums[sums.power(2).sum(axis=1) > 0]
    return model.set_params(n_clusters=init.shape[0], init=init).fit_predict(rows) if init.shape[0] else rough


def _sketch(rows: csr_array, seed: int, n_threads: int) -> Array:
    """The rows along about their leading singular directions, by subspace iteration (Halko et al. 2011)."""
    n_directions = min(_DIRECTIONS, *rows.shape)
    check_fits(24 * n_directions * sum(rows.shape), "A sketch of the rows", "Cluster a part of the file.")
    forward, backward = check_rows(rows, n_threads), check_rows(rows.T.tocsr(), n_threads)
    sketch = np.random.default_rng(seed).standard_normal((rows.shape[0], n_directions), np.float32)
    with single_threaded_blas():
        for _ in range(_POWER_STEPS):
            directions = multiply(backward, read_only_tile(sketch), n_threads).astype(np.float64)
            values, vectors = np.linalg.eigh(directions.T @ directions)
            scales = np.where(values > 1e-10 * values[-1], values, np.inf) ** -0.5
            sketch = multiply(forward, read_only_tile((directions @ (vectors * scales)).astype(np.float32)), n_threads)
    return sketch


def _members(labels: Array) -> csr_array:
    return csr_array((np.ones(len(labels), np.float32), (labels, np.arange(len(labels)))))


def _telling_columns(rows: csr_array, labels: Array) -> list[Array]:
    """By p·ln(p/q), where a share p of the cluster's rows holds the column, and a share q of all rows."""
    counts = _members(labels) @ (rows != 0).astype(np.float64)
    inside = counts.data / np.bincount(labels)[entry_rows(counts.indptr)]
    scores = inside * np.log(inside * len(labels) / counts.sum(axis=0)[counts.indices])
    telling = []
    for start, stop in pairwise(counts.indptr):
        best = start + np.lexsort((counts.indices[start:stop], -scores[start:stop]))[:_MOST_CANDIDATES]
        telling.append(counts.indices[best[scores[best] > 1e-12]])
    return telling


def _spelled(columns: list[Array], texts: Any, rows: csr_array, keys: Array) -> list[list[str]]:
    """A column knows only its word's hash, so the word is sought in the shortest text that holds it."""
    wanted = np.unique(np.concatenate(columns))
    holders, lengths, word_of = rows[:, wanted].tocsc(), np.diff(rows.indptr), {}
    for j, ends in zip(wanted.tolist(), pairwise(holders.indptr), strict=True):
        candidates = holders.indices[slice(*ends)]
        piece = _first_holding(texts[candidates[lengths[candidates].argmin()]].as_py().split(), keys[j])
        word = _first_holding([piece[start:stop] for start, stop in word_spans(piece)], keys[j])
        if any(map(str.isalnum, word)) and len(word) <= _MOST_LETTERS:
            word_of[j] = word.lower()
    return [[word_of[j] for j in own.tolist() if j in word_of] for own in columns]


def _first_holding(pieces: list[str], key: int) -> str:
    counts = count_ngrams(pieces, TokenRules((1, 1)))
    return next((pieces[row] for row in entry_rows(counts.indptr)[counts.indices == key]), "")
