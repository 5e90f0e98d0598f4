"""`pairwise_distances`: the full distance matrix."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastml.linalg.pairwise.distance_metrics import METRIC, METRICS
from fastml.linalg.pairwise.full_matrix import callable_matrix, check_pairwise_rows, empty_matrix, fill_matrix
from fastml.linalg.pairwise.prepared_rows import PreparedRows
from fastml.runtime.arrays import Array
from fastml.runtime.threads import thread_count


def pairwise_distances(
    X: Any, Y: Any = None, metric: str | Callable[[Any, Any], float] = "euclidean", *, n_jobs: int | None = None
) -> Array:
    """The distance from each row of X to each row of Y, or of X itself.

    Args:
        metric: "euclidean", "sqeuclidean", "cosine", "manhattan", "jaccard", "symmetric_difference", or a function of
            two rows. Jaccard and the symmetric difference see only which columns are not zero.
        n_jobs: Threads. None is every core.

    >>> pairwise_distances([[0, 0], [3, 4]])
    array([[0., 5.],
           [5., 0.]])
    """
    METRIC.check("metric", metric)
    n_threads = thread_count(n_jobs)
    left, right = check_pairwise_rows(X, Y, n_threads)
    if callable(metric):
        return callable_matrix(metric, left, right)
    out = empty_matrix(left.n_rows, right.n_rows, left.data.dtype)
    prepared = PreparedRows(right, METRICS[metric], n_threads)
    fill_matrix(left, prepared, prepared.metric.to_distances, out, n_threads, as_distances=True)
    if left is right:
        np.fill_diagonal(out, 0)  # Even the cosine distance of a zero row to itself.
    return out
