"""Validation of a SciPy sparse matrix's structure. SciPy trusts the indices, and crashes on bad ones."""

from typing import Any

import numpy as np

from fastml.runtime.arrays import Array


def checked_csr(X: Any) -> Any:
    """A sparse matrix of any format as CSR that is safe to index. X stays unchanged, and its values are not checked."""
    X = as_csr(X)
    n_rows = X.shape[0] if X.ndim == 2 else 1
    check_indices(X.indices[: check_indptr(X.indptr, n_rows, X.indices, X.data)], X.shape[-1])
    return X


def as_csr(X: Any) -> Any:
    """Check as much as the conversion to CSR needs, and convert. The result's own indices are still unchecked."""
    if X.format in ("csc", "bsr"):
        major, minor = X.shape[::-1] if X.format == "csc" else np.floor_divide(X.shape, X.blocksize)
        check_indices(X.indices[: check_indptr(X.indptr, major, X.indices, X.data)], minor)
    elif X.format == "coo":  # This constructor and the next validate their arrays.
        X = type(X)((X.data, X.coords), shape=X.shape)
    elif X.format == "dia":
        X = type(X)((X.data, X.offsets), shape=X.shape)
    elif X.format == "lil" and (len(X.rows) != X.shape[0] or list(map(len, X.rows)) != list(map(len, X.data))):
        raise ValueError("X is not a valid sparse matrix: its rows and its data differ in length.")
    try:
        return X.tocsr()
    except OverflowError:  # LIL and DOK hold Python integers.
        raise ValueError("X is not a valid sparse matrix: it has an index outside its shape.") from None


def check_indptr(indptr: Array, n_rows: int, indices: Array, data: Array) -> int:
    """Returns the number of stored values."""
    is_valid = (
        indptr.shape == (n_rows + 1,)
        and indices.ndim == 1
        and {indptr.dtype.kind, indices.dtype.kind} <= {"i", "u"}
        and indptr[0] == 0
        and indptr[-1] <= min(len(indices), len(data))
        and (indptr[:-1] <= indptr[1:]).all()
    )
    if not is_valid:
        raise ValueError("X is not a valid sparse matrix: indptr must rise from 0 to the number of stored values.")
    return int(indptr[-1])


def check_indices(indices: Array, width: int) -> None:
    if len(indices) and not 0 <= indices.min() <= indices.max() < width:
        raise ValueError(
            f"X is not a valid sparse matrix: its indices include an index outside the range 0 to {width - 1}."
        )
