"""Rows that pyarrow would refuse or misread: footers, rows of another width, and rows that stray quotes would merge.

Each is judged by the other rows of its table, and the limits are heuristics. A row that stays in doubt is an error.
"""

import re
from collections import Counter

from fastml.core.lazy import lazy
from fastml.io.csv.quoting import LOOSELY_QUOTED, MAX_COLUMNS, NEVER_QUOTED, CsvRow, split_rows
from fastml.io.csv.sniffer import CsvLayout, full_rows
from fastml.io.line_blocks import File, LineBlock, count_lines

TAIL_BYTES = 2**15  # Searched for a footer.
_TAIL_ROWS, _MAX_FOOTER_ROWS = 200, 10
_TOTAL = re.compile(r"(?i)((grand |sub)?tota+l[se]?|sum(me|a)?|average|mean|count|gesamt\w*|ergebnis|somme):?")
_STATISTIC = re.compile(rf"{_TOTAL.pattern}( \S+)?|(avg|median|min\w*|max\w*|st(an)?d.*):?")  # It may follow a total.
_CODE = re.compile(r"[-+.,\w]*\d[-+.,\w]*")  # A number, a date or an id.
_NUMBER, _INCHES = re.compile(r"\W{0,3}\d"), re.compile(rb'[ \n]\d\d?(\.\d)?"$')
_READ_AS_TEXT = "Read the quotes here as text, since the lines between them look like rows. If not, quote every cell."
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
        # The lines of a quoted cell are no rows. Its last has an odd quote.
        after = max((at for at in filled if lines[at].count(b'"') % 2 or b'\\"' in lines[at]), default=-1)
        end = None
        for n_notes, at in enumerate(at for at in reversed(filled) if at > after):
            if self._is_note(split[at], rows, len(gaps) == 1 and after < gaps[0] <= at):
                end = at if n_notes < _MAX_FOOTER_ROWS and self.sample else None
            elif not any(map(_STATISTIC.fullmatch, split[at].cells)):
                break
            if n_notes == _MAX_FOOTER_ROWS:
                break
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
            name = max(self._layout.selection.names[len(row.raw) : width], default="")
            if raw and name and not self._has_warned:
                guess, self._has_warned = f"Took rows that end early to lack {name!r:.60}, which is mostly empty.", True
                self._file.warn(guess, block.line_at(row.start))
            parts += [block.data[end : row.start], separator.join(raw), b"\n"]
            end = row.end
        return LineBlock(b"".join([*parts, block.data[end:]]), block.line)

    def has_stray_quotes(self, block: LineBlock) -> bool:
        """Whether the writer does not quote, and two quotes that happen to pair up would merge rows."""
        data, layout, mark = block.data, self._layout, re.escape(self._layout.separator)
        row = rb"(?:(?:[^%b\n]*+%b){%d}[^%b\n]*+|\r?)\n" % (mark, mark, layout.width - 1, mark)
        are_rows = re.compile(rb"(?:%b)*+" % row).fullmatch
        is_literal = not self._has_quoting and bool(are_rows(data))  # If not, it takes a whole row to doubt a cell.
        spanning = rb'"(?<![^%b\n]")[^"\n]*+\n(?:(?=[^"\n]*+\n)%b){%d,}+[^"\n]*+"' % (mark, row, not is_literal)
        for cell in re.finditer(spanning, data):
            if not are_rows(lines := data[data.rfind(b"\n", 0, cell.start()) + 1 : data.index(b"\n", cell.end()) + 1]):
                continue
            first, *inner, last = (row for row in split_rows(lines, layout.separator, NEVER_QUOTED) if row.raw != [b""])
            if layout.width > 1:
                known = self._sample_shapes.union(*map(self._shapes, inner))
                is_stray = (is_literal or bool(inner)) and all(known & {*self._shapes(row)} for row in (first, last))
            else:  # Any line is a row, so the signs are weak: no header, inches, or a cell of most of the lines.
                is_most = 3 * count_lines(lines) >= 2 * (count_lines(data) + 1) and len(inner) > 1
                is_stray = bool(not layout.has_header or is_most or _INCHES.search(cell[0]))
                is_stray &= is_literal and b"," not in lines and not layout.selection.needs_labels
            if is_stray:
                self._file.warn(_READ_AS_TEXT if is_literal else _READ_AS_CELL, block.line_at(cell.start()))
                return is_literal
        return False

    @lazy
    def _has_quoting(self) -> bool:
        """Whether most of the first rows have a quoted cell, or one needs its quotes for more than a line break."""
        quoted = [cell[1:-1] for row in self.sample for cell in row.raw if cell[:1] == b'"' and b"\n" not in cell]
        mark = self._layout.separator if self._layout.width > 1 else b","
        return 2 * len(quoted) > len(self.sample) or any(mark in cell or b'""' in cell for cell in quoted)

    def _is_note(self, row: CsvRow, rows: list[CsvRow], is_set_off: bool) -> bool:
        """A total is a note, and so is a remark or a row below the only gap, if it is unlike all other rows."""
        (_, width, _, selection, *_), cells = self._layout, list(filter(None, row.cells))
        is_total = any(map(_TOTAL.fullmatch, cells)) and (len(cells) == 1 or any(map(_NUMBER.match, cells)))
        is_one_cell = len(cells) == 1 or (row.is_padded and not self._layout.quotes.skip_initial_space)
        is_remark = is_one_cell and (len(row.raw) != width or " " in cells[0] or ":" in cells[0])
        if not selection.needs_labels:  # What may be a row gets an answer.
            has_input = any(cell and at in selection.inputs for at, cell in enumerate(row.cells))
            is_total, is_remark = is_total and not has_input, is_remark and not has_input and len(row.raw) != width
        if not (is_total or is_remark or is_set_off) or (len(row.raw) != width and self._mended(row)):
            return False
        describe = self._values if is_total else self._shapes
        distinct = {tuple(other.raw): other for other in self.sample + rows if other.raw != row.raw}
        others = [describe(other) for other in distinct.values() if len(other.raw) == width]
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
            is_trailing = raw[width - 1] and not b"".join(raw[width:]).strip() and len(raw) <= MAX_COLUMNS
            has_label = all(shape in self._sample_shapes for shape in self._shapes(row) if shape[0] in selection.labels)
            return raw[:width] if is_trailing and has_label and self._filled_shares[-1] == 1 else None
        lacking, used = range(len(raw), width), selection.plain + selection.encoded
        is_trimmed = raw[-1] and all(at not in used and self._filled_shares[at] < 0.5 for at in lacking)
        return raw + [b""] * len(lacking) if is_trimmed else None
