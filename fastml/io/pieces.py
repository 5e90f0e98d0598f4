"""Cutting a large file into pieces that can be read apart, and that together give exactly the rows of the whole.

A line break may lie within a quoted cell, and only the start of the file can tell. So each stretch of lines is first
scanned twice over: as if it began between rows, and as if it began within a cell. The scans are independent, and one
walk along their results then picks the true one for each stretch.
"""

import codecs
import re
from collections.abc import Iterator
from enum import Enum
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fastml.core.errors import DataFileError
from fastml.core.lazy import lazy
from fastml.core.memory import offsets_of
from fastml.core.threads import cut
from fastml.io.columns import Wanted
from fastml.io.csv.quoting import QuoteError, Quotes
from fastml.io.csv.sniffer import find_layout
from fastml.io.formats import has_a_row_in_each_line, starts_as_parquet
from fastml.io.source import Block, File, count_lines

# In these, a byte that looks like a quote, a separator or a line feed is one.
_BYTEWISE = re.compile(r"utf-8|ascii|cp125\d|iso8859-\d+")
_LONGEST_CUT_ROW = 2**20
_LINE_WITH_QUOTE = re.compile(rb'[^"]*+"[^\n]*+\n')


class Piece(NamedTuple):
    """The whole of a file or folder, or else some bytes or row groups. `name` is the path as the user gave it."""

    path: str
    name: str
    encoding: str
    span: range | None = None
    first_line: int = 1
    may_quote: bool = True
    row_groups: range | None = None

    def opened(self) -> "File | str":
        return self.path if Path(self.path).is_dir() else _PieceOfFile(self)


class _PieceOfFile(File):
    """The format and the header are still those of the whole file."""

    def __init__(self, piece: Piece) -> None:
        super().__init__(piece.path, piece.encoding)
        self._piece, self.name = piece, piece.name
        self.first_line, self.may_quote, self.row_groups = piece.first_line, piece.may_quote, piece.row_groups

    @lazy
    def head(self) -> Block:
        whole = File(self._piece.path, self.encoding)
        whole.name = self.name
        return whole.head

    def blocks_after(self, offset: int) -> Iterator[Block]:
        return super().blocks_after(offset if self.first_line == 1 else 0)

    def _raw_chunks(self, size: int) -> Iterator[bytes]:
        if (span := self._piece.span) is None:
            yield from super()._raw_chunks(size)
            return
        with self.open() as stored:
            stored.seek(span.start)
            yield from (stored.read(min(size, span.stop - start)) for start in span[::size])


class Stretches(NamedTuple):
    """A file cut at line breaks, which may or may not end rows."""

    whole: Piece
    spans: list[range]
    quotes: Quotes | None
    must_quote: bool
    first_row: int


class Ending(Enum):
    BETWEEN_ROWS, IN_A_CELL, BROKEN, UNKNOWN = range(4)


class StretchEndings(NamedTuple):
    n_lines: int
    from_rows: Ending = Ending.BETWEEN_ROWS
    from_cell: Ending = Ending.UNKNOWN
    cell_bytes: int = 0  # If it begins within a cell, what is left of that row.
    cell_lines: int = 0


def outline(whole: Piece, wanted: Wanted, n_bytes: int) -> Stretches | list[Piece]:
    """Pieces of about `n_bytes` or, where that takes a `scan` of each, stretches. What cannot be cut stays whole."""
    file = whole.opened()
    if not isinstance(file, File) or file.compression:
        return [whole]
    try:
        return _row_groups(whole, n_bytes) if starts_as_parquet(file) else _stretches(whole, file, wanted, n_bytes)
    except (DataFileError, pa.ArrowException, OSError):  # Reading it will say what is wrong.
        return [whole]


def _row_groups(whole: Piece, n_bytes: int) -> list[Piece]:
    from pyarrow.parquet import read_metadata

    metadata = read_metadata(whole.path)
    sizes = [max(metadata.row_group(group).total_byte_size, 0) for group in range(metadata.num_row_groups)]
    return [whole._replace(row_groups=groups) for groups in cut(offsets_of(np.array(sizes, np.uint64)), n_bytes)]


