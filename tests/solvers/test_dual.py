import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar
from scipy.special import xlogy

from fastml.core.checks import check_rows
from fastml.core.losses import Hinge, Logistic, SquaredHinge
from fastml.solvers.dual import DualSolver
from fastml.solvers.output_targets import one_vs_rest
from tests.models.linear.problems import signs, wide_rows


def naive_epoch(X, targets, costs, order, weights, duals):
    """Algorithm 1 of Hsieh et al. 2008 for the squared hinge, one class after another."""
    for k in range(targets.shape[1]):
        for i in order:
            gradient = targets[i, k] * X[i] @ weights[:, k] - 1 + duals[i, k] / (2 * costs[i])
            moved = max(duals[i, k] - gradient / (X[i] @ X[i] + 1 / (2 * costs[i])), 0)
            weights[:, k] += (moved - duals[i, k]) * targets[i, k] * X[i]
            duals[i, k] = moved


@pytest.mark.parametrize("n_classes", [2, 3])
def test_epochs_equal_the_published_algorithm(n_classes):
    X, y = wide_rows(60, 400, n_classes)
    rng = np.random.default_rng(0)
    costs, targets = rng.uniform(0.5, 2, 60), signs(y, np.arange(n_classes))
    rows, padded = check_rows(X), np.hstack([X.toarray(), np.full((60, 1), 0.3)])
    solver = DualSolver(rows, one_vs_rest(y, n_classes, costs, costs), SquaredHinge(), 0.3**2)
    weights, duals = np.zeros((401, targets.shape[1])), np.zeros(targets.shape)
    for epoch in solver.epoch_with_gap, solver.epoch, solver.epoch_with_gap:
        order = rng.permutation(60)
        epoch(rows, np.ones(60), order)
        naive_epoch(padded, targets, costs, order, weights, duals)
    assert_allclose(solver.weights, weights[:-1], atol=1e-12)
    assert_allclose(solver.intercepts, 0.3 * weights[-1], atol=1e-12)

    solver.tile.values.fill(0)
    solver.warm_start(check_rows(2 * X))
    assert_allclose(solver.weights, 2 * weights[:-1], atol=1e-12)


DUAL_VALUES = {
    "Hinge": lambda size, cost: size,
    "SquaredHinge": lambda size, cost: size - size**2 / (4 * cost),
    "Logistic": lambda size, cost: -xlogy(size, size / cost) - xlogy(cost - size, 1 - size / cost),
}


@pytest.mark.parametrize("loss", [Hinge(), SquaredHinge(), Logistic()], ids=repr)
@pytest.mark.parametrize("seed", range(25))
def test_a_dual_step_gains_and_the_gap_is_fenchels(loss, seed):
    rng = np.random.default_rng(seed)
    score, target, cost, norm = rng.normal(0, 3), rng.choice([-1.0, 1.0]), rng.uniform(0.1, 5), rng.uniform(0.1, 5)
    size, dual_value = rng.uniform(0, cost), DUAL_VALUES[type(loss).__name__]

    def gain(new):
        change = new - size
        return dual_value(new, cost) - dual_value(size, cost) - change * target * score - norm * change**2 / 2

    limit = 500 if isinstance(loss, SquaredHinge) else cost
    best = gain(minimize_scalar(lambda new: -gain(new), bounds=(0, limit), method="bounded").x)
    stepped = target * loss.dual_step(score, target, cost, target * size, norm)
    assert gain(stepped) >= (best / 3 if isinstance(loss, Logistic) else best) - 1e-9
    if isinstance(loss, Logistic):  # Its gap is exact only near the optimum.
        size = -target * cost * loss.slope(score + 0.01, target)
    expected_gap = cost * loss.value(score, target) - dual_value(size, cost) + size * target * score
    assert loss.dual_gap(score, target, cost, target * size) == pytest.approx(expected_gap, rel=0.02)
