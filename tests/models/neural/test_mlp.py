import pickle
import tracemalloc

import joblib
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris, load_wine

import fastml
from fastml import MLPClassifier, MLPRegressor
from fastml.models.neural.backprop import Backprop
from tests.models.linear.problems import unscaled_table
from tests.models.neural import naive

X, CODES = naive.sparse_rows(), np.arange(40) % 3
SHORT_FIT = {"hidden_layer_sizes": 16, "max_iter": 5, "tol": None}


def test_defaults_learn_a_small_unscaled_table():
    table, y = load_wine(return_X_y=True)
    model = MLPClassifier().fit(table[::2], y[::2])
    assert model.score(table[1::2], y[1::2]) > 0.95
    assert (model.n_iter_, model.t_, model.loss_) == (len(model.loss_curve_), 89 * model.n_iter_, model.loss_curve_[-1])
    assert [coef.shape for coef in model.coefs_] == [(13, 100), (100, 3)]
    assert_allclose(naive.scores(naive.layers_of(model), "relu", table), model.decision_function(table), atol=1e-9)
    with pytest.raises(ValueError, match="read-only"):
        model.coefs_[0][0, 0] = 1


def test_the_scales_of_columns_and_outputs_do_not_matter():
    table, y = unscaled_table(200)
    y = np.column_stack([y, table[:, 2] * 1e-9])
    model = MLPRegressor(16, learning_rate_init=0.02, max_iter=100, tol=None)
    expected = model.fit(table, y).predict(table)
    assert model.score(table, y) > 0.8
    assert_allclose(naive.scores(naive.layers_of(model), "relu", table), expected, rtol=1e-6)
    units = np.logspace(-6, 6, 6)
    assert_allclose(model.fit(table * units, y * [1e-5, 1e5]).predict(table * units) / [1e-5, 1e5], expected, rtol=1e-5)


def test_constant_columns_get_zero_weights():
    table, y = unscaled_table(50)
    model = MLPRegressor(**SHORT_FIT).fit(np.column_stack([table, [0] * 50, [0.1] * 50]), y)
    assert not model.coefs_[0][-2:].any()
    padded = sp.hstack([X, sp.csr_array((40, 1000))])
    assert_allclose(*(MLPClassifier(**SHORT_FIT).fit(rows, CODES).predict_proba(rows) for rows in (X, padded)))


def test_a_table_of_labels(tmp_path):
    y = X[:, :2].toarray() > 0.3
    model = MLPClassifier(16, learning_rate_init=0.05, max_iter=100, tol=None).fit(X, sp.csr_array(y))
    model.save(tmp_path / "model")
    model = fastml.load(tmp_path / "model")
    assert_array_equal(model.predict(X), y)
    assert_array_equal(model.predict_proba(X) > 0.5, y)
    assert model.score(X, y ^ (np.arange(80) < 19).reshape(40, 2)) == 0.75
    for bad, message in (CODES, "in every call"), (y * 2, "only 0 and 1"), ([[0, 1]] * 39 + [[1]], "only 0 and 1"):
        with pytest.raises(ValueError, match=message):
            model.partial_fit(X, bad)
    with pytest.raises(ValueError, match="with 2 columns"):
        model.score(X, CODES)


def test_weights_count_even_in_batches_of_one_row():
    model = MLPRegressor((), batch_size=1, learning_rate_init=0.01, max_iter=150, tol=None, standardize=False)
    model.fit(np.zeros((3, 1)), [0, 1, 500], sample_weight=[1, 4, 0])
    assert model.predict([[0]]) == pytest.approx(0.8, abs=0.05)


@pytest.mark.parametrize("kind", [MLPClassifier, MLPRegressor])
def test_early_stopping_keeps_the_best_epoch(kind):
    params = {"hidden_layer_sizes": 16, "early_stopping": True, "validation_fraction": 0.3, "learning_rate_init": 0.05}
    y = (X @ np.linspace(-1, 1, 30) > 0) * 1
    model = kind(**params).fit(X, y)
    scores = model.validation_scores_
    assert 11 < model.n_iter_ == len(scores) < 100
    assert (model.best_validation_score_, model.t_) == (max(scores), 28 * model.n_iter_)
    # The best epoch is among those that tie on the score, and a fit that ends after the last of them agrees.
    last_best = len(scores) - scores[::-1].index(max(scores))
    assert last_best < model.n_iter_
    assert_array_equal(kind(**params, max_iter=last_best, tol=None).fit(X, y).coefs_[0], model.coefs_[0])


