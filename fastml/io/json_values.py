"""Copying JSON values to an output file without changing a digit or a type."""

import json
from collections.abc import Callable, Sequence
from decimal import Decimal
from math import isfinite
from typing import Any

import pyarrow as pa

from fastml.core.display import well_formed
from fastml.io.arrow_arrays import string_array

JSON_TEXT = pa.opaque(pa.large_string(), "json", "fastml")  # Each cell is one serialised JSON value.
_MAX_NUMBER_LENGTH = 30  # No machine type needs more characters, and huge numbers are slow to convert.


class JsonNumber(str):
    """A JSON number, kept as its source text."""

    __slots__ = ()

    def is_integer_within(self, low: int, high: int) -> bool:
        return len(self) <= _MAX_NUMBER_LENGTH and self.lstrip("-").isdigit() and low <= int(self) < high

    def fits_float64(self) -> bool:
        """Whether its digits survive a round trip through float64."""
        number = float(self)
        if len(self) > _MAX_NUMBER_LENGTH or not isfinite(number) or number == 0:
            return not self.lower().partition("e")[0].strip("-0.")
        is_large_integer = self.lstrip("-").isdigit() and not self.is_integer_within(-(2**53), 2**53)
        return Decimal(self) in (Decimal(repr(number)), Decimal(f"{number:.17g}")) and not is_large_integer


# For each type, in order of preference: whether it can hold a value, and the conversion.
_RULES: dict[pa.DataType, tuple[Callable[[Any], bool], Callable[[Any], Any]]] = {
    pa.large_string(): (lambda value: type(value) is str, well_formed),
    pa.bool_(): (lambda value: type(value) is bool, bool),
    pa.int64(): (lambda value: type(value) is JsonNumber and value.is_integer_within(-(2**63), 2**63), int),
    pa.uint64(): (lambda value: type(value) is JsonNumber and value.is_integer_within(0, 2**64), int),
    pa.float64(): (lambda value: type(value) is float or (type(value) is JsonNumber and value.fits_float64()), float),
}
TYPES = [*_RULES, JSON_TEXT]


def lossless_types(values: Sequence[Any], candidates: list[pa.DataType]) -> list[pa.DataType]:
    """Those of the `candidates` from `TYPES` that hold every value exactly. The last, JSON text, always does."""
    present = [value for value in values if value is not None]
    return [kind for kind in candidates[:-1] if all(map(_RULES[kind][0], present))] + candidates[-1:]


def json_column(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    """Values as an Arrow array of one of `TYPES`."""
    if kind == JSON_TEXT:
        return pa.ExtensionArray.from_storage(JSON_TEXT, json_strings(values))
    convert = _RULES[kind][1]
    return pa.array([None if value is None else convert(value) for value in values], kind)


def json_strings(values: Sequence[Any]) -> pa.Array:
    """Each value as JSON text. None stays null."""
    return string_array(list(map(json_text, values)), [value is not None for value in values])


def json_text(value: Any) -> str:
    """Any value as JSON. Bytes become hexadecimal strings, and other types that JSON lacks become strings."""
    if isinstance(value, JsonNumber | Decimal):
        return str(value)
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(json_text, value))}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{json.dumps(key)}: {json_text(item)}' for key, item in value.items())}}}"
    if isinstance(value, float) and not isfinite(value):
        return "null"
    if value is None or isinstance(value, str | int | float):
        return json.dumps(value)
    return json.dumps(value.hex() if isinstance(value, bytes) else str(value))
