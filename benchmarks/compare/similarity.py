"""Gram matrices and nearest neighbours, against scikit-learn, sparse_dot_topn and faiss."""

import functools
import itertools

import faiss
import numpy as np
from scipy.sparse import save_npz
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.neighbors import NearestNeighbors
from sparse_dot_topn import sp_matmul_topn

import fastml
from benchmarks.compare.data import LARGE_SETS, Data, fashion_mnist, float32_rows, spliced_reviews
from benchmarks.compare.measure import THREADS, agreement, run_python, timed, timed_once
from benchmarks.compare.report import TIMING_COLUMNS, Table, at_least, at_most, duration, speed_up, timing_cells

_K, _GRAM_ROWS, _MANY_ROWS = 10, 4000, 250_000
_SEARCH = """
import sys, fastml, scipy.sparse
rows, queries = map(scipy.sparse.load_npz, sys.argv[1:])
fastml.NearestNeighbors(10, metric="cosine").fit(rows).kneighbors(queries)
"""


def gram(data: Data) -> Table:
    table = Table(
        "Gram matrices",
        f"The RBF kernel of {_GRAM_ROWS:,} float32 rows from `TfidfVectorizer`. The peer is scikit-learn's "
        "`pairwise_kernels`, on one thread or on all, whichever is faster.",
        ["Data", *TIMING_COLUMNS, "Largest difference"],
    )
    for name in LARGE_SETS:
        X = float32_rows(data, name)[0][:_GRAM_ROWS]
        ours = _on_threads(lambda n_jobs, X=X: fastml.pairwise_kernels(X, metric="rbf", gamma=1, n_jobs=n_jobs))
        peer = min((timed(_peers_gram, X, n_jobs) for n_jobs in (1, THREADS)), key=lambda run: run.seconds)
        table.add(name, *timing_cells(ours, peer.seconds, 4), f"{abs(ours[0].result - peer.result).max():.0e}")
    return table


def _peers_gram(X, n_jobs):
    return pairwise_kernels(X, metric="rbf", gamma=1, n_jobs=n_jobs)


def neighbours(data: Data) -> Table:
    table = Table(
        "Nearest neighbours",
        f"The exact {_K} nearest training rows of every test row, with the time to build any index: by cosine on those "
        "TF-IDF rows, and by Euclidean distance on Fashion-MNIST's pixels. All have the same threads. The last column "
        "is the share of neighbours that the peer found too, or whose distance ties with one of the peer's.",
        ["Data", "Library", *TIMING_COLUMNS, "Same neighbours"],
    )
    sparse_peers = {"scikit-learn": (_scikit_learn, 10), "sparse_dot_topn": (_sparse_dot_topn, 4)}
    cases = [(name, *float32_rows(data, name), "cosine", sparse_peers) for name in LARGE_SETS]
    images = (part[:: data.every] for part in fashion_mnist())
    cases.append(("Fashion-MNIST", *images, "euclidean", {"scikit-learn": (_scikit_learn, 1), "faiss": (_faiss, 1)}))
    for name, X, queries, metric, peers in cases:
        ours = _on_threads(functools.partial(_fastml, X, queries, metric))
        for library, (search, floor) in peers.items():
            peer = timed(search, X, queries, metric)
            table.add(
                name, library, *timing_cells(ours, peer.seconds, floor), f"{agreement(ours[0].result, peer.result):.5f}"
            )
    return table


def search_memory(data: Data) -> Table:
    table = Table(
        "Memory of a neighbour search",
        "A whole process that loads imdb's training and test rows, and finds the 10 nearest of each test row.",
        ["Rows", "Queries", "Peak memory"],
    )
    files, matrices = [data.scratch / "rows.npz", data.scratch / "queries.npz"], float32_rows(data, "imdb")
    for file, X in zip(files, matrices, strict=True):
        save_npz(file, X, compressed=False)
    _, usage = (run_python("-c", _SEARCH, *files) for _ in ("compiling", "measured"))
    table.add(*(f"{X.shape[0]:,}" for X in matrices), at_most(usage.peak_mb, 600, "{:,.0f} MB"))
    return table


def near_duplicates(data: Data) -> Table:
    table = Table(
        "Near-duplicates",
        "Texts spliced from imdb's reviews, of which a tenth are copies of others with some words changed. Every row "
        "is a query, and times include `fit`. Recall is the share of the planted pairs with a cosine over 0.9 that "
        "were found.",
        ["Rows", "Search", "Time", "Recall", "Speed-up over exact `kneighbors`"],
    )
    for n_rows in _MANY_ROWS // 10 // data.every, _MANY_ROWS // data.every:
        X, originals = spliced_reviews(data, n_rows, n_copies=n_rows // 10)
        copies = np.arange(n_rows - len(originals), n_rows)
        is_close = np.asarray(X[copies].multiply(X[originals]).sum(axis=1)).ravel() > 0.9
        exact = None
        for method, algorithm in itertools.product(["kneighbors", "radius_neighbors"], ["brute", "lsh"]):
            search = functools.partial(_graph, method, algorithm)
            search(X[:1000])
            run = timed_once(search, X)
            exact, recall = exact or run, run.result[copies[is_close], originals[is_close]].mean()
            is_target = (method, algorithm, n_rows) == ("kneighbors", "lsh", _MANY_ROWS)
            ratio = speed_up(run.seconds, exact.seconds, 10) if is_target else f"{exact.seconds / run.seconds:.1f}x"
            title = f"`{method}`, {'LSH' if algorithm == 'lsh' else 'exact'}"
            table.add(f"{n_rows:,}", title, duration(run.seconds), at_least(recall, 0.95, "{:.4f}"), ratio)
    return table


def _graph(method, algorithm, X):
    model = fastml.NearestNeighbors(_K, radius=0.1, metric="cosine", algorithm=algorithm)
    return getattr(model.fit(X), f"{method}_graph")()


def _on_threads(work):
    work(THREADS)
    return tuple(timed(work, n_jobs) for n_jobs in (THREADS, 1))


def _fastml(X, queries, metric, n_jobs):
    return fastml.NearestNeighbors(_K, metric=metric, n_jobs=n_jobs).fit(X).kneighbors(queries)


def _scikit_learn(X, queries, metric):
    return NearestNeighbors(n_neighbors=_K, metric=metric, algorithm="brute", n_jobs=THREADS).fit(X).kneighbors(queries)


def _sparse_dot_topn(X, queries, _):
    """TF-IDF rows are L2-normalised, and each query shares a word with more than ten rows."""
    best = sp_matmul_topn(queries, X.T.tocsr(), _K, sort=True, n_threads=THREADS)
    return 1 - best.data.reshape(-1, _K), best.indices.reshape(-1, _K)


def _faiss(X, queries, _):
    faiss.omp_set_num_threads(THREADS)
    squares, indices = faiss.knn(queries, X, _K)
    return np.sqrt(squares), indices
