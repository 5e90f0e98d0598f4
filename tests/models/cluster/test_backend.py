import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from fastml.core.checks import check_rows
from fastml.models.cluster import assignment, centers
from fastml.models.cluster.assignment import points_of
from fastml.models.cluster.backend import LocalBackend
from tests.models.cluster import naive


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(assignment, "BLOCK_ENTRIES", 4000)
    for name, size in {"BLOCK_ENTRIES": 200, "_TASK_ENTRIES": 500, "_CALL_ENTRIES": 300}.items():
        monkeypatch.setattr(centers, name, size)


def problem(layout, dtype, spherical, n_columns=60):
    rng = np.random.default_rng(n_columns)
    table = rng.normal(1, 1, (400, n_columns)) * (rng.random((400, n_columns)) < 15 / n_columns)
    table, weights = table.astype(dtype), rng.integers(0, 4, 400) * rng.random(400)
    points = points_of(check_rows(layout(table)), table.dtype, 2, spherical=spherical)
    backend = LocalBackend(points, weights, 3, spherical=spherical)
    return backend, points.rows, naive.unit(table) if spherical else table, weights


@pytest.mark.parametrize("spherical", [False, True])
@pytest.mark.parametrize("n_clusters", [1, 7, 45])
@pytest.mark.parametrize(
    ("layout", "dtype", "n_columns"),
    [(sp.csr_array, np.float32, 60), (sp.csr_array, np.float32, 300), (np.asarray, np.float64, 20)],
)
def test_every_iteration_matches_naive_lloyd(layout, dtype, n_columns, n_clusters, spherical):
    backend, rows, table, weights = problem(layout, dtype, spherical, n_columns)
    backend.start(rows.take(np.arange(n_clusters)))
    centers = table[:n_clusters]
    for _ in range(12):
        labels, sq_dists = backend.assign(), naive.sq_dists(table, centers)
        assert_allclose(sq_dists[np.arange(400), labels], sq_dists.min(axis=1), rtol=1e-5, atol=1e-10)
        assert_array_equal(backend.assign_with_sq_dists()[0], labels)
        assert_allclose(backend.assign_with_sq_dists()[1], sq_dists.min(axis=1), rtol=1e-4, atol=1e-10)
        shift, earlier = backend.update(labels, is_last=False), centers
        centers = naive.means(table, weights, labels, centers, spherical)
        assert_allclose(backend.centers().matrix, centers, atol=1e-5)
        assert shift in (np.inf, pytest.approx(np.sum((centers - earlier) ** 2), rel=1e-3, abs=1e-10))
    assert shift < np.inf


def test_rows_that_leave_a_cluster_leave_no_rounding_behind():
    table = np.array([[1e9], [3e9], [0.1], [0.3]], np.float32)
    points = points_of(check_rows(sp.csr_array(table)), table.dtype, 1, spherical=False)
    backend = LocalBackend(points, np.ones(4), 1, spherical=False)
    backend.start(points.rows.take(np.arange(2)))
    for labels in [0, 1, 0, 0], [1, 1, 0, 0]:
        backend.update(np.array(labels, np.int32), is_last=False)
    assert_allclose(backend.centers().matrix, [[0.2], [2e9]], rtol=1e-6)


def test_a_cluster_that_empties_keeps_its_place_and_can_fill_again():
    backend, rows, table, weights = problem(sp.csr_array, np.float32, False)
    backend.start(rows.take(np.arange(3)))
    centers = table[:3]
    for labels in np.arange(400) % 3, np.arange(400) // 100 % 3, np.arange(400) % 2, np.arange(400) % 3:
        backend.update(labels, is_last=False)
        centers = naive.means(table, weights, labels, centers, False)
        assert_allclose(backend.centers().matrix, centers, atol=1e-6)


@pytest.mark.parametrize(("layout", "dtype"), [(sp.csr_array, np.float32), (np.asarray, np.float64)])
def test_the_best_seed_minimises_the_inertia(layout, dtype):
    backend, _, table, weights = problem(layout, dtype, False)
    sq_dists = np.full(400, np.inf)
    for candidates in np.arange(20).reshape(4, 5):
        lowered = np.minimum(naive.sq_dists(table, table[candidates]), sq_dists[:, None])
        seed, sq_dists = backend.best_seed(candidates, sq_dists)
        assert seed == candidates[np.argmin(weights @ lowered)]
        assert_allclose(sq_dists, lowered[:, np.argmin(weights @ lowered)], rtol=1e-4)
