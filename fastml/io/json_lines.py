"""One JSON object in each line.

Python's parser reads them, because pyarrow's gives a column one type: the labels `1` and `1.0` would merge.
"""

import json
from collections.abc import Iterator
from typing import Any, TypeAlias

from fastml.io.batches import SEVERAL_LABELS, Batch, spelling, string_array, well_formed
from fastml.io.columns import Wanted, choose_columns
from fastml.io.source import Block, File

Records: TypeAlias = dict[int, dict[str, Any]]  # By line number.

_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, strict=False)
_REMEDY = 'Write one object in each line, such as {"text": "...", "label": "..."}.'


def read_json_lines(file: File, wanted: Wanted) -> Iterator[Batch]:
    first = _records(file, file.head).values()
    if not first:
        raise file.error("The file is empty.")
    keys = list(dict.fromkeys(key for record in first for key in record))
    choice = choose_columns(file, keys, lambda at: [spelling(record.get(keys[at])) for record in first], wanted)
    if len(first) == 1 and all(isinstance(cell, dict) for record in first for cell in record.values()):
        raise file.error(f'It holds whole columns. {_REMEDY} In pandas, that is orient="records", lines=True.')
    text, has_warned = keys[choice.text], False
    for block in file.blocks():
        records = _records(file, block)
        if not has_warned and (line := next((n for n, record in records.items() if text not in record), None)):
            file.warn(f"The key {text!r} is missing. Rows without it count as empty texts.", line)
            has_warned = True
        texts = _cells(file, records, text, f"{text!r} holds a list or an object. Name a key of strings with --text.")
        labels = _cells(file, records, choice.names[1], SEVERAL_LABELS) if choice.names and wanted.needs_labels else []
        yield Batch(string_array(texts), list(map(well_formed, labels)), choice.names)


def _records(file: File, block: Block) -> Records:
    return {number: _record(file, line, number) for number, line in block.numbered_lines() if line.strip()}


def _record(file: File, line: str, number: int) -> dict[str, Any]:
    try:
        record = _DECODER.decode(line)
    except json.JSONDecodeError as error:
        raise file.error(f"The line is not valid JSON at character {error.colno}. {_REMEDY}", number) from None
    except RecursionError:
        raise file.error(f"The line is nested too deeply. {_REMEDY}", number) from None
    if not isinstance(record, dict):
        raise file.error(f"The line is not a JSON object. {_REMEDY}", number)
    return record


def _cells(file: File, records: Records, key: str, if_nested: str) -> list[str]:
    cells = [record.get(key) for record in records.values()]
    if set(map(type, cells)) <= {str}:
        return cells  # type: ignore[return-value]
    for number, cell in zip(records, cells, strict=True):
        if isinstance(cell, list | dict):
            raise file.error(if_nested, number)
    return list(map(spelling, cells))
