import numpy as np
import pytest
import sklearn.ensemble
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss

import fastml
from fastml import GradientBoostingClassifier, GradientBoostingRegressor
from fastml.models.trees import histogram_splitter
from tests.models.linear.problems import in_classes, unscaled_table, wide_rows
from tests.models.trees import naive

X, Y = unscaled_table(250)  # Each value has a bin to itself.
X = X.astype(np.float32)


@pytest.mark.parametrize(("seed", "l2", "min_leaf"), [(0, 0, 1), (1, 2, 4), (2, 0.5, 2), (3, 0, 7)])
def test_every_split_has_the_best_second_order_gain(seed, l2, min_leaf):
    table, y = naive.awkward_table(seed, n_rows=90)
    y, weights = in_classes(y, 2), np.random.default_rng(seed).choice([0, 0.5, 1.5], len(y))
    params = {"n_estimators": 2, "max_leaf_nodes": 12, "l2_regularization": l2, "min_samples_leaf": min_leaf}
    model = GradientBoostingClassifier(**params).fit(table, y, weights)
    proba = next(model.staged_predict_proba(table))[:, 1]
    neg_grads, hessians = weights * (y - proba), weights * proba * (1 - proba)

    def step(rows):
        return neg_grads[rows].sum() / (hessians[rows].sum() + l2)

    tree, unit = model.estimators_[1, 0].tree_, weights[weights > 0].mean()
    cost_of = lambda rows: -neg_grads[rows].sum() * step(rows) / unit  # noqa: E731
    node_rows = naive.assert_splits_are_the_best(tree, table, np.flatnonzero(weights), cost_of, min_leaf)
    assert_allclose(tree.leaf_values, [0.1 * step(node_rows[leaf]) for leaf in np.flatnonzero(tree.is_leaf)])


@pytest.mark.parametrize("limits", [{"max_leaf_nodes": 9, "max_depth": None}, {"max_leaf_nodes": None, "max_depth": 3}])
def test_squared_error_gives_scikit_learns_model(limits):
    params = {"n_estimators": 10, "min_samples_leaf": 8} | limits
    ours, theirs = (library.GradientBoostingRegressor(**params).fit(X, Y) for library in (fastml, sklearn.ensemble))
    assert_allclose(list(ours.staged_predict(X)), list(theirs.staged_predict(X)))
    assert_allclose(ours.predict(X), theirs.predict(X))
    assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-9)
    assert_allclose(2 * ours.train_score_, theirs.train_score_)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_log_loss_gives_scikit_learns_histogram_model(n_classes):
    y, params = in_classes(Y, n_classes), {"max_leaf_nodes": 2, "min_samples_leaf": 10}
    ours = GradientBoostingClassifier(n_estimators=8, **params).fit(X, y)
    rate = 0.1 if n_classes == 2 else 0.1 * (n_classes - 1) / n_classes
    theirs = sklearn.ensemble.HistGradientBoostingClassifier(max_iter=8, learning_rate=rate, **params).fit(X, y)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-5)
    assert_allclose(ours.train_score_, [log_loss(y, proba) for proba in ours.staged_predict_proba(X)])
    assert_array_equal(list(ours.staged_predict(X))[-1], ours.predict(X))
    assert ours.estimators_.shape == (8, 1 if n_classes == 2 else n_classes)


def test_with_absolute_error_a_leaf_holds_the_median_residual():
    model = GradientBoostingRegressor(loss="absolute_error", n_estimators=3, learning_rate=1.0).fit(X, Y)
    before = np.median(Y)
    for leaves, after in zip(model.apply(X).T, model.staged_predict(X), strict=True):
        assert len(set(leaves)) > 5
        assert_allclose(after - before, [np.median((Y - before)[leaves == leaf]) for leaf in leaves], atol=1e-6)
        before = after


def test_a_weighted_median_is_that_of_repeated_values():
    rng, model = np.random.default_rng(0), GradientBoostingRegressor(loss="absolute_error", n_estimators=1)
    for _ in range(50):
        values, counts = rng.normal(size=6), rng.multinomial(8, [1 / 6] * 6)
        model.fit(np.zeros((6, 1)), values, counts / 10)
        assert model.predict([[0]])[0] == pytest.approx(np.median(np.repeat(values, counts)))


@pytest.mark.parametrize("loss", ["absolute_error", "huber"])
def test_robust_losses_resist_outliers_as_scikit_learns_do(loss):
    noisy, params = Y + 1e8 * (np.arange(len(Y)) % 25 == 0), {"loss": loss, "max_depth": 3, "min_samples_leaf": 10}
    ours, theirs = (
        np.abs(library.GradientBoostingRegressor(n_estimators=30, **params).fit(X, noisy).predict(X) - Y).mean()
        for library in (fastml, sklearn.ensemble)
    )
    assert ours == pytest.approx(theirs, rel=0.1)
    assert ours < 0.5 * Y.std()


