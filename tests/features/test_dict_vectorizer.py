import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn import feature_extraction

import fastml
from fastml import DictVectorizer

WORDS = st.sampled_from(["a", "b", "é"])
VALUES = st.integers(-3, 3) | st.floats(-8, 8, width=32) | st.booleans() | WORDS | st.lists(WORDS, min_size=1)
ROWS = st.lists(st.dictionaries(st.sampled_from(["x", "y", "x=a"]), VALUES, max_size=2), min_size=1).filter(any)


@pytest.mark.parametrize("params", [{}, {"sort": False, "separator": ": ", "dtype": np.float32}], ids=str)
@settings(derandomize=True, deadline=None, max_examples=40)
@given(train=ROWS, test=ROWS)
def test_matches_scikit_learn(params, train, test):
    ours, theirs = DictVectorizer(**params), feature_extraction.DictVectorizer(**params)
    assert_array_equal(ours.fit_transform(iter(train)).toarray(), theirs.fit_transform(train).toarray(), strict=True)
    assert_array_equal(ours.transform(test).toarray(), theirs.transform(test).toarray(), strict=True)
    assert ours.vocabulary_ == theirs.vocabulary_
    assert_array_equal(ours.get_feature_names_out(), theirs.get_feature_names_out(), strict=True)


def test_named_features_score_as_worked_by_hand():
    features = {"length": 13, "contains(@)": 1, "endsWith(.com)": 1, "endsWith(.org)": 0}
    assert DictVectorizer(sort=False).fit_transform([features]) @ [-0.4, 5, 4, 1] == pytest.approx([3.8])


def test_none_and_unseen_names_add_nothing_after_saving_too(tmp_path):
    DictVectorizer(sparse=False).fit([{"size": 2, "colour": "red", "age": None}]).save(tmp_path / "model")
    rows = [{"size": None, "colour": "blue"}, {}, {"colour": "red", "age": 9, "size": np.float32(3)}]
    assert fastml.load(tmp_path / "model").transform(rows).tolist() == [[0, 0], [0, 0], [1, 3]]


def test_one_dict_is_one_row():
    assert DictVectorizer(sparse=False).fit_transform({"a": 1, "b": 2}).tolist() == [[1, 2]]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], "no features"),
        (None, "list of dicts"),
        ([{"a": 1}, "text"], "dict of features in row 1, but got str"),
        ([{"a": {"b": 1}}], "'a' in row 0 must be a number"),
        ([{"a": [1, 2]}], "'a' in row 0 must be a number"),
        ([{"a": 1, 2: 1}], "sort=False"),
    ],
)
def test_bad_rows_are_refused(rows, message):
    with pytest.raises(ValueError, match=message):
        DictVectorizer().fit(rows)