def test_tol_and_max_iter_end_a_fit():
    assert MLPClassifier(16, tol=100, n_iter_no_change=3).fit(X, CODES).n_iter_ == 5
    with pytest.warns(fastml.ConvergenceWarning, match="after 2 epochs"):
        MLPClassifier(16, max_iter=2).fit(X, CODES)


def test_partial_fit_resumes_as_fit_does_even_from_a_file(tmp_path):
    params = {"hidden_layer_sizes": 16, "batch_size": 8, "shuffle": False}
    model = MLPClassifier(**params).partial_fit(X, CODES, classes=[2, 1, 0])
    model.save(tmp_path / "model")
    joblib.dump(model, tmp_path / "dump")
    twins = [pickle.loads(pickle.dumps(model)), fastml.load(tmp_path / "model"), model]
    whole = MLPClassifier(**params, max_iter=2, tol=None).fit(X, CODES)
    for twin in *twins, joblib.load(tmp_path / "dump"), joblib.load(tmp_path / "dump", mmap_mode="r"):
        assert_allclose(twin.partial_fit(X, CODES).predict_proba(X), whole.predict_proba(X))
        assert_allclose(twin.loss_curve_, whole.loss_curve_)
    assert whole.partial_fit(X, CODES).t_ == 120


def test_partial_fit_checks_its_batches():
    with pytest.raises(ValueError, match="needs classes"):
        MLPClassifier().partial_fit(X, CODES)
    with pytest.raises(ValueError, match="2 is not among"):
        MLPClassifier().partial_fit(X, CODES, classes=[0, 1])
    with pytest.raises(ValueError, match="early_stopping must be False"):
        MLPRegressor(early_stopping=True).partial_fit(X, CODES)
    with pytest.raises(ValueError, match="y has 2 columns, but it had 1"):
        MLPRegressor().partial_fit(X, CODES).partial_fit(X, np.ones((40, 2)))


def test_a_batch_touches_only_its_own_columns_and_allocates_nothing_as_wide():
    rows = sp.csr_array(([1.0, 1.0, 1.0], [5, 70_000, 9], [0, 2, 3]), (2, 100_000))
    model = MLPClassifier(16, alpha=1).partial_fit(rows, [0, 1], classes=[0, 1]).partial_fit(rows, [0, 1])
    before = model.coefs_[0].copy()
    tracemalloc.start()
    try:
        model.partial_fit(rows[:1], [0]).predict(rows)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < rows.shape[1]
    assert np.flatnonzero((model.coefs_[0] != before).any(axis=1)).tolist() == [5, 70_000]


