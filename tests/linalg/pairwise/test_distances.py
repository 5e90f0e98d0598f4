import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics

import fastml
from tests.linalg.pairwise import naive

pytestmark = pytest.mark.usefixtures("small_tiles")
LAYOUTS = [sp.csr_matrix, np.asarray]


def in_layout(X, layout):
    return X if layout is sp.csr_matrix else X.toarray()


@pytest.mark.parametrize("metric", naive.METRICS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("left", LAYOUTS)
@pytest.mark.parametrize("right", LAYOUTS)
def test_they_match_the_definition(metric, dtype, left, right):
    X, Y = naive.text_like(110, dtype=dtype), naive.text_like(333, dtype=dtype, seed=1)
    found = fastml.pairwise_distances(in_layout(X, left), in_layout(Y, right), metric)
    assert found.dtype == dtype
    assert_allclose(found, naive.distances(X, Y, metric), rtol=3e-5 if dtype == np.float32 else 1e-10, atol=1e-14)


@pytest.mark.parametrize("metric", naive.METRICS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_rows_against_themselves_give_a_symmetric_matrix(metric, layout):
    X = in_layout(naive.text_like(333, dtype=np.float32), layout)
    found, expected = fastml.pairwise_distances(X, metric=metric), naive.distances(X, X, metric)
    np.fill_diagonal(expected, 0)
    assert_allclose(found, expected, rtol=3e-5, atol=1e-14)
    assert_array_equal(found, found.T)
    assert found[0, 2] == 0


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan", "l1", "l2", "cityblock"])
def test_they_match_scikit_learn(metric):
    X = naive.text_like(90)
    assert_allclose(
        fastml.pairwise_distances(X, metric=metric), metrics.pairwise_distances(X, metric=metric), atol=1e-7
    )


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("n_others", [0, 500])
def test_close_points_far_from_zero_keep_their_distance(metric, layout, n_others):
    X = layout(np.vstack([[[10000, 1], [10000, 2]], np.random.default_rng(0).normal(size=(n_others, 2))], dtype="f4"))
    assert_array_equal(fastml.pairwise_distances(X[:2], X.copy(), metric)[:, :2], [[0, 1], [1, 0]])
    assert_array_equal(fastml.pairwise_distances(X[:1], X[1:2], metric), [[1]])


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("offset", "scale"), [(1e4, 1), (0, 1e-17), (0, 1e15), (30, 1)])
def test_float32_is_accurate_at_any_offset_and_scale(metric, layout, offset, scale):
    X = (offset + scale * np.random.default_rng(0).normal(size=(150, 20))).astype(np.float32)
    found = fastml.pairwise_distances(layout(X[:50]), layout(X[50:]), metric)
    assert_allclose(found, naive.distances(X[:50], X[50:], metric), rtol=1e-4)


@pytest.mark.parametrize("metric", naive.METRICS)
def test_a_very_wide_matrix_costs_only_its_entries(metric):
    X, Y = naive.text_like(40), naive.text_like(30, seed=1)
    wide = [sp.csr_array((Z.data, Z.indices * 7_000_000, Z.indptr), (Z.shape[0], 2**31 - 1)) for Z in (X, Y)]
    assert_allclose(fastml.pairwise_distances(*wide, metric), naive.distances(X, Y, metric), atol=1e-12)


def test_the_symmetric_difference_counts_words():
    X = fastml.TextVectorizer().fit_transform(["make 10m dollars", "make 20m dollars", "make a movie"])
    assert fastml.pairwise_distances(X[:1], X, "symmetric_difference").tolist() == [[0, 2, 4]]


def test_a_stored_zero_is_no_feature():
    X = sp.csr_array(([1.0, 0.0, 1.0], [0, 1, 0], [0, 2, 3]))
    assert not fastml.pairwise_distances(X, metric="jaccard").any()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_function_gets_two_rows(layout):
    X = in_layout(naive.text_like(6), layout)
    found = fastml.pairwise_distances(X, X[:4], lambda x, y: abs(x - y).sum())
    assert_allclose(found, naive.distances(X, X[:4], "manhattan"))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_threads_do_not_change_a_bit(layout):
    X = in_layout(naive.text_like(400, dtype=np.float32), layout)
    assert_array_equal(fastml.pairwise_distances(X, n_jobs=1), fastml.pairwise_distances(X, n_jobs=7))


def test_a_kernel_that_yields_for_ctrl_c_resumes_at_the_right_row():
    X = sp.csr_array((1e4 + np.random.default_rng(0).normal(size=(150, 8000))).astype(np.float32))
    assert_allclose(fastml.pairwise_distances(X[:40], X)[::13], naive.distances(X[:40:13], X, "euclidean"), rtol=1e-6)


def test_mixed_precisions_give_the_higher():
    assert fastml.pairwise_distances(np.ones((1, 1), np.float32), [[1 + 1e-12]]) == pytest.approx(1e-12, rel=1e-3)


def test_a_pickle_leaves_the_index_out():
    model = fastml.NearestNeighbors().fit(naive.text_like(300))
    before = len(pickle.dumps(model))
    model.kneighbors()
    assert len(pickle.dumps(model)) == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[1, 2]], [[1]]), "X has 2 columns, but Y has 1"),
        (([[1]], [[np.nan]]), "Y contains NaN"),
        (([[1]], None, "hamming"), "metric must be"),
        ((np.float32([[1e30]]),), "too large"),
        (([[1]], [[2]], lambda x, y: np.nan), "never NaN"),
        ((pd.DataFrame({"a": [1], "b": [2]}), pd.DataFrame({"b": [1], "a": [2]})), "Column 0 is 'a' in X"),
        ((sp.csr_array((3_000_000, 5)),), "3,000,000 by 3,000,000 float64 numbers would take 72,000.0 GB"),
    ],
)
def test_mistakes(arguments, message):
    with pytest.raises(ValueError, match=message):
        fastml.pairwise_distances(*arguments)
