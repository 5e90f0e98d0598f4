"""Input validation for numeric X. Kernels have no bounds checks, so every index and value is checked here."""

from typing import Any

import numpy as np
from numpy import uint64

from fastml.core.column_adapter import column_labels
from fastml.core.row_indexing import is_sparse, refuse_dask
from fastml.core.rows import BLOCK_ENTRIES, Csr, Dense, Rows, csr_rows, dense_rows, row_blocks, squared_norms
from fastml.core.sparse_checks import as_csr, check_indices, check_indptr
from fastml.core.targets import is_missing
from fastml.runtime.arrays import Array
from fastml.runtime.jit import kernel
from fastml.runtime.threads import even_slices, parallel_map

MAX_COLUMNS = 2**31 - 1
_MAX_SQUARED_NORM = 1e100  # Products of three such numbers still fit in float64.


def check_rows(X: Any, n_threads: int = 1, *, allow_nan: bool = False) -> Rows:
    """A SciPy sparse matrix, array, list or data frame as float32 or float64 rows, copied only where needed.

    `allow_nan` lets a dense table have missing cells.
    """
    if isinstance(X, Csr | Dense):  # Already validated.
        return X
    refuse_dask(X)
    return _check_sparse(X, n_threads) if is_sparse(X) else _check_dense(X, n_threads, allow_nan)


def column_names(X: Any) -> Array | None:
    """A data frame's column names, if they are all strings."""
    names = column_labels(X)
    return np.array(names, object) if names and all(isinstance(name, str) for name in names) else None


def check_columns(owner: str, X: Any, n_columns: int, width: int, fitted_names: Array | None) -> None:
    """Check that X has the number and the names of the columns seen in `fit`."""
    if n_columns != width:
        raise ValueError(f"X has {n_columns} features, but {owner} is expecting {width} features as input.")
    names = column_names(X)
    if names is not None and fitted_names is not None and (names != fitted_names).any():
        j = np.argmax(names != fitted_names)
        raise ValueError(f"Column {j} of X is {names[j]!r}, but it was {fitted_names[j]!r} in fit. Keep their order.")


def checked_squared_norms(rows: Rows, n_threads: int, dtype: Any = None) -> Array:
    """The rows' squared norms. Raises if sums of inner products could overflow `dtype`, by default the rows' own."""
    norms = squared_norms(rows, n_threads)
    if not norms.max() < min(_MAX_SQUARED_NORM, np.finfo(rows.data.dtype if dtype is None else dtype).max.item() / 64):
        raise ValueError(f"Row {norms.argmax()} of X holds values too large to compute with. Scale its columns down.")
    return norms


