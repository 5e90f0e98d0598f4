"""Reading CSV and TSV with pyarrow, a block at a time, with errors that name the line."""

import codecs
import functools
import re
from collections.abc import Iterator
from itertools import islice

import numpy as np
import pyarrow as pa
from pyarrow import csv

from fastml.core.errors import DataFileError
from fastml.io.column_spec import ColumnSpec
from fastml.io.csv.quoting import INSIDE_QUOTES, QuoteError, QuoteRules, QuoteState
from fastml.io.csv.sniffer import CsvLayout, sniff_layout
from fastml.io.line_blocks import BLOCK_BYTES, MAX_ROW_BYTES, File, LineBlock
from fastml.io.table_batch import DictColumn, TableBatch, row_error

_ARROW_BLOCK_BYTES = 2**18
_DICTIONARY = pa.dictionary(pa.int32(), pa.large_string())


def read_csv(file: File, spec: ColumnSpec) -> Iterator[TableBatch]:
    layout = sniff_layout(file, spec)
    selection = layout.selection
    strings = [at for at in (*selection.inputs, selection.group, *layout.kept.values()) if at is not None]
    types = dict.fromkeys(strings, pa.large_string())
    types |= {at: _DICTIONARY for at in selection.targets if at is not None}
    columns = selection.columns if layout.has_header or spec.needs_columns else None
    quotes = QuoteRules(layout.separator, skip_initial_space=layout.skip_initial_space)

    @functools.cache
    def is_quoting() -> bool:
        if layout.is_always_quoted:
            return True
        # Many TSV files use no quoting, and only an unclosed quote reveals that.
        return file.may_quote and quotes.end_state(file.blocks_after(layout.start)) is QuoteState.BETWEEN_ROWS

    try:
        for block, is_quoted in quotes.whole_rows(_table_blocks(file, layout), is_quoting):
            table = _parse(file, block, layout, types, is_quoted)
            if is_quoted:
                _warn_of_merged_rows(file, block, layout, len(table))
            error = row_error(file.error, functools.partial(_line_of_row, block, layout, is_quoted))
            for rows in table.to_batches():
                labels, weights = (None if at is None else _dict_column(rows[str(at)]) for at in selection.targets)
                inputs = [rows[str(at)] for at in selection.inputs]
                groups = None if selection.group is None else rows[str(selection.group)]
                kept = {name: rows[str(at)] for name, at in layout.kept.items()}
                yield TableBatch(
                    inputs, columns, error, labels, weights, groups, layout.has_header, layout.separator, kept
                )
    except QuoteError as unclosed:
        problem = f"A cell opens with a quote and does not end with one, within the limit of {MAX_ROW_BYTES >> 20} MiB."
        raise file.error(f'{problem} Close it, and write each quote inside it twice ("").', unclosed.line) from None


def _table_blocks(file: File, layout: CsvLayout) -> Iterator[LineBlock]:
    """The data rows, less the trailing rows of bare separators that spreadsheets leave."""
    blank = layout.separator + b" \r\n" if layout.width > 1 else b""
    pending: list[LineBlock] = []
    for block in file.blocks_after(layout.start):
        end = 0
        if n_filled := len(block.data.rstrip(blank)):
            end = block.data.index(b"\n", n_filled - 1) + 1
            yield from (*pending, LineBlock(block.data[:end], block.line))
            pending = []
        if end < len(block.data):
            pending.append(block.after(end))
        if len(pending) > MAX_ROW_BYTES // BLOCK_BYTES:  # Bounds the memory. No spreadsheet leaves so many.
            yield pending.pop(0)


