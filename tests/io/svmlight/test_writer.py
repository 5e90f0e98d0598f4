import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from fastml import read_svmlight, write_svmlight

SETS = [(0, 2), (), (1,)]
INDICATORS = np.array([[1, 0, 1], [0, 0, 0], [0, 1, 0]])


def random_rows(dtype):
    """Values from the whole range of the type, subnormal ones included."""
    rng = np.random.default_rng(0)
    values = np.frombuffer(rng.bytes(200 * 30 * np.dtype(dtype).itemsize), dtype).reshape(200, 30)
    X = np.where(np.isfinite(values) & (rng.random(values.shape) < rng.random((200, 1))), values, 0)
    return X, rng.normal(size=200), rng.integers(-(2**62), 2**62, 200)


@pytest.mark.parametrize("suffix", ["", ".gz", ".bz2", ".ZST", ".lz4", ".br"])
@pytest.mark.parametrize(("dtype", "layout"), [(np.float32, np.asarray), (np.float64, scipy.sparse.csc_array)])
def test_rows_read_back_exactly(tmp_path, suffix, dtype, layout):
    (X, y, query_ids), path = random_rows(dtype), tmp_path / f"rows{suffix}"
    write_svmlight(path, layout(X), y, query_id=query_ids, zero_based=False, n_jobs=3)
    for read_as in (dtype, np.float64):
        X_read, *targets = read_svmlight(path, query_id=True, zero_based=False, dtype=read_as)
        assert all(map(np.array_equal, (X_read.toarray(), *targets), (X, y, query_ids)))


def test_a_large_matrix_keeps_its_order_on_threads(tmp_path):
    X, y = np.arange(200_000).reshape(-1, 20), [(row, row + 1) for row in range(10_000)]
    write_svmlight(path := tmp_path / "rows", X, y, query_id=X[:, 0], n_jobs=3)
    X_read, y_read, query_ids = read_svmlight(path, query_id=True)
    assert (X_read.toarray().tolist(), y_read, query_ids.tolist()) == (X.tolist(), y, X[:, 0].tolist())


def test_scikit_learn_reads_what_we_write_and_the_reverse(tmp_path):
    (X, y, query_ids), path = random_rows(np.float32), str(tmp_path / "rows.gz")
    write_svmlight(path, X, y, query_id=query_ids)
    X_read, *targets = load_svmlight_file(path, query_id=True, zero_based=True)
    assert all(map(np.array_equal, (X_read.toarray(), *targets), (X, y, query_ids)))
    dump_svmlight_file(X.astype(np.float64), y, path := str(tmp_path / "theirs"), comment="A comment")
    assert np.array_equal(read_svmlight(path, dtype=np.float32)[0].toarray(), X)


@pytest.mark.parametrize(
    "y",
    [SETS, [{0, 2}, [], np.array([1])], pd.Series(SETS), INDICATORS, scipy.sparse.coo_array(INDICATORS == 1)],
    ids=["tuples", "mixed", "series", "matrix", "sparse"],
)
@pytest.mark.parametrize("zero_based", [True, False])
def test_label_sets_and_a_row_with_nothing_survive(tmp_path, y, zero_based):
    X = [[0, 1], [0, 0], [0, 0]]
    write_svmlight(path := tmp_path / "rows", X, y, zero_based=zero_based)
    for read in (read_svmlight, load_svmlight_file):
        X_read, y_read = read(path, zero_based=zero_based, multilabel=True)
        assert (X_read.toarray().tolist(), y_read) == (X, SETS)


@pytest.mark.parametrize("y", [[1], [True], np.ones((1, 1), np.int8), pd.Series([1], dtype=object), range(1, 2)])
def test_indices_are_sorted_and_summed_in_a_copy(tmp_path, y):
    X = scipy.sparse.csr_matrix(([1, 2, 4], [5, 1, 5], [0, 3]))
    write_svmlight(path := tmp_path / "rows", X, y)
    assert (path.read_text(), X.indices.tolist()) == ("1 1:2 5:5\n", [5, 1, 5])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": [[np.nan], [1]]}, "NaN or infinity"),
        ({"X": scipy.sparse.csr_matrix((2, 2**31 - 1)), "zero_based": False}, "past the limit"),
        ({"y": [1]}, "X has 2 rows, but y has 1"),
        ({"y": None}, "It is a NoneType"),
        ({"y": ["a", "b"]}, "finite number"),
        ({"y": [1, None]}, "finite number"),
        ({"y": [1, [2, 3]]}, "finite number"),
        ({"y": [1, 2**53 + 1]}, "float64 would change"),
        ({"y": np.array([[1, 2], [3, 4]])}, "only 0 and 1"),
        ({"query_id": [1, 1.5]}, "whole number"),
        ({"query_id": [1]}, "each of the 2 rows"),
    ],
)
def test_bad_input_is_refused_and_the_old_file_stays(write, change, message):
    with pytest.raises(ValueError, match=message):
        write_svmlight(path := write("rows", "old"), **{"X": [[1], [2]], "y": [0, 1]} | change)
    assert path.read_text() == "old"


def test_scikit_learns_order_of_arguments_is_explained(tmp_path):
    with pytest.raises(TypeError, match="path comes first"):
        write_svmlight([[1]], [1], tmp_path / "rows")


@pytest.mark.parametrize("name", ["rows.svm", "rows.txt.gz"])
def test_earlier_rows_are_replaced(tmp_path, name):
    for X in [[0.5]], [[0]], [[2]]:
        write_svmlight(tmp_path / name, X, [1])
    assert read_svmlight(tmp_path / name)[0].data.tolist() == [2]


@pytest.mark.parametrize(("name", "content"), [("a.csv", b"1,2\n"), ("a.svm", b"svm_type c_svc\n"), ("a.gz", b"\xff")])
def test_no_other_file_is_replaced(write, name, content):
    with pytest.raises(ValueError, match="does not look like an svmlight file"):
        write_svmlight(path := write(name, content), [[1]], [1])
    assert path.read_bytes() == content
