import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import ndcg_score

from fastml.core.ranking import check_queries, ndcg_by_query


@pytest.mark.parametrize("k", [1, 3, 10, 100])
@pytest.mark.parametrize("n_distinct_scores", [1, 3, 10**9])
@pytest.mark.parametrize("id_type", [int, str])
def test_ndcg_agrees_with_scikit_learn(k, n_distinct_scores, id_type):
    rng = np.random.default_rng([k, n_distinct_scores])
    ids = rng.permutation(np.repeat(np.arange(-5, 15), rng.integers(2, 30, 20))).astype(id_type)
    relevance = rng.choice([0, 0.5, 1, 4], len(ids), p=[0.7, 0.1, 0.1, 0.1]) * (ids != id_type(3))
    scores = rng.integers(n_distinct_scores, size=len(ids)).astype(np.float32) - 1
    expected = [ndcg_score([relevance[ids == query]], [scores[ids == query]], k=k) for query in np.unique(ids)]
    assert_allclose(ndcg_by_query(relevance, scores, ids, k), expected)


def test_a_lone_row_scores_by_its_relevance():
    assert ndcg_by_query(np.array([2, 0]), np.zeros(2), np.array([7, 1])).tolist() == [0, 1]


def test_no_rows_are_no_queries():
    assert ndcg_by_query(np.zeros(0), np.zeros(0), np.zeros(0)).shape == (0,)


@pytest.mark.parametrize(
    ("relevance", "k", "message"), [([1, -1], 10, "negative in row 1"), ([1], 10, "1 grades"), ([1, 0], 0, "k must")]
)
def test_mistakes_are_named(relevance, k, message):
    with pytest.raises(ValueError, match=message):
        ndcg_by_query(np.array(relevance), np.zeros(2), np.zeros(2), k)


@pytest.mark.parametrize("wrap", [list, np.array, pd.Series, pl.Series, pa.array], ids=lambda wrap: wrap.__module__)
@pytest.mark.parametrize("ids", [["b", "a", "c", "a"], [2**62 + 1, 2**62, 2**62 + 2, 2**62], [0.5, -1.0, 7.0, -1.0]])
def test_query_ids_keep_their_order(wrap, ids):
    assert np.unique(check_queries(wrap(ids), 4), return_inverse=True)[1].tolist() == [1, 0, 2, 0]


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        ([1, 2, 3], "2 rows"),
        ("ab", "shape"),
        (["a", None], "missing in row 1"),
        (np.array([1, np.nan]), "missing in row 1"),
        ([1, "1"], "only numbers or only strings"),
        ([[1], [2, 3]], "only numbers or only strings"),
    ],
)
def test_bad_query_ids_are_named(ids, message):
    with pytest.raises(ValueError, match=message):
        check_queries(ids, 2)
