"""Writing a table chunk by chunk, as plain lines, CSV, TSV, JSON Lines or Parquet.

`cell_formatting` and Parquet are imported where they are used. They are slow to load, and plain labels need neither.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from types import SimpleNamespace
from typing import Any, ClassVar, TypeAlias

import numpy as np
import pyarrow as pa

from fastml.core.display import escaped
from fastml.core.errors import counted, warn
from fastml.io.arrow_arrays import content_of, string_array, take_strings
from fastml.io.extensions import PARQUET, compression_of, suffix_of
from fastml.io.json_values import JSON_TEXT
from fastml.runtime.arrays import Array
from fastml.runtime.files import StrPath, atomic_write, write_all

NamedColumns: TypeAlias = Mapping[str, pa.Array]

PARQUET_MARK = b"fastml.predictions"  # A key of the metadata.
_LABELS = pa.dictionary(pa.int32(), pa.large_string())
_GROUP_ROWS, _GROUP_BYTES = 2**18, 2**24  # A Parquet row group is buffered until it reaches either size.


class TableFormat:
    has_types: ClassVar[bool] = False  # Whether numbers, strings and lists can be told apart.

    def encode(self, columns: NamedColumns) -> Any:
        """Encode some rows as a chunk for `write`. Thread-safe."""
        raise NotImplementedError

    def write(self, stream: Any, chunks: Iterable[Any]) -> None:
        """Write one or more chunks, in order."""
        for chunk in chunks:
            write_all(stream, chunk.data)
            stream.flush()  # The reader of a pipe may be waiting for these rows.


class PlainLines(TableFormat):
    """Tab-separated cells without a header or quotes. Control characters are escaped."""

    def encode(self, columns: NamedColumns) -> Array:
        first, *others = columns.values()
        if not others and first.type == _LABELS and not first.null_count:
            codes: Array = np.from_dlpack(first.indices)
            is_used = np.bincount(codes) > 0
            lines = [f"{escaped(first.dictionary[code].as_py())}\n" for code in np.flatnonzero(is_used).tolist()]
            return content_of(take_strings(lines, (np.cumsum(is_used) - 1)[codes]))
        from fastml.io.cell_formatting import as_line_cells

        return _lines(map(as_line_cells, columns.values()), ["", *"\t" * len(others)], "\n")


class JsonLines(TableFormat):
    has_types = True

    def encode(self, columns: NamedColumns) -> Array:
        from fastml.io.cell_formatting import as_json_cells

        keys = [f"{', ' if at else '{'}{json.dumps(name)}: " for at, name in enumerate(columns)]
        return _lines(map(as_json_cells, columns.values()), keys, "}\n")


class Delimited(TableFormat):
    def __init__(self, separator: str, raw_cells: bool) -> None:
        self._separator, self._raw_cells = separator, raw_cells

    def encode(self, columns: NamedColumns) -> tuple[list[str], tuple[Array, int]]:
        return list(columns), self._rows(list(columns.values()))

    def write(self, stream: Any, chunks: Iterable[Any]) -> None:
        n_escaped = 0
        for number, (names, rows) in enumerate(chunks):
            for lines, count in [self._rows([string_array([name]) for name in names]), rows] if number == 0 else [rows]:
                stream.write(lines.data)
                n_escaped += count
        if n_escaped:
            change = f"Put an apostrophe before {counted(n_escaped, 'cell')} that a spreadsheet would run as a formula."
            warn(UserWarning, f"{change} For a program to read, write Parquet, or pass `raw_cells=True`.")

    def _rows(self, columns: list[pa.Array]) -> tuple[Array, int]:
        from fastml.io.cell_formatting import as_csv_cells

        cells, counts = zip(*(as_csv_cells(column, raw=self._raw_cells) for column in columns), strict=True)
        return _lines(cells, ["", *self._separator * (len(columns) - 1)], "\n"), sum(counts)


class Parquet(TableFormat):
    has_types = True

    def encode(self, columns: NamedColumns) -> pa.RecordBatch:
        arrays = [column.storage if column.type == JSON_TEXT else column for column in columns.values()]
        return pa.RecordBatch.from_arrays(arrays, list(columns))

    def write(self, stream: Any, chunks: Iterable[Any]) -> None:
        from pyarrow.parquet import ParquetWriter

        first = next(groups := _row_groups(chunks))
        with ParquetWriter(stream, first.schema) as writer:
            for group in chain([first], groups):
                writer.write_table(group)
            writer.add_key_value_metadata({PARQUET_MARK: b""})


def output_format_of(path: StrPath, *, raw_cells: bool = False) -> TableFormat:
    """The format that the file's extension names."""
    formats = {".csv": Delimited(",", raw_cells), ".tsv": Delimited("\t", raw_cells), ".txt": PlainLines()}
    formats |= dict.fromkeys([".jsonl", ".ndjson"], JsonLines()) | dict.fromkeys(PARQUET, Parquet())
    if (suffix := suffix_of(path)) not in formats:
        raise ValueError(f"{path}: The name must end in .parquet, .csv, .tsv, .jsonl or .txt, which sets the format.")
    if suffix in PARQUET and compression_of(path):
        raise ValueError(f"{path}: Parquet is compressed within. Leave out {Path(path).suffix}.")
    return formats[suffix]


@contextmanager
def open_output(path: StrPath) -> Iterator[pa.NativeFile]:
    """Write a file atomically, with the compression that its extension names."""
    with atomic_write(path) as file:
        # Arrow ends a compressed stream by closing the file, but only `atomic_write` may do that.
        unclosable = SimpleNamespace(write=file.write, flush=file.flush, close=file.flush, closed=False)
        with pa.output_stream(pa.PythonFile(unclosable, "w"), compression_of(path)) as stream:
            yield stream


def _lines(cells: Iterable[pa.Array], before_each: list[str], end: str) -> Array:
    from fastml.io.cell_formatting import joined

    return content_of(joined(*chain.from_iterable(zip(before_each, cells, strict=True)), end))


def _row_groups(chunks: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    pending, n_rows, n_bytes = [], 0, 0
    for chunk in chunks:
        pending.append(chunk)
        n_rows, n_bytes = n_rows + len(chunk), n_bytes + chunk.nbytes
        if n_rows >= _GROUP_ROWS or n_bytes >= _GROUP_BYTES:
            yield pa.Table.from_batches(pending)
            pending, n_rows, n_bytes = [], 0, 0
    if pending:
        yield pa.Table.from_batches(pending)
