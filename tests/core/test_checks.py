import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from fastml.core.checks import check_rows, column_names
from fastml.core.rows import BLOCK_ENTRIES, Csr
from tests.core.naive import random_table, table_of

TABLE = random_table(6, 4)
COLUMNS = dict(zip("abcd", TABLE.T, strict=True))


def raw(data, indices, indptr, shape=(2, 3), kind=sp.csr_matrix, index_type=np.int32):
    """A compressed matrix that SciPy has had no chance to check or tidy."""
    matrix = kind(shape)
    matrix.data, matrix.indices = np.array(data, float), np.array(indices, index_type)
    matrix.indptr = np.array(indptr, index_type)
    return matrix


@pytest.mark.parametrize("container", ["matrix", "array"])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "dia", "lil", "dok"])
def test_every_sparse_format_stays_sparse(layout, container):
    rows = check_rows(getattr(sp, f"{layout}_{container}")(TABLE))
    assert isinstance(rows, Csr)
    assert_array_equal(table_of(rows), TABLE)


@pytest.mark.parametrize(
    "X",
    [
        TABLE.tolist(),
        np.asfortranarray(TABLE),
        np.repeat(TABLE, 2, axis=1)[:, ::2],
        TABLE.astype(">f8"),
        TABLE.astype(object),
        np.ma.array(TABLE),
        sp.csr_matrix(TABLE).todense(),
        pd.DataFrame(COLUMNS),
        pl.DataFrame(COLUMNS),
        pa.table(COLUMNS),
    ],
    ids=["lists", "fortran", "strided", "big-endian", "objects", "masked", "matrix", "pandas", "polars", "arrow"],
)
def test_every_kind_of_table(X):
    assert_array_equal(table_of(check_rows(X)), TABLE, strict=True)


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(("given_type", "kept_type"), [("f4", "f4"), ("f8", "f8"), ("i4", "f8"), ("?", "f8")])
def test_float32_stays_and_the_rest_becomes_float64(layout, given_type, kept_type):
    assert_array_equal(
        table_of(check_rows(layout(np.eye(3, dtype=given_type)))), np.eye(3, dtype=kept_type), strict=True
    )


def test_ordinary_input_is_neither_copied_nor_locked():
    matrix = sp.csr_array(TABLE)
    rows = check_rows(matrix)
    for view, own in [(rows.data, matrix.data), (rows.indices, matrix.indices), (check_rows(TABLE).data, TABLE)]:
        assert np.shares_memory(view, own)
        assert own.flags.writeable


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
def test_memory_mapped_read_only_arrays(tmp_path, index_type):
    matrix = sp.csr_array(TABLE)
    for name, dtype in [("data", float), ("indices", index_type), ("indptr", index_type)]:
        np.save(tmp_path / name, getattr(matrix, name).astype(dtype))
        setattr(matrix, name, np.load(tmp_path / f"{name}.npy", mmap_mode="r"))
    assert_array_equal(table_of(check_rows(matrix)), TABLE)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.lists(st.tuples(st.sampled_from([0, 1, 63, 64, 129]), st.integers(-3, 3))), min_size=1))
def test_duplicate_entries_are_summed_without_changing_the_input(entries):
    expected = np.zeros((len(entries), 130))
    for i, row in enumerate(entries):
        for column, value in row:
            expected[i, column] += value
    indices, data = ([entry[part] for row in entries for entry in row] for part in (0, 1))
    indptr = np.cumsum([0, *map(len, entries)]).tolist()
    matrix = raw(data, indices, indptr, expected.shape)
    assert_array_equal(table_of(check_rows(matrix)), expected)
    assert (matrix.data.tolist(), matrix.indices.tolist(), matrix.indptr.tolist()) == (data, indices, indptr)


def test_storage_past_the_last_row_is_ignored():
    assert_array_equal(table_of(check_rows(raw([1, 2, np.nan], [0, 1, 99], [0, 1, 2]))), np.eye(2, 3) * [1, 2, 0])


