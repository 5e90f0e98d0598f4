"""Reading Parquet, in batches of bounded size."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import groupby

import pyarrow as pa
from pyarrow.parquet import ParquetFile

from fastml.core.errors import DataFileError
from fastml.core.label_literals import Cell
from fastml.core.labels import label_key
from fastml.io.arrow_arrays import lengths
from fastml.io.column_spec import ColumnSelection, ColumnSpec, select_columns
from fastml.io.line_blocks import BLOCK_BYTES, MAX_ROW_BYTES, File
from fastml.io.table_batch import STRINGS, TableBatch, TableSchema, row_error, sampled, table_batch

_MAX_BATCH_ROWS, _SAMPLE_ROWS = 2**16, 2000


class ParquetReader:
    def __init__(self, file: File, spec: ColumnSpec) -> None:
        with _opened(file) as content:
            selection = _select(file, content, ParquetFile(content).schema_arrow.names, spec).announced(file)
        self.schema, self._spec = TableSchema(selection.columns, selection.guess), selection.pinned(spec)

    def batches(self, file: File) -> Iterator[TableBatch]:
        with _opened(file) as content:
            schema = (table := ParquetFile(content)).schema_arrow
            selection = _select(file, content, schema.names, self._spec)
            names = {at: schema[at].name for at in selection.plain + selection.encoded if at < len(schema)}
            # pyarrow's dictionary grows throughout a row group, which only pays if the values repeat.
            targets = {names[at] for at in selection.encoded if at in names}
            low_cardinality = [name for name in targets if len(set(_sample(content, name))) <= _SAMPLE_ROWS // 2]
            row_groups, classes = file.row_groups or range(table.num_row_groups), _stored_classes(schema, selection)
            start = sum(table.metadata.row_group(at).num_rows for at in range(row_groups.start))
            for rows in _read(content, list(set(names.values())), low_cardinality, _MAX_BATCH_ROWS, row_groups):
                columns = {at: rows[name] for at, name in names.items()}
                error = row_error(file, range(start + 1, start + 1 + len(rows)), "row")
                batch, start = table_batch(file, selection, columns, len(rows), error), start + len(rows)
                if classes and batch.labels:
                    values = [_among(classes, cell) for cell in batch.labels.values]
                    batch = batch._replace(labels=batch.labels._replace(values=values))
                yield batch
            if not start and selection.kept:  # Even an empty batch tells the types of its kept columns.
                yield table_batch(file, selection, {at: pa.nulls(0, schema[at].type) for at in names}, 0, file.error)
            if row_groups.stop == table.num_row_groups and start != table.metadata.num_rows:
                raise ValueError(f"{start:,} of its {table.metadata.num_rows:,} rows were found")


@contextmanager
def _opened(file: File) -> Iterator[pa.NativeFile | pa.Buffer]:
    """A file with outer compression, such as gzip, is decompressed into memory for random access."""
    try:
        with pa.PythonFile(file.open(), "r") as stored:
            is_wrapped = file.compression and not file.is_parquet
            yield pa.input_stream(stored, file.compression).read_buffer() if is_wrapped else stored
    except DataFileError:
        raise
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        file.open().close()  # It raises if a change is the cause.
        shown = "".join(filter(str.isprintable, str(error).partition("\n")[0]))  # pyarrow may quote the file's bytes.
        raise file.error(f"The file is cut short, damaged or not Parquet ({shown:.200}). Export it again.") from None


def _select(file: File, content: pa.NativeFile | pa.Buffer, names: list[str], spec: ColumnSpec) -> ColumnSelection:
    selection = select_columns(file, names, lambda at: _sample(content, names[at]), spec)
    for name in (selection.names[at] for at in selection.plain + selection.encoded):
        if names.count(name) > 1:  # pyarrow selects by name.
            raise file.error(f"Several columns are called {name!r:.80}. Rename all but one.")
    return selection


def _sample(content: pa.NativeFile | pa.Buffer, name: str) -> list[str]:
    rows = next(_read(content, [name], [], _SAMPLE_ROWS), None)
    return [] if rows is None else sampled(rows[0].to_pylist())


def _stored_classes(schema: pa.Schema, selection: ColumnSelection) -> set[str]:
    """The names and the numbers of a Hugging Face `ClassLabel`, or of a list of them. Unlabelled rows have -1."""
    with suppress(AttributeError, KeyError, RecursionError, TypeError, ValueError):
        feature = json.loads(schema.metadata[b"huggingface"])["info"]["features"][selection.columns.label]
        names = feature.get("feature", feature)["names"]
        return {*map(label_key, names), *map(str, range(len(names)))}
    return set()


def _among(classes: set[str], cell: Cell) -> Cell:
    if isinstance(cell, tuple):
        return tuple(item * (label_key(item) in classes) for item in cell)
    return cell * (label_key(cell) in classes)


def _read(
    content: pa.NativeFile | pa.Buffer,
    names: list[str],
    low_cardinality: list[str],
    max_rows: int,
    groups_to_read: range | None = None,
) -> Iterator[pa.RecordBatch]:
    """The named columns in batches of a few megabytes. `low_cardinality` strings come dictionary-encoded."""
    reopen = partial(ParquetFile, content, buffer_size=BLOCK_BYTES, pre_buffer=False, page_checksum_verification=True)
    table = reopen()
    leaves = {table.schema.column(at).path for at in range(len(table.schema))}
    flat = [name for name in names if name in leaves and name not in low_cardinality]
    dictionaries = reopen(metadata=table.metadata, read_dictionary=flat)
    table = reopen(metadata=table.metadata, read_dictionary=[name for name in low_cardinality if name in leaves])

    def batch_rows(group: int) -> int:
        stored = table.metadata.row_group(group)
        # This is the size of all columns. Asking for one column's aborts the process if its metadata is damaged.
        n_fitting = BLOCK_BYTES * stored.num_rows // max(stored.total_byte_size, 1)
        # The stored size counts a repeated text only once, so bound the batch by the longest dictionary entry too.
        first = next(dictionaries.iter_batches(1, [group], flat, use_threads=False), None) if flat else None
        longest = sum(map(_longest_entry, first.columns)) if first else 0
        n_rows = min(max_rows, n_fitting, MAX_ROW_BYTES // max(longest, 1))
        return 1 << max(n_rows, 1).bit_length() - 1  # A power of 2, so that small row groups can share a batch.

    for n_rows, groups in groupby(groups_to_read or range(table.num_row_groups), batch_rows):
        for rows in table.iter_batches(n_rows, list(groups), names, use_threads=False):
            rows.validate(full=True)
            yield rows


def _longest_entry(column: pa.Array) -> int:
    is_dictionary = pa.types.is_dictionary(column.type) and column.type.value_type in STRINGS
    return int(lengths(column.dictionary).max(initial=0)) if is_dictionary else 0
