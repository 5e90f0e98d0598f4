"""Under the linear kernel, a column of a large scale or offset must not hide the others."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import fastml

RNG = np.random.default_rng(0)
Y, NOISE = np.arange(300) % 3, RNG.random(300)
TABLE = RNG.normal(size=(300, 3)) + 6 * np.eye(3)[Y]
COLUMNS = {"income": 2e4 + 1e5 * NOISE, "nanoseconds": 1.7e18 + 3e16 * NOISE, "offset": 1e6 + NOISE}
MACHINES = "KernelSGDClassifier", "SVC", "KernelMatchingPursuitClassifier", "RBFNetworkClassifier"


@pytest.mark.parametrize("name", [*MACHINES, "MinimaxProbabilityMachine"])
@pytest.mark.parametrize("column", COLUMNS)
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array, np.float32])
def test_the_other_columns_are_learnt(name, column, layout, tmp_path):
    X = layout(np.column_stack([TABLE, COLUMNS[column]]))
    getattr(fastml, name)(kernel="linear").fit(X[:200], Y[:200]).save(tmp_path / "model")
    assert fastml.load(tmp_path / "model").score(X[200:], Y[200:]) >= 0.99


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_the_large_column_is_learnt_too(fit_intercept):
    X, y = np.column_stack([TABLE, COLUMNS["income"]]), TABLE[:, 0] + COLUMNS["income"] / 1e4
    model = fastml.KernelSGDRegressor(kernel="linear", fit_intercept=fit_intercept).fit(X, y)
    assert model.score(X, y) > 0.999
    assert fit_intercept or not model.intercept_.any()


def test_the_weights_are_those_of_the_given_columns():
    X, smaller = (np.column_stack([TABLE, column]) for column in (COLUMNS["income"], 100 * NOISE))
    model, peer = (fastml.SVC(kernel="linear", decision_function_shape="ovo").fit(rows, Y) for rows in (X, smaller))
    assert_allclose(X @ model.coef_.T + model.intercept_, model.decision_function(X), atol=1e-8)
    assert_allclose(model.decision_function(X), peer.decision_function(smaller), atol=0.02)
    assert_array_equal(peer.support_vectors_, smaller[peer.support_])
