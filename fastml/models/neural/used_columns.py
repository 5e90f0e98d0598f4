"""The columns seen in training. A network on wide sparse rows, such as hashed ones, has weights only for those."""

from typing import Any

import numpy as np
from numpy import uint32, uint64

from fastml.core.fitted_rows import restored_width
from fastml.core.model_file import State
from fastml.core.rows import Csr, Dense, Rows, dense_rows
from fastml.features.column_index_keys import index_to_key
from fastml.features.counting import Counts
from fastml.features.vocabulary import Vocabulary
from fastml.runtime.arrays import Array, aligned_zeros, check_fits


class UsedColumns:
    """Some of `n_columns`, in ascending order."""

    def __init__(self, columns: Array, n_columns: int) -> None:
        self.columns, self.n_columns, self._vocabulary = columns, n_columns, Vocabulary(_keys(columns))

    def select(self, rows: Rows) -> Rows:
        """The rows with only these columns."""
        if isinstance(rows, Dense):
            return dense_rows(rows.table().take(self.columns, axis=1))
        keys = Counts(rows.indptr.copy(), _keys(rows.indices), rows.data.copy())
        return self._vocabulary.look_up(keys).rows(len(self.columns))

    def expanded(self, layer: Array) -> Array:
        """A first layer with a row of zeros for each other column. The intercepts stay last."""
        n_bytes = self.n_columns * layer[0].nbytes
        check_fits(n_bytes, f"Weights for all {self.n_columns:,} columns", "Use fewer columns.")
        wide = aligned_zeros((self.n_columns + 1, layer.shape[1]), layer.dtype)
        wide[self.columns], wide[-1] = layer[:-1], layer[-1]
        return wide

    def saved(self) -> dict[str, Any]:
        return {"columns": self.columns, "n_columns": self.n_columns}


def non_zero_columns(rows: Rows) -> Array:
    if isinstance(rows, Dense):
        return np.flatnonzero(rows.table().any(axis=0))
    is_used = np.zeros(rows.n_columns, bool)
    is_used[rows.indices if rows.data.all() else rows.indices[rows.data != 0]] = True
    return np.flatnonzero(is_used)


def used_columns(rows: Rows) -> UsedColumns | None:
    """None unless most columns are unused, since looking up the others has a cost."""
    if isinstance(rows, Csr) and 0 < len(columns := non_zero_columns(rows)) < rows.n_columns / 2:
        return UsedColumns(columns, rows.n_columns)
    return None


def restored_columns(saved: dict[str, Any] | None, n_used: int) -> UsedColumns | None:
    if saved is None:
        return None
    columns, n_columns = State(saved).array("columns", (n_used,), np.int64), restored_width(State(saved))
    if not 0 <= columns.min() <= columns.max() < n_columns:
        raise ValueError("a row of weights is for a column that the model lacks")
    return UsedColumns(columns, n_columns)


def _keys(columns: Array) -> Array:
    return index_to_key(columns.astype(uint64) + uint64(1)).astype(uint32)
