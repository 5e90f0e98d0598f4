"""Cutting a delimited file between rows, and checking its quotes on the way.

Left to itself, pyarrow lets a stray quote swallow the rows that follow it.
"""

import re
from collections.abc import Callable, Iterable, Iterator

from fastml.io.source import MAX_ROW_BYTES, Block

INSIDE_QUOTES = rb'[^"]*+(?:""[^"]*+)*+'


class QuoteError(Exception):
    """The cell that opens with a quote in `line` does not end with one."""

    def __init__(self, line: int) -> None:
        self.line = line


class Quotes:
    """The rules of RFC 4180 for one separator, except that a quote in the middle of a bare cell is text."""

    def __init__(self, separator: bytes, *, is_padded: bool) -> None:
        edge = re.escape(separator) + rb"\r\n"
        opening, stray = rb'"(?<![^%b]")' % edge, rb'"(?<=[^%b]")' % edge
        from_quote = rb'%b%b" *+(?=[%b])|%b' % (opening, INSIDE_QUOTES, edge, stray)
        cells = rb'(?:[^"\r\n]++|%b)*+' % from_quote
        self._closed = re.compile(rb'(?:[^"]++|%b)*+' % from_quote)  # Several times faster than `_rows`.
        self._opening = re.compile(opening)
        self._cells = re.compile(cells)
        self._rows = re.compile(rb"(?:%b[\r\n])*+" % cells)
        self._unfinished = re.compile(rb'%b"%b' % (cells, INSIDE_QUOTES))
        self._padded_cell = re.compile(rb'(?<![^%b]) *+("%b"?)?' % (edge, INSIDE_QUOTES)) if is_padded else None

    def whole_rows(self, blocks: Iterable[Block], in_force: Callable[[], bool]) -> Iterator[tuple[Block, bool]]:
        """Blocks that end between rows, and whether each has quoted cells. Only a quote leads to asking `in_force`."""
        rest = Block(b"", 0)
        for block in blocks:
            data, line = (rest.data + block.data, rest.line) if rest.data else block
            if rest.data and b'"' not in block.data and len(data) <= MAX_ROW_BYTES:  # The open cell goes on.
                rest = Block(data, line)
                continue
            if self._padded_cell:
                data = self._padded_cell.sub(rb"\1", data)
            if not (self._opening.search(data) and in_force()):
                yield Block(data, line), False
                continue
            if self._closed.fullmatch(data):
                rest = Block(b"", 0)
                yield Block(data, line), True
                continue
            end = _matched_length(self._rows, data)
            rest = Block(data, line).after(end)
            if end:
                yield Block(data[:end], line), True
            if rest.data and (len(rest.data) > MAX_ROW_BYTES or not self._unfinished.fullmatch(rest.data)):
                break
        if rest.data:
            raise QuoteError(rest.line_at(_matched_length(self._cells, rest.data)))

    def all_close(self, blocks: Iterable[Block]) -> bool:
        """Whether every cell that opens with a quote ends with one."""
        try:
            for _ in self.whole_rows(blocks, lambda: True):
                pass
        except QuoteError:
            return False
        return True


def _matched_length(pattern: re.Pattern[bytes], data: bytes) -> int:
    match = pattern.match(data)
    return match.end() if match else 0