def _parse(file: File, block: LineBlock, layout: CsvLayout, types: dict[int, pa.DataType], is_quoted: bool) -> pa.Table:
    invalid_rows = []

    def on_invalid_row(row: csv.InvalidRow) -> str:
        if _is_empty(row.text, layout):
            return "skip"
        invalid_rows.append(row)
        return "error"

    names = [str(position) for position in range(layout.width)]
    by_name = {names[position]: kind for position, kind in types.items()}
    reading = csv.ReadOptions(column_names=names, block_size=_arrow_block_size(block, is_quoted), use_threads=False)
    parsing = csv.ParseOptions(
        delimiter=layout.separator.decode(),
        quote_char=is_quoted and '"',
        newlines_in_values=is_quoted,
        ignore_empty_lines=layout.width > 1,  # In a single column, a blank line is an empty text.
        invalid_row_handler=on_invalid_row,
    )
    converting = csv.ConvertOptions(column_types=by_name, include_columns=list(by_name), check_utf8=False)
    # pyarrow drops a leading byte order mark, but this one is part of a cell, so give it another to drop.
    content = codecs.BOM_UTF8 + block.data if block.data.startswith(codecs.BOM_UTF8) else block.data
    try:
        return csv.read_csv(pa.py_buffer(content), reading, parsing, converting).combine_chunks()
    except pa.ArrowInvalid as error:
        raise _width_error(file, block, layout, invalid_rows[0]) if invalid_rows else file.error(str(error)) from None


def _dict_column(column: pa.DictionaryArray) -> DictColumn:
    return DictColumn(column.dictionary.to_pylist(), np.from_dlpack(column.indices))


def _line_of_row(block: LineBlock, layout: CsvLayout, is_quoted: bool, row: int) -> int:
    """The line number of a parsed row, which pyarrow does not report. This splits and skips rows as `_parse` does."""
    separator = re.escape(layout.separator)
    quoted = rb'(?<![^%b\r\n])"%b"|' % (separator, INSIDE_QUOTES) if is_quoted else b""
    rows = re.finditer(rb"((?:%b[^\r\n])*+)(?:\r\n?|\n)" % quoted, block.data)

    def is_read(text: bytes) -> bool:
        return text.count(layout.separator) == layout.width - 1 or not _is_empty(text.decode(), layout)

    return block.line_at(next(islice((match.start() for match in rows if is_read(match[1])), row, None)))


def _is_empty(row: str, layout: CsvLayout) -> bool:
    return not row.replace(layout.separator.decode(), "").strip()


def _arrow_block_size(block: LineBlock, is_quoted: bool) -> int:
    """pyarrow parses long cells three times faster after its first block, but each row must fit in one block."""
    stride = _ARROW_BLOCK_BYTES // 2
    has_long_row = any(block.data.find(b"\n", at, at + stride) < 0 for at in range(0, len(block.data), stride))
    return len(block.data) + len(codecs.BOM_UTF8) + 1 if is_quoted or has_long_row else _ARROW_BLOCK_BYTES


def _width_error(file: File, block: LineBlock, layout: CsvLayout, row: csv.InvalidRow) -> DataFileError:
    # pyarrow counts rows, but an editor shows lines.
    start = (b"\n" + block.data.replace(b"\r", b"\n")).find(b"\n%b\n" % row.text.encode().replace(b"\r", b"\n"))
    separator = "a tab" if layout.separator == b"\t" else repr(layout.separator.decode())
    return file.error(
        f"The row has {row.actual_columns} cell(s), but the table has {layout.width} column(s). "
        f"Fix the row, or put quotes around each cell that holds {separator} or a line break.",
        block.line_at(max(start, 0)),
    )


def _warn_of_merged_rows(file: File, block: LineBlock, layout: CsvLayout, n_rows: int) -> None:
    """Two stray quotes can pair up and merge rows. The sign is that each line between them looks like a row."""
    if layout.width == 1 or block.line_at(len(block.data)) - block.line <= n_rows:
        return
    separator = layout.separator.decode()
    numbered = enumerate(block.data.decode().split("\n"), block.line)
    lines = [(number, line) for number, line in numbered if line.strip(f"\r {separator}")]
    if not any(line.count('"') % 2 for _, line in lines):
        return
    if len(lines) > n_rows and all(line.count(separator) >= layout.width - 1 for _, line in lines):
        first = next(number for number, line in lines if line.count('"') % 2)
        file.warn("Read a quoted cell that spans lines which look like rows. If they are, remove its quote.", first)
