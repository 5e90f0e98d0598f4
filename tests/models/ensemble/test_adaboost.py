import numpy as np
import pytest
import sklearn.ensemble
import sklearn.tree
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_breast_cancer

import fastml
from fastml import AdaBoostClassifier, DecisionTreeClassifier
from tests.models.linear.problems import in_classes, unscaled_table, wide_rows
from tests.models.trees.naive import awkward_table

X, NUMBERS = unscaled_table(300)
X = X.astype(np.float32)


class Unweighted:
    """A stump that takes no weights."""

    def fit(self, X, y):
        self.rows, self.tree = X, DecisionTreeClassifier(max_depth=1).fit(X, y)

    def predict(self, X):
        return self.tree.predict(X)


class TreeSubclass(DecisionTreeClassifier):
    """A subclass is fitted as any other estimator is."""


@pytest.mark.parametrize("estimator", [None, Unweighted()], ids=["weighted", "drawn"])
def test_the_training_error_stays_under_the_product_of_the_normalisers(estimator):
    signs = 2 * in_classes(NUMBERS, 2) - 1
    model = AdaBoostClassifier(estimator, n_estimators=40).fit(X, signs)
    proportions, bound = np.full(len(X), 1 / len(X)), 1.0
    rounds = model.estimators_, model.estimator_weights_, model.staged_predict(X)
    for member, weight, predicted in zip(*rounds, strict=True):
        error = proportions @ (member.predict(X) != signs)
        alpha = np.log((1 - error) / error) / 2
        assert weight == pytest.approx(2 * alpha)
        proportions = proportions * np.exp(-alpha * signs * member.predict(X))
        bound, proportions = bound * proportions.sum(), proportions / proportions.sum()
        assert np.mean(predicted != signs) <= bound
    assert len(model.estimators_) == 40
    assert bound < 0.5
    assert_array_equal(model.predict(X), predicted)


@pytest.mark.parametrize(("n_classes", "learning_rate"), [(2, 1.0), (4, 0.5)])
def test_it_is_scikit_learns_model(n_classes, learning_rate):
    y, weights = in_classes(NUMBERS, n_classes), np.random.default_rng(0).uniform(1, 2, len(X))
    ours, theirs = (
        library.AdaBoostClassifier(n_estimators=15, learning_rate=learning_rate).fit(X, y, weights)
        for library in (fastml, sklearn.ensemble)
    )
    for name in "estimator_weights_", "estimator_errors_", "feature_importances_":
        assert_allclose(getattr(ours, name), getattr(theirs, name))
    for method in "decision_function", "predict_proba", "predict":
        assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-12)


def test_sharing_the_binned_matrix_changes_nothing():
    table, y = awkward_table(1)
    y, weights = np.array(list("abc"))[in_classes(y, 3)], np.arange(len(y)) % 4
    params = {"max_depth": 2, "max_features": 4, "class_weight": {"a": 0, "b": 1, "c": 2}}
    shared, plain = (
        AdaBoostClassifier(kind(**params), n_estimators=3).fit(table, y, weights)
        for kind in (DecisionTreeClassifier, TreeSubclass)
    )
    assert_allclose(shared.decision_function(table), plain.decision_function(table))


def test_an_estimator_without_sample_weight_gets_a_weighted_resample():
    table, y = np.arange(1000.0)[:, None], np.arange(1000) >= 100
    [member] = AdaBoostClassifier(Unweighted(), n_estimators=1).fit(table, y, np.where(y, 1, 9)).estimators_
    assert np.mean(member.rows < 100) == pytest.approx(0.5, abs=0.05)
    [member] = AdaBoostClassifier(Unweighted(), n_estimators=1).fit(table, y, np.where(y, 1, 1e-9)).estimators_
    assert np.sum(member.rows < 100) == 1


@pytest.mark.parametrize("estimator", [fastml.LogisticRegression(), fastml.KNeighborsClassifier()], ids=repr)
def test_other_estimators_are_boosted_and_saved(estimator, tmp_path):
    rows, y = wide_rows(200, 400, n_classes=3)
    model = AdaBoostClassifier(estimator, n_estimators=4).fit(rows, y)
    votes = sum(
        weight * np.eye(3)[own.predict(rows)]
        for own, weight in zip(model.estimators_, model.estimator_weights_, strict=True)
    )
    assert len(model.estimators_) > 1
    assert_array_equal(model.predict(rows), votes.argmax(axis=1))
    assert not hasattr(estimator, "classes_")
    assert not hasattr(model, "feature_importances_")
    model.save(tmp_path / "model")
    assert_array_equal(fastml.load(tmp_path / "model").decision_function(rows), model.decision_function(rows))


def test_a_perfect_member_ends_boosting_with_the_largest_weight():
    table, y = [[0, 0], [0, 1], [1, 1], [1, 1]], [0, 0, 1, 1]
    estimator = DecisionTreeClassifier(max_depth=1, max_features=1)
    models = [AdaBoostClassifier(estimator, random_state=seed).fit(table, y) for seed in range(8)]
    assert max(len(model.estimators_) for model in models) > 1
    assert all(model.estimator_errors_[-1] == 0 and model.predict(table).tolist() == y for model in models)


def test_a_late_perfect_member_does_not_outvote_the_others():
    X, y = load_breast_cancer(return_X_y=True)
    models = [
        AdaBoostClassifier(DecisionTreeClassifier(max_depth=5), random_state=seed).fit(X[:400], y[:400])
        for seed in range(8)
    ]
    late = [model for model in models if model.estimator_errors_[-1] == 0 and len(model.estimators_) > 5]
    assert late
    assert all(model.estimator_weights_[-1] < model.estimator_weights_[:-1].sum() for model in late)


def test_a_huge_learning_rate_stays_finite():
    model = AdaBoostClassifier(learning_rate=1e4).fit(X, in_classes(NUMBERS, 3))
    assert np.isfinite(model.predict_proba(X)).all()


@pytest.mark.parametrize(
    ("estimator", "table", "message"),
    [
        (None, [[0, 0], [0, 1], [1, 0], [1, 1]], "no better than chance"),
        (fastml.DecisionTreeRegressor(), [[0]] * 4, "Use a classifier"),
        (fastml.LogisticRegression(), [[np.nan]] * 4, "NaN"),
        (DecisionTreeClassifier(max_depth=0), [[0]] * 4, "max_depth"),
        (DecisionTreeClassifier, [[0]] * 4, "an estimator with fit and predict"),
    ],
)
def test_what_cannot_be_boosted_is_refused(estimator, table, message):
    with pytest.raises(ValueError, match=message):
        AdaBoostClassifier(estimator).fit(table, [0, 1, 1, 0])