def with_empty_columns(rows, n_columns):
    return sp.csr_array((rows.data, rows.indices * (n_columns // rows.shape[1]), rows.indptr), (40, n_columns))


def test_columns_unseen_in_training_take_no_memory(tmp_path):
    wide = with_empty_columns(sp.csr_array(X), 2**26)
    MLPClassifier(**SHORT_FIT).fit(wide, CODES).save(tmp_path / "model")
    assert (tmp_path / "model").stat().st_size < 30_000
    expected = MLPClassifier(**SHORT_FIT).fit(sp.csr_array(X), CODES).predict_proba(X)
    assert_allclose(fastml.load(tmp_path / "model").predict_proba(wide), expected)


@pytest.mark.parametrize("scale", [0.1, 9])
def test_leaving_out_unused_columns_changes_nothing(scale):
    wide, others = (
        with_empty_columns(sp.csr_array(X * scale), 500),
        sp.random_array((40, 500), density=0.1, random_state=0),
    )
    narrow = MLPRegressor(**SHORT_FIT).fit(wide, CODES)
    full = MLPRegressor(**SHORT_FIT).fit(wide.toarray(), CODES)  # Dense rows keep weights for all columns.
    assert_allclose(narrow.coefs_[0], full.coefs_[0])
    assert_allclose(narrow.predict(others), full.predict(others))
    assert_allclose(narrow.predict(others.toarray()), full.predict(others))
    assert_allclose(*(model.partial_fit(others, CODES).predict(others) for model in (narrow, full)))


@pytest.mark.parametrize("rate", [100, 1e300])
def test_divergence_is_an_error_that_leaves_the_model(rate):
    model = MLPRegressor(**SHORT_FIT).fit(X, CODES)
    expected = model.predict(X)
    with pytest.raises(ValueError, match=r"diverged.*learning_rate_init"):
        model.set_params(learning_rate_init=rate).fit(X, CODES)
    assert_array_equal(model.predict(X), expected)


@pytest.mark.parametrize("rows", [X, X.toarray()], ids=["sparse", "dense"])
def test_a_failed_batch_is_rolled_back(rows, monkeypatch):
    model = MLPRegressor(16, batch_size=4).partial_fit(rows, CODES)
    before, step = pickle.dumps(model), Backprop.step
    with pytest.raises(ValueError, match="diverged"):
        model.set_params(learning_rate_init=1e300).partial_fit(rows[:6], CODES[:6])

    def interrupted(*arguments):
        step(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(Backprop, "step", interrupted)
    with pytest.raises(KeyboardInterrupt):
        model.set_params(learning_rate_init=1e-3).partial_fit(rows, CODES)
    monkeypatch.undo()
    assert_array_equal(*(twin.partial_fit(rows, CODES).predict(rows) for twin in (model, pickle.loads(before))))


def test_the_model_keeps_the_precision_of_its_first_rows():
    model = MLPRegressor(**SHORT_FIT).fit(X.astype(np.float32), CODES).partial_fit(X, CODES)
    assert {array.dtype.name for array in (*model.coefs_, *model.intercepts_, model.predict(X))} == {"float32"}
    with pytest.raises(ValueError, match="too large"):
        model.predict(X * 1e30)
    with pytest.raises(ValueError, match="y holds values too large"):
        model.fit(X.astype(np.float32), CODES * 1e30)


def test_sizes_past_the_limits_are_refused_at_once():
    with pytest.raises(MemoryError, match="smaller hidden_layer_sizes"):
        MLPClassifier((10**7, 10**7)).fit(X, CODES)
    for sizes in 0, (5, 0), (2.5,), (1,) * 1001, "5":
        with pytest.raises(ValueError, match="hidden_layer_sizes"):
            MLPClassifier(sizes).fit(X, CODES)


ALTERATIONS = {
    "no layers": lambda state: state.update(layers=[]),
    "a broken chain": lambda state: state["layers"].reverse(),
    "two precisions": lambda state: state["layers"].append(state["layers"].pop().astype(np.float32)),
    "not finite": lambda state: state["layers"][0].fill(np.nan),
    "activation": lambda state: state.update(activation="exec"),
    "a short scaler": lambda state: state["input_units"].update(factors=np.ones(2)),
    "a zero scale": lambda state: state["input_units"]["factors"].fill(0),
    "a stray column": lambda state: state.update(used={"columns": np.arange(X.shape[1]), "n_columns": 2}),
    "narrow moments": lambda state: state.update(used={"columns": np.arange(X.shape[1]), "n_columns": 999}),
    "classes": lambda state: state.update(classes=np.arange(2)),
    "no losses": lambda state: state.update(losses=np.zeros(0)),
    "short moments": lambda state: state["optimiser"]["memories"][0].update(moments=np.zeros((2, 2, 16))),
    "lost moments": lambda state: state["optimiser"]["memories"].pop(),
    "future steps": lambda state: state["optimiser"]["memories"][0]["last_steps"].fill(9),
}


@pytest.mark.parametrize("alteration", ALTERATIONS)
def test_an_altered_file_is_refused(alteration, tmp_path):
    model = MLPClassifier(16).partial_fit(X * 9, CODES, classes=range(3))
    state = model._state()
    ALTERATIONS[alteration](state)
    model._state = lambda: state
    model.save(tmp_path / "model")
    with pytest.raises(fastml.ModelFileError, match="altered"):
        fastml.load(tmp_path / "model")


def test_a_column_that_is_constant_up_to_rounding_is_left_alone():
    X, y = load_iris(return_X_y=True)
    X = np.column_stack([X, 0.1 * (X / X.sum(axis=1, keepdims=True)).sum(axis=1)])
    model = MLPClassifier(16, learning_rate_init=0.03, max_iter=60, tol=None).fit(X, y)
    assert model.score(X.astype(np.float32), y) > 0.95


def test_float32_rows_do_not_round_targets_far_from_zero():
    X = load_iris().data.astype(np.float32)
    y = 1.7e9 + 10 * X[:, 0].astype(float)
    assert MLPRegressor(16, learning_rate_init=0.03, max_iter=60, tol=None).fit(X, y).score(X, y) > 0.9
