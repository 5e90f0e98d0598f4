"""Distances and kernels by their definitions, in float64, and rows to try them on."""

from itertools import product

import numpy as np
import scipy.sparse as sp

METRICS = ["euclidean", "sqeuclidean", "cosine", "manhattan", "jaccard", "symmetric_difference"]


def table(X):
    return np.asarray(X.toarray() if sp.issparse(X) else X, np.float64)


# Each metric gets both dtypes and both layouts. Manhattan and Jaccard have kernels of their own to compile, so
# they leave out the two mixtures.
KINDS_OF_ROWS = [
    (metric, dtype, layout)
    for metric, dtype, layout in product(METRICS, [np.float32, np.float64], [sp.csr_matrix, table])
    if metric not in ("manhattan", "jaccard") or (dtype is np.float32) == (layout is sp.csr_matrix)
]


def distances(X, Y, metric):
    X, Y = table(X), table(Y)
    if metric == "cosine":
        X, Y = (Z / np.maximum(np.linalg.norm(Z, axis=1, keepdims=True), 1e-300) for Z in (X, Y))
        return 1 - X @ Y.T
    formula = {
        "euclidean": lambda x: np.linalg.norm(x - Y, axis=1),
        "sqeuclidean": lambda x: ((x - Y) ** 2).sum(axis=1),
        "manhattan": lambda x: abs(x - Y).sum(axis=1),
        "symmetric_difference": lambda x: ((x != 0) ^ (Y != 0)).sum(axis=1),
        "jaccard": lambda x: ((x != 0) ^ (Y != 0)).sum(axis=1) / np.maximum(((x != 0) | (Y != 0)).sum(axis=1), 1),
    }[metric]
    return np.array([formula(x) for x in X], np.float64)


def text_like(n_rows, n_columns=300, dtype=np.float64, seed=0):
    """Signed rows with common and rare columns in no order, and among them a row of zeros and a copy."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_columns)) * (rng.random((n_rows, n_columns)) < 1.5 / (2 + np.arange(n_columns)))
    X[1:2], X[2:3] = 0, X[0]
    X = sp.csr_matrix(X.astype(dtype))
    order = np.lexsort((rng.random(X.nnz), np.repeat(np.arange(n_rows), np.diff(X.indptr))))
    return sp.csr_matrix((X.data[order], X.indices[order], X.indptr), X.shape)
