"""Splitting a large file into partitions that can be read independently, and that together give exactly its rows.

A line break may lie inside a quoted cell, which only a scan from the start of the file could tell. So each byte range
is scanned speculatively from both states: between rows, and inside quotes. The scans can run in parallel, and one
sequential pass over their results then picks each range's true state.
"""

import codecs
import re
import socket
from collections.abc import Iterator, Sequence
from copy import copy
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fastml.core.errors import DataFileError
from fastml.core.lazy import lazy
from fastml.io.column_spec import ColumnSpec
from fastml.io.csv.quoting import QuoteRules, QuoteState
from fastml.io.csv.reader import CsvReader
from fastml.io.file_versions import FileVersion, changed_error
from fastml.io.folder import folder_size
from fastml.io.formats import open_table
from fastml.io.jsonl import JsonReader, is_array
from fastml.io.line_blocks import File, LineBlock, Source, count_lines
from fastml.io.table_batch import Reader
from fastml.runtime.arrays import offsets_of
from fastml.runtime.threads import split_by_cost

# In these encodings, a byte that looks like a quote, a separator or a line feed always is one.
_SPLITTABLE_ENCODINGS = re.compile(r"utf-8|ascii|cp125\d|iso8859-\d+")
_MAX_ROW_SEARCH_BYTES = 2**20
_LINE_WITH_QUOTE = re.compile(rb'[^"]*+"[^\n]*+\n')


class FilePartition(NamedTuple):
    """A whole file or folder, or a `span` of its bytes, or some row groups. `name` is the path as the user gave it."""

    path: str
    name: str
    encoding: str
    span: range | None = None
    first_line: int = 1
    may_quote: bool = True
    row_groups: range | None = None
    versions: frozenset[tuple[str, FileVersion]] = frozenset()  # By host name, from before the file was split.
    folder_size: tuple[int, int] | None = None
    partition_values: tuple[tuple[str, str], ...] = ()

    def opened(self) -> Source:
        """Raises if it has changed. A partition may be read again long after the others, when a worker is lost."""
        if Path(self.path).is_dir():
            if self.folder_size and self.folder_size != folder_size(self.path):
                raise changed_error(self.name)
            return Source(self.path, self.encoding)
        if not Path(self.path).is_file() or not self._is_unchanged((file := _PartitionFile(self)).version):
            raise changed_error(self.name)
        return file

    def _is_unchanged(self, now: FileVersion) -> bool:
        """Each host may have its own copy, with its own timestamps. One that joined later can compare only sizes."""
        here = socket.gethostname()
        if local := [version for host, version in self.versions if host == here]:
            return any(map(now.matches, local))
        return all(version.size == now.size for _, version in self.versions)


class _PartitionFile(File):
    """A partition as a `File`. The format and the header are still detected from the start of the whole file."""

    def __init__(self, partition: FilePartition) -> None:
        super().__init__(partition.path, partition.encoding)
        self._partition, self.name = partition, partition.name
        self.first_line, self.may_quote = partition.first_line, partition.may_quote
        self.row_groups, self.partition_values = partition.row_groups, dict(partition.partition_values)
        self.has_end = partition.span is None or partition.span.stop == self.version.size

    @lazy
    def head(self) -> LineBlock:
        whole = File(self._partition.path, self.encoding)
        whole.name, whole.version = self.name, self.version
        return whole.head

    def blocks_after(self, offset: int) -> Iterator[LineBlock]:
        return super().blocks_after(offset if self.first_line == 1 else 0)

    def _raw_chunks(self, size: int) -> Iterator[bytes]:
        if (span := self._partition.span) is None:
            yield from super()._raw_chunks(size)
            return
        with self.open() as stored:
            stored.seek(span.start)
            yield from (stored.read(min(size, span.stop - start)) for start in span[::size])


class ByteRanges(NamedTuple):
    """A file split at line breaks, which may or may not end rows."""

    whole: FilePartition
    spans: list[range]
    quotes: QuoteRules | None
    first_row: int


class RangeScan(NamedTuple):
    """The state at the end of a byte range, for each of the two states in which it may start."""

    n_lines: int
    from_rows: QuoteState = QuoteState.BETWEEN_ROWS
    from_cell: QuoteState = QuoteState.UNKNOWN
    cell_bytes: int = 0  # If it starts inside quotes, what is left of that row.
    cell_lines: int = 0


def plan_partitions(
    whole: FilePartition, spec: ColumnSpec, n_bytes: int
) -> tuple[Reader, list[FilePartition | ByteRanges]]:
    """Partitions of about `n_bytes`, or byte ranges that each need `scan_range` first. Some files stay whole."""
    source = whole.opened()
    reader, files = open_table(source if isinstance(source, File) else whole.path, spec, whole.encoding)
    if not isinstance(files[0], File):
        return reader, [whole._replace(folder_size=folder_size(whole.path))]
    plan: list[FilePartition | ByteRanges] = []
    for file in files:
        versions = frozenset([(socket.gethostname(), file.version)])
        part = whole if file is source else FilePartition(file.name, file.name, file.encoding, versions=versions)
        part = part._replace(partition_values=tuple(file.partition_values.items()))
        try:
            if file.is_parquet:
                plan += _split_parquet(part, n_bytes)
            else:
                is_whole = file.compression or file.version.size <= n_bytes
                plan += [part] if is_whole else _split_text(part, copy(file), reader, n_bytes)
        except (DataFileError, pa.ArrowException, OSError):  # Reading the file will report the error.
            plan.append(part)
    return reader, plan


