"""Finding the separator and the header row of a delimited file, from its first lines."""

import functools
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from fastml.io.columns import Choice, Wanted, choose_columns, kept_columns
from fastml.io.csv.header import choice_without_header, named_in
from fastml.io.csv.quoting import INSIDE_QUOTES
from fastml.io.source import BOM, File

_SEPARATORS = (b"\t", b";", b",", b"|")  # A tie goes to the one that is rarer in prose.
_NO_SEPARATOR = b"\x1f"  # pyarrow wants one even for a single column, and texts do not hold this one.
_EXCEL_HINT = re.compile(rb'"?sep=([\t -~])"?[\t;,| ]*\r?\n', re.IGNORECASE)
_TOP_ROWS, _SAMPLE_ROWS, _MOST_COLUMNS = 25, 2000, 2**14
_FEWEST_REGULAR_ROWS = 4


class Row(NamedTuple):
    cells: list[str]
    start: int
    end: int

    @property
    def n_filled(self) -> int:
        return sum(map(bool, self.cells))


class Layout(NamedTuple):
    separator: bytes
    width: int
    start: int  # The offset of the first row of data.
    choice: Choice
    kept: dict[str, int]
    has_header: bool
    is_padded: bool  # A space follows each separator.
    must_quote: bool  # If not, quotes may be mere text.


def find_layout(file: File, wanted: Wanted) -> Layout:
    """Where the table is in `file`. Whatever has to be guessed about a row is said in a warning."""
    tops = _top_rows(file)
    if not any(tops.values()):
        raise file.error("The file is empty.")
    separator, first = _named_header(tops, wanted) or _likely_first_row(tops)
    written = file.head.data[first.start : first.end]
    names = [""] * _has_unnamed_row_numbers(file, separator, first) + first.cells

    @functools.cache
    def sample(position: int) -> list[str]:
        return [cells[position] for cells in below()]

    @functools.cache
    def below() -> list[list[str]]:
        rows = islice(_rows(file, separator, first.end), _SAMPLE_ROWS)
        whole = [row.cells for row in rows if len(row.cells) == len(names)]
        # Files that were joined end to end repeat their first row, perhaps after a byte order mark.
        return [cells for cells in whole if cells != names and not cells[0].startswith(BOM)]

    line = file.head.line_at(first.start)
    numbered = choice_without_header(file, names, line, sample, wanted)
    choice, has_header = numbered or choose_columns(file, names, sample, wanted), numbered is None
    if numbered and numbered.doubt:
        file.warn(numbered.doubt)
    above = [row for row in tops[separator] if row.start < first.start]
    if any(not all(named_in(names, wanted)) or row.n_filled >= first.n_filled for row in above):
        file.warn("Took this line for the start of the table, and skipped those above.", line)
    is_csv = separator != b"\t" and len(names) > 1
    return Layout(
        separator=separator if len(names) > 1 else _NO_SEPARATOR,
        width=len(names),
        start=first.end if has_header else first.start,
        choice=choice,
        kept=kept_columns(file, names if has_header else [str(at + 1) for at in range(len(names))], wanted),
        has_header=has_header,
        is_padded=is_csv and separator + b" " in written,
        must_quote=is_csv or (has_header and written.startswith(b'"')),
    )


def is_clearly_a_table(file: File, wanted: Wanted) -> bool:
    """Whether a file that might hold plain lines has a header beyond doubt, or a label and a tab in each line."""
    tops = _top_rows(file)
    if found := _named_header(tops, wanted):
        separator, row = found
        if any(above.n_filled > 1 for above in tops[separator] if above.start < row.start):
            return False
        return all(named_in(row.cells, wanted)) or (separator == b"\t" and len(row.cells) > 1)
    if _fits_column_number(tops, wanted):
        return True
    rows = [row.cells for row in tops.get(b"\t", []) if row.n_filled == len(row.cells) == 2]
    if not rows or len(rows) < len(tops[b"\t"]):
        return False
    return any(2 * len(set(column)) <= len(rows) for column in zip(*rows, strict=True))


