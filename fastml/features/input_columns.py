"""Finding a model's columns in a data frame, a dict of columns, or a list of dicts."""

from collections.abc import Collection, Mapping, Sequence
from itertools import islice
from typing import Any, TypeAlias

from fastml.core.column_adapter import Columns, as_python, named_columns
from fastml.core.errors import listed
from fastml.core.parameters import NONE, Rule
from fastml.core.targets import is_missing

Names: TypeAlias = str | Sequence[str] | None

NAMES = NONE | Rule(
    "a column's name or a list of names",
    lambda x: isinstance(x, str) or (isinstance(x, list | tuple) and all(isinstance(name, str) for name in x)),
)
_ROWS_TO_INSPECT = 1000


def as_names(names: Names) -> tuple[str, ...]:
    return () if names is None else (names,) if isinstance(names, str) else tuple(names)


def choose_columns(text: tuple[str, ...], category: tuple[str, ...], X: Any, y: Any) -> Columns | None:
    """None if X is no table. Without `text`, the other columns are texts or categories by type, unless they are y."""
    if (table := named_columns(X)) is None:
        if text or category:
            raise ValueError("text and category name columns, so X must be a data frame or a list of dicts.")
        return None
    if len(set(text + category)) < len(text + category):
        raise ValueError("text and category name a column twice.")
    _check_present(table, text + category)
    if text:
        return Columns(text, category)
    others = [name for name in table if name.casefold() not in map(str.casefold, category)]
    if len(table) > 1:
        others = [name for name in others if name != getattr(y, "name", None) and not _is_same(table[name], y)]
    categories = tuple(name for name in others if _is_categorical(table[name]))
    for name in others:
        if name not in categories and not all(isinstance(cell, str | None) for cell in _first_cells(table[name])):
            raise ValueError(
                f"The column {name!r} holds neither strings nor categories. "
                "Drop it, or name the columns to use with the parameters text and category."
            )
    if not others and not category:
        raise ValueError("X has no column to learn from.")
    return Columns(tuple(name for name in others if name not in categories), category + categories)


def input_names(columns: Columns | None) -> tuple[str, ...]:
    return columns.inputs if columns else ("text",)


def select_columns(X: Any, columns: Columns | None) -> list[Any]:
    """The columns that a model reads, in its order. A model of one column takes a single one under any name."""
    table, names = named_columns(X), input_names(columns)
    if table is None and len(names) == 1:
        return [X]
    if table is None:
        raise ValueError(f"The model reads the columns {listed(names)}. Pass a data frame, or a list of dicts.")
    if len(table) == len(names) == 1:
        return list(table.values())
    _check_present(table, names)
    folded = {name.casefold(): column for name, column in table.items()}
    return [table[name] if name in table else folded[name.casefold()] for name in names]


def one_row(row: Any, columns: Columns | None) -> list[Any]:
    """The cells of a text, a dict, a pandas row or a frame of one row."""
    if len(getattr(row, "shape", ())) == 1 and hasattr(row, "to_dict"):
        row = row.to_dict()
    if isinstance(row, str | Mapping):
        row = [row]
    elif named_columns(row) is None or len(row) != 1:
        raise ValueError(f"explain takes one text, or one row of a table, not this {type(row).__name__}.")
    cells = [next(iter(column)) for column in select_columns(row, columns)]
    return [as_python(cell) for cell in cells]


def _check_present(table: dict[str, Any], names: Sequence[str]) -> None:
    if missing := [name for name in names if name.casefold() not in map(str.casefold, table)]:
        raise ValueError(f"X lacks the column(s) {listed(missing)}. It has {listed(table)}.")


def _is_categorical(column: Any) -> bool:
    kind = str(getattr(column, "dtype", None) or getattr(column, "type", ""))
    return kind.lower().startswith(("categor", "enum", "dictionary"))  # As pandas, Polars and Arrow call it.


def _is_same(column: Any, y: Any) -> bool:
    if len(getattr(y, "shape", (0,))) != 1 or not isinstance(y, Collection):
        return False
    return _first_cells(column) == _first_cells(y) and _first_cells(column, None) == _first_cells(y, None)


def _first_cells(column: Any, n_cells: int | None = _ROWS_TO_INSPECT) -> list[Any]:
    cells = [as_python(cell) for cell in islice(column, n_cells)]
    return [None if is_missing(cell) else cell.tolist() if hasattr(cell, "tolist") else cell for cell in cells]
