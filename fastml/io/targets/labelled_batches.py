"""Streaming the labelled rows of files, with parsed targets and sample weights, for training and testing."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fastml.core.column_adapter import Columns
from fastml.core.errors import DataFileError, counted, warn
from fastml.core.labels import LabelEncoder, Labels
from fastml.io.arrow_arrays import filtered
from fastml.io.column_spec import ColumnSpec
from fastml.io.file_versions import FileVersion
from fastml.io.formats import read_batches
from fastml.io.line_blocks import BOM, File, stat_input
from fastml.io.table_batch import Cell, DictColumn, RowError, TableBatch
from fastml.io.targets.label_checks import LabelChecker, in_column
from fastml.io.targets.list_literals import parse_list_literal
from fastml.io.targets.numbers import NumberParser
from fastml.runtime.arrays import Array
from fastml.runtime.files import StrPath, described


class LabelledBatch(NamedTuple):
    """Consecutive rows with their targets. Labels keep the file's spelling, less surrounding whitespace."""

    inputs: list[pa.Array]
    targets: Labels | Array
    weights: Array | None
    groups: pa.Array | None  # Large strings, which are empty where the cell is missing.
    columns: Columns | None
    cells: Sequence[Cell]  # The distinct cells that the targets were parsed from.


def labelled_batches(
    paths: Sequence[StrPath], spec: ColumnSpec, task: str | None, encoding: str = "utf-8"
) -> Iterator[LabelledBatch]:
    """Stream files a few megabytes at a time. Raises if a file has no labelled row.

    `task` is "classify", "multilabel", "regress", or None, which gives label sets only where the format has lists.
    """
    columns, spec = None, spec._replace(needs_labels=True)
    has_model = spec.model_columns is not None
    for number, path in enumerate(in_turn(paths)):
        file_spec = spec._replace(model_columns=spec.model_columns or columns)
        state = FileState()
        for batch in file_batches(path, file_spec, task, encoding, state, has_model=has_model):
            columns = columns if number else batch.columns
            yield batch._replace(columns=columns)
        state.report(path)


def training_batches(
    paths: Sequence[StrPath], spec: ColumnSpec, task: str | None, encoding: str
) -> Iterator[LabelledBatch]:
    """`labelled_batches`, with a check of all the labels at the end."""
    checker, columns = LabelChecker(task), None
    for batch in labelled_batches(paths, spec, task, encoding):
        if isinstance(batch.targets, Labels):
            checker.add(batch.targets, [cell.strip() for cell in batch.cells if isinstance(cell, str)])
            columns = batch.columns
        yield batch
    checker.check(described(paths), columns)


def in_turn(paths: Sequence[StrPath]) -> Iterator[StrPath]:
    """The paths. Raises if two lead to the same file, or if a file changes while those before it are read."""
    check_distinct_files(paths)
    versions = [FileVersion.of(stat_input(path)) if Path(path).is_file() else None for path in paths]
    for path, version in zip(paths, versions, strict=True):
        if version:
            version.check(str(path), path)
        yield path


def check_distinct_files(paths: Sequence[StrPath]) -> None:
    """Raise if two paths lead to the same file."""
    seen: dict[tuple[int, int], StrPath] = {}
    for path in paths:
        status = stat_input(path)
        if (identity := (status.st_dev, status.st_ino)) in seen:
            raise DataFileError(f"{path}: This is the same file as {seen[identity]}. Name it once.")
        seen[identity] = path


class FileState:
    """The state that is carried across one file's batches: number formats, and counts of rows."""

    def __init__(self) -> None:
        labels = NumberParser("label", "Mend it, or leave it empty to skip the row.")
        self.numbers = labels, NumberParser("weight", "Mend it, or check `weight`.")
        self.counts: Counter[str] = Counter()
        self.columns: Columns | None = None
        self.separator: bytes | None = None

    def report(self, path: StrPath) -> None:
        """Warn of skipped rows and ambiguous numbers. Raise if no row had a label."""
        counts, place = self.counts, in_column(self.columns)
        if self.separator == b";":  # Spreadsheets use it where the decimal mark is a comma.
            for parser in self.numbers:
                parser.warn_if_ambiguous(path)
        if not counts["labelled"]:
            raise DataFileError(f"{path}: The file has no rows with a label{place}.")
        if counts["headers"]:
            warn(UserWarning, f"{path}: Left out {counted(counts['headers'], 'repeat')} of the header.")
        if counts["unlabelled"]:
            warn(UserWarning, f"{path}: Left out {counted(counts['unlabelled'], 'row')} with no label{place}.")


