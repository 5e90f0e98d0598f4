import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

from fastml.core.checks import check_rows
from fastml.core.losses import Logistic, SquaredError
from fastml.linalg.column_stats import ColumnScaler
from fastml.solvers.adagrad import AdaGradOptimizer, Preconditioner
from fastml.solvers.output_targets import RegressionOutputs


def naive_descent(X, is_present, shares, y, costs, loss, penalty, rates, order):
    """The rule in the module's docstring. The last column is the intercept's, whose penalty only bounds its step."""
    X, is_present = np.column_stack([X, np.ones(len(X))]), np.column_stack([is_present, np.ones(len(X), bool)])
    weights, squares = np.zeros((X.shape[1], y.shape[1])), np.zeros(X.shape[1])
    penalties, shares = np.append([penalty] * (X.shape[1] - 1), 1), np.append(shares, 0)
    for i, rate in zip(order, rates, strict=True):
        pairs = list(zip(X[i] @ weights, y[i], strict=True))
        descents = -costs[i] * np.array([loss.slope(*pair) for pair in pairs])
        hessian = max(costs[i] * max(loss.curvature(*pair) for pair in pairs), abs(descents).max() / 4)
        squares += np.mean(descents**2) * X[i] ** 2
        sizes = is_present[i] / (penalties + np.minimum(squares, squares**0.5 / rate))
        weights *= (1 - sizes * penalties * shares)[:, None]
        weights += np.outer(sizes * X[i], descents / (1 + hessian * sizes @ X[i] ** 2))
    return weights


@pytest.mark.parametrize(("loss", "n_outputs"), [(Logistic(), 1), (Logistic(), 3), (SquaredError(), 1)], ids=repr)
def test_steps_equal_the_written_rule(loss, n_outputs):
    rng = np.random.default_rng(0)
    table = (rng.normal(2, 1, (80, 9)) * (rng.random((80, 9)) < 0.5)).astype(np.float32)
    origins, factors = np.array([1.0, 0, 2] + [0] * 6), rng.uniform(0.5, 2, 9)
    y, costs, order = rng.choice([-1.0, 1.0], (80, n_outputs)), rng.uniform(0.5, 2, 80), rng.integers(0, 80, 200)
    whitening = np.array([[0.6, -1.6], [0.8, 1.2]])
    scaling = Preconditioner(ColumnScaler(origins, factors), np.count_nonzero(table, axis=0), 80, whitening)
    solver = AdaGradOptimizer(scaling, np.zeros(n_outputs), loss, alpha=3)
    solver.epoch(check_rows(csr_array(table[order])), RegressionOutputs(y[order], costs[order], n_outputs), (0.5, 0.1))

    is_present, rates = (table != 0) | (np.arange(9) < 3), np.linspace(0.5, 0.1, 200, endpoint=False)
    X, shares = (table - origins) * factors, np.array([1, 4] + [1] * 7) / is_present.sum(axis=0)
    X[:, :2] = X[:, :2] @ whitening
    expected = naive_descent(X, is_present, shares, y, costs, loss, 3, rates, order)
    expected[:2] = whitening @ expected[:2]
    weights, intercepts = solver.weights()
    assert_allclose(np.vstack([weights[:, :n_outputs], intercepts]), expected, atol=1e-5)
    assert not weights[:, n_outputs:].any()
