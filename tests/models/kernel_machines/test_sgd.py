import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.kernel_ridge import KernelRidge

import fastml
from fastml import KernelSGDClassifier, KernelSGDRegressor, SGDClassifier, SGDRegressor
from fastml.models.kernel_machines import sgd
from tests.models.kernel_machines.problems import XOR, rings, wave
from tests.models.linear.problems import wide_rows

X, CODES = wide_rows(150, 1000, n_classes=20)
WEIGHTS = np.random.default_rng(0).integers(3, size=150)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(sgd, "_BLOCK_SIZE", 64)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge", "log_loss", "perceptron", "huber"])
def test_the_linear_kernel_classifies_as_linear_sgd_does(loss):
    settings = {"loss": loss, "class_weight": {1: 2}}
    ours = KernelSGDClassifier(kernel="linear", **settings).fit(X, CODES % 2, WEIGHTS)
    linear = SGDClassifier(**settings).fit(X, CODES % 2, WEIGHTS)
    assert ours.n_iter_ == linear.n_iter_
    assert_allclose(ours.decision_function(X), linear.decision_function(X), atol=1e-8)


def test_many_classes_and_their_probabilities_are_as_in_linear_sgd():
    ours = KernelSGDClassifier("log_loss", kernel="linear", cache_size=0.05).fit(X, CODES)
    assert_allclose(ours.predict_proba(X), SGDClassifier("log_loss").fit(X, CODES).predict_proba(X), atol=1e-8)
    assert not hasattr(KernelSGDClassifier(), "predict_proba")


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"loss": "absolute_error", "max_iter": 5, "tol": None},
        {"loss": "epsilon_insensitive", "epsilon": 0.5, "max_iter": 5, "tol": None, "fit_intercept": False},
        {"learning_rate": "invscaling", "eta0": 0.5, "shuffle": False},
        {"learning_rate": "constant", "eta0": 0.3, "alpha": 0},
        {"learning_rate": "optimal", "alpha": 0.2},
        {"learning_rate": "adaptive", "eta0": 0.3, "random_state": 3},
    ],
)
def test_the_linear_kernel_regresses_as_linear_sgd_does(settings):
    ours, linear = KernelSGDRegressor(kernel="linear", **settings), SGDRegressor(**settings)
    assert_allclose(ours.fit(X, CODES * 0.5).predict(X), linear.fit(X, CODES * 0.5).predict(X), atol=1e-8)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge", "log_loss", "perceptron"])
def test_the_kernel_of_degree_two_learns_xor(loss):
    assert_array_equal(KernelSGDClassifier(loss, kernel="poly", degree=2, coef0=1).fit(*XOR).predict(XOR[0]), XOR[1])
    assert KernelSGDClassifier(loss, kernel="linear").fit(*XOR).score(*XOR) < 1


def test_the_squared_error_tends_to_kernel_ridge_regression():
    X, y = wave(100)
    ours = KernelSGDRegressor(gamma=1, alpha=0.01, fit_intercept=False, tol=1e-6).fit(X, y - 10)
    assert_allclose(ours.predict(X), KernelRidge(kernel="rbf", gamma=1, alpha=1).fit(X, y - 10).predict(X), atol=0.05)


def test_divergence_is_an_error_and_stopping_short_a_warning():
    with pytest.raises(ValueError, match="diverged"):
        KernelSGDRegressor(learning_rate="constant", eta0=100).fit(*wave())
    with pytest.raises(ValueError, match="not positive semi-definite"):
        KernelSGDRegressor(kernel="tanh").fit(*wave())
    with pytest.warns(fastml.ConvergenceWarning, match="max_iter=2"):
        KernelSGDClassifier(max_iter=2).fit(*rings())


def test_a_warning_that_is_an_error_leaves_the_old_model_whole():
    table = np.random.default_rng(0).normal(size=(50, 2))
    model = fastml.KernelSGDClassifier().fit(table, np.where(table[:, 0] > 0, "cat", "dog"))
    before = model.predict(table).tolist()
    with pytest.raises(fastml.ConvergenceWarning):
        model.set_params(max_iter=1).fit(table, np.where(table[:, 0] > 0, "yes", "no"))
    assert model.predict(table).tolist() == before


@pytest.mark.parametrize("loss", ["huber", "absolute_error", "epsilon_insensitive"])
def test_the_unit_of_y_does_not_matter(loss):
    X, y = wave(100)
    large, small = (KernelSGDRegressor(loss, gamma=1).fit(X, y * unit) for unit in (2.0**20, 2.0**-20))
    assert_allclose(small.predict(X) * 2.0**40, large.predict(X))
    assert large.score(X, y * 2.0**20) > 0.9
