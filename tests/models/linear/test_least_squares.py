import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn import linear_model

from fastml import LinearRegression, Ridge
from tests.models.linear.problems import read_housing, timed_table, unscaled_table, with_times

layouts = pytest.mark.parametrize("layout", [np.asarray, sp.csr_array], ids=["dense", "sparse"])
models = pytest.mark.parametrize("model", [LinearRegression(), Ridge(), Ridge(1e4), Ridge(0)], ids=repr)


def assert_equals_scikit_learn(model, layout, X, y, weights=None):
    params = {"fit_intercept": model.fit_intercept}
    alpha = getattr(model, "alpha", 0)
    peer = linear_model.Ridge(alpha, solver="svd", **params) if alpha else linear_model.LinearRegression(**params)
    model.fit(layout(X), y, weights)
    peer.fit(X, y, weights)
    assert_allclose(model.coef_, peer.coef_, rtol=1e-5, atol=1e-8)
    assert_allclose(model.predict(layout(X)), peer.predict(X), rtol=1e-6, atol=1e-6 * np.std(y), strict=True)


@layouts
@models
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_unscaled_weighted_rows(model, layout, fit_intercept):
    X, y = unscaled_table()
    weights = np.random.default_rng(0).integers(0, 4, len(y))
    assert_equals_scikit_learn(model.set_params(fit_intercept=fit_intercept), layout, X, y, weights)


@layouts
@models
def test_more_columns_than_rows_and_two_targets(model, layout):
    rng = np.random.default_rng(0)
    assert_equals_scikit_learn(model, layout, rng.normal(size=(20, 50)), rng.normal(size=(20, 2)))


@layouts
@models
def test_housing(model, layout, data_dir):
    assert_equals_scikit_learn(model, layout, *read_housing(data_dir))


@layouts
def test_copies_of_a_column_share_its_weight(layout):
    x = np.arange(10.0)
    model = LinearRegression().fit(layout(np.column_stack([x, x])), 4 * x + 1)
    assert [*model.coef_, model.intercept_] == pytest.approx([2, 2, 1])


@layouts
@models
def test_a_constant_target_is_all_intercept(model, layout):
    X, _ = unscaled_table()
    model.set_params(fit_intercept=True).fit(layout(X), np.full(len(X), 7.1))
    assert model.predict(X) == pytest.approx(7.1)


@layouts
@pytest.mark.parametrize("model", [LinearRegression(), Ridge()], ids=repr)
@pytest.mark.parametrize("unit", [1, 1e9])
def test_a_timestamp_does_not_hide_the_other_columns(model, layout, unit):
    X, y = unscaled_table()
    times, kinds = (1.7e9 + np.random.default_rng(0).uniform(0, 3e7, 600)) * unit, np.eye(3)[np.arange(600) % 3]
    wider = layout(np.column_stack([X, times, kinds, np.full(600, 0.1)]))
    assert model.fit(wider, y).score(wider, y) == pytest.approx(model.fit(X, y).score(X, y), abs=0.002)


@models
def test_very_wide_dense_rows(model):
    rng = np.random.default_rng(0)
    assert_equals_scikit_learn(model, np.asarray, rng.normal(size=(20, 2500)), rng.normal(size=20))


@layouts
@pytest.mark.parametrize("model", [LinearRegression(), Ridge()], ids=repr)
@pytest.mark.parametrize("n_columns", [12, 100, 2001])
@pytest.mark.parametrize(("span", "n_copies"), [(3e16, 1), (3.6e12, 1), (3e16, 2)], ids=["year", "hour", "twice"])
def test_nanoseconds_give_the_same_fit_at_any_width(model, layout, n_columns, span, n_copies):
    X, y = timed_table(80, n_columns)
    small, large = with_times(X, 1e3, 0), layout(with_times(X, span)[:, [0] * n_copies + [*range(1, n_columns)]])
    expected = model.fit(small[:50], y[:50]).predict(small)
    assert_allclose(model.fit(large[:50], y[:50]).predict(large), expected, atol=0.005)


@layouts
@pytest.mark.parametrize("model", [LinearRegression(), Ridge()], ids=repr)
@pytest.mark.parametrize("n_columns", [12, 100])
def test_a_negligible_column_does_not_set_the_scale(model, layout, n_columns):
    X, y = timed_table(50, n_columns)
    X = with_times(X, 3e16)
    wider = layout(np.column_stack([X, 1e-14 * X[:, 1]]))
    assert_allclose(model.fit(wider, y).predict(wider), model.fit(X, y).predict(X), atol=1e-4)