@pytest.mark.parametrize("bootstrap", [False, True])
def test_each_round_has_its_own_sample_and_still_updates_every_row(bootstrap):
    model = GradientBoostingRegressor(n_estimators=10, subsample=0.6, bootstrap=bootstrap).fit(X, Y)
    trees = [model.tree_ for model in model.estimators_[:, 0]]
    assert {tree.weighted_n_node_samples[0] for tree in trees} == {150}
    assert np.mean([tree.n_node_samples[0] for tree in trees]) == pytest.approx(113 if bootstrap else 150, abs=5)
    assert_allclose(model.train_score_, [np.mean((stage - Y) ** 2) / 2 for stage in model.staged_predict(X)])
    assert not np.array_equal(model.predict(X), model.set_params(random_state=1).fit(X, Y).predict(X))


def test_early_stopping_keeps_the_best_round():
    params = {"n_estimators": 60, "learning_rate": 0.3, "tol": 0, "validation_fraction": 0.3}
    stopped, patient = (GradientBoostingRegressor(n_iter_no_change=n, **params).fit(X, Y) for n in (8, 10**6))
    assert 1 < stopped.n_estimators_ == len(stopped.estimators_) == patient.validation_score_.argmin() + 1 < 40
    assert_array_equal(stopped.predict(X), patient.predict(X))
    assert stopped.estimators_[0, 0].tree_.n_node_samples[0] == 175
    assert GradientBoostingRegressor(n_estimators=10**6, n_iter_no_change=2, tol=1e99).fit(X, Y).n_estimators_ == 1
    with pytest.raises(ValueError, match="rows are too few"):
        GradientBoostingClassifier(n_iter_no_change=2).fit([[0], [1]], [0, 1])


@pytest.mark.parametrize("n_classes", [2, 3])
def test_threads_do_not_change_the_model(n_classes):
    rng = np.random.default_rng(0)
    table = rng.normal(size=(4000, 400)).round(1)  # Enough non-zeros for threads to divide the columns.
    y = in_classes(table @ rng.normal(size=400), n_classes)
    models = (GradientBoostingClassifier(n_estimators=2, n_jobs=n_jobs).fit(table, y) for n_jobs in (1, 5))
    assert_array_equal(*(model.decision_function(table) for model in models))


@pytest.mark.parametrize("n_classes", [2, 3])
def test_evicting_histograms_does_not_change_the_loss(n_classes, monkeypatch):
    rows, y = wide_rows(1500, 600, n_classes)
    model = GradientBoostingClassifier(n_estimators=3, min_samples_leaf=10, n_jobs=2)
    losses = model.fit(rows, y).train_score_
    monkeypatch.setattr(histogram_splitter, "_MAX_POOL_BYTES", 0)
    assert_allclose(model.fit(rows, y).train_score_, losses, rtol=1e-3)  # Rounding decides between equal gains.


@pytest.mark.parametrize("seed", range(6))
def test_threads_break_ties_as_one_thread_does(seed, monkeypatch):
    monkeypatch.setattr(histogram_splitter, "_MIN_PART_ENTRIES", 1)
    monkeypatch.setattr(histogram_splitter, "_MIN_PART_ENTRIES_PER_ROW", 1)
    table, y = naive.awkward_table(seed, n_rows=60, n_columns=700 if seed % 2 else 90)
    model = GradientBoostingRegressor(loss="huber", n_estimators=2, subsample=0.5)
    assert_array_equal(*(model.set_params(n_jobs=n_jobs).fit(table, y).predict(table) for n_jobs in (1, 3)))


def test_small_tables_and_parity_are_learnt_with_the_defaults():
    table, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    assert GradientBoostingClassifier().fit(table, y).predict(table).tolist() == y
    assert GradientBoostingClassifier().fit([[0]] * 4, [0, 1, 1, 1]).predict_proba([[1]])[0] == pytest.approx(
        [0.25, 0.75]
    )


def test_rare_classes_do_not_diverge():
    rng = np.random.default_rng(0)
    table = rng.normal(size=(3000, 4))
    y = np.where(np.arange(3000) % 300 == 0, 2 + np.arange(3000) // 900, table[:, 0] > 0)
    model = GradientBoostingClassifier(n_estimators=25, learning_rate=0.3).fit(table, y)
    assert model.train_score_[-1] < 0.02


def test_the_scale_of_the_weights_does_not_matter_and_divergence_is_an_error():
    tiny, plain = (GradientBoostingRegressor(n_estimators=3).fit(X, Y, weight) for weight in (2.0**-600, 1))
    assert_array_equal(tiny.predict(X), plain.predict(X))
    with pytest.raises(ValueError, match="Lower learning_rate"):
        plain.set_params(n_estimators=100, learning_rate=1e9).fit(X, Y)
    assert_array_equal(tiny.predict(X), plain.predict(X))