def has_columns(file: File) -> bool:
    """Whether some separator gives the first rows one width."""
    widths = ({len(row.cells) for row in rows} for rows in _top_rows(file).values())
    return any(len(own) == 1 and own != {1} for own in widths)


def looks_like_header(line: str, wanted: Wanted) -> bool:
    """Whether a line has several cells, one of which names the text column."""
    rows = ([cell.strip('"') for cell in line.split(separator.decode(), _MOST_COLUMNS)] for separator in _SEPARATORS)
    return any(len(cells) > 1 and named_in(cells, wanted)[0] for cells in rows)


def _fits_column_number(tops: dict[bytes, list[Row]], wanted: Wanted) -> bool:
    """Whether a model knows its column by a number, and the rows have that column too regularly to be prose."""
    for separator, rows in tops.items():
        widths = {len(row.cells) for row in rows}
        is_regular = len(widths) == 1 and widths != {1} and (separator == b"\t" or len(rows) >= _FEWEST_REGULAR_ROWS)
        if is_regular and wanted.requests()[0].by_number(widths.pop()) is not None:
            return True
    return False


def _top_rows(file: File) -> dict[bytes, list[Row]]:
    """The first rows, as each possible separator would split them."""
    if hint := _EXCEL_HINT.match(file.head.data):
        return {hint[1]: list(islice(_rows(file, hint[1], hint.end()), _TOP_ROWS))}
    return {separator: list(islice(_rows(file, separator, 0), _TOP_ROWS)) for separator in _SEPARATORS}


def _rows(file: File, separator: bytes, start: int) -> Iterator[Row]:
    """The rows of the file's head that are not blank. A quote that does not close is text."""
    edge = re.escape(separator) + rb"\r\n"
    cell = re.compile(rb'(?: *+"(%b)" *+|([^%b]*+))(\r\n|[%b])' % (INSIDE_QUOTES, edge, edge))
    cells = []
    for match in cell.finditer(file.head.data, start):
        quoted, bare, ending = match.groups()
        cells.append((bare if quoted is None else quoted.replace(b'""', b'"')).decode().strip())
        if ending != separator:
            if any(cells):
                yield Row(cells, start, match.end())
            cells, start = [], match.end()
        elif len(cells) == _MOST_COLUMNS:  # Most likely a long text, cut at the wrong character.
            return


def _named_header(tops: dict[bytes, list[Row]], wanted: Wanted) -> tuple[bytes, Row] | None:
    """The first row that names all columns, or else one that names some and has only titles above it."""
    named = []
    for separator, rows in tops.items():
        only_titles = True
        for row in rows:
            found = named_in(row.cells, wanted)
            if all(found) or (any(found) and only_titles):
                named.append(((found.count(False), row.start), (separator, row)))
            only_titles &= row.n_filled == 1
    return min(named, key=lambda entry: entry[0])[1] if named else None


def _likely_first_row(tops: dict[bytes, list[Row]]) -> tuple[bytes, Row]:
    """The separator that gives the most rows one width, and the first row that is more than a title."""

    def regularity(separator: bytes) -> float:
        widths = Counter(len(row.cells) for row in tops[separator] if row.n_filled > 1)
        return max(widths.values(), default=0) / max(len(tops[separator]), 1)

    separator = max((separator for separator in tops if tops[separator]), key=regularity)
    rows = tops[separator]
    is_table = regularity(separator) >= 0.5
    return separator, next(row for row in rows if row.n_filled > 1 or not is_table)


def _has_unnamed_row_numbers(file: File, separator: bytes, header: Row) -> bool:
    """R starts each row with its number in quotes, and gives those numbers no cell in the header."""
    below = islice(_rows(file, separator, header.end), _TOP_ROWS)
    kinds = {(len(row.cells), row.cells[0].isdigit(), file.head.data.startswith(b'"', row.start)) for row in below}
    return kinds == {(len(header.cells) + 1, True, True)}
