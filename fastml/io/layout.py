"""Finding the separator and the header row of a delimited file, from its first lines."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from fastml.io.columns import Choice, Sample, Wanted, choose_columns
from fastml.io.quoting import INSIDE_QUOTES
from fastml.io.source import File

_SEPARATORS = (b"\t", b";", b",", b"|")  # A tie goes to the one that is rarer in prose.
_EXCEL_HINT = re.compile(rb'"?sep=([\t -~])"?[\t;,| ]*\r?\n', re.IGNORECASE)
_TOP_ROWS, _SAMPLE_ROWS = 50, 2000
_USUAL_NAME = re.compile(
    r"(body|category|class|comment|content|intent|label|message|review|sentence|sentiment|tag|target|text|topic|tweet)s?",
    re.IGNORECASE,
)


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
    header: bytes  # As it is written, or empty.
    choice: Choice


def find_layout(file: File, wanted: Wanted) -> Layout:
    """Where the table is in `file`. Whatever has to be guessed about a row is said in a warning."""
    tops = _top_rows(file)
    if not any(tops.values()):
        raise file.error("The file is empty.")
    separator, first = _named_header(tops, wanted) or _likely_first_row(tops)
    body = list(islice(_rows(file, separator, first.end), _TOP_ROWS))
    header = file.head.data[first.start : first.end]
    has_row_names = header.startswith(b'"') and {len(row.cells) for row in body} == {len(first.cells) + 1}
    names = [""] * has_row_names + first.cells  # R gives its column of row names no header cell.

    def sample(position: int) -> list[str]:
        rows = islice(_rows(file, separator, first.end), _SAMPLE_ROWS)
        return [row.cells[position] for row in rows if len(row.cells) == len(names)]

    found = wanted.positions(names)
    choice = choose_columns(file, names, sample, wanted)
    above = [row for row in tops[separator] if row.start < first.start]
    if any(None in found or row.n_filled >= first.n_filled for row in above):
        file.warn("Took this line for the start of the table, and skipped those above.", file.head.line_at(first.start))
    if found != (None, None) or _is_header(file, first, choice, sample):
        return Layout(separator, len(names), first.end, header, choice)
    return Layout(separator, len(names), first.start, b"", choice._replace(names=None))


def has_named_header(file: File, wanted: Wanted) -> bool:
    """Whether a file that might hold plain lines starts with a header beyond doubt."""
    if not (found := _named_header(_top_rows(file), wanted)):
        return False
    separator, row = found
    return None not in wanted.positions(row.cells) or (separator == b"\t" and len(row.cells) > 1)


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


def _named_header(tops: dict[bytes, list[Row]], wanted: Wanted) -> tuple[bytes, Row] | None:
    """The first row that names both columns, or else one that names either and has only titles above it."""
    named = []
    for separator, rows in tops.items():
        only_titles = True
        for row in rows:
            n_missing = wanted.positions(row.cells).count(None)
            if n_missing == 0 or (n_missing == 1 and only_titles):
                named.append(((n_missing, row.start), (separator, row)))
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


def _is_header(file: File, first: Row, choice: Choice, sample: Sample) -> bool:
    """Whether the first row of a two-column table, which has neither of the expected names, holds names at all."""
    text, label = choice.names or ("", "")
    if choice.label is not None and label in sample(choice.label):
        return False
    if _USUAL_NAME.fullmatch(text) or _USUAL_NAME.fullmatch(label):
        return True
    is_header = len(text) <= 30 and len(text.split()) <= 2
    doubt = (
        "Took this line for the header. If it is data, add a header row that says text and label."
        if is_header
        else "Took this line for data. If it is the header, name its columns with --text and --label."
    )
    file.warn(doubt, file.head.line_at(first.start))
    return is_header