def _stretches(whole: Piece, file: File, wanted: Wanted, n_bytes: int) -> Stretches | list[Piece]:
    size = Path(whole.path).stat().st_size
    if size <= n_bytes or not _BYTEWISE.fullmatch(codecs.lookup(whole.encoding).name):
        return [whole]
    layout = None if has_a_row_in_each_line(file) else find_layout(file, wanted)
    top = file.head.data[: layout.start if layout else 0].decode().encode(whole.encoding)
    with Path(whole.path).open("rb") as stored:
        start = stored.read(len(top) + 2**16)
        if b"\n" not in start[len(top) :]:  # Lines may end as on the classic Mac.
            return [whole]
        first_row, cuts = len(top) + len(codecs.BOM_UTF8) * start.startswith(codecs.BOM_UTF8), {0, size}
        for offset in np.linspace(first_row, size, -(-size // n_bytes) + 1, dtype=np.int64)[1:-1].tolist():
            stored.seek(offset)
            if stored.readline(_LONGEST_CUT_ROW).endswith(b"\n"):
                cuts.add(stored.tell())
    spans = [range(*ends) for ends in pairwise(sorted(cuts))]
    quotes = layout and Quotes(layout.separator, is_padded=layout.is_padded)
    return Stretches(whole, spans, quotes, bool(layout and layout.must_quote), first_row)


def scan(path: str, span: range, quotes: Quotes | None, first_row: int) -> StretchEndings:
    with Path(path).open("rb") as stored:
        stored.seek(span.start)
        data = stored.read(len(span))
    n_lines = count_lines(data)
    if quotes is None or b'"' not in data:
        return StretchEndings(n_lines)
    data = data[max(first_row - span.start, 0) :] + b"\n" * (not data.endswith(b"\n"))
    from_cell, n_left = _rest_of_row(quotes, data)
    if not n_left:
        return StretchEndings(n_lines, _ending(quotes, data), from_cell)
    from_cell = _ending(quotes, data[n_left:])
    have_met = _ending(quotes, data[:n_left]) is Ending.BETWEEN_ROWS
    from_rows = from_cell if have_met else _ending(quotes, data)
    return StretchEndings(n_lines, from_rows, from_cell, n_left, count_lines(data, n_left))


def _rest_of_row(quotes: Quotes, data: bytes) -> tuple[Ending, int]:
    """The bytes that finish a row whose cell is open, or 0 and the reason."""
    end = 0
    for _ in range(1000):
        if not (line := _LINE_WITH_QUOTE.match(data, end, _LONGEST_CUT_ROW)):
            break
        end = line.end()
        if (ending := _ending(quotes, b'"' + data[:end])) is not Ending.IN_A_CELL:
            return ending, end if ending is Ending.BETWEEN_ROWS else 0
    return Ending.UNKNOWN, 0


def _ending(quotes: Quotes, data: bytes) -> Ending:
    ending = Ending.BROKEN

    def blocks() -> Iterator[Block]:
        nonlocal ending
        yield Block(data, 1)
        ending = Ending.IN_A_CELL  # After a broken cell, no more would have been asked for.

    try:
        for _ in quotes.whole_rows(blocks(), lambda: True):
            pass
    except QuoteError:
        return ending
    return Ending.BETWEEN_ROWS


def pieces_of(stretches: Stretches, scans: list[StretchEndings]) -> list[Piece]:
    """Move each cut that lies within a cell to the end of its row."""
    whole, spans = stretches.whole, stretches.spans
    lines = np.cumsum([1, *(own.n_lines for own in scans)]).tolist()
    starts, state = [], Ending.BETWEEN_ROWS
    for span, line, own in zip(spans, lines, scans, strict=False):
        if state is Ending.BETWEEN_ROWS:
            starts.append((span.start, line))
            state = own.from_rows
        elif state is Ending.IN_A_CELL:
            if 0 < own.cell_bytes < len(span):
                starts.append((span.start + own.cell_bytes, line + own.cell_lines))
            state = own.from_cell
    # Past a fault or a doubt there are no more cuts. But where quotes may be mere text, it bears on the whole file.
    if state is Ending.UNKNOWN and not stretches.must_quote:
        return [whole]
    if state is not Ending.BETWEEN_ROWS and not stretches.must_quote:
        whole = whole._replace(may_quote=False)
        starts = [(span.start, line) for span, line in zip(spans, lines, strict=False)]
    ends = [*(start for start, _ in starts[1:]), spans[-1].stop]
    return [whole._replace(span=range(at, end), first_line=line) for (at, line), end in zip(starts, ends, strict=True)]