def _check_dense(X: Any, n_threads: int, allow_nan: bool) -> Rows:
    if np.ma.is_masked(X):
        raise ValueError("X has masked cells. Fill them or drop their rows.")
    table = np.asarray(X)
    check_shape(table.shape)
    table = _as_floats(table)
    blocks = [table[run] for run in even_slices(len(table), min(table.size // BLOCK_ENTRIES + 1, len(table)))]
    if not np.isfinite(parallel_map(lambda block: (block.min(), block.max()), blocks, n_threads)).all():
        if not allow_nan:
            _refuse_not_finite(row=int(np.argmin(np.isfinite(table).all(axis=1))))
        if (is_infinite := np.isinf(table).any(axis=1)).any():
            raise ValueError(f"X contains infinity, first in row {is_infinite.argmax()}. Mark missing cells with NaN.")
    return dense_rows(table)


def check_shape(shape: tuple[int, ...], cells: str = "numbers") -> None:
    if len(shape) != 2:
        raise ValueError(
            f"X must be a 2-D table of {cells}, but its shape is {shape}. Reshape your data: "
            "X.reshape(-1, 1) is one feature, and X.reshape(1, -1) is one row. Texts need a vectorizer first."
        )
    for size, unit in zip(shape, ("sample(s)", "feature(s)"), strict=True):
        if size == 0:
            raise ValueError(f"X has 0 {unit} (shape={shape}) while a minimum of 1 is required.")
    if shape[1] > MAX_COLUMNS:
        raise ValueError(f"X has {shape[1]:,} columns, and the limit is {MAX_COLUMNS:,}.")


def _as_floats(values: Array) -> Array:
    if values.dtype.kind == "c":
        raise ValueError("Complex data not supported: X must hold real numbers.")
    if values.dtype.kind not in "biufO":
        raise ValueError(f"X must hold numbers, not {values.dtype}. Texts and categories need a vectorizer first.")
    if values.dtype == object:
        try:
            values = values.astype(np.float64)
        except TypeError:  # NumPy turns None into NaN, but not pandas' NA.
            values = np.where(np.vectorize(is_missing)(values), np.nan, values)
        except ValueError as error:
            raise ValueError(f"X must hold numbers ({error}). Texts and categories need a vectorizer first.") from None
    is_narrow = values.dtype.kind == "f" and values.dtype.itemsize <= 4
    return np.require(values, np.float32 if is_narrow else np.float64, ["C_CONTIGUOUS", "ALIGNED", "ENSUREARRAY"])


def _refuse_not_finite(row: int) -> None:
    raise ValueError(f"X contains NaN or infinity, first in row {row}. Fill those cells or drop their rows.")


def _check_sparse(X: Any, n_threads: int) -> Csr:
    check_shape(X.shape)
    X = as_csr(X)
    n_rows, n_columns = map(int, X.shape)
    indptr, indices, data = X.indptr, X.indices, X.data
    n_entries = check_indptr(indptr, n_rows, indices, data)
    indices = indices[:n_entries]
    if indices.dtype != np.int32:  # Narrowing would wrap a bad index around into the valid range.
        check_indices(indices, n_columns)
    indices = np.require(indices, np.int32, ["C_CONTIGUOUS", "ALIGNED", "ENSUREARRAY"]).view(np.uint32)
    rows = csr_rows(np.array(indptr, uint64), indices, _as_floats(data[:n_entries]), n_columns)

    blocks = row_blocks(rows)
    parts = [blocks[part::n_threads] for part in range(min(n_threads, len(blocks)))]
    if any(parallel_map(lambda part: _check_entries(rows, part), parts, n_threads)):
        summed = type(X)((rows.data, indices.view(np.int32), indptr), shape=X.shape, copy=True)
        summed.sum_duplicates()
        return _check_sparse(summed, n_threads)
    return rows


def _check_entries(rows: Csr, blocks: list[range]) -> bool:
    """Validate the indices and values of some rows, and return whether any row has a duplicate column."""
    seen = np.zeros(-(-rows.n_columns // 64), uint64)
    has_duplicates = False
    for block in blocks:
        row = _first_invalid_row(rows, block.start, block.stop)
        if row < block.stop:
            check_indices(rows.indices[rows.indptr[row] : rows.indptr[row + 1]], rows.n_columns)
            _refuse_not_finite(row)
        indptr = rows.indptr[block.start : block.stop + 1]
        has_duplicates = has_duplicates or _has_duplicates(indptr, rows.indices, seen)
    return has_duplicates


@kernel
def _first_invalid_row(rows: Csr, first: int, last: int) -> int:
    """The first row with an index out of range or a value that is not finite, or `last`."""
    for i in range(first, last):
        is_valid = True
        for p in range(rows.indptr[i], rows.indptr[i + 1]):
            is_valid &= (rows.indices[p] < np.uint32(rows.n_columns)) & (abs(rows.data[p]) < np.inf)
        if not is_valid:
            return i
    return last


@kernel
def _has_duplicates(indptr: Array, indices: Array, seen: Array) -> bool:
    """Whether any row has a duplicate column. `seen` is a cleared bitset of columns, which avoids sorting rows."""
    for i in range(len(indptr) - 1):
        start, stop = indptr[i], indptr[i + 1]
        is_sorted = True
        for p in range(start + uint64(1), stop):
            is_sorted &= indices[p - uint64(1)] < indices[p]
        if is_sorted:
            continue
        duplicates = uint64(0)
        for p in range(start, stop):
            word, bit = uint64(indices[p]) >> uint64(6), uint64(1) << (uint64(indices[p]) & uint64(63))
            duplicates |= seen[word] & bit
            seen[word] |= bit
        for p in range(start, stop):
            seen[uint64(indices[p]) >> uint64(6)] = 0
        if duplicates:
            return True
    return False
