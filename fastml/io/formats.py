"""Detecting a file's format from its name and first bytes, and dispatching to the reader."""

import re
from collections.abc import Iterator
from pathlib import Path

from fastml.io.column_spec import ColumnSpec, check_no_columns
from fastml.io.csv.reader import read_csv
from fastml.io.csv.sniffer import has_columns, looks_like_table
from fastml.io.extensions import DELIMITED, JSON, PARQUET
from fastml.io.folder import read_folder
from fastml.io.jsonl import read_jsonl
from fastml.io.line_blocks import File
from fastml.io.table_batch import TableBatch
from fastml.io.text_lines import read_lines
from fastml.runtime.files import StrPath

_ARCHIVES = {".zip", ".xz", ".7z", ".tar", ".tgz", ".rar"}
_WORKBOOKS = {".xlsx", ".xls", ".ods"}
_OTHER_TABLES = {".feather", ".arrow", ".pkl", ".pickle"}
_JSON_START = re.compile(rb'\s*+\{\s*+"[^"\n]*+"\s*+:')
_FASTTEXT_START = re.compile(rb"\s*+__label__[^\s,;|]++ ")
_FASTTEXT_WORD = re.compile(rb"__label__(?<!\S__label__)")


def read_batches(path: StrPath | File, spec: ColumnSpec, encoding: str = "utf-8") -> Iterator[TableBatch]:
    """Stream the rows of a file in any table or text format, or of a folder, a few megabytes at a time."""
    if isinstance(path, File) or not Path(path).is_dir():
        batches = _read_file(path if isinstance(path, File) else File(path, encoding), spec)
    else:
        batches = read_folder(path, spec, encoding)
    # Even an empty batch tells the types of its kept columns.
    return (batch for batch in batches if len(batch.inputs[0]) or batch.kept)


def has_parquet_magic(file: File) -> bool:
    with file.open() as stored:
        start = stored.read(5)
    return start.startswith(b"PAR1") and not start.decode("latin-1").isprintable()


def has_one_row_per_line(file: File) -> bool:
    """Whether the format has no quoting that could hide a line break in a cell."""
    return is_json(file) or _is_fasttext(file)


def _read_file(file: File, spec: ColumnSpec) -> Iterator[TableBatch]:
    is_parquet = has_parquet_magic(file)
    if is_parquet or file.suffix in PARQUET:
        from fastml.io.parquet import read_parquet  # Its imports would slow down every other format.

        return read_parquet(file, spec, has_outer_compression=not is_parquet and file.compression is not None)
    if file.suffix in _ARCHIVES:
        raise file.error(f"{file.suffix} files cannot be read. Unpack it, or compress it as .gz, .bz2 or .zst.")
    if file.suffix in _WORKBOOKS:
        raise file.error("Workbooks cannot be read. Save the sheet as CSV in UTF-8.")
    if file.suffix in _OTHER_TABLES:
        raise file.error(f"{file.suffix} files cannot be read. Save the table as Parquet or CSV.")
    if is_json(file):
        return read_jsonl(file, spec)
    if _is_fasttext(file):
        check_no_columns(file, spec, "Lines with __label__")
        return read_lines(file, spec)
    may_be_plain = not spec.needs_labels and not spec.needs_columns and file.suffix not in DELIMITED
    may_be_plain &= {name.casefold() for name in spec.keep} <= {"text"} or not has_columns(file)
    if may_be_plain and not looks_like_table(file, spec):
        return read_lines(file, spec)
    return read_csv(file, spec)


def is_json(file: File) -> bool:
    return file.suffix in JSON or bool(_JSON_START.match(file.head.data))


def _is_fasttext(file: File) -> bool:
    found = _FASTTEXT_START.match if file.suffix in DELIMITED else _FASTTEXT_WORD.search
    return bool(found(b"\n".join(file.head.data.lstrip().split(b"\n", 3)[:3])))
