import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_classification, make_friedman1
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import fastml
from fastml import AdaBoostClassifier, BaggingClassifier, BaggingRegressor, DecisionTreeClassifier
from tests.auto.corpus import corpus

X, Y = make_classification(1600, 8, n_informative=5, n_classes=3, random_state=0)


class Recorder:
    """A regressor that remembers its rows, and predicts their mean."""

    def fit(self, X, y):
        self.X, self.y = X, y

    def predict(self, X):
        return np.full(X.shape[0], self.y.mean())


@pytest.mark.parametrize("params", [{}, {"max_features": 0.8}, {"max_samples": 0.5, "bootstrap": False}])
def test_it_scores_as_scikit_learns_does(params):
    ours, theirs = (
        kind(n_estimators=40, random_state=0, **params).fit(X[:600], Y[:600]).score(X[600:], Y[600:])
        for kind in (BaggingClassifier, ensemble.BaggingClassifier)
    )
    assert ours == pytest.approx(theirs, abs=0.03)
    assert ours > DecisionTreeClassifier().fit(X[:600], Y[:600]).score(X[600:], Y[600:]) + 0.03


@pytest.mark.parametrize(
    ("kind", "X", "y"), [(BaggingClassifier, X, Y), (BaggingRegressor, *make_friedman1(1600, random_state=0))]
)
def test_the_out_of_bag_score_estimates_the_test_score(kind, X, y, tmp_path):
    kind(n_estimators=40, max_features=7, oob_score=True).fit(X[:600], y[:600]).save(tmp_path / "model")
    model = fastml.load(tmp_path / "model")
    assert model.oob_score_ == pytest.approx(model.score(X[600:], y[600:]), abs=0.05)


def test_members_get_their_own_rows_and_columns_and_only_others_are_out_of_bag():
    rows, weights = sp.csr_array(np.arange(1.0, 301).reshape(60, 5)), np.repeat([0, 1, 5], 20)
    model = BaggingRegressor(Recorder(), 200, max_samples=30, max_features=2, oob_score=True)
    model.fit(rows, np.arange(60), weights)
    for member, columns in zip(model.estimators_, model.estimators_features_, strict=True):
        assert_array_equal(member.X.toarray(), rows.toarray()[member.y.astype(int)][:, columns])
    drawn = np.array([member.y for member in model.estimators_])
    assert_allclose(np.bincount(drawn.astype(int).ravel() // 20) / drawn.size, [0, 1 / 6, 5 / 6], atol=0.02)
    assert_allclose(model.oob_prediction_, [drawn[(drawn != row).all(axis=1)].mean() for row in range(60)])
    assert_allclose(model.predict(rows), drawn.mean())


@pytest.mark.parametrize("estimator", [fastml.GaussianNB(), fastml.LinearSVC(), None])
def test_samples_may_lack_classes(estimator):
    rows, y = np.array([[0.0], [0.1], [0.2], [0.3], [5], [9]]), list("aaaabc")
    probabilities = BaggingClassifier(estimator, 20, max_samples=3).fit(rows, y).predict_proba(rows)
    assert_allclose(probabilities.sum(axis=1), 1)
    assert probabilities[0].argmax() == 0
    assert probabilities[5, 2] > 0


@pytest.mark.parametrize("kind", [BaggingClassifier, AdaBoostClassifier])
def test_members_may_take_texts_or_frames(kind, tmp_path):
    texts, labels = corpus(200)
    kind(fastml.TextClassifier(), n_estimators=2).fit(texts[:100], labels[:100]).save(tmp_path / "model")
    assert fastml.load(tmp_path / "model").score(texts[100:], labels[100:]) > 0.8
    frame = pd.DataFrame({"kind": labels, "size": 1.0}, index=np.arange(200)[::-1])
    pipeline = make_pipeline(make_column_transformer((OneHotEncoder(), ["kind"])), RidgeClassifier())
    for estimator in pipeline, fastml.CategoricalNB(), fastml.OneRClassifier():
        assert kind(estimator, n_estimators=2).fit(frame, labels).score(frame, labels) == 1


@pytest.mark.parametrize(
    ("model", "weights", "message"),
    [
        (BaggingClassifier(fastml.Ridge()), None, "Use a classifier"),
        (BaggingRegressor(DecisionTreeClassifier()), None, "cannot be a member"),
        (BaggingClassifier(bootstrap=False), np.arange(50), "needs bootstrap=True"),
        (BaggingClassifier(bootstrap=False, oob_score=True), None, "No row was left out"),
    ],
)
def test_mistakes_are_named(model, weights, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X[:50], Y[:50], weights).predict(X[:50])


@pytest.mark.parametrize("kind", [BaggingClassifier, fastml.RandomForestClassifier])
def test_rows_without_weight_add_no_draws(kind):
    model = kind(n_estimators=30, oob_score=True).fit(X, Y, np.arange(len(Y)) < 100)
    assert model.estimators_[0].tree_.weighted_n_node_samples[0] == 100


def test_rows_without_weight_do_not_count_in_fractions():
    weighed, alone = (
        DecisionTreeClassifier(min_samples_leaf=0.1).fit(X[:n], Y[:n], np.arange(n) < 100) for n in (1600, 100)
    )
    assert weighed.get_n_leaves() == alone.get_n_leaves() > 2


def test_a_heavy_class_keeps_its_weight_in_the_out_of_bag_score():
    y = np.arange(len(Y)) % 10 == 0  # Noise, so nine in ten is the best that can be done.
    with pytest.warns(UserWarning, match="leaves out"):
        model = fastml.RandomForestClassifier(50, class_weight="balanced", oob_score=True).fit(X, y)
    assert model.oob_score_ < 0.91
