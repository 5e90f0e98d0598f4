"""Dask turns every column of objects into strings, and with it ["a", "b"] into "['a', 'b']". This undoes it."""

import ast
from contextlib import suppress
from typing import Any

from fastml.core.columns import is_pandas
from fastml.io.targets.list_literals import parse_list_literal

_PREFIXES = "[", "(", "{", "set()"


def with_lists_restored(y: Any) -> Any:
    """A mix of lists and other cells is left for the usual checks to refuse."""
    if not (is_pandas(y) and str(getattr(y, "dtype", "")).startswith("str")):
        return y
    cells = y.dropna().unique().tolist()
    lists = {cell: items for cell in cells if cell.startswith(_PREFIXES) and (items := _items(cell)) is not None}
    has_quotes = any(isinstance(item, str) for items in lists.values() for item in items)
    if not lists or (len(lists) < len(cells) and not has_quotes):  # "[1]" may be a plain label, like "other".
        return y
    return [lists.get(cell, cell) for cell in y.to_numpy(object, na_value=None)]


def _items(cell: str) -> list[Any] | None:
    written = parse_list_literal(cell)
    with suppress(SyntaxError, TypeError, ValueError):
        value = ast.literal_eval(cell)
        # NumPy prints no commas, and Python would read its strings as one.
        if isinstance(value, list | tuple | set) and (written is None or len(written) == len(value)):
            return list(value)
    if written is None:
        return None
    has_strings = "'" in cell or '"' in cell
    return [(item if has_strings else float(item) if "." in item else int(item)) if item else None for item in written]
