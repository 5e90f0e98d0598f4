import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

import fastml
from fastml.models.neighbors import brute_force as exact
from fastml.models.neighbors import prefix_filter
from tests.models.neighbors.near_duplicates import with_near_duplicates


@pytest.mark.parametrize("radius", [0, 0.02, 0.1, 0.3, 0.5])
@pytest.mark.parametrize("length", [2, 8, 60])
def test_the_filter_misses_nothing(radius, length, monkeypatch):
    X = sp.vstack([with_near_duplicates(1200, 0.5, length), sp.csr_array((2, 50_000), dtype=np.float32)])
    model = fastml.NearestNeighbors(metric="cosine", radius=radius).fit(X[400:])
    with monkeypatch.context() as patch:
        patch.setattr(prefix_filter, "_PAIRS_PER_POSTING", 0)
        patch.delattr(exact, "_scan")
        filtered = model.radius_neighbors_graph(X, mode="distance")
    monkeypatch.setattr(prefix_filter, "_MIN_QUERIES", np.inf)
    transformed = model.radius_neighbors_graph(X, mode="distance")
    assert transformed.nnz > 800
    for part in "indptr", "indices", "data":
        assert_array_equal(getattr(filtered, part), getattr(transformed, part))


def test_rows_without_rare_columns_are_scanned():
    X = sp.csr_array(np.ones((300, 4)))
    assert fastml.NearestNeighbors(metric="cosine", radius=0.1).fit(X).radius_neighbors_graph(X).nnz == 300**2
