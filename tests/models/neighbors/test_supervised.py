import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neighbors

import fastml

RNG = np.random.default_rng(0)
X, QUERIES, CODES = RNG.normal(size=(200, 5)), RNG.normal(size=(50, 5)), RNG.integers(4, size=200)
WEIGHTS = ["uniform", "distance", lambda distances: np.exp(-distances)]


@pytest.mark.parametrize("weights", WEIGHTS)
def test_probabilities_match_scikit_learn_and_agree_with_predict(weights):
    queries = np.vstack([QUERIES, X[:5]])
    model = fastml.KNeighborsClassifier(6, weights=weights).fit(X, CODES)
    peer = neighbors.KNeighborsClassifier(6, weights=weights).fit(X, CODES)
    probabilities = model.predict_proba(queries)
    assert_allclose(probabilities, peer.predict_proba(queries), atol=1e-8)
    assert_allclose(probabilities.sum(axis=1), 1, rtol=1e-14)
    assert_array_equal(probabilities.argmax(axis=1), model.predict(queries))


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("y", [X[:, 0] + CODES, X[:, :1], X[:, :3] ** 2])
def test_means_match_scikit_learn(weights, y):
    ours, theirs = (
        kind(weights=weights).fit(X, y) for kind in (fastml.KNeighborsRegressor, neighbors.KNeighborsRegressor)
    )
    assert_allclose(ours.predict(QUERIES), theirs.predict(QUERIES), strict=True)


@pytest.mark.parametrize("names", ["abc", "bac", "cba", "cab"])
def test_the_nearer_neighbour_wins_a_tie_whatever_the_classes_are_called(names):
    alone, nearer, farther = names
    model = fastml.KNeighborsClassifier(5).fit([[1], [2], [3], [4], [5]], [alone, nearer, farther, farther, nearer])
    assert model.predict([[0]]).tolist() == [nearer]
    assert model.classes_[model.predict_proba([[0]]).argmax()] == nearer


@pytest.mark.parametrize("weights", [np.zeros_like, np.negative, lambda distances: distances[0]])
def test_useless_weights_are_refused(weights):
    with pytest.raises(ValueError, match="The weights must be"):
        fastml.KNeighborsRegressor(weights=weights).fit(X, CODES).predict(QUERIES)


def test_a_file_with_a_stray_class_is_refused(tmp_path):
    model = fastml.KNeighborsClassifier().fit(X, CODES)
    model.classes_ = model.classes_[:2]
    model.save(tmp_path / "model")
    with pytest.raises(fastml.ModelFileError, match="not listed"):
        fastml.load(tmp_path / "model")
