import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.ensemble
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import r2_score

import fastml
from fastml import DecisionTreeRegressor, RandomForestClassifier, RandomForestRegressor
from fastml.models.ensemble.sampling import bootstrap_counts, member_seeds
from tests.auto.corpus import corpus
from tests.models.linear.problems import in_classes, unscaled_table, wide_rows
from tests.models.trees import naive


def samples_of(forest, weights):
    seeds = member_seeds(forest.random_state, forest.n_estimators)
    return np.array([bootstrap_counts(weights, len(weights), np.random.default_rng(seed)) for seed in seeds])


def test_it_is_the_mean_of_trees_on_bootstrap_samples_and_scores_rows_by_the_others():
    X, y = naive.awkward_table(0)
    forest = RandomForestRegressor(25, max_depth=3, oob_score=True).fit(X, y)
    counts, trees = samples_of(forest, np.ones(len(y))), forest.estimators_
    predictions = np.array([tree.predict(X) for tree in trees])
    for own, predicted in zip(counts, predictions, strict=True):
        assert_allclose(DecisionTreeRegressor(max_depth=3).fit(X, y, own).predict(X)[own > 0], predicted[own > 0])
    assert_allclose(forest.predict(X), predictions.mean(axis=0))
    assert_array_equal(forest.apply(X).T, [tree.apply(X) for tree in trees])
    assert_allclose(forest.feature_importances_, np.mean([tree.feature_importances_ for tree in trees], axis=0))
    assert_allclose(forest.oob_prediction_, np.average(predictions, 0, counts == 0))
    assert forest.oob_score_ == pytest.approx(r2_score(y, forest.oob_prediction_))


@pytest.mark.parametrize("max_features", [1, "sqrt", "log2", 0.3])
def test_each_split_is_its_features_best_and_trees_grow_until_pure(max_features):
    X, y = wide_rows(150, 1500, n_classes=4)
    [tree] = RandomForestClassifier(1, max_features=max_features, bootstrap=False).fit(X, y).estimators_
    assert tree.score(X, y) == 1
    table = X.toarray()
    for node, rows in enumerate(naive.rows_by_node(tree.tree_, table, np.arange(150))):
        if (feature := tree.tree_.feature[node]) >= 0:
            best = naive.best_gain(table[:, [feature]], rows, lambda own: naive.cost("gini", y[own], np.ones(len(own))))
            assert tree.tree_.gain[node] == pytest.approx(best)


@pytest.mark.parametrize(("n_columns", "max_features"), [(10, 3), (400, 120)], ids=["listed", "hashed"])
def test_a_feature_is_tried_as_often_as_max_features_says(n_columns, max_features):
    X, y = np.zeros((40, n_columns)), np.arange(40) < 8
    X[np.arange(n_columns) % 40, np.arange(n_columns)] = 1
    X[:, 7] = y
    forest = RandomForestClassifier(400, max_features=max_features, max_depth=1, bootstrap=False, n_jobs=1).fit(X, y)
    assert forest.feature_importances_[7] == pytest.approx(0.3, abs=0.07)


def test_if_the_sampled_features_are_constant_any_that_varies_is_as_likely():
    X = np.ones((12, 60))
    X[:, :4] = 0
    X[0, 0] = X[5, 1] = X[:6, 2] = X[3:, 3] = 1
    forest = RandomForestClassifier(400, max_features=1, max_depth=1, bootstrap=False, n_jobs=1).fit(X, X[:, 2])
    assert_allclose(forest.feature_importances_[:4], 0.25, atol=0.07)


def test_it_is_as_accurate_as_scikit_learns_on_texts():
    texts, labels = corpus(1200, n_classes=5)
    X = fastml.TextVectorizer().fit_transform(texts)
    ours, theirs = (
        library.RandomForestClassifier(40, random_state=0, oob_score=True).fit(X[:500], labels[:500])
        for library in (fastml, sklearn.ensemble)
    )
    assert ours.score(X[500:], labels[500:]) == pytest.approx(theirs.score(X[500:], labels[500:]), abs=0.05)
    assert ours.oob_score_ == np.mean(ours.classes_[ours.oob_decision_function_.argmax(axis=1)] == labels[:500])
    sizes = (np.mean([tree.get_n_leaves() for tree in forest.estimators_]) for forest in (ours, theirs))
    assert np.divide(*sizes) == pytest.approx(1, abs=0.1)


def test_columns_of_zeros_do_not_count_towards_max_features():
    X, y = wide_rows(200, 400)
    wide = sp.hstack([X, sp.csr_array((200, 2**20))], format="csr")
    assert_array_equal(*(RandomForestClassifier(3).fit(rows, y).apply(rows) for rows in (X, wide)))


def test_rows_are_drawn_by_weight_and_max_samples_counts_draws():
    X, y = np.zeros((100, 1)), np.repeat([0, 1, 2], [80, 10, 10])
    forest = RandomForestClassifier(60, class_weight="balanced", max_samples=0.5).fit(X, y, y < 2)
    assert_allclose(forest.predict_proba(X[:1]), [[0.5, 0.5, 0]], atol=0.04)
    assert {tree.tree_.weighted_n_node_samples[0] for tree in forest.estimators_} == {45}


def test_rows_that_every_tree_saw_are_not_scored(tmp_path):
    X, y = unscaled_table(100)
    with pytest.warns(UserWarning, match="leaves out .* rows"):
        forest = RandomForestClassifier(2, oob_score=True).fit(X, in_classes(y, 2))
    assert_array_equal(np.isnan(forest.oob_decision_function_[:, 0]), samples_of(forest, np.ones(100)).all(axis=0))
    forest.save(tmp_path / "forest")
    assert fastml.load(tmp_path / "forest").oob_score_ == forest.oob_score_ > 0.5
    with pytest.raises(ValueError, match="No row was left out"):
        forest.fit([[1]], [1])
    assert forest.n_features_in_ == 6
    assert not hasattr(forest.set_params(oob_score=False).fit([[1]], [1]), "oob_score_")


@pytest.mark.parametrize("params", [{"oob_score": True}, {"max_samples": 5}])
def test_what_needs_a_sample_needs_bootstrap(params):
    with pytest.raises(ValueError, match="need bootstrap=True"):
        RandomForestRegressor(bootstrap=False, **params).fit([[0], [1]], [0, 1])


@pytest.mark.parametrize(("share", "n_draws"), [(0.25, 2), (0.39, 3), (0.01, 1)])
def test_a_fraction_of_the_rows_is_rounded_down_as_in_scikit_learn(share, n_draws):
    forest = fastml.RandomForestRegressor(1, max_samples=share).fit(np.eye(10), np.arange(10))
    assert forest.estimators_[0].tree_.weighted_n_node_samples[0] == n_draws
