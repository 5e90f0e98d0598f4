"""Reading JSON Lines.

Python's parser is used because pyarrow's infers one type for a column, which would merge the labels `1` and `1.0`.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import compress, count
from typing import Any, TypeAlias

import pyarrow as pa

from fastml.io.arrow_arrays import string_array, well_formed
from fastml.io.column_spec import ColumnSpec, kept_columns, resolve_columns
from fastml.io.json_values import JSON_TEXT, TYPES, JsonNumber, json_column, lossless_types
from fastml.io.line_blocks import File, LineBlock
from fastml.io.table_batch import Cell, DictColumn, TableBatch, cell_text, row_error

Records: TypeAlias = dict[int, dict[str, Any]]  # By line number.

_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, strict=False)
_EXACT_DECODER = json.JSONDecoder(parse_int=JsonNumber, parse_float=JsonNumber, strict=False)  # It is slower.
_REMEDY = 'Write one object in each line, such as {"text": "...", "label": "..."}.'
_IN_PANDAS = 'In pandas, that is orient="records", lines=True.'


def read_jsonl(file: File, spec: ColumnSpec) -> Iterator[TableBatch]:
    if file.head.data.lstrip().startswith(b"["):
        raise file.error(f"It holds a JSON array. {_REMEDY} {_IN_PANDAS}")
    first = parse_records(file, file.head).values()
    if not first:
        raise file.error("The file is empty.")
    keys = list(dict.fromkeys(key for record in first for key in record))
    selection = resolve_columns(file, keys, lambda at: [cell_text(record.get(keys[at])) for record in first], spec)
    if len(first) == 1 and all(isinstance(cell, dict) for record in first for cell in record.values()):
        raise file.error(f"It holds whole columns. {_REMEDY} {_IN_PANDAS}")
    always_present = [keys[at] for at in selection.inputs]
    kept = {name: keys[at] for name, at in kept_columns(file, keys, spec).items()}
    types = _types(file, list(kept.values())) if kept and spec.needs_fixed_types else dict.fromkeys(keys, JSON_TEXT)
    for block in file.blocks():
        records = parse_records(file, block, _EXACT_DECODER if kept else _DECODER)
        for key in always_present.copy():
            if line := next((number for number, record in records.items() if key not in record), None):
                file.warn(f"The key {key!r} is missing. Rows without it count as empty texts.", line)
                always_present.remove(key)
        inputs = [_texts(file, records, keys[at], "text") for at in selection.inputs]
        groups = None if selection.group is None else _texts(file, records, keys[selection.group], "group")
        labels, weights = (None if at is None else _dict_column(file, records, keys[at]) for at in selection.targets)
        error = row_error(file.error, list(records).__getitem__)
        try:
            copied = {name: json_column(_values(records, key), types[key]) for name, key in kept.items()}
        except RecursionError:
            raise file.error("A value is nested too deeply to be kept.", f"line {block.line} or later") from None
        yield TableBatch(inputs, selection.columns, error, labels, weights, groups, kept=copied)


def _types(file: File, keys: list[str]) -> dict[str, Any]:
    """The Arrow type of each key's values. The last line may change it, so this takes an extra pass over the file."""
    candidates = dict.fromkeys(keys, TYPES)
    for block in file.blocks():
        records = parse_records(file, block, _EXACT_DECODER)
        candidates = {key: lossless_types(_values(records, key), candidates[key]) for key in keys}
    return {key: types[0] for key, types in candidates.items()}


def _values(records: Records, key: str) -> list[Any]:
    return [record.get(key) for record in records.values()]


def parse_records(file: File, block: LineBlock, decoder: json.JSONDecoder = _DECODER) -> Records:
    lines = block.data.decode().split("\n")
    numbers = list(compress(count(block.line), map(str.strip, lines)))
    lines = list(filter(str.strip, lines))
    # One call for all lines is several times faster. The nulls reveal a line that is not exactly one value.
    with suppress(ValueError, RecursionError):
        values = decoder.decode(f"[{',null,'.join(lines)}]")
        if values[1::2] == [None] * (len(lines) - 1) and list(map(type, values[::2])) == [dict] * len(lines):
            return dict(zip(numbers, values[::2], strict=True))
    return {number: _record(file, line, number, decoder) for number, line in zip(numbers, lines, strict=True)}


def _record(file: File, line: str, number: int, decoder: json.JSONDecoder) -> dict[str, Any]:
    try:
        record = decoder.decode(line)
    except json.JSONDecodeError as error:
        raise file.error(f"The line is not valid JSON at character {error.colno}. {_REMEDY}", number) from None
    except RecursionError:
        raise file.error(f"The line is nested too deeply. {_REMEDY}", number) from None
    if not isinstance(record, dict):
        raise file.error(f"The line is not a JSON object. {_REMEDY}", number)
    return record


def _texts(file: File, records: Records, key: str, role: str) -> pa.Array:
    cells = _values(records, key)
    if set(map(type, cells)) <= {str}:
        return string_array(cells)
    for number, cell in zip(records, cells, strict=True):
        if isinstance(cell, list | dict):
            raise file.error(f"{key!r} holds a list or an object. Name a key of strings with `{role}`.", number)
    return string_array(list(map(cell_text, cells)))


def _dict_column(file: File, records: Records, key: str) -> DictColumn:
    def item_text(item: object, number: int) -> str:
        if isinstance(item, list | dict):
            raise file.error(f"{key!r} holds nested values. Write a plain value, or a list of such.", number)
        return well_formed(cell_text(item))

    def cell_of(value: object, number: int) -> Cell:
        return tuple(item_text(item, number) for item in value) if isinstance(value, list) else item_text(value, number)

    values = _values(records, key)
    if not set(map(type, values)) <= {str}:
        return DictColumn.of(list(map(cell_of, values, records)))
    cells = DictColumn.of(values)
    return cells._replace(values=[cell_of(value, 0) for value in cells.values])
