import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from sklearn.utils.class_weight import compute_sample_weight

from fastml.core.errors import DataConversionWarning
from fastml.core.targets import (
    apply_class_weight,
    check_labels,
    check_numbers,
    check_two_classes,
    check_weights,
    encode_labels,
    look_up_codes,
)

COLUMNS = [list, tuple, np.array, pd.Series, pd.Categorical, pl.Series, pa.array, lambda y: pa.chunked_array([y])]


@pytest.mark.parametrize("column", COLUMNS)
@pytest.mark.parametrize("labels", [["NA", "007", "1.0", "007"], [3, -1, 3, 2**60], [True, False, True, True]])
def test_labels_keep_their_spelling_and_type(column, labels):
    classes, codes = encode_labels(check_labels(column(labels), 4))
    assert repr(classes.tolist()) == repr(sorted(set(labels)))
    assert classes[codes].tolist() == labels


@pytest.mark.parametrize("column", COLUMNS)
@pytest.mark.parametrize("labels", [["a", None], [1, None]])
def test_missing_label_is_named_by_its_row(column, labels):
    with pytest.raises(ValueError, match=r"missing.* in row 1"):
        check_labels(column(labels), 2)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (None, "requires y"),
        ("ab", "1d array"),
        ([[1, 2], [3, 4]], "1d array"),
        (["a"], "2 rows, but y has 1"),
        ([1, "1"], "mixes strings and numbers"),
        ([0.5, 1], "continuous"),
        ([{}, {}], "row 0 of y is a dict"),
        ([1j, 2j], "Unknown label type"),
    ],
)
def test_bad_labels(y, message):
    with pytest.raises(ValueError, match=message):
        check_labels(y, 2)


def test_column_vector_is_flattened_with_a_warning_at_the_callers_line():
    with pytest.warns(DataConversionWarning) as caught:
        assert check_labels([[1], [2]], 2).tolist() == [1, 2]
    assert caught[0].filename == __file__


def test_unknown_labels_get_no_code():
    assert look_up_codes(np.array(["a", "b"], object), np.array(["b", "c", "a"])).tolist() == [1, -1, 0]


def test_one_class_is_named():
    with pytest.raises(ValueError, match="only one class, 'spam'"):
        check_two_classes(np.array(["spam"]))


def test_numbers_and_weights_become_float64():
    assert repr(check_numbers(pa.array([1, 2]), 2)) == "array([1., 2.])"
    assert check_numbers([[1, 2], [3, 4]], 2, multi_output=True).shape == (2, 2)
    assert [check_weights(weights, 2).tolist() for weights in (None, 3, pl.Series([0, 2]))] == [[1, 1], [3, 3], [0, 2]]


@pytest.mark.parametrize(
    ("check", "values", "message"),
    [
        (check_numbers, [1, np.nan], "y contains NaN"),
        (check_numbers, ["a", "b"], "y must hold real numbers"),
        (check_weights, [1, np.inf], "sample_weight contains NaN or infinity"),
        (check_weights, [1, -1], "negative in row 1"),
        (check_weights, [0, 0], "zero in every row"),
        (check_weights, [1, 1, 1], r"2 rows, but sample_weight has the shape \(3,\)"),
    ],
)
def test_bad_numbers_and_weights(check, values, message):
    with pytest.raises(ValueError, match=message):
        check(values, 2)


LABELS = np.array(list("aabac"))


@pytest.mark.parametrize("class_weight", [None, "balanced", {"b": 3}, {"a": 1, "b": 2, "c": 0, "rare": 9}])
def test_class_weights_match_scikit_learn(class_weight):
    weights = apply_class_weight(class_weight, *encode_labels(LABELS), np.full(5, 2.0))
    assert_allclose(weights, 2 * compute_sample_weight(class_weight, LABELS))


@pytest.mark.parametrize(("class_weight", "message"), [({"B": 2}, "names 'B'"), (dict.fromkeys("abc", 0), "zero")])
def test_bad_class_weights(class_weight, message):
    with pytest.raises(ValueError, match=message):
        apply_class_weight(class_weight, *encode_labels(LABELS), np.ones(5))
