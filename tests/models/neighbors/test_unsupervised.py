from itertools import product

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neighbors

import fastml
from fastml.models.neighbors.kd_tree import KDTreeIndex
from tests.linalg.pairwise import naive

pytestmark = pytest.mark.usefixtures("small_tiles")


def assert_nearest(found, distances):
    """Rows that tie may come in any order here."""
    expected = np.sort(distances, axis=1)[:, : found[0].shape[1]]
    assert_allclose(found[0], expected, rtol=1e-6, atol=1e-12)
    assert_allclose(np.take_along_axis(distances, found[1], 1), expected, rtol=1e-6, atol=1e-12)
    assert (np.diff(np.sort(found[1])) > 0).all()


def assert_within(graph, distances, radius):
    is_found = np.zeros(graph.shape, bool)
    is_found[graph.tocoo().coords] = True
    is_clear = abs(distances - radius) > 1e-6 * radius
    assert_array_equal(is_found[is_clear], distances[is_clear] < radius)
    assert_allclose(graph.data, distances[graph.tocoo().coords], rtol=1e-6, atol=1e-12)
    assert graph.nnz == is_found.sum() > 0


@pytest.mark.parametrize(("metric", "dtype", "layout"), naive.KINDS_OF_ROWS)
def test_it_finds_what_comparing_all_pairs_finds(metric, dtype, layout):
    X, queries = (layout(naive.text_like(n, dtype=dtype, seed=n)).astype(dtype) for n in (333, 110))
    model, distances = fastml.NearestNeighbors(7, metric=metric).fit(X), naive.distances(queries, X, metric)
    assert model.kneighbors(queries)[0].dtype == dtype
    assert_nearest(model.kneighbors(queries), distances)
    assert_nearest(model.kneighbors(queries, 333), distances)
    radius = np.quantile(distances, 0.05)
    assert_within(model.radius_neighbors_graph(queries, radius, "distance"), distances, radius)


@pytest.mark.parametrize("algorithm", ["brute", "kd_tree"])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("has_queries", [True, False])
def test_it_matches_scikit_learn(algorithm, metric, has_queries):
    X, queries = np.split(np.random.default_rng(0).normal(size=(1500, 3)), [1100])
    queries = queries if has_queries else None
    ours, theirs = (
        kind(n_neighbors=4, radius=0.4, metric=metric, algorithm=algorithm).fit(X)
        for kind in (fastml.NearestNeighbors, neighbors.NearestNeighbors)
    )
    assert_allclose(ours.kneighbors(queries), theirs.kneighbors(queries), rtol=1e-9)
    within = (model.radius_neighbors(queries, sort_results=True) for model in (ours, theirs))
    for own, other in zip(*within, strict=True):
        assert list(map(len, own)) == list(map(len, other))
        assert_allclose(np.concatenate(own), np.concatenate(other), rtol=1e-9)
    for graph in "kneighbors_graph", "radius_neighbors_graph":
        assert (getattr(ours, graph)(queries) != getattr(theirs, graph)(queries)).nnz == 0


@pytest.mark.parametrize("algorithm", ["brute", "kd_tree"])
@pytest.mark.parametrize("layout", [sp.csr_array, np.asarray])
def test_close_points_far_from_zero_are_told_apart(algorithm, layout):
    X = np.float32([[10000, y] for y in range(300, 0, -1)] + [[0, 0]] * 400)
    model = fastml.NearestNeighbors(2, algorithm=algorithm).fit(layout(X) if algorithm == "brute" else X)
    query = layout(np.float32([[10000, 1]]))
    assert [found.tolist() for found in model.kneighbors(query)] == [[[0, 1]], [[299, 298]]]
    assert model.radius_neighbors(query, 1, return_distance=False)[0].tolist() == [298, 299]


@pytest.mark.parametrize("metric", naive.METRICS)
def test_of_equal_rows_the_earlier_come_first(metric):
    X = sp.csr_array(np.tile(np.float32([[1, 2, 0], [0, 0, 3]]), (300, 1)))
    model = fastml.NearestNeighbors(3, metric=metric).fit(X)
    assert model.kneighbors(X[:2])[1].tolist() == [[0, 2, 4], [1, 3, 5]]
    assert model.kneighbors()[1][[0, 2, 598]].tolist() == [[2, 4, 6], [0, 4, 6], [0, 2, 4]]
    assert model.radius_neighbors_graph(radius=0).nnz == 600 * 299


