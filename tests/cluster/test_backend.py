import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from fastml.cluster import assignment as nearest
from fastml.cluster import center_sums as sums
from fastml.cluster.assignment import points_of
from fastml.cluster.backend import CpuEngine
from fastml.core.checks import check_rows
from tests.cluster import naive


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(nearest, "BLOCK_ENTRIES", 4000)
    for name, size in {"BLOCK_ENTRIES": 200, "_TASK_ENTRIES": 500, "_CALL_ENTRIES": 300}.items():
        monkeypatch.setattr(sums, name, size)


def problem(layout, dtype, spherical, n_columns=60):
    rng = np.random.default_rng(n_columns)
    table = rng.normal(1, 1, (400, n_columns)) * (rng.random((400, n_columns)) < 15 / n_columns)
    table, weights = table.astype(dtype), rng.integers(0, 4, 400) * rng.random(400)
    points = points_of(check_rows(layout(table)), table.dtype, 2, spherical=spherical)
    engine = CpuEngine(points, weights, 3, spherical=spherical)
    return engine, points.rows, naive.unit(table) if spherical else table, weights


@pytest.mark.parametrize("spherical", [False, True])
@pytest.mark.parametrize("n_clusters", [1, 7, 45])
@pytest.mark.parametrize(
    ("layout", "dtype", "n_columns"),
    [(sp.csr_array, np.float32, 60), (sp.csr_array, np.float32, 300), (np.asarray, np.float64, 20)],
)
def test_every_round_is_lloyds(layout, dtype, n_columns, n_clusters, spherical):
    engine, rows, table, weights = problem(layout, dtype, spherical, n_columns)
    engine.start(rows.take(np.arange(n_clusters)))
    centres = table[:n_clusters]
    for _ in range(12):
        labels, gaps = engine.assign(), naive.gaps(table, centres)
        assert_allclose(gaps[np.arange(400), labels], gaps.min(axis=1), rtol=1e-5, atol=1e-10)
        assert_array_equal(engine.measure()[0], labels)
        assert_allclose(engine.measure()[1], gaps.min(axis=1), rtol=1e-4, atol=1e-10)
        shift, earlier = engine.update(labels, is_last=False), centres
        centres = naive.means(table, weights, labels, centres, spherical)
        assert_allclose(engine.centres().matrix, centres, atol=1e-5)
        assert shift in (np.inf, pytest.approx(np.sum((centres - earlier) ** 2), rel=1e-3, abs=1e-10))
    assert shift < np.inf


def test_rows_that_leave_a_cluster_leave_no_rounding_behind():
    table = np.array([[1e9], [3e9], [0.1], [0.3]], np.float32)
    points = points_of(check_rows(sp.csr_array(table)), table.dtype, 1, spherical=False)
    engine = CpuEngine(points, np.ones(4), 1, spherical=False)
    engine.start(points.rows.take(np.arange(2)))
    for labels in [0, 1, 0, 0], [1, 1, 0, 0]:
        engine.update(np.array(labels, np.int32), is_last=False)
    assert_allclose(engine.centres().matrix, [[0.2], [2e9]], rtol=1e-6)


def test_a_cluster_that_empties_keeps_its_place_and_can_fill_again():
    engine, rows, table, weights = problem(sp.csr_array, np.float32, False)
    engine.start(rows.take(np.arange(3)))
    centres = table[:3]
    for labels in np.arange(400) % 3, np.arange(400) // 100 % 3, np.arange(400) % 2, np.arange(400) % 3:
        engine.update(labels, is_last=False)
        centres = naive.means(table, weights, labels, centres, False)
        assert_allclose(engine.centres().matrix, centres, atol=1e-6)


@pytest.mark.parametrize(("layout", "dtype"), [(sp.csr_array, np.float32), (np.asarray, np.float64)])
def test_the_best_seed_leaves_the_least(layout, dtype):
    engine, _, table, weights = problem(layout, dtype, False)
    gaps = np.full(400, np.inf)
    for candidates in np.arange(20).reshape(4, 5):
        lowered = np.minimum(naive.gaps(table, table[candidates]), gaps[:, None])
        seed, gaps = engine.best_seed(candidates, gaps)
        assert seed == candidates[np.argmin(weights @ lowered)]
        assert_allclose(gaps, lowered[:, np.argmin(weights @ lowered)], rtol=1e-4)
