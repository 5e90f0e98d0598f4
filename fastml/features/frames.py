"""Finding the columns of a data frame, a dict of columns, or a list of dicts."""

from collections.abc import Mapping
from typing import Any

from fastml.core.columns import column_labels


def labelled_columns(X: Any) -> dict[Any, Any] | None:
    """The columns of X under its own labels, which need not be strings, or None if it is not a table."""
    if isinstance(X, list):
        if not (X and isinstance(X[0], Mapping)):
            return None
        if not all(isinstance(row, Mapping) for row in X):
            raise ValueError("The first row of X is a dict, so every row must be one.")
        return {name: [row.get(name) for row in X] for name in dict.fromkeys(name for row in X for name in row)}
    if isinstance(X, Mapping):
        return dict(X)
    if len(getattr(X, "shape", ())) != 2 or not hasattr(type(X), "columns"):
        return None
    names = column_labels(X)
    if len(set(names)) < len(names):
        raise ValueError(f"Several columns are called {max(names, key=names.count)!r}. Rename all but one.")
    return {name: X[name] for name in names}


def named_columns(X: Any) -> dict[str, Any] | None:
    """The columns of X by name, or None if it is not a table."""
    columns = labelled_columns(X)
    return None if columns is None else {str(label): column for label, column in columns.items()}
