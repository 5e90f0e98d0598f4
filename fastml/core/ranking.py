"""Query ids and NDCG, for learning to rank."""

from typing import Any

import numpy as np

from fastml.core.metrics import divide_or_zero
from fastml.core.targets import is_missing, look_up_codes
from fastml.runtime.arrays import Array


def check_queries(query_id: Any, n_rows: int) -> Array:
    """Validate query ids, and return an array that compares and sorts as they do. None means a single query."""
    if query_id is None:
        return np.zeros(n_rows, np.intp)
    # NumPy would turn the 1 and the "1" of a list into the same string.
    ids = np.asarray(query_id, object if isinstance(query_id, list | tuple) else None)
    if ids.shape != (n_rows,):
        raise ValueError(f"There are {n_rows} rows, but query_id has the shape {ids.shape}.")
    is_absent = np.fromiter(map(is_missing, ids), bool) if ids.dtype == object else ids != ids
    if is_absent.any():
        raise ValueError(f"query_id is missing in row {is_absent.argmax()}. Drop the rows that have no query.")
    if ids.dtype != object:
        return ids
    try:
        return look_up_codes(np.fromiter(sorted(set(ids)), object), ids)
    except TypeError:
        raise ValueError("query_id must hold only numbers or only strings.") from None


def ndcg_by_query(relevance: Array, scores: Array, query_ids: Array, k: int = 10) -> Array:
    """NDCG@k for each query, in the order of `np.unique(query_ids)`. A query's rows need not be adjacent.

    As in scikit-learn's `ndcg_score`, the gain is the relevance itself, rank p from 1 is discounted by log₂(p + 1), and
    a query with no relevant row scores 0. Tied rows share their mean gain, so their order does not matter.
    """
    if not len(relevance) == len(scores) == len(query_ids):
        raise ValueError(f"There are {len(scores)} scores, {len(relevance)} grades and {len(query_ids)} query ids.")
    if k < 1:
        raise ValueError(f"k must be at least 1, not {k}.")
    if (is_negative := relevance < 0).any():
        raise ValueError(f"NDCG needs a relevance of 0 or more, but it is negative in row {is_negative.argmax()}.")
    gains, queries = relevance.astype(np.float64), np.unique(query_ids, return_inverse=True)[1]
    return divide_or_zero(_dcg(gains, scores, queries, k), _dcg(gains, gains, queries, k))


def _dcg(gains: Array, scores: Array, queries: Array, k: int) -> Array:
    order, query_bounds, tie_bounds = sort_within_queries(scores, queries)
    ranks = np.repeat(query_bounds[1:], np.diff(query_bounds)) - np.arange(len(order))
    discounts = (ranks <= k) / np.log2(ranks + 1)
    ties = tie_bounds[:-1]
    mean_gains = np.add.reduceat(gains[order], ties) / np.diff(tie_bounds)
    return np.bincount(queries[order[ties]], mean_gains * np.add.reduceat(discounts, ties))


def sort_within_queries(values: Array, queries: Array) -> tuple[Array, Array, Array]:
    """The row order by query and then ascending value, and the offsets in it of each query and each run of ties."""
    order = np.lexsort((values, queries))
    values, queries = values[order], queries[order]
    opens_query, opens_tie = np.ones((2, len(order) + 1), bool)
    opens_query[1:-1] = queries[1:] != queries[:-1]
    opens_tie[1:-1] = opens_query[1:-1] | (values[1:] != values[:-1])
    return order, np.flatnonzero(opens_query), np.flatnonzero(opens_tie)
