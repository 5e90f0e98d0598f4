"""Parquet."""

from collections.abc import Iterator

import pyarrow as pa
from pyarrow.parquet import ParquetFile

from fastml.io.batches import SEVERAL_LABELS, Batch, spelling, string_array
from fastml.io.columns import Wanted, choose_columns
from fastml.io.source import BLOCK_BYTES, DataFileError, File

_BATCH_ROWS = 4096


def read_parquet(file: File, wanted: Wanted, *, is_wrapped: bool) -> Iterator[Batch]:
    """Parquet compresses its own pages. A file that `is_wrapped` in more compression is unpacked into memory."""
    try:
        with file.open() as stored:
            content = pa.input_stream(stored, file.compression).read_buffer() if is_wrapped else stored
            yield from _batches(file, ParquetFile(content, buffer_size=BLOCK_BYTES, pre_buffer=False), wanted)
    except DataFileError:
        raise
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise file.error(f"The file is cut short, damaged or not Parquet ({error}). Export it again.") from None


def _batches(file: File, table: ParquetFile, wanted: Wanted) -> Iterator[Batch]:
    def read(*positions: int) -> Iterator[pa.RecordBatch]:
        return table.iter_batches(_BATCH_ROWS, columns=[schema[at].name for at in positions], use_threads=False)

    def sample(position: int) -> list[str]:
        return next((_spellings(rows[0]) for rows in read(position)), [])

    schema = table.schema_arrow
    text, label, names = choose_columns(file, schema.names, sample, wanted)
    if pa.types.is_nested(schema[text].type):
        raise file.error(f"{schema[text].name!r} holds {schema[text].type}. Name a column of strings with --text.")
    if label is None or not wanted.needs_labels:
        yield from (Batch(_texts(rows[0]), [], names) for rows in read(text))
        return
    if pa.types.is_nested(schema[label].type):
        raise file.error(SEVERAL_LABELS, "row 1")
    for rows in read(text, label):
        yield Batch(_texts(rows[schema[text].name]), _spellings(rows[schema[label].name]), names)


def _texts(column: pa.Array) -> pa.Array:
    if column.type == pa.large_string() and not column.null_count:
        column.validate(full=True)
        return column
    return string_array(_spellings(column))


def _spellings(column: pa.Array) -> list[str]:
    return [cell.decode() if isinstance(cell, bytes) else spelling(cell) for cell in column.to_pylist()]
