"""Detecting the separator, the header row and the columns of a delimited file, by heuristics on its first lines."""

import functools
import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from fastml.core.errors import DataFileError
from fastml.io import column_spec
from fastml.io.column_spec import ColumnSelection, ColumnSpec
from fastml.io.csv.quoting import LOOSELY_QUOTED, MAX_COLUMNS, CsvRow, QuoteRules, split_rows
from fastml.io.line_blocks import BOM, File

_SEPARATORS = (b"\t", b";", b",", b"|")  # A tie goes to the one that is rarer in prose.
_NO_SEPARATOR = b"\x1f"  # pyarrow needs a separator even for one column. This one does not occur in texts.
_EXCEL_HINT = re.compile(rb'"?sep=([\t -~])"?[\t;,| ]*\r?\n', re.IGNORECASE)
_TOP_ROWS = 25  # Searched for the header.
_SAMPLE_ROWS = 2000  # Sampled to infer the columns' roles.
_MIN_REGULAR_ROWS = 4  # Fewer lines of prose may have equally many commas by chance.
_COMMON_NAME = re.compile(
    r"(body|category|class|comment|content|intent|label|message|review|sentence|sentiment|tag|target|text|topic|tweet)s?",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*+([eE][-+]?\d+)?")
_NUMBERED_TEXT = re.compile(rb"([-+]?\d+) +\S+ +\S")  # A label, and a space where the separator belongs.
_TAKEN_FOR_HEADER = "Took this line for the header. If it is data, add a header row that says text and label."
_TAKEN_FOR_DATA = "Took this line for data. If it is the header, name its columns with `text` and `label`."


class CsvLayout(NamedTuple):
    separator: bytes
    width: int
    start: int  # The offset of the first row of data.
    selection: ColumnSelection
    has_header: bool
    quotes: QuoteRules


def sniff_layout(file: File, spec: ColumnSpec) -> CsvLayout:
    """Locate the table in `file`. Any guess about a row is reported in a warning."""
    candidates = top_rows(file)
    if not any(candidates.values()):
        raise file.error("The file is empty.")
    separator, first = _named_header(candidates, spec) or _likely_first_row(file, candidates, spec)
    line = file.head.line_at(first.start)
    if len(first.raw) > MAX_COLUMNS:
        raise file.error(f"The row has more than the limit of {MAX_COLUMNS:,} columns. Export those you need.", line)
    above = [row for row in candidates.get(separator, []) if row.start < first.start]
    separator = separator if len(first.raw) > 1 else _NO_SEPARATOR
    names = _column_names(file, separator, first, spec)

    @functools.cache
    def rows_below() -> list[list[str]]:
        rows = (row.cells for row in full_rows(file, separator, len(names), first.end))
        # Concatenated files repeat their header, perhaps after a byte order mark.
        return [cells for cells in rows if cells != names and not cells[0].startswith(BOM)]

    def sample(position: int) -> list[str]:
        return [cells[position] for cells in rows_below()]

    headerless = _select_without_header(file, names, line, sample, spec)
    selection = (headerless or column_spec.select_columns(file, names, sample, spec)).announced(file)
    inputs = [at for at in selection.inputs if at < len(names)]
    # Without a header, a row with an empty label is no title.
    while headerless and above and len(above[-1].raw) == len(names) and any(map(above[-1].cells.__getitem__, inputs)):
        first = above.pop()
    if any(not all(_names_found(names, spec.requests())) or row.n_filled >= first.n_filled for row in above):
        file.warn("Took this line for the start of the table, and skipped those above.", file.head.line_at(first.start))
    is_csv, start = separator not in (b"\t", _NO_SEPARATOR), first.start if headerless else first.end
    is_optional = not is_csv and bool(headerless or not first.raw[0].startswith(b'"'))
    is_padded = is_csv and any(cell.startswith(b" ") for cell in first.raw[1:])
    quotes = QuoteRules(separator, file.head.data[start:], skip_initial_space=is_padded, is_optional=is_optional)
    return CsvLayout(separator, len(names), start, selection, not headerless, quotes)


def looks_like_table(file: File, spec: ColumnSpec) -> bool:
    """Whether a file that might be plain lines has an unambiguous header, or a label and a tab in each line."""
    candidates = top_rows(file)
    if found := _named_header(candidates, spec):
        separator, header = found
        if any(row.n_filled > 1 for row in candidates[separator] if row.start < header.start):
            return False
        is_regular = _common_width([row for row in candidates[separator] if row.start >= header.start][:3]) > 1
        is_tabular = len(header.raw) > 1 and (separator == b"\t" or (is_regular and not header.is_padded))
        return is_tabular or all(_names_found(header.cells, spec.requests()))
    # A model may read its column by number. Then the rows must have that column too regularly to be prose.
    tables = (rows for separator, rows in candidates.items() if separator == b"\t" or len(rows) >= _MIN_REGULAR_ROWS)
    if any(width > 1 and spec.requests()[0].by_number(width) is not None for width in map(_common_width, tables)):
        return True
    rows = [row.cells for row in candidates.get(b"\t", []) if row.n_filled == len(row.raw) == 2]
    if not rows or len(rows) < len(candidates[b"\t"]):
        return False
    return any(2 * len(set(column)) <= len(rows) for column in zip(*rows, strict=True))


def has_columns(file: File) -> bool:
    """Whether some separator splits the first rows into the same number of cells."""
    return any(_common_width(rows) > 1 for rows in top_rows(file).values())


def looks_like_header(line: str, spec: ColumnSpec) -> bool:
    """Whether a line has several cells, one of which names the text column."""
    rows = (next(split_rows(f"{line}\n".encode(), separator, LOOSELY_QUOTED)) for separator in _SEPARATORS)
    return any(len(row.raw) > 1 and _names_found(row.cells, spec.requests())[0] for row in rows)


def top_rows(file: File) -> dict[bytes, list[CsvRow]]:
    """The first rows, as each possible separator would split them."""
    if hint := _EXCEL_HINT.match(file.head.data):
        return {hint[1]: _rows(file, hint[1], hint.end())}
    return {separator: _rows(file, separator, 0) for separator in _SEPARATORS}


def full_rows(file: File, separator: bytes, width: int, start: int) -> list[CsvRow]:
    """A sample of the rows that have as many cells as the table has columns."""
    return [row for row in _rows(file, separator, start, _SAMPLE_ROWS) if len(row.raw) == width]


def _rows(file: File, separator: bytes, start: int, n_rows: int = _TOP_ROWS) -> list[CsvRow]:
    """The first rows of the file's head that are not blank. An unclosed quote is literal text."""
    rows = split_rows(file.head.data, separator, LOOSELY_QUOTED, start)
    return list(islice((row for row in rows if row.n_filled), n_rows))


def _common_width(rows: list[CsvRow]) -> int:
    """The number of cells in each row, or 0 if that varies."""
    widths = {len(row.raw) for row in rows}
    return widths.pop() if len(widths) == 1 else 0


def _named_header(candidates: dict[bytes, list[CsvRow]], spec: ColumnSpec) -> tuple[bytes, CsvRow] | None:
    """The first row that names all the columns sought, or else one that names some and has only titles above it."""
    named = []
    for separator, rows in candidates.items():
        only_titles = True
        for row in rows:
            found = _names_found(row.cells, spec.requests())
            if all(found) or (any(found) and only_titles):
                named.append(((found.count(False), row.start), (separator, row)))
            only_titles &= row.n_filled == 1
    return min(named, key=lambda entry: entry[0])[1] if named else None


def _likely_first_row(file: File, candidates: dict[bytes, list[CsvRow]], spec: ColumnSpec) -> tuple[bytes, CsvRow]:
    """The separator that gives the most rows the same width, and the first row that is not a title."""

    def regularity(separator: bytes) -> float:
        widths = Counter(len(row.raw) for row in candidates[separator] if row.n_filled > 1)
        return max(widths.values(), default=0) / max(len(candidates[separator]), 1)

    separator = max((separator for separator in candidates if candidates[separator]), key=regularity)
    rows = candidates[separator]
    if header := next((row for row in rows if sum(map(bool, map(_COMMON_NAME.fullmatch, row.cells))) > 1), None):
        return separator, header
    first = next(row for row in rows if row.n_filled > 1 or regularity(separator) < 0.5)
    if not spec.needs_columns and separator in b",;" and _is_prose([row for row in rows if row.start >= first.start]):
        return _NO_SEPARATOR, _rows(file, _NO_SEPARATOR, rows[0].start, 1)[0]
    return separator, first


def _is_prose(rows: list[CsvRow]) -> bool:
    """Whether a label and a space start each line, or spaces follow the separators and no column is a table's."""
    starts = [match[1] for row in rows if (match := _NUMBERED_TEXT.match(row.raw[0]))]
    if len(starts) == len(rows) and column_spec.has_repeats(starts):
        return True
    if not all(row.is_padded for row in rows) or any(map(_COMMON_NAME.fullmatch, rows[0].cells)):
        return False
    if not _common_width(rows):
        return True
    columns = zip(*(row.cells for row in rows), strict=True)
    return not any(column_spec.has_repeats(column) or _NUMBER.fullmatch(column[-1]) for column in columns)


def _column_names(file: File, separator: bytes, header: CsvRow, spec: ColumnSpec) -> list[str]:
    """The header's cells, and no name for a trailing separator in every row, or for the row names of R."""
    names, rows = header.cells, _rows(file, separator, header.end)
    width = max(Counter(len(row.raw) for row in rows).most_common(1), default=(len(names), 0))[0]
    if width <= len(names):
        return names if any(names[width:]) else names[:width]
    rows = [row for row in rows if len(row.raw) == width]
    firsts = [row.cells[0] for row in rows]
    are_numbered = width == len(names) + 1 and all(map(str.isdigit, firsts)) and len(set(firsts)) == len(rows)
    if are_numbered and _names_found(names[:1], spec.requests())[0]:  # Texts would not be numbers.
        return ["", *names]
    if not any(b"".join(row.raw[len(names) :]).strip() for row in rows):
        return names + [""] * (width - len(names))
    is_id = names[0].casefold().endswith("id") and any(" " in row.cells[1] for row in rows)
    is_r = are_numbered and not is_id and all(row.raw[0].startswith(b'"') for row in rows)
    if is_r and firsts != [str(number + 1) for number in range(len(rows))]:
        file.warn("Took each row's first cell for a row name of R, since the header has one cell fewer.")
    return [""] * is_r + names


def _names_found(cells: Sequence[str], requests: list[column_spec.ColumnRequest]) -> list[bool]:
    """For each request, whether the row names that column. A column number does not count: it may be a label."""
    found = [request.by_name(cells) for request in requests]
    return [at is not None and not (cells[at].isdigit() and len(cells[at]) <= len(str(len(cells)))) for at in found]


def _select_without_header(
    file: File, first: list[str], line: int, sample: column_spec.ColumnSampler, spec: ColumnSpec
) -> ColumnSelection | None:
    """The columns, named by number, if the first row is data, or else None. A guess is reported in a warning."""
    named = _names_found(first, spec.requests())
    if all(named) or any(_names_found(first, spec.kept_requests())) or _is_range_index(first):
        return None
    numbers = [str(at + 1) if cell or len(first) <= 2 else "" for at, cell in enumerate(first)]
    try:
        selection = column_spec.select_columns(file, numbers, sample, spec)
    except DataFileError:
        return None
    texts, inputs = selection.inputs[: len(selection.columns.text)], [at for at in selection.inputs if at < len(first)]
    label = next((at for at in selection.labels if at < len(first)), None)
    others = [at for at in range(len(first)) if at not in texts] if label is None else [label]
    if any(first[at] and first[at] in sample(at) for at in others):
        return selection
    names_a_label = label is not None and _COMMON_NAME.fullmatch(first[label])
    are_short = all(len(first[at]) <= 30 and len(first[at].split()) <= 2 for at in inputs)
    if any(named):  # It is a header, unless "text" stands above the labels and a sentence above the texts.
        if are_short or label is None or first[label].casefold() != "text":
            return None
    elif any(_COMMON_NAME.fullmatch(first[at]) for at in inputs if at in texts) or (names_a_label and are_short):
        return None
    elif any(_NUMBER.fullmatch(first[at]) for at in others) or (not others and " " in first[0]):
        return selection
    # A user who selects columns by number probably has no header, and in one column nothing tells a name from a text.
    is_header = are_short and others and all(request.by_number(len(first)) is None for request in spec.requests())
    file.warn(_TAKEN_FOR_HEADER if is_header else _TAKEN_FOR_DATA, line)
    return None if is_header else selection


def _is_range_index(cells: list[str]) -> bool:
    """Whether the cells count from 0 or 1, as pandas's default column names do."""
    names = [cell for cell in cells if cell]
    return any(set(names) == set(map(str, range(n, n + len(names)))) for n in ((0, 1) if names[1:] else (0,)))