@pytest.mark.parametrize("n_threads", [1, 2, 7])
def test_last_block_of_a_large_matrix_is_checked(n_threads):
    n_rows = BLOCK_ENTRIES
    matrix = raw(np.ones(2 * n_rows), np.tile([0, 1], n_rows), np.arange(n_rows + 1) * 2, (n_rows, 2))
    matrix.indices[-1] = 0
    assert table_of(check_rows(matrix, n_threads))[-1].tolist() == [2, 0]
    matrix.data[-1] = np.inf
    with pytest.raises(ValueError, match=f"first in row {n_rows - 1}"):
        check_rows(matrix, n_threads)


def altered(layout, change):
    matrix = sp.csr_matrix(np.eye(2, 3)).asformat(layout)
    change(matrix)
    return matrix


REFUSED = {
    "index past the width": (raw([1, 1], [0, 3], [0, 1, 2]), "index outside the range 0 to 2"),
    "negative index": (raw([1, 1], [0, -1], [0, 1, 2]), "index outside"),
    "index that wraps to 1": (raw([1, 1], [0, 2**32 + 1], [0, 1, 2], index_type=np.int64), "index outside"),
    "fractional index": (raw([1, 1], [0, 0.5], [0, 1, 2], index_type=float), "not a valid sparse matrix"),
    "falling indptr": (raw([1, 1], [0, 1], [0, 2, 1]), "indptr must rise"),
    "indptr not from 0": (raw([1, 1], [0, 1], [-1, 1, 2]), "indptr must rise"),
    "indptr past the data": (raw([1], [0, 1], [0, 1, 2]), "indptr must rise"),
    "short indptr": (raw([1, 1], [0, 1], [0, 2]), "indptr must rise"),
    "CSC index": (raw([1], [2], [0, 1, 1, 1], kind=sp.csc_matrix), "index outside the range 0 to 1"),
    "CSC indptr": (raw([1], [0], [0, 9, 1, 1], kind=sp.csc_matrix), "indptr must rise"),
    "BSR index": (altered("bsr", lambda X: X.indices.fill(9)), "index outside"),
    "COO index": (altered("coo", lambda X: X.row.fill(9)), "exceeds"),
    "LIL index": (altered("lil", lambda X: X.rows[0].__setitem__(0, 9)), "index outside"),
    "LIL lengths": (altered("lil", lambda X: X.data[0].append(1.0)), "differ in length"),
    "sparse NaN": (raw([1, np.nan], [0, 1], [0, 1, 2]), "NaN or infinity, first in row 1"),
    "repeats that overflow": (raw([1e308, 1e308], [1, 1], [0, 2, 2]), "NaN or infinity, first in row 0"),
    "dense NaN": ([[1.0], [np.nan]], "NaN or infinity, first in row 1"),
    "dense infinity": ([[1.0], [2.0], [-np.inf]], "NaN or infinity, first in row 2"),
    "None": ([[1.0], [None]], "NaN or infinity, first in row 1"),
    "pandas NA": (pd.DataFrame({"a": pd.array([1, None]), "b": [True, False]}), "NaN or infinity, first in row 1"),
    "masked cell": (np.ma.array([[1.0]], mask=True), "masked cells"),
    "one dimension": ([1.0, 2.0], "2-D table"),
    "one sparse dimension": (sp.coo_array(np.ones(3)), "2-D table"),
    "texts": (["fine", "dull"], "vectorizer"),
    "table of texts": ([["fine"], ["dull"]], "vectorizer"),
    "complex": ([[1j]], "Complex"),
    "no rows": (np.zeros((0, 3)), "0 sample"),
    "no columns": (sp.csr_array((3, 0)), "0 feature"),
    "too wide": (sp.csr_array((1, 2**31)), "the limit is 2,147,483,647"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_bad_rows_are_refused(case):
    X, message = REFUSED[case]
    with pytest.raises(ValueError, match=message):
        check_rows(X)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_column_names_of_frames(frame):
    assert column_names(frame(COLUMNS)).tolist() == list("abcd")


@pytest.mark.parametrize("X", [TABLE, pd.DataFrame(TABLE), sp.csr_array(TABLE)], ids=["array", "numbered", "sparse"])
def test_no_column_names(X):
    assert column_names(X) is None