@pytest.mark.parametrize("algorithm", ["brute", "kd_tree"])
def test_a_distance_that_was_found_is_a_radius_that_finds_its_row(algorithm):
    X = np.random.default_rng(0).normal(size=(60, 4)).astype(np.float32)
    model = fastml.NearestNeighbors(5, algorithm=algorithm).fit(X)
    for row, radius in zip(X, model.kneighbors(X)[0][:, -1], strict=True):
        assert len(model.radius_neighbors(row[None], float(radius))[0][0]) == 5


@pytest.mark.parametrize(
    ("layout", "metric"), [*product([sp.csr_array, np.asarray], ["euclidean", "cosine"]), (np.asarray, "manhattan")]
)
@pytest.mark.parametrize("shares_columns", [True, False])
def test_a_query_far_from_all_rows_finds_the_nearest(layout, metric, shares_columns):
    rng = np.random.default_rng(0)
    X, queries = (
        (rng.random((1000, 3)) * [1, 1, 0]).astype(np.float32),
        rng.random((50, 3)) * shares_columns + [0, 0, 3e3],
    )
    found = fastml.NearestNeighbors(2, metric=metric, algorithm="brute").fit(layout(X)).kneighbors(layout(queries))
    assert_allclose(found[0], np.sort(naive.distances(queries, X, metric))[:, :2], rtol=1e-14)


@pytest.mark.parametrize("algorithm", ["brute", "kd_tree"])
def test_too_many_pairs_are_refused_before_they_are_listed(algorithm, monkeypatch):
    monkeypatch.setattr("fastml.runtime.arrays.installed_bytes", lambda: 10**8)
    with pytest.raises(MemoryError, match="pairs of rows that are so close"):
        fastml.NearestNeighbors(algorithm=algorithm).fit(np.ones((20_000, 2))).radius_neighbors()


def test_rows_that_share_no_column_tie_at_a_cosine_distance_of_1():
    X = sp.block_diag(list(np.random.default_rng(0).random((50, 1, 9))), "csr")
    model = fastml.NearestNeighbors(3, metric="cosine").fit(X)
    assert [found[3:].tolist() for found in model.kneighbors()] == [[[1, 1, 1]] * 47, [[0, 1, 2]] * 47]
    assert model.radius_neighbors_graph(radius=1).nnz == 50 * 49


def test_queries_keep_their_own_precision():
    model = fastml.NearestNeighbors(1).fit(np.float32([[1], [2]]))
    assert model.kneighbors([[1 + 1e-12]])[0] == pytest.approx(1e-12, rel=1e-3)
    with pytest.raises(ValueError, match="too large"):
        model.kneighbors([[1e40]])


def test_any_function_is_a_distance():
    X = np.random.default_rng(0).normal(size=(30, 3))
    model = fastml.NearestNeighbors(4, metric=lambda x, y: abs(x - y).max()).fit(X)
    distances = abs(X[:9, None] - X).max(axis=2)
    assert_nearest(model.kneighbors(X[:9]), distances)
    assert_within(model.radius_neighbors_graph(X[:9], 0.8, "distance"), distances, 0.8)


@pytest.mark.parametrize(("shape", "is_tree"), [((5000, 2), True), ((5000, 30), False), ((50, 2), False)])
def test_the_default_takes_a_tree_for_many_narrow_rows(shape, is_tree):
    assert isinstance(fastml.NearestNeighbors().fit(np.ones(shape))._index, KDTreeIndex) == is_tree


def test_changing_x_after_fit_changes_nothing():
    X = naive.text_like(50)
    model, expected = fastml.NearestNeighbors().fit(X), fastml.NearestNeighbors().fit(X.copy()).kneighbors()
    X.data[:], X.indices[:] = 7, 10**6
    assert_array_equal(model.kneighbors(), expected)


@pytest.mark.parametrize(
    ("params", "query", "message"),
    [
        ({"algorithm": "lsh"}, {}, 'needs metric="cosine"'),
        ({"algorithm": "kd_tree"}, {}, "needs dense rows"),
        ({}, {"n_neighbors": 6}, "none is its own neighbour"),
        ({}, {"X": np.eye(6), "n_neighbors": 7}, "n_samples = 6 rows"),
        ({}, {"n_neighbors": 0}, "n_neighbors must be"),
    ],
)
def test_mistakes(params, query, message):
    with pytest.raises(ValueError, match=message):
        fastml.NearestNeighbors(**params).fit(sp.eye_array(6)).kneighbors(**query)
