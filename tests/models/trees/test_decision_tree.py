import pickle

import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.tree
from numpy.testing import assert_allclose, assert_array_equal

import fastml
from fastml import DecisionTreeClassifier, DecisionTreeRegressor, export_text
from tests.models.linear.problems import in_classes, unscaled_table, wide_rows
from tests.models.trees import naive


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("criterion", "n_classes"), [("gini", 2), ("gini", 5), ("entropy", 3), ("squared_error", 0)])
def test_every_split_is_the_best_and_no_leaf_could_be_split(criterion, n_classes, seed):
    X, y = naive.awkward_table(seed, n_rows=70)
    y, min_leaf = in_classes(y, n_classes) if n_classes else y, 1 + 2 * (seed % 2)
    weights = np.random.default_rng(seed).choice([0, 0.3, 1, 7], len(y))
    kind = DecisionTreeClassifier if n_classes else DecisionTreeRegressor
    model = kind(criterion=criterion, min_samples_leaf=min_leaf).fit(X, y, weights)

    def cost_of(rows):
        return naive.cost(criterion, y[rows], weights[rows])

    node_rows = naive.assert_splits_are_the_best(model.tree_, X, np.flatnonzero(weights), cost_of, min_leaf)
    targets = np.eye(n_classes)[y] if n_classes else y[:, None]
    assert_allclose(
        model.tree_.value[:, 0], [np.average(targets[rows], 0, weights[rows]) for rows in node_rows], atol=1e-12
    )
    for leaf in np.flatnonzero(model.tree_.is_leaf):
        assert len(set(y[node_rows[leaf]])) == 1 or naive.best_gain(X, node_rows[leaf], cost_of, min_leaf) is None
    others, _ = naive.awkward_table(seed + 10, missing=0.5)
    assert_array_equal(model.apply(others), naive.apply(model.tree_, others))


@pytest.mark.parametrize(
    "limits",
    [
        {"max_depth": 1},
        {"max_depth": 4},
        {"max_leaf_nodes": 23},
        {"min_samples_split": 0.1},
        {"min_samples_leaf": 0.03},
        {"min_weight_fraction_leaf": 0.04},
        {"min_impurity_decrease": 3e7, "min_samples_leaf": 10},
    ],
    ids=str,
)
def test_limits_mean_what_they_do_in_scikit_learn(limits):
    X, y = unscaled_table()
    X, weights = X.astype(np.float32), np.random.default_rng(0).uniform(0.5, 2, len(y))
    ours, theirs = (
        kind(**limits).fit(X, y, weights) for kind in (DecisionTreeRegressor, sklearn.tree.DecisionTreeRegressor)
    )
    assert (ours.get_depth(), ours.get_n_leaves()) == (theirs.get_depth(), theirs.get_n_leaves())
    assert_allclose(ours.predict(X), theirs.predict(X))
    assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-9)


@pytest.mark.parametrize("criterion", ["gini", "log_loss"])
def test_sparse_rows_and_class_weights_give_scikit_learns_tree(criterion):
    X, y = wide_rows(600, 600, n_classes=3, dtype=np.float32)
    y[::5] = 0
    params = {"criterion": criterion, "max_depth": 4, "min_samples_split": 30, "class_weight": "balanced"}
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    ours = DecisionTreeClassifier(**params).fit(X, y, weights)
    params["class_weight"] = dict(enumerate(weights.sum() / 3 / np.bincount(y, weights)))
    theirs = sklearn.tree.DecisionTreeClassifier(**params).fit(X, y, weights)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-12)
    assert_array_equal(ours.apply(X), theirs.apply(X))
    assert_array_equal(ours.tree_.children_left, theirs.tree_.children_left)


@pytest.mark.parametrize("max_features", [None, 1])
def test_parity_is_learnt_though_no_split_gains(max_features):
    X = np.arange(64)[:, None] >> np.arange(6) & 1
    y = X.sum(axis=1) % 2
    assert DecisionTreeClassifier(max_features=max_features).fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
def test_any_rows_that_differ_are_separated(layout):
    top, tiny = np.finfo(float).max, 5e-324
    values = [
        -top,
        np.nextafter(-top, 0),
        -1 - 2e-16,
        -1,
        -tiny,
        0,
        tiny,
        2 * tiny,
        1,
        1 + 2e-16,
        1 + 4e-16,
        1e308,
        top,
    ]
    X, y = layout(np.array(values)[:, None]), np.arange(len(values))
    assert_array_equal(DecisionTreeClassifier().fit(X, y).predict(X), y)


