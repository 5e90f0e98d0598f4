"""Rows that pyarrow would refuse or misread: footers, rows of another width, and rows that stray quotes would merge.

Each is judged by the other rows of its table, and the limits are heuristics. A row that stays in doubt is an error.
"""

import re
from collections import Counter

from fastml.core.lazy import lazy
from fastml.io.csv.quoting import LOOSELY_QUOTED, NEVER_QUOTED, CsvRow, split_rows
from fastml.io.csv.sniffer import CsvLayout, full_rows
from fastml.io.line_blocks import File, LineBlock

TAIL_BYTES = 2**15  # Searched for a footer.
_TAIL_ROWS, _MAX_FOOTER_ROWS = 200, 10
_MAX_CELL_LINES = 3  # More lines of one real cell hardly all have the table's width.
_TOTAL = re.compile(r"(?i)((grand |sub)?tota+l[se]?|sum(me|a)?|average|mean|count|gesamt\w*|ergebnis|somme):?")
_CODE = re.compile(r"[-+.,\w]*\d[-+.,\w]*")  # A number, a date or an id.
_NEEDS_QUOTES = re.compile(rb'""|^"[^",\n]*+,[^"\n]*+"|^"[^"]*+"[^"]*+"[^"\n]*+\n', re.MULTILINE)
_READ_AS_TEXT = "Read the quotes here as text, since the lines between them look like rows."
_READ_AS_CELL = "Read a quoted cell that spans lines which look like rows. If they are, remove its quote."


