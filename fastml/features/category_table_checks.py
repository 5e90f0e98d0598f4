"""Input validation for tables of categorical columns."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastml.core.checks import check_columns, check_shape
from fastml.core.column_adapter import named_columns
from fastml.core.errors import listed
from fastml.core.row_indexing import count_rows, is_sparse
from fastml.features.category_codes import Categories, as_categories
from fastml.runtime.arrays import Array


def as_category_table(X: Any) -> tuple[list[Categories], Array | None]:
    """The columns of a data frame, a dict of columns, a list of dicts, an array or a list of rows, and their names."""
    if is_sparse(X):
        raise TypeError("X is a sparse matrix, but a table of categories is needed. Pass the original columns.")
    if (columns := named_columns(X)) is not None:
        check_shape((count_rows({"X": columns}) if columns else 0, len(columns)))
        is_numbered = list(columns) == list(map(str, range(len(columns))))
        names = None if is_numbered else np.array(list(columns), object)
        return [as_categories(column, f"The column {name!r}") for name, column in columns.items()], names
    # Left to itself, NumPy would turn the numbers among strings into strings.
    table = np.asanyarray(X, object if isinstance(X, list | tuple) else None)
    check_shape(table.shape, "values")
    if table.dtype.kind == "c":
        raise ValueError("Complex data not supported: X must hold strings or real numbers.")
    return [as_categories(np.ravel(column), f"Column {j} of X") for j, column in enumerate(table.T)], None


def check_category_table(owner: str, X: Any, width: int, fitted_names: Array | None) -> list[Categories]:
    """The columns seen in `fit`. Named columns may come in any order, and extra ones are ignored."""
    columns = None if fitted_names is None else named_columns(X)
    if fitted_names is not None and columns is not None:
        # Dicts may omit missing cells, unless they also have an unknown key, which might be a misspelling.
        if isinstance(X, list) and columns.keys() <= set(fitted_names):
            columns = dict.fromkeys(fitted_names, [None] * len(X)) | columns
        if missing_names := [name for name in fitted_names if name not in columns]:
            raise ValueError(f"X lacks the column {missing_names[0]!r}. It has {listed(columns)}.")
        X = {name: columns[name] for name in fitted_names}
    table, _ = as_category_table(X)
    check_columns(owner, None, len(table), width, None)
    return table


def holds_only_numbers(X: Any) -> bool:
    """Whether X is a numeric matrix, or a frame or list of rows that converts to one."""
    if is_sparse(X):
        return True
    if isinstance(X, Mapping) or any(type(kind).__name__ == "CategoricalDtype" for kind in getattr(X, "dtypes", ())):
        return False
    try:
        return np.asarray(X).dtype.kind in "biufc"
    except ValueError:  # The rows differ in length.
        return False
