import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import fastml
from fastml.core.checks import check_rows
from fastml.models.neighbors.lsh import SimHash
from tests.linalg.pairwise import naive
from tests.models.neighbors.near_duplicates import with_near_duplicates

X = with_near_duplicates(6000, 0.2)


def lsh(**params):
    return fastml.NearestNeighbors(metric="cosine", algorithm="lsh", **params)


@pytest.mark.parametrize(
    "rows", [X[2900:3100], X[::300], np.random.default_rng(0).standard_normal((50, 2), np.float32)]
)
def test_the_share_of_differing_bits_is_the_angle(rows):
    bits = np.unpackbits(SimHash(4, 0).signatures(check_rows(rows), np.ones(rows.shape[0]), 1), axis=1)
    angles = np.arccos(np.clip(1 - fastml.pairwise_distances(rows, metric="cosine"), -1, 1))
    errors = fastml.pairwise_distances(bits, metric="manhattan") / bits.shape[1] - angles / np.pi
    assert abs(errors.mean()) < 0.01
    assert errors.std() < 0.025


def test_it_finds_nearly_all_near_duplicates_with_exact_distances():
    exact = fastml.NearestNeighbors(1, metric="cosine", radius=0.1).fit(X)
    model, (distances, indices) = lsh(n_neighbors=1, radius=0.1).fit(X), exact.kneighbors()
    found_distances, found = model.kneighbors()
    assert (found == indices)[distances < 0.1].mean() > 0.99
    assert_allclose(found_distances[found == indices], distances[found == indices])
    graph, whole = model.radius_neighbors_graph(), exact.radius_neighbors_graph()
    assert graph.nnz == graph.multiply(whole).nnz > 0.99 * whole.nnz


@pytest.mark.parametrize("k", [1, 9, 40])
@pytest.mark.parametrize("n_tables", [1, 33])
def test_there_are_always_k_different_rows(k, n_tables):
    distances, indices = lsh(n_neighbors=k, n_tables=n_tables).fit(X[:40]).kneighbors(X[100:200])
    assert (np.diff(np.sort(indices)) > 0).all()
    assert_allclose(distances, np.take_along_axis(naive.distances(X[100:200], X[:40], "cosine"), indices, 1), 1e-6)


def test_many_duplicates_are_all_found():
    model = lsh(n_neighbors=20, radius=0.01).fit(sp.vstack([X[1:2000], X[[0] * 300]]))
    assert not model.kneighbors(X[:1])[0].any()
    assert model.radius_neighbors(X[:1])[1][0].tolist() == list(range(1999, 2299))


@pytest.mark.parametrize("n_columns", [300, 2**31 - 1])
def test_the_layout_of_queries_does_not_matter(n_columns):
    rows = naive.text_like(500, dtype=np.float32)[3:]
    table = rows.toarray()
    rows.resize(497, n_columns)
    cases = [(rows, rows), (table, rows), (rows, table)] if n_columns == 300 else [(rows, rows)]
    for fitted, queries in cases:
        assert lsh(n_neighbors=1).fit(fitted).kneighbors(queries)[0].max() in (0, 1)


def test_a_saved_index_gives_the_same_answers_even_without_a_seed(tmp_path):
    model = lsh(random_state=None).fit(X[:1000])
    model.save(tmp_path / "model")
    for twin in fastml.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)).set_params(n_jobs=1):
        assert_array_equal(twin.kneighbors(X[1000:1200]), model.kneighbors(X[1000:1200]))
