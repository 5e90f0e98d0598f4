"""Label cells from the values of JSON, Parquet or Python, and from their printed forms, such as `['a', 'b']`."""

import ast
import json
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, TypeAlias

from fastml.core.display import well_formed

Cell: TypeAlias = str | tuple[str, ...]  # One label, or a set of them. "" if missing.

_MIN_SCORE = 0.5  # Annotations are 0 or 1, and a probability of a half is the usual threshold.
_ESCAPE = r"\\[\\bfnrt]|\\u[0-9a-fA-F]{4}|\\x[0-9a-f]{2}|\\U[0-9a-f]{8}"
_QUOTED = rf"""'(?:[^'\\]|\\'|{_ESCAPE})*+'|"(?:[^"\\]|\\["/]|{_ESCAPE})*+\""""
_CONSTANTS = dict.fromkeys(["null", "None", "nan", "NaN"]) | {
    "true": True,
    "True": True,
    "false": False,
    "False": False,
}
_VALUE = rf"{_QUOTED}|-?\d{{1,99}}+(?:\.\d*+)?+(?:e-\d++)?+|{'|'.join(_CONSTANTS)}"
_ITEM = rf"np\.\w++\((?:{_VALUE})\)|{_VALUE}"  # In a list, NumPy's scalars print as np.str_('a').
_ITEMS = rf"\s*+(?:(?:{_ITEM})(?:\s*+,\s*+|\s++|(?=[])}}])))*+"  # Its arrays print no commas.
_NEXT_VALUE = re.compile(rf"(?:np\.\w++\()?({_VALUE})")
_LIST = re.compile(rf"\[{_ITEMS}\]|\((?=\)|[^,]*+,){_ITEMS}\)|\{{(?!\s*+\}}){_ITEMS}\}}|c\({_ITEMS}\)|set\(\)")
_WRAPPED_LIST = re.compile(rf"\{{\s*+(?:{_QUOTED}):\s*+(\[{_ITEMS}\])\s*+\}}")
_OBJECT = re.compile(rf"\{{\s*+(?:(?:{_QUOTED}):\s*+(?:{_ITEM})\s*+(?:,\s*+|(?=\}})))*+\}}")
# The keys of a record that holds a label, which are no labels themselves.
_FIELD = re.compile(r"label|value|id|score|confidence|\$\w+")


class PrintedNumber(str):
    """A number in a printed list, as it is spelled there."""

    __slots__ = ()

    @property
    def value(self) -> int | float:
        return int(self) if self.lstrip("-").isdecimal() else float(self)


def cell_text(value: object) -> str:
    """A plain value as a CSV file would hold it. Raises `TypeError` for a list or an object."""
    if isinstance(value, str):
        return str(value)
    if isinstance(value, list | tuple | dict):
        raise TypeError
    if isinstance(value, bytes):
        return value.decode()
    if value is None or value != value:  # NaN marks a missing value too.
        return ""
    return str(value).lower() if isinstance(value, bool) else str(value)


def as_cell(value: Any, *, as_set: bool = False) -> Cell:
    """The labels in a plain value, a list or an object. Raises `TypeError` for anything nested more deeply."""
    value = _labels_in(value, as_set) if isinstance(value, dict) else value
    if isinstance(value, list):
        return tuple(well_formed(cell_text(item)) for item in value)
    return well_formed(cell_text(value))


def _labels_in(value: dict[str, Any], as_set: bool) -> Any:
    """The list that an object wraps, or its keys with high scores. One label stands alone, unless `as_set`."""
    if not (len(value) == 1 and isinstance(labels := next(iter(value.values())), list)):
        try:
            scores = {label: float(score) for label, score in value.items() if score is not None}
        except ValueError:
            raise TypeError from None
        if not scores:
            return None
        if not all(0 <= score <= 1 for score in scores.values()) or any(map(_FIELD.fullmatch, scores)):
            raise TypeError
        is_distribution = math.isclose(sum(scores.values()), 1, abs_tol=0.02)  # Its mode counts, however low.
        threshold = min(_MIN_SCORE, max(scores.values())) if is_distribution else _MIN_SCORE
        labels = [label for label, score in scores.items() if score >= threshold]
    return labels[0] if len(labels) == 1 and not as_set else labels


def parse_literals(cells: Sequence[Any], task: str | None) -> list[Any]:
    """The cells, with the printed lists and objects among them turned back into their labels.

    With the task "classify", a printed list is the name of a class, unless it is empty. With no task, a list of numbers
    such as [0, 10] may be a name too, so it counts only among other lists.
    """
    values = [_parse(cell, as_set=task == "multilabel") if isinstance(cell, str) else cell for cell in cells]
    has_names = task is None and any(isinstance(value, str) and value.strip() for value in values)

    def is_name(value: Any) -> bool:
        is_filled = isinstance(value, list) and bool(value)
        return is_filled and (task == "classify" or (has_names and str not in map(type, value)))

    return [cell if is_name(value) else value for cell, value in zip(cells, values, strict=True)]


def _parse(cell: str, *, as_set: bool) -> Any:
    """The labels in a list or an object as JSON, Python, NumPy or R prints it, or else the cell itself."""
    if (text := cell.strip()).endswith(("]", ")", "}")):
        with suppress(SyntaxError, TypeError, ValueError):
            if _LIST.fullmatch(text):
                return _values(text)
            if wrapped := _WRAPPED_LIST.fullmatch(text):
                return _labels_in({"": _values(wrapped[1])}, as_set)
            if _OBJECT.fullmatch(text):
                values = _values(text)
                return _labels_in(dict(zip(values[::2], values[1::2], strict=True)), as_set)
    return cell


def _values(text: str) -> list[Any]:
    return list(map(_value, _NEXT_VALUE.findall(text)))


def _value(item: str) -> Any:
    if item in _CONSTANTS:
        return _CONSTANTS[item]
    if item[0] not in "'\"":
        return PrintedNumber(item)
    if "\\" not in item:
        return item[1:-1]
    with suppress(ValueError):  # JSON writes an emoji as two escapes, which Python would not join.
        return well_formed(json.loads(item))
    return well_formed(ast.literal_eval(item))