@pytest.mark.parametrize(("origin", "unit"), [(1e12, 1e-3), (0, 1e-100), (0, 1e60)])
def test_targets_and_weights_of_any_size_are_fitted_exactly(origin, unit):
    X, y = np.arange(40.0)[:, None], origin + unit * (np.arange(40) >= 25)
    for weights in None, np.full(40, 1e-100), np.full(40, 1e60):
        model = DecisionTreeRegressor().fit(X, y, weights)
        assert model.tree_.threshold.tolist() == [24.5, -2, -2]
        assert_array_equal(model.predict(X), y)
    assert_array_equal(DecisionTreeRegressor().fit(X, y, np.logspace(-100, 50, 40)).predict(X), y)


def test_missingness_can_be_the_split_and_unseen_nan_goes_to_the_larger_child():
    model = DecisionTreeClassifier().fit([[-1], [0], [2], [np.nan], [None]], list("aaabb"))
    assert model.predict([[1e300], [np.nan], [-1e300]]).tolist() == list("aba")
    for y in list("aab"), list("baa"):
        assert DecisionTreeClassifier().fit([[1], [2], [3]], y).predict([[np.nan]]).tolist() == ["a"]


def test_neither_the_width_nor_the_order_of_entries_matters():
    X, y = wide_rows(300, 500, n_classes=20)
    places = np.sort(np.random.default_rng(0).choice(2**31 - 1, 500, replace=False))
    wide = sp.csr_array((X.data[::-1], places[X.indices[::-1]], X.nnz - X.indptr[::-1]), (300, 2**31 - 1))
    model = DecisionTreeClassifier().fit(wide, y[::-1])
    assert_array_equal(model.predict(wide), y[::-1])
    tree = model.tree_._replace(feature=np.searchsorted(places, model.tree_.feature))
    assert_array_equal(model.apply(wide), naive.apply(tree, X.toarray()[::-1]))


def test_without_a_split_the_root_predicts():
    model = DecisionTreeClassifier().fit(sp.csr_array((4, 3)), list("abbb"))
    assert model.predict_proba(sp.eye_array(3)).tolist() == [[0.25, 0.75]] * 3
    assert (model.get_depth(), model.feature_importances_.tolist()) == (0, [0, 0, 0])
    assert DecisionTreeClassifier().fit([[1]], ["a"]).predict([[2]]).tolist() == ["a"]


@pytest.mark.parametrize(
    ("X", "y", "weights", "message"),
    [
        ([[np.nan], [np.inf]], [0, 1], None, "infinity, first in row 1"),
        (sp.csr_array([[np.nan], [1]]), [0, 1], None, "NaN"),
        ([[0], [1]], [0, 1e200], None, "y holds values too large"),
        ([[0], [1]], [0, 1], [1, 1e200], "sample_weight holds values too large"),
    ],
)
def test_bad_input_is_refused_and_leaves_the_model_alone(X, y, weights, message):
    model = DecisionTreeRegressor().fit([[0, 0], [1, 1]], [3, 4])
    with pytest.raises(ValueError, match=message):
        model.fit(X, y, weights)
    assert model.predict([[1, 1]]).tolist() == [4]


def test_a_tree_10_000_levels_deep_fits_predicts_prints_pickles_and_saves(tmp_path):
    X, y = np.arange(10_001.0)[:, None], np.arange(10_001) % 2
    model = DecisionTreeClassifier().fit(X, y)
    model.save(tmp_path / "deep")
    assert model.get_depth() == 10_000
    for loaded in model, fastml.load(tmp_path / "deep"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(loaded.predict(X[::37]), y[::37])
    text = export_text(model, max_depth=None)
    assert (text.count("class: "), text.count("[10000] ")) == (10_001, 2)
    assert len(text) < 10**7
    assert "truncated branch of depth 9990" in export_text(model)


@pytest.mark.parametrize("sign", [-1, 1])
def test_a_prefetching_scan_finds_the_split(sign):
    x = np.random.default_rng(0).permutation(np.arange(1.0, 300_001)) * sign
    x[::1000] = np.nan
    tree = DecisionTreeClassifier().fit(x[:, None], ~(np.abs(x) <= 123_456)).tree_
    assert (tree.node_count, tree.threshold[0], tree.missing_go_to_left[0]) == (3, sign * 123_456.5, sign < 0)