def file_batches(
    path: StrPath | File, spec: ColumnSpec, task: str | None, encoding: str, state: FileState, *, has_model: bool
) -> Iterator[LabelledBatch]:
    """The labelled rows of one file or partition. `has_model` says that a fitted model supplied the columns."""
    (target_parser, weight_parser), counts = state.numbers, state.counts
    for batch in read_batches(path, spec, encoding):
        state.columns, state.separator = batch.columns, batch.separator
        if task == "multilabel" or (task is None and has_model):
            batch = _parse_lists(batch, only_if_all=task is None)
        batch = _drop_unlabelled(batch, task, counts)
        assert batch.labels
        if not len(batch.labels.codes):
            continue
        counts["labelled"] += len(batch.labels.codes)
        weights = batch.weights and weight_parser.read(batch.weights, batch.error, minimum=0)
        cells, error = batch.labels, batch.error
        targets = target_parser.read(cells, error) if task == "regress" else _encode_labels(cells, task, error)
        yield LabelledBatch(batch.inputs, targets, weights, batch.groups, batch.columns, cells.values)


def _parse_lists(batch: TableBatch, *, only_if_all: bool) -> TableBatch:
    """Turn the label cells that are list literals into tuples. With `only_if_all`, one plain label prevents that."""
    assert batch.labels
    values: list[Cell] = []
    for cell in batch.labels.values:
        items = cell if isinstance(cell, tuple) else parse_list_literal(cell)
        if only_if_all and cell and items is None:
            return batch
        values.append(cell if items is None else items)
    return batch._replace(labels=batch.labels._replace(values=values))


def _drop_unlabelled(batch: TableBatch, task: str | None, counts: Counter[str]) -> TableBatch:
    """Drop unlabelled rows and repeated headers, and add them to `counts`. Blank rows are not counted."""
    assert batch.labels
    is_unlabelled = batch.labels.row_mask(_are_blank(batch.labels.values, split_commas=task == "multilabel"))
    is_header = _repeats_header(batch)
    if not is_unlabelled.any() and not is_header.any():
        return batch
    inputs = zip(*(filtered(column, is_unlabelled).to_pylist() for column in batch.inputs), strict=True)
    counts.update(unlabelled=sum(1 for row in inputs if "".join(row).strip()), headers=int(is_header.sum()))
    return batch.filtered(~(is_unlabelled | is_header))


def _are_blank(cells: Sequence[Cell], *, split_commas: bool) -> list[bool]:
    """Whether each cell lacks a label. An empty list is not blank: it says that no label applies."""
    if not split_commas and tuple not in map(type, cells):
        return [not cell.strip() for cell in cells]  # type: ignore[union-attr]
    return [cell != () and not _label_set(cell, split_commas=split_commas) for cell in cells]


def _repeats_header(batch: TableBatch) -> Array:
    """Concatenated files repeat their header, which would become a class."""
    assert batch.labels
    if not (batch.has_header and batch.columns and str(batch.columns.label) in "".join(map(str, batch.labels.values))):
        return np.zeros(len(batch.labels.codes), bool)
    is_header = batch.labels.row_mask([_header_text(cell) == batch.columns.label for cell in batch.labels.values])
    for column, name in zip(batch.inputs, batch.columns.inputs, strict=True):
        if is_header.any():
            is_header[is_header] = [_header_text(cell) == name for cell in filtered(column, is_header).to_pylist()]
    return is_header


def _header_text(cell: Cell) -> str:
    return str(cell).removeprefix(BOM).strip().strip('"')  # After a byte order mark, quotes are read as text.


def _encode_labels(cells: DictColumn, task: str | None, error: RowError) -> Labels:
    sets = [_label_set(cell, split_commas=task == "multilabel") for cell in cells.values]
    encoder = LabelEncoder()
    members = encoder.encode(list(chain.from_iterable(sets)))
    sizes = np.fromiter(map(len, sets), np.int64, len(sets))
    if task == "classify" and (is_set := cells.row_mask(sizes != 1)).any():
        row = int(is_set.argmax())
        raise error(f'The row has {sizes[cells.codes[row]]} labels. Keep one, or train with `task="multilabel"`.', row)
    if task == "classify" or (task is None and tuple not in map(type, cells.values)):
        return Labels(encoder.names, members[cells.codes])
    row_sizes, starts = sizes[cells.codes], (np.cumsum(sizes) - sizes)[cells.codes]
    offsets = np.concatenate([[0], np.cumsum(row_sizes)])
    codes = members[np.repeat(starts - offsets[:-1], row_sizes) + np.arange(offsets[-1])]
    return Labels(encoder.names, codes, offsets.astype(np.uint64))


def _label_set(cell: Cell, *, split_commas: bool) -> Collection[str]:
    parts = cell if isinstance(cell, tuple) else cell.split(",") if split_commas else (cell,)
    return dict.fromkeys(filter(None, map(str.strip, parts)))
