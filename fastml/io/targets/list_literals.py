"""Parsing a list of labels that was saved as text in one cell, such as `['a', 'b']`."""

import ast
import json
import re
from contextlib import suppress

from fastml.io.arrow_arrays import well_formed

_ESCAPE = r"\\[\\bfnrt]|\\u[0-9a-fA-F]{4}|\\x[0-9a-f]{2}|\\U[0-9a-f]{8}"
_QUOTED = rf"""'(?:[^'\\]|\\'|{_ESCAPE})*+'|"(?:[^"\\]|\\["/]|{_ESCAPE})*+\""""
_MISSING = ("null", "None", "nan", "NaN")
_VALUE = rf"{_QUOTED}|-?\d++(?:\.\d*+)?+|{'|'.join(_MISSING)}"
_ITEM = rf"np\.\w++\((?:{_VALUE})\)|{_VALUE}"  # In a list, NumPy's scalars print as np.str_('a').
_ITEMS = rf"\s*+(?:(?:{_ITEM})(?:\s*+,\s*+|\s++|(?=[])}}])))*+"
_NEXT_VALUE = re.compile(rf"(?:np\.\w++\()?({_VALUE})")
_LIST = re.compile(rf"""\[{_ITEMS}\]|\((?=['")]){_ITEMS}\)|\{{(?=['"]){_ITEMS}\}}|set\(\)""")


def parse_list_literal(cell: str) -> tuple[str, ...] | None:
    """The items of a list as JSON, Python or NumPy prints it, or None if the cell is no such list."""
    if _LIST.fullmatch(cell := cell.strip()):
        with suppress(SyntaxError, ValueError):
            return tuple(map(_unquoted, _NEXT_VALUE.findall(cell)))
    return None


def _unquoted(item: str) -> str:
    if item[0] not in "'\"":
        return "" if item in _MISSING else item
    if "\\" not in item:
        return item[1:-1]
    with suppress(ValueError):  # JSON writes an emoji as two escapes, which Python would not join.
        return well_formed(json.loads(item))
    return well_formed(ast.literal_eval(item))
