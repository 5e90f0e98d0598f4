import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize

from fastml import MinimaxProbabilityMachine
from tests.models.kernel_machines.problems import rings
from tests.models.linear.problems import in_classes, unscaled_table


def clouds(seed):
    rng = np.random.default_rng(seed)
    parts = [rng.normal(size=(size, 3)) @ rng.normal(size=(3, 3)) + rng.normal(size=3) for size in (40, 90)]
    return np.vstack(parts), np.repeat([0, 1], [40, 90])


def test_means_of_minus_and_plus_one_with_a_variance_of_one_give_a_bound_of_a_half():
    model = MinimaxProbabilityMachine(alpha=1e-12).fit([[-2], [0], [0], [2]], [0, 0, 1, 1])
    assert model.error_bound_ == pytest.approx(0.5)
    assert_allclose(model.decision_function([[-1], [0], [1]]), [-0.5, 0, 0.5], atol=1e-9)


@pytest.mark.parametrize("seed", range(5))
def test_the_bound_is_the_least_possible_and_holds_for_both_classes(seed):
    X, y = clouds(seed)
    model, gap = MinimaxProbabilityMachine(alpha=1e-12).fit(X, y), X[y == 1].mean(axis=0) - X[y == 0].mean(axis=0)
    least = minimize(lambda w: ((X[y == 0] @ w).std() + (X[y == 1] @ w).std()) ** 2 / (w @ gap) ** 2, gap).fun
    assert model.error_bound_ == pytest.approx(least / (1 + least), rel=1e-5)
    for label in 0, 1:
        scores = model.decision_function(X[y == label])
        assert 1 / (1 + scores.mean() ** 2 / scores.var()) == pytest.approx(model.error_bound_)  # Cantelli's bound.
        assert np.mean((scores > 0) != label) <= model.error_bound_


def test_a_kernel_is_the_linear_machine_on_its_features():
    X, y = rings()
    features = np.c_[X[:, 0] ** 2, np.sqrt(2) * X[:, 0] * X[:, 1], X[:, 1] ** 2]
    implicit = MinimaxProbabilityMachine(kernel="poly", degree=2, gamma=1, alpha=0.1, n_components=20).fit(X, y)
    explicit = MinimaxProbabilityMachine(alpha=0.1).fit(features, y)
    assert implicit.error_bound_ == pytest.approx(explicit.error_bound_)
    assert_allclose(implicit.decision_function(X), explicit.decision_function(features), atol=1e-8)


def test_each_of_many_classes_has_its_own_bound_whatever_the_columns_units():
    X, y = unscaled_table()
    y, scaled = in_classes(y, 3), (X - X.mean(axis=0)) / X.std(axis=0)
    alone = [MinimaxProbabilityMachine(alpha=1e-12).fit(scaled, y == label).error_bound_ for label in range(3)]
    assert_allclose(MinimaxProbabilityMachine(alpha=1e-12).fit(X, y).error_bound_, alone, rtol=1e-6)


def test_equal_means_give_a_bound_of_one_and_single_points_almost_zero():
    assert MinimaxProbabilityMachine().fit([[-1], [1], [-2], [2]], [0, 0, 1, 1]).error_bound_ == 1
    assert MinimaxProbabilityMachine().fit([[0], [1]], [0, 1]).error_bound_ < 0.001
