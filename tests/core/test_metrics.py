import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics as oracle

import fastml
from fastml.core.metrics import ResidualSums, f1_from_counts, r_squared, target_variance


def test_f1_is_elementwise_and_zero_without_any_label():
    assert f1_from_counts(np.array([2, 0, 0]), np.array([3, 1, 0]), np.array([5, 0, 0])).tolist() == [0.5, 0, 0]
    assert f1_from_counts(np.array([1.5, 0.5]), np.array([2.0, 1.0]), 3.0).tolist() == [0.6, 0.25]
    assert f1_from_counts(0.0, 0.0, 0.0) == 0


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("shape", [(60,), (60, 3)])
def test_batches_of_residuals_match_scikit_learn(shape, is_weighted):
    rng, sums = np.random.default_rng(0), ResidualSums()
    (true, predicted), weights = rng.normal(size=(2, *shape)), rng.random(60) if is_weighted else None
    for rows in np.split(np.arange(60), [0, 1, 25]):
        sums.add(true[rows], predicted[rows], weights[rows] if is_weighted else None)
    for ours, theirs in [
        (sums.rmse(), oracle.root_mean_squared_error),
        (sums.mae(), oracle.mean_absolute_error),
        (r_squared(sums.mse(), target_variance(true, weights)), oracle.r2_score),
    ]:
        assert_allclose(ours, theirs(true, predicted, sample_weight=weights, multioutput="raw_values"))


def test_r2_is_undefined_for_a_constant_column_whose_mean_is_rounded():
    true = np.array([[0.1, 1], [0.1, 2], [0.1, 3]])
    assert true[:, 0].var() > 0
    assert_allclose(r_squared(np.zeros(2), target_variance(true)), [np.nan, 1])


@pytest.mark.parametrize(("target", "expected"), [(0.5, 1), (2.0, 0), (0.1, 0)])
def test_a_regressor_scores_constant_targets_1_if_it_is_exact_and_else_0(target, expected):
    model = fastml.KNeighborsRegressor(1, algorithm="kd_tree").fit([[0]], [0.5])
    assert model.score([[0], [1], [2]], [target] * 3) == expected