def _split_parquet(whole: FilePartition, n_bytes: int) -> list[FilePartition]:
    from pyarrow.parquet import read_metadata

    metadata = read_metadata(whole.path)
    sizes = [max(metadata.row_group(group).total_byte_size, 0) for group in range(metadata.num_row_groups)]
    runs = split_by_cost(offsets_of(np.array(sizes, np.uint64)), n_bytes)
    return [whole._replace(row_groups=groups) for groups in runs]


def _split_text(whole: FilePartition, file: File, reader: Reader, n_bytes: int) -> Sequence[FilePartition | ByteRanges]:
    size = file.version.size
    is_one_array = isinstance(reader, JsonReader) and is_array(file)
    if is_one_array or not _SPLITTABLE_ENCODINGS.fullmatch(codecs.lookup(whole.encoding).name):
        return [whole]
    layout = reader.layout_of(file) if isinstance(reader, CsvReader) else None
    preamble = file.head.data[: layout.start if layout else 0].decode().encode(whole.encoding)
    with Path(whole.path).open("rb") as stored:
        start = stored.read(len(preamble) + 2**16)
        if b"\n" not in start[len(preamble) :]:  # Lines may end as on the classic Mac.
            return [whole]
        first_row, boundaries = len(preamble) + len(codecs.BOM_UTF8) * start.startswith(codecs.BOM_UTF8), {0, size}
        for offset in np.linspace(first_row, size, -(-size // n_bytes) + 1, dtype=np.int64)[1:-1].tolist():
            stored.seek(offset)
            if stored.readline(_MAX_ROW_SEARCH_BYTES).endswith(b"\n"):
                boundaries.add(stored.tell())
    spans = [range(*ends) for ends in pairwise(sorted(boundaries))]
    return [ByteRanges(whole, spans, layout and layout.quotes, first_row)]


def scan_range(path: str, span: range, quotes: QuoteRules | None, first_row: int) -> RangeScan:
    with Path(path).open("rb") as stored:
        stored.seek(span.start)
        data = stored.read(len(span))
    n_lines = count_lines(data)
    if quotes is None or b'"' not in data:
        return RangeScan(n_lines)
    data = data[max(first_row - span.start, 0) :] + b"\n" * (not data.endswith(b"\n"))
    from_cell, n_rest = _rest_of_row(quotes, data)
    if not n_rest:
        return RangeScan(n_lines, _end_state(quotes, data), from_cell)
    from_cell = _end_state(quotes, data[n_rest:])
    have_converged = _end_state(quotes, data[:n_rest]) is QuoteState.BETWEEN_ROWS
    from_rows = from_cell if have_converged else _end_state(quotes, data)
    return RangeScan(n_lines, from_rows, from_cell, n_rest, count_lines(data, n_rest))


def _rest_of_row(quotes: QuoteRules, data: bytes) -> tuple[QuoteState, int]:
    """If `data` starts inside quotes, the number of bytes up to the end of that row. Or else 0, and the reason."""
    end = 0
    for _ in range(1000):
        if not (line := _LINE_WITH_QUOTE.match(data, end, _MAX_ROW_SEARCH_BYTES)):
            break
        end = line.end()
        if (state := _end_state(quotes, b'"' + data[:end])) is not QuoteState.IN_QUOTES:
            return state, end if state is QuoteState.BETWEEN_ROWS else 0
    return QuoteState.UNKNOWN, 0


def _end_state(quotes: QuoteRules, data: bytes) -> QuoteState:
    return quotes.end_state([LineBlock(data, 1)])


def resolve_partitions(ranges: ByteRanges, scans: list[RangeScan]) -> list[FilePartition]:
    """Move each split that lies inside quotes to the end of its row."""
    whole, spans = ranges.whole, ranges.spans
    lines = np.cumsum([1, *(result.n_lines for result in scans)]).tolist()
    starts, state = [], QuoteState.BETWEEN_ROWS
    for span, line, result in zip(spans, lines, scans, strict=False):
        if state is QuoteState.BETWEEN_ROWS:
            starts.append((span.start, line))
            state = result.from_rows
        elif state is QuoteState.IN_QUOTES:
            if 0 < result.cell_bytes < len(span):
                starts.append((span.start + result.cell_bytes, line + result.cell_lines))
            state = result.from_cell
    # No split follows a malformed or unknown state. If quoting is optional, that state affects the whole file.
    is_optional = ranges.quotes is None or ranges.quotes.is_optional
    if state is QuoteState.UNKNOWN and is_optional:
        return [whole]
    if state is not QuoteState.BETWEEN_ROWS and is_optional:
        whole = whole._replace(may_quote=False)
        starts = [(span.start, line) for span, line in zip(spans, lines, strict=False)]
    ends = [*(start for start, _ in starts[1:]), spans[-1].stop]
    return [whole._replace(span=range(at, end), first_line=line) for (at, line), end in zip(starts, ends, strict=True)]