class IrregularRows:
    def __init__(self, file: File, layout: CsvLayout) -> None:
        self._file, self._layout, self._has_warned = file, layout, False

    @lazy
    def sample(self) -> list[CsvRow]:
        return full_rows(self._file, self._layout.separator, self._layout.width, self._layout.start)

    def without_footer(self, block: LineBlock) -> LineBlock:
        """The file's last rows, less any notes and totals below the table."""
        lines = block.data[-TAIL_BYTES:].splitlines(keepends=True)[len(block.data) > TAIL_BYTES :][-_TAIL_ROWS:]
        split = [next(split_rows(line, self._layout.separator, LOOSELY_QUOTED)) for line in lines]
        filled = [at for at, row in enumerate(split) if row.n_filled]
        gaps, rows = [at for at in filled[1:] if not split[at - 1].n_filled], [split[at] for at in filled]
        # An odd quote belongs to a cell of several lines.
        last_quote, end = max((at for at in filled if lines[at].count(b'"') % 2), default=-1), None
        for n_notes, at in enumerate(reversed(filled)):
            if at == last_quote or not self._is_note(split[at], rows, len(gaps) == 1 and last_quote < gaps[0] <= at):
                break
            if n_notes == _MAX_FOOTER_ROWS or not self.sample:
                return block
            end = at
        if end is None:
            return block
        stop, note = len(block.data) - sum(map(len, lines[end:])), lines[end].decode().strip()
        self._file.warn(f"Left out {note!r:.60} and any lines below it, as a note or a total.", block.line_at(stop))
        return LineBlock(block.data[:stop], block.line)

    def with_regular_widths(self, block: LineBlock, quoted: bytes) -> LineBlock:
        """The block with its rows padded or trimmed to the table's width, where that cannot shift a column."""
        (separator, width, *_), parts, end = self._layout, [], 0
        for row in (row for row in split_rows(block.data, separator, quoted) if len(row.raw) != width):
            if (raw := self._mended(row)) is None:
                mark = "a tab" if separator == b"\t" else repr(separator.decode())
                remedy = f"Fix the row, or put quotes around each cell that holds {mark} or a line break"
                remedy += ", in place of a backslash." if b"\\" in block.data[row.start : row.end] else "."
                problem = f"The row has {len(row.raw)} cell(s), but the table has {width} column(s)."
                raise self._file.error(f"{problem} {remedy}", block.line_at(row.start))
            if (
                raw
                and (name := max(self._layout.selection.names[len(row.raw) : width], default=""))
                and not self._has_warned
            ):
                self._file.warn(
                    f"Took rows that end early to lack {name!r:.60}, which is mostly empty.", block.line_at(row.start)
                )
                self._has_warned = True
            parts += [block.data[end : row.start], separator.join(raw), b"\n"]
            end = row.end
        return LineBlock(b"".join([*parts, block.data[end:]]), block.line)

    def has_stray_quotes(self, block: LineBlock) -> bool:
        """Whether every line is a row, and quotes that happen to pair up would merge some."""
        data, layout, mark = block.data, self._layout, re.escape(self._layout.separator)
        if layout.width == 1 and _NEEDS_QUOTES.search(data):  # Any line would be a row, but this writer quotes.
            return False
        row = rb"(?:(?:[^%b\n]*+%b){%d}[^%b\n]*+|\r?)\n" % (mark, mark, layout.width - 1, mark)
        are_rows = re.compile(rb"(?:%b)*+" % row).fullmatch
        is_regular = bool(are_rows(data))  # If not, other cells do need quotes, and it takes a whole row to doubt one.
        spanning = rb'"(?<![^%b\n]")[^"\n]*+\n(?:(?=[^"\n]*+\n)%b){%d,}+[^"\n]*+"' % (mark, row, not is_regular)
        for cell in re.finditer(spanning, data):
            if not are_rows(lines := data[data.rfind(b"\n", 0, cell.start()) + 1 : data.index(b"\n", cell.end()) + 1]):
                continue
            rows = list(split_rows(lines, layout.separator, NEVER_QUOTED))
            if layout.width == 1:
                fits = not layout.has_header or cell[0][-2:-1].isdigit()  # As in a screen of 15".
            else:
                fits = all(self._sample_shapes.intersection(self._shapes(row)) for row in (rows[0], rows[-1]))
            if fits or (is_regular and len(rows) > _MAX_CELL_LINES):
                self._file.warn(_READ_AS_TEXT if is_regular else _READ_AS_CELL, block.line_at(cell.start()))
                return is_regular
        return False

    def _is_note(self, row: CsvRow, rows: list[CsvRow], is_set_off: bool) -> bool:
        """A total is a note, and so is a remark or a row below the only gap, if it is unlike all other rows."""
        width, cells = self._layout.width, list(filter(None, row.cells))
        is_total = bool(_TOTAL.fullmatch(cells[0]))
        is_one_cell = len(cells) == 1 or (not self._layout.skip_initial_space and row.is_padded)
        is_remark = is_one_cell and (len(row.raw) != width or " " in cells[0] or ":" in cells[0])
        if not (is_total or is_remark or is_set_off) or (len(row.raw) != width and self._mended(row)):
            return False
        describe = self._values if is_total else self._shapes
        others = [describe(other) for other in rows if other is not row and len(other.raw) == width]
        counts = Counter(key for keys in others for key in keys)
        have_a_pattern = 2 * sum(any(counts[key] > 1 for key in keys) for keys in others) > len(others)
        is_comparable = len(row.raw) != width or (describe(row) and (is_total or have_a_pattern))
        return bool(is_comparable) and counts.keys().isdisjoint(describe(row))

    def _values(self, row: CsvRow) -> list[tuple[int, str]]:
        """The cells that are no inputs, with their positions."""
        return [(at, cell) for at, cell in enumerate(row.cells) if cell and at not in self._layout.selection.inputs]

    def _shapes(self, row: CsvRow) -> list[tuple[int, str]]:
        """`_values`, with all numbers and ids alike."""
        return [(at, _CODE.sub("0", cell[:100])) for at, cell in self._values(row)]

    @lazy
    def _sample_shapes(self) -> set[tuple[int, str]]:
        return {shape for row in self.sample for shape in self._shapes(row)}

    @lazy
    def _filled_shares(self) -> list[float]:
        columns = zip(*(row.cells for row in self.sample), strict=True)
        return [sum(map(bool, column)) / len(column) for column in columns] or [0.5] * self._layout.width

    def _mended(self, row: CsvRow) -> list[bytes] | None:
        """No cells for a blank row. None if a missing or a surplus cell might be in the middle of the row."""
        width, selection, raw = self._layout.width, self._layout.selection, row.raw
        if not b"".join(raw).strip():
            return []
        if len(raw) > width:
            is_trailing = raw[width - 1] and not b"".join(raw[width:]).strip()
            return raw[:width] if is_trailing and self._filled_shares[-1] == 1 else None
        lacking, used = range(len(raw), width), selection.strings + selection.targets
        is_trimmed = raw[-1] and all(at not in used and self._filled_shares[at] < 0.5 for at in lacking)
        return raw + [b""] * len(lacking) if is_trimmed else None
