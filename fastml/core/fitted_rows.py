"""Base classes for estimators with a fixed number of columns, and saving training rows in a model file."""

from typing import Any

import numpy as np

from fastml.core.checks import MAX_COLUMNS, check_columns, check_rows
from fastml.core.estimator import Estimator, ThreadedEstimator
from fastml.core.model_file import State
from fastml.core.parameters import integer
from fastml.core.rows import Dense, Rows
from fastml.runtime.arrays import Array


class TableEstimator(Estimator):
    """An estimator whose X has a fixed number of columns, which may have names."""

    @property
    def _column_names(self) -> Array | None:
        return getattr(self, "feature_names_in_", None)

    def _keep_columns(self, width: int, names: Array | None) -> None:
        """Set `n_features_in_` and `feature_names_in_`. This marks the model as fitted, so call it last in `fit`."""
        self.n_features_in_ = width
        vars(self).pop("feature_names_in_", None)
        if names is not None:
            self.feature_names_in_ = names

    def _state(self) -> dict[str, Any]:
        return {"column_names": self._column_names}

    def _restore_columns(self, state: State, width: int) -> None:
        names = None if state["column_names"] is None else state.array("column_names", (width,), object)
        self._keep_columns(width, names)


class RowEstimator(TableEstimator, ThreadedEstimator):
    """An estimator whose X is a matrix."""

    _allows_nan = False  # Applies to dense input only.

    def _training_rows(self, X: Any) -> Rows:
        self._check_params()
        return check_rows(X, self._n_threads, allow_nan=self._allows_nan)

    def _matching_rows(self, X: Any) -> Rows:
        """Validate X for prediction: it must have the columns seen in `fit`."""
        self._check_fitted()
        rows = check_rows(X, self._n_threads, allow_nan=self._allows_nan)
        check_columns(type(self).__name__, X, rows.n_columns, self._width(), self._column_names)
        return rows

    def _batch_rows(self, X: Any) -> Rows:
        """Validate X for `partial_fit`."""
        self._check_params()
        return self._matching_rows(X) if self.__sklearn_is_fitted__() else self._training_rows(X)

    def _width(self) -> int:
        """The number of columns, which kernels trust. Override it to read public arrays that a user could replace."""
        return self.n_features_in_


def restored_width(state: State) -> int:
    integer(1, MAX_COLUMNS).check("n_columns", state["n_columns"])
    return state["n_columns"]


def saved_rows(rows: Rows) -> dict[str, Any]:
    if isinstance(rows, Dense):
        return {"table": rows.table()}
    return {"indptr": rows.indptr, "indices": rows.indices, "data": rows.data, "n_columns": rows.n_columns}


def restored_rows(saved: dict[str, Any]) -> Rows:
    """Validate and rebuild the result of `saved_rows` from an untrusted file."""
    state, floats = State(saved), (np.float32, np.float64)
    if "table" in state:
        return check_rows(state.array("table", (None, None), *floats))
    from scipy.sparse import csr_array

    indptr, indices = state.array("indptr", (None,), np.uint64), state.array("indices", (None,), np.uint32)
    arrays = state.array("data", indices.shape, *floats), indices.view(np.int32), indptr.view(np.int64)
    return check_rows(csr_array(arrays, (len(indptr) - 1, restored_width(state))))
