import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.sparse import csr_array

from fastml.core.labels import LabelEncoder, as_labels

SETS, TABLE = [[2, 0], [], [1], [0, 1, 2]], [[1, 0, 1], [0, 0, 0], [0, 1, 0], [1, 1, 1]]
FORMS = {
    "lists": SETS,
    "repeats": [labels * 2 for labels in SETS],
    "sets": list(map(set, SETS)),
    "tuples": tuple(map(tuple, SETS)),
    "arrays": [np.array(labels, int) for labels in SETS],
    "pandas": pd.Series(SETS, index=[9, 8, 7, 6]),
    "polars": pl.Series(SETS),
    "arrow": pa.chunked_array([SETS[:1], SETS[1:]]),
    "table of lists": TABLE,
    "table": np.array(TABLE, bool),
    "sparse table": csr_array(np.array(TABLE)),
}


def as_sets(labels):
    return [{labels.names[code] for code in labels.between(row, row + 1).codes} for row in range(labels.n_rows)]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_sets(form):
    labels = as_labels(FORMS[form], 4)
    assert (as_sets(labels), len(labels.codes)) == (list(map(set, SETS)), 6)


def test_a_frame_of_indicators_gives_its_names():
    assert as_sets(as_labels(pd.DataFrame({"tea": [1, 0], "jam": [1, 1]}), 2)) == [{"tea", "jam"}, {"jam"}]


def test_single_labels_have_no_offsets():
    labels = as_labels(["b", "a", "b"], 3)
    assert (labels.names, labels.codes.tolist(), labels.offsets) == (["a", "b"], [1, 0, 1], None)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([["a"], None], "None in row 1"),
        ([["a"], "b"], "Make each row a list"),
        ([["a"], [1]], "mixes strings and numbers"),
        ([["a"], [None]], "missing"),
        ([["a"]], "y has 1 values"),
        (np.array([[2, 0], [0, 1]]), "only 0 and 1"),
        (np.array([["a", "b"], ["c", "d"]]), "only 0 and 1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_label_sets_are_refused(y, message):
    with pytest.raises(ValueError, match=message):
        as_labels(y, 2)


def test_the_encoder_numbers_labels_in_order_of_first_appearance_across_batches():
    encoder = LabelEncoder()
    batches = [encoder.encode(names) for names in (["b", "a", "b"], [], ["c", "a"])]
    assert [codes.tolist() for codes in batches] == [[0, 1, 0], [], [2, 1]]
    assert {codes.dtype for codes in batches} == {np.dtype(np.int32)}
    assert (encoder.names, len(encoder)) == (["b", "a", "c"], 3)
