"""Splitting a delimited file between rows, and validating its quotes on the way.

pyarrow alone would let a stray quote swallow the rows that follow it.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from enum import Enum

from fastml.io.line_blocks import MAX_ROW_BYTES, LineBlock

INSIDE_QUOTES = rb'[^"]*+(?:""[^"]*+)*+'


class QuoteState(Enum):
    BETWEEN_ROWS, IN_QUOTES, MALFORMED, UNKNOWN = range(4)


class QuoteError(Exception):
    """A quoted cell that opens in `line` is malformed, or is still open at the end of the input."""

    def __init__(self, line: int, state: QuoteState) -> None:
        self.line, self.state = line, state


class QuoteRules:
    """RFC 4180 quoting for one separator, except that a quote inside an unquoted cell is literal text."""

    def __init__(self, separator: bytes, *, skip_initial_space: bool) -> None:
        ends = re.escape(separator) + rb"\r\n"
        opening, stray = rb'"(?<![^%b]")' % ends, rb'"(?<=[^%b]")' % ends
        from_quote = rb'%b%b" *+(?=[%b])|%b' % (opening, INSIDE_QUOTES, ends, stray)
        cells = rb'(?:[^"\r\n]++|%b)*+' % from_quote
        self._closed = re.compile(rb'(?:[^"]++|%b)*+' % from_quote)  # Several times faster than `_rows`.
        self._opening = re.compile(opening)
        self._cells = re.compile(cells)
        self._rows = re.compile(rb"(?:%b[\r\n])*+" % cells)
        self._unfinished = re.compile(rb'%b"%b' % (cells, INSIDE_QUOTES))
        padded_cell = rb'(?<![^%b]) *+("%b"?)?' % (ends, INSIDE_QUOTES)
        self._padded_cell = re.compile(padded_cell) if skip_initial_space else None

    def whole_rows(
        self, blocks: Iterable[LineBlock], is_quoting: Callable[[], bool]
    ) -> Iterator[tuple[LineBlock, bool]]:
        """Blocks that end between rows, and whether each has quoted cells. `is_quoting` is called lazily."""
        rest, state = LineBlock(b"", 0), QuoteState.IN_QUOTES
        for block in blocks:
            data, line = (rest.data + block.data, rest.line) if rest.data else block
            if rest.data and b'"' not in block.data and len(data) <= MAX_ROW_BYTES:  # The open cell continues.
                rest = LineBlock(data, line)
                continue
            if self._padded_cell:
                data = self._padded_cell.sub(rb"\1", data)
            if not (self._opening.search(data) and is_quoting()):
                yield LineBlock(data, line), False
                continue
            if self._closed.fullmatch(data):
                rest = LineBlock(b"", 0)
                yield LineBlock(data, line), True
                continue
            end = next(self._rows.finditer(data)).end()
            rest = LineBlock(data, line).after(end)
            if end:
                yield LineBlock(data[:end], line), True
            if rest.data and (len(rest.data) > MAX_ROW_BYTES or not self._unfinished.fullmatch(rest.data)):
                state = QuoteState.MALFORMED
                break
        if rest.data:
            raise QuoteError(rest.line_at(next(self._cells.finditer(rest.data)).end()), state)

    def end_state(self, blocks: Iterable[LineBlock]) -> QuoteState:
        """The state after `blocks`, which start between rows."""
        try:
            for _ in self.whole_rows(blocks, lambda: True):
                pass
        except QuoteError as error:
            return error.state
        return QuoteState.BETWEEN_ROWS
