import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn import linear_model, svm

from fastml import ConvergenceWarning, DictVectorizer, LinearSVC, LogisticRegression
from tests.models.linear.problems import (
    in_classes,
    logistic_objective,
    read_housing,
    svm_objective,
    timed_table,
    unscaled_table,
    wide_rows,
    with_times,
)


def exact_svm(**params):
    return svm.LinearSVC(tol=1e-9, max_iter=100_000, random_state=0, **params)


def with_int32_indices(X):
    """LIBLINEAR takes only 32-bit indices."""
    return sp.csr_array((X.data, X.indices.astype(np.int32), X.indptr.astype(np.int32)), shape=X.shape)


@pytest.mark.parametrize(("n_classes", "dtype"), [(2, np.float64), (2, np.float32), (3, np.float64), (20, np.float32)])
def test_svm_reaches_scikit_learns_optimum_on_wide_rows(n_classes, dtype):
    X, y = wide_rows(n_classes=n_classes, dtype=dtype)
    model, peer = LinearSVC().fit(X, y), exact_svm().fit(with_int32_indices(X), y)
    assert svm_objective(model, X, y) == pytest.approx(svm_objective(peer, X, y), rel=1e-4)
    assert model.coef_.dtype == model.decision_function(X).dtype == dtype


@pytest.mark.parametrize(
    "params",
    [{"loss": "hinge"}, {"C": 0.1, "fit_intercept": False}, {"intercept_scaling": 3}, {"class_weight": {0: 4}}],
    ids=str,
)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_svm_options_mean_what_they_do_in_scikit_learn(params, n_classes):
    X, y = wide_rows(n_classes=n_classes)
    weights = np.random.default_rng(0).integers(1, 4, len(y))
    model = LinearSVC(tol=1e-10, **params).fit(X, y, weights)
    repeated = np.repeat(np.arange(len(y)), weights)
    peer = exact_svm(**params).fit(with_int32_indices(X[repeated]), y[repeated])
    assert_allclose(model.coef_, peer.coef_, atol=1e-3)
    assert_allclose(model.intercept_, peer.intercept_, atol=1e-3)


@pytest.mark.parametrize("params", [{}, {"C": 10}, {"fit_intercept": False}, {"C": 1e4}], ids=str)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_logistic_regression_reaches_scikit_learns_optimum_on_wide_rows(params, n_classes):
    X, y = wide_rows(n_classes=n_classes)
    model = LogisticRegression(**params).fit(X, y)
    peer = linear_model.LogisticRegression(solver="newton-cg", tol=1e-10, **params).fit(X, y)
    least = logistic_objective(peer, X, y, model.C)
    assert logistic_objective(model, X, y, model.C) == pytest.approx(least, rel=1e-4)
    assert_allclose(model.predict_proba(X), peer.predict_proba(X), atol=0.01)
    assert_allclose(np.exp(model.predict_log_proba(X)), model.predict_proba(X))


@pytest.mark.parametrize("n_rows", [200, 1500])
def test_logistic_regression_takes_weights_as_scikit_learn_does(n_rows):
    X, y = wide_rows(n_rows, n_classes=3)
    weights = np.random.default_rng(0).integers(0, 4, len(y))
    model = LogisticRegression(class_weight="balanced", tol=1e-9).fit(X, y, weights)
    peer = linear_model.LogisticRegression(class_weight="balanced", solver="newton-cg", tol=1e-10).fit(X, y, weights)
    assert_allclose(model.predict_proba(X), peer.predict_proba(X), atol=1e-4)


def assert_both_reach_the_optimum(X, y):
    peer = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(X, y)
    svm_peer = exact_svm(dual=False).fit(X, y)
    for rows in (X, sp.csr_array(X)):
        model = LogisticRegression().fit(rows, y)
        assert logistic_objective(model, X, y) == pytest.approx(logistic_objective(peer, X, y), rel=1e-8)
        assert svm_objective(LinearSVC().fit(rows, y), X, y) <= svm_objective(svm_peer, X, y) * (1 + 1e-8)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_unscaled_columns_do_not_stall(n_classes):
    X, y = unscaled_table()
    assert_both_reach_the_optimum(X, in_classes(y, n_classes))


def test_housing_does_not_stall(data_dir):
    X, y = read_housing(data_dir)
    assert_both_reach_the_optimum(X, in_classes(y, 2))


@pytest.mark.parametrize("model", [LinearSVC(max_iter=2), LogisticRegression(max_iter=1)], ids=repr)
def test_stopping_short_warns(model):
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model.fit(*wide_rows())


def test_named_features_score_by_their_weights():
    features = {"length": 13, "contains(@)": 1, "endsWith(.com)": 1, "endsWith(.org)": 0}
    row = DictVectorizer(sort=False).fit_transform([features])
    model = LinearSVC().fit(np.eye(4), [0, 1, 0, 1])
    model.coef_, model.intercept_ = np.array([[-0.4, 5, 4, 1]]), np.zeros(1)
    assert model.decision_function(row) == pytest.approx([3.8])


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_intercept_converges_on_tall_rows_far_from_zero(n_classes):
    X, y = unscaled_table(20_000)
    X, y = X / abs(X).max(axis=0), in_classes(y, n_classes)
    peer = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(X, y)
    model = LogisticRegression().fit(X, y)
    assert logistic_objective(model, X, y) == pytest.approx(logistic_objective(peer, X, y), rel=1e-4)


@pytest.mark.parametrize("span", [1e5, 3e16])
def test_the_plain_hinge_reaches_its_optimum_beside_a_large_column(span):
    X, y = timed_table(300, 6)
    small, large = with_times(X, 10, 0), with_times(X, span, 0)
    peer = LinearSVC(loss="hinge", max_iter=100_000).fit(small, y > 1)
    model = LinearSVC(loss="hinge").fit(large, y > 1)
    assert svm_objective(model, large, y > 1) == pytest.approx(svm_objective(peer, small, y > 1), rel=0.002)
