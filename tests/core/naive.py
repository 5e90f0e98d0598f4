"""Plain versions of the core's row types."""

import numpy as np
import scipy.sparse

from fastml.core.rows import Dense


def random_table(n_rows, n_columns, dtype=np.float64):
    """About half zeros, with an empty second row."""
    rng = np.random.default_rng(0)
    table = rng.normal(size=(n_rows, n_columns)) * (rng.random((n_rows, n_columns)) < 0.5)
    table[1] = 0
    return table.astype(dtype)


def table_of(rows):
    """The rows as a dense array, after checking the invariants that kernels rely on."""
    assert not rows.data.flags.writeable
    assert rows.data.flags.c_contiguous
    if isinstance(rows, Dense):
        return rows.data.reshape(rows.n_rows, rows.n_columns)
    assert (rows.indptr.dtype, rows.indices.dtype) == (np.uint64, np.uint32)
    matrix = scipy.sparse.csr_array((rows.data, rows.indices, rows.indptr), (rows.n_rows, rows.n_columns), copy=True)
    matrix.sum_duplicates()
    assert matrix.nnz == len(rows.data), "a row holds a column twice"
    return matrix.toarray()
