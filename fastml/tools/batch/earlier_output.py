"""Telling earlier predictions, which new ones may replace, from data, by a file's first rows.

A classifier's tables end in the columns `label` and `probability`. Those of a regressor or a ranker end in `label`, as
training files do, so their numbers and their other columns must fit too. Plain lines have no header to go by.
"""

import re
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

import pyarrow as pa

from fastml.core.display import escaped
from fastml.core.errors import DataFileError
from fastml.io.csv.sniffer import top_rows
from fastml.io.formats import is_json
from fastml.io.jsonl import parse_records
from fastml.io.line_blocks import File
from fastml.io.writers import PARQUET_MARK
from fastml.tools.batch.output_columns import DIGITS
from fastml.training.fitted_model import FittedModel

_FLOAT = re.compile(r"-?(\d+\.\d+|\d+(?=e))(e[-+]?\d+)?")


def holds_predictions(path: Path, model: FittedModel, keep: Sequence[str]) -> bool:
    """`model` and `keep` are those of the new predictions. They settle what the file alone leaves open."""
    inputs = _folded(model.table_featurizer.input_names if model.reads_text else [])
    # An input column marks the training file, unless it is being kept. A column's number may stand for any.
    forbidden = set() if any(map(str.isdecimal, keep)) else inputs - _folded(keep)
    try:
        if (file := File(path, "utf-8")).is_parquet:
            return _is_parquet_output(path, inputs | {"text"})
        return _are_plain_lines(file, model, keep) or any(_is_output_table(rows, forbidden) for rows in _tables(file))
    except (DataFileError, pa.ArrowException):
        return False


def _folded(names: Sequence[str]) -> set[str]:
    return {name.strip().casefold() for name in names}


def _is_parquet_output(path: Path, inputs: set[str]) -> bool:
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path) as table:
        names = table.schema_arrow.names
        if names[-2:] == ["label", "probability"] or PARQUET_MARK in (table.metadata.metadata or {}):
            return True
        # The first release wrote no mark.
        if names[-1:] != ["label"] or _folded(names) & inputs or table.schema_arrow[-1].type != pa.float64():
            return False
        first = next(table.iter_batches(25, columns=["label"]), None)
        return first is None or _are_predicted_numbers([f"{x or 0:.{DIGITS - 1}e}" for x in first[0].to_pylist()])


def _tables(file: File) -> list[list[list[str]]]:
    """The header and the first rows, in each way that the file can be read."""
    if not is_json(file):
        return [[row.cells for row in rows] for rows in top_rows(file).values() if rows]
    records = list(parse_records(file, file.head).values())
    return (
        [[list(records[0]), *([str(record.get(key)) for key in records[0]] for record in records)]] if records else []
    )


def _is_output_table(rows: list[list[str]], forbidden: set[str]) -> bool:
    names, *below = rows
    if names[-1:] != ["label"] or _folded(names) & forbidden:
        return names[-2:] == ["label", "probability"]
    whole = takewhile(lambda cells: len(cells) == len(names), below[1:])  # The file's head may end inside a cell.
    return _are_predicted_numbers([cells[-1] for cells in (*below[:1], *whole)])


def _are_plain_lines(file: File, model: FittedModel, keep: Sequence[str]) -> bool:
    rows = [line.split("\t") for line in file.head.data.decode().split("\n") if line]
    # With cells before it, a label may as well be that of a table without a header.
    if {len(cells) for cells in rows} - {1, 1 + len(keep) * (file.suffix == ".txt")}:
        return False
    answers = [cells[-1] for cells in rows if cells[-1]]
    if _are_predicted_numbers(answers):
        return True
    labels = {part for label in model.label_names for part in escaped(label).split(",")} if model.is_classifier else ()
    are_known = [all(part in labels for part in answer.split(",")) for answer in answers]
    return are_known[0] and 2 * sum(are_known) > len(answers)  # An earlier model may have had some other labels.


def _are_predicted_numbers(cells: Sequence[str]) -> bool:
    """Predictions are rounded to `DIGITS`, and seldom to far fewer. Measured targets have a few digits, or all 17."""
    matches = list(map(_FLOAT.fullmatch, set(cells)))
    sizes = [len(match[1].replace(".", "").strip("0")) for match in matches if match]
    return len(sizes) == len(matches) and (len(sizes) <= 1 or DIGITS - 1 <= max(sizes) <= DIGITS)
