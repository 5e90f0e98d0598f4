import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.dummy import DummyClassifier

import fastml
from fastml import MajorityClassifier, RoteClassifier

ADDRESSES = ["ann@a.com", "bob@b.org", "cy@c.org", "di@d.org", "ed@e.com"]
LABELS = ["spam", "ham", "ham", "ham", "spam"]


@pytest.mark.parametrize("X", [ADDRESSES, sp.csr_array((5, 9)), pd.DataFrame({"a": ADDRESSES}), {"a": ADDRESSES}])
@pytest.mark.parametrize("weights", [None, [9, 1, 1, 1, 0]])
def test_majority_agrees_with_scikit_learn(X, weights):
    model, twin = MajorityClassifier().fit(X, LABELS, weights), DummyClassifier().fit(ADDRESSES, LABELS, weights)
    assert_array_equal(model.predict(X), twin.predict(ADDRESSES))
    assert_allclose(model.predict_proba(X), twin.predict_proba(ADDRESSES))


def test_rote_recalls_what_it_saw_and_guesses_the_rest():
    model = RoteClassifier().fit([*ADDRESSES, None], [*LABELS, "spam"], [1, 1, 2, 1, 1, 1])
    assert model.predict([*ADDRESSES, "new@a.com", np.nan]).tolist() == [*LABELS, "ham", "spam"]
    assert_allclose(model.predict_proba(["ann@a.com", "new@a.com"]), [[0, 1], [4 / 7, 3 / 7]], atol=1e-9)


def test_an_abstraction_lets_inputs_share_a_prediction():
    model = RoteClassifier(lambda address: address[-3:]).fit(ADDRESSES, LABELS)
    assert model.predict(["x@y.com", "z@w.com", "x@y.org"]).tolist() == ["spam", "spam", "ham"]


def test_with_a_constant_abstraction_rote_is_majority():
    model, majority = RoteClassifier(lambda _: 0).fit(ADDRESSES, LABELS), MajorityClassifier().fit(ADDRESSES, LABELS)
    assert_allclose(model.predict_proba(ADDRESSES), majority.predict_proba(ADDRESSES))


@pytest.mark.parametrize("common", ["a", "z"])
def test_a_tie_goes_to_the_more_frequent_class(common):
    assert RoteClassifier().fit(["x", "x", "y"], [common, "m", common]).predict(["x"]).tolist() == [common]


@pytest.mark.parametrize("layout", [np.asarray, pd.DataFrame, sp.csr_array, np.ndarray.tolist])
def test_rote_on_rows_is_a_dict_of_counts(layout, tmp_path):
    rng = np.random.default_rng(0)
    X, y = rng.integers(3, size=(200, 4)), rng.integers(3, size=200)
    RoteClassifier().fit(layout(X[:100]), y[:100]).save(tmp_path / "model")
    for row, shares in zip(X, fastml.load(tmp_path / "model").predict_proba(layout(X)), strict=True):
        same = y[:100][(X[:100] == row).all(axis=1)]
        labels = same if len(same) else y[:100]
        assert_allclose(shares, np.bincount(labels, minlength=3) / len(labels), atol=1e-9)


def test_rote_refuses_another_kind_of_input():
    with pytest.raises(ValueError, match="fitted on a table, but X is a sparse matrix"):
        RoteClassifier().fit(np.eye(2), [0, 1]).predict(sp.eye_array(2))


def test_a_function_is_refused_at_save(tmp_path):
    with pytest.raises(ValueError, match="abstraction"):
        RoteClassifier(len).fit(ADDRESSES, LABELS).save(tmp_path / "model")


def test_the_abstraction_gets_values_as_they_are_and_its_errors_show():
    assert RoteClassifier(float.is_integer).fit([1.0, 2.5, 3.5], [1, 0, 0]).predict([7.0]).tolist() == [1]
    assert RoteClassifier(len).fit([["a"], ["b", "c"], ["d", "e"]], [1, 0, 0]).predict([["z"]]).tolist() == [1]
    with pytest.raises(TypeError, match=r"^'int' object is not subscriptable"):
        RoteClassifier(lambda x: x[-3:]).fit([12345, 2], [0, 1])
