import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastml.models.bayes.counting import count_cells, normalized


@pytest.mark.parametrize("variables", [[1], [2, 0], [0, 2, 1]])
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("n_rows", [10, 70_000])
def test_cells_are_counted_as_by_numpy(variables, is_weighted, n_rows):
    rng, sizes = np.random.default_rng(0), np.array([2, 3, 5])
    codes, weights = rng.integers(-2, sizes[:, None], (3, n_rows), np.int32), rng.random(n_rows)
    counts, expected = np.ones(sizes[variables]), np.ones(sizes[variables])
    count_cells(codes, variables, weights if is_weighted else None, counts)
    is_whole = (codes[variables] >= 0).all(axis=0)
    np.add.at(expected, tuple(codes[variables][:, is_whole]), weights[is_whole] if is_weighted else 1)
    assert_allclose(counts, expected)


@pytest.mark.parametrize(
    ("smoothing", "expected"), [(0, [[0, 1 / 3, 2 / 3], [1 / 3] * 3]), (1, [[1 / 6, 2 / 6, 3 / 6], [1 / 3] * 3])]
)
def test_rows_sum_to_one_even_if_nothing_was_counted(smoothing, expected):
    assert_allclose(normalized(np.array([[[0, 1, 2], [0, 0, 0]]]), smoothing), [expected])
