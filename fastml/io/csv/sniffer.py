"""Detecting the separator, the header row and the columns of a delimited file, by heuristics on its first lines."""

import functools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from fastml.core.errors import DataFileError
from fastml.io import column_spec
from fastml.io.csv.quoting import INSIDE_QUOTES
from fastml.io.line_blocks import BOM, File, Source

_SEPARATORS = (b"\t", b";", b",", b"|")  # A tie goes to the one that is rarer in prose.
_NO_SEPARATOR = b"\x1f"  # pyarrow needs a separator even for one column. This one does not occur in texts.
_EXCEL_HINT = re.compile(rb'"?sep=([\t -~])"?[\t;,| ]*\r?\n', re.IGNORECASE)
_TOP_ROWS = 25  # Searched for the header.
_SAMPLE_ROWS = 2000  # Sampled to infer the columns' roles.
_MAX_COLUMNS = 2**14
_MIN_REGULAR_ROWS = 4  # Fewer lines of prose may have equally many commas by chance.
_COMMON_NAME = re.compile(
    r"(body|category|class|comment|content|intent|label|message|review|sentence|sentiment|tag|target|text|topic|tweet)s?",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*+([eE][-+]?\d+)?")
_TAKEN_FOR_HEADER = "Took this line for the header. If it is data, add a header row that says text and label."
_TAKEN_FOR_DATA = "Took this line for data. If it is the header, name its columns with `text` and `label`."


class CsvRow(NamedTuple):
    cells: list[str]
    start: int
    end: int

    @property
    def n_filled(self) -> int:
        return sum(map(bool, self.cells))


class CsvLayout(NamedTuple):
    separator: bytes
    width: int
    start: int  # The offset of the first row of data.
    selection: column_spec.ColumnSelection
    kept: dict[str, int]
    has_header: bool
    skip_initial_space: bool  # A space follows each separator.
    is_always_quoted: bool  # If not, quotes may be literal text.


def sniff_layout(file: File, spec: column_spec.ColumnSpec) -> CsvLayout:
    """Locate the table in `file`. Any guess about a row is reported in a warning."""
    candidates = top_rows(file)
    if not any(candidates.values()):
        raise file.error("The file is empty.")
    separator, first = _named_header(candidates, spec) or _likely_first_row(candidates)
    first_bytes = file.head.data[first.start : first.end]
    names = [""] * _has_unnamed_row_numbers(file, separator, first) + first.cells

    @functools.cache
    def sample(position: int) -> list[str]:
        return [cells[position] for cells in rows_below()]

    @functools.cache
    def rows_below() -> list[list[str]]:
        rows = islice(_rows(file, separator, first.end), _SAMPLE_ROWS)
        complete = [row.cells for row in rows if len(row.cells) == len(names)]
        # Concatenated files repeat their header, perhaps after a byte order mark.
        return [cells for cells in complete if cells != names and not cells[0].startswith(BOM)]

    line = file.head.line_at(first.start)
    headerless = _select_without_header(file, names, line, sample, spec)
    selection, has_header = headerless or column_spec.resolve_columns(file, names, sample, spec), headerless is None
    if headerless and headerless.warning:
        file.warn(headerless.warning)
    above = [row for row in candidates[separator] if row.start < first.start]
    if any(not all(_names_found(names, spec.requests())) or row.n_filled >= first.n_filled for row in above):
        file.warn("Took this line for the start of the table, and skipped those above.", line)
    is_csv = separator != b"\t" and len(names) > 1
    return CsvLayout(
        separator=separator if len(names) > 1 else _NO_SEPARATOR,
        width=len(names),
        start=first.end if has_header else first.start,
        selection=selection,
        kept=column_spec.kept_columns(file, names if has_header else [str(at + 1) for at in range(len(names))], spec),
        has_header=has_header,
        skip_initial_space=is_csv and separator + b" " in first_bytes,
        is_always_quoted=is_csv or (has_header and first_bytes.startswith(b'"')),
    )


def looks_like_table(file: File, spec: column_spec.ColumnSpec) -> bool:
    """Whether a file that might be plain lines has an unambiguous header, or a label and a tab in each line."""
    candidates = top_rows(file)
    if found := _named_header(candidates, spec):
        separator, row = found
        if any(above.n_filled > 1 for above in candidates[separator] if above.start < row.start):
            return False
        return all(_names_found(row.cells, spec.requests())) or (separator == b"\t" and len(row.cells) > 1)
    if _fits_column_number(candidates, spec):
        return True
    rows = [row.cells for row in candidates.get(b"\t", []) if row.n_filled == len(row.cells) == 2]
    if not rows or len(rows) < len(candidates[b"\t"]):
        return False
    return any(2 * len(set(column)) <= len(rows) for column in zip(*rows, strict=True))


def has_columns(file: File) -> bool:
    """Whether some separator splits the first rows into the same number of cells."""
    return any(_common_width(rows) > 1 for rows in top_rows(file).values())


def looks_like_header(line: str, spec: column_spec.ColumnSpec) -> bool:
    """Whether a line has several cells, one of which names the text column."""
    rows = ([cell.strip('"') for cell in line.split(separator.decode(), _MAX_COLUMNS)] for separator in _SEPARATORS)
    return any(len(cells) > 1 and _names_found(cells, spec.requests())[0] for cells in rows)


def _fits_column_number(candidates: dict[bytes, list[CsvRow]], spec: column_spec.ColumnSpec) -> bool:
    """Whether the model reads its column by number, and the rows have that column too regularly to be prose."""
    tables = (rows for separator, rows in candidates.items() if separator == b"\t" or len(rows) >= _MIN_REGULAR_ROWS)
    return any(width > 1 and spec.requests()[0].by_number(width) is not None for width in map(_common_width, tables))


def _common_width(rows: list[CsvRow]) -> int:
    """The number of cells in each row, or 0 if that varies."""
    widths = {len(row.cells) for row in rows}
    return widths.pop() if len(widths) == 1 else 0


def top_rows(file: File) -> dict[bytes, list[CsvRow]]:
    """The first rows, as each possible separator would split them."""
    if hint := _EXCEL_HINT.match(file.head.data):
        return {hint[1]: list(islice(_rows(file, hint[1], hint.end()), _TOP_ROWS))}
    return {separator: list(islice(_rows(file, separator, 0), _TOP_ROWS)) for separator in _SEPARATORS}


def _rows(file: File, separator: bytes, start: int) -> Iterator[CsvRow]:
    """The non-blank rows in the file's head. An unclosed quote is literal text."""
    terminators = re.escape(separator) + rb"\r\n"
    cell = re.compile(rb'(?: *+"(%b)" *+|([^%b]*+))(\r\n|[%b])' % (INSIDE_QUOTES, terminators, terminators))
    cells = []
    for match in cell.finditer(file.head.data, start):
        quoted, bare, terminator = match.groups()
        cells.append((bare if quoted is None else quoted.replace(b'""', b'"')).decode().strip())
        if terminator != separator:
            if any(cells):
                yield CsvRow(cells, start, match.end())
            cells, start = [], match.end()
        elif len(cells) == _MAX_COLUMNS:  # Probably a long text, split at the wrong character.
            return


def _named_header(candidates: dict[bytes, list[CsvRow]], spec: column_spec.ColumnSpec) -> tuple[bytes, CsvRow] | None:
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


def _likely_first_row(candidates: dict[bytes, list[CsvRow]]) -> tuple[bytes, CsvRow]:
    """The separator that gives the most rows the same width, and the first row that is not a title."""

    def regularity(separator: bytes) -> float:
        widths = Counter(len(row.cells) for row in candidates[separator] if row.n_filled > 1)
        return max(widths.values(), default=0) / max(len(candidates[separator]), 1)

    separator = max((separator for separator in candidates if candidates[separator]), key=regularity)
    rows = candidates[separator]
    is_regular = regularity(separator) >= 0.5
    return separator, next(row for row in rows if row.n_filled > 1 or not is_regular)


def _has_unnamed_row_numbers(file: File, separator: bytes, header: CsvRow) -> bool:
    """R starts each row with its quoted row number, which has no cell in the header."""
    rows_below = islice(_rows(file, separator, header.end), _TOP_ROWS)
    kinds = {(len(row.cells), row.cells[0].isdigit(), file.head.data.startswith(b'"', row.start)) for row in rows_below}
    return kinds == {(len(header.cells) + 1, True, True)}


def _names_found(cells: Sequence[str], requests: list[column_spec.ColumnRequest]) -> list[bool]:
    """For each request, whether the row names that column. A column number does not count: it may be a label."""
    found = [request.by_name(cells) for request in requests]
    return [at is not None and not (cells[at].isdigit() and len(cells[at]) <= len(str(len(cells)))) for at in found]


def _select_without_header(
    source: Source, first: list[str], line: int, sample: column_spec.ColumnSampler, spec: column_spec.ColumnSpec
) -> column_spec.ColumnSelection | None:
    """The columns, named by number, if the first row is data, or else None. A guess is reported in a warning."""
    named = _names_found(first, spec.requests())
    if all(named) or any(_names_found(first, spec.kept_requests())) or _is_range_index(first):
        return None
    numbers = [str(at + 1) if cell or len(first) <= 2 else "" for at, cell in enumerate(first)]
    try:
        selection = column_spec.infer_columns(source, numbers, sample, spec)
    except DataFileError:
        return None
    texts = selection.inputs[: len(selection.columns.text)]
    others = [at for at in range(len(first)) if at not in texts] if selection.label is None else [selection.label]
    if any(first[at] and first[at] in sample(at) for at in others):
        return selection
    names_a_label = selection.label is not None and _COMMON_NAME.fullmatch(first[selection.label])
    are_short = all(len(first[at]) <= 30 and len(first[at].split()) <= 2 for at in selection.inputs)
    if any(named):  # It is a header, unless "text" stands above the labels and a sentence above the texts.
        if are_short or selection.label is None or first[selection.label].casefold() != "text":
            return None
    elif any(_COMMON_NAME.fullmatch(first[at]) for at in texts) or (names_a_label and are_short):
        return None
    elif any(_NUMBER.fullmatch(first[at]) for at in others):
        return selection
    # A user who selects columns by number probably has no header.
    is_header = are_short and not any(request.by_number(len(first)) is not None for request in spec.requests())
    source.warn(_TAKEN_FOR_HEADER if is_header else _TAKEN_FOR_DATA, line)
    return None if is_header else selection


def _is_range_index(cells: list[str]) -> bool:
    """Whether the cells count from 0 or 1, as pandas's default column names do."""
    names = [cell for cell in cells if cell]
    return len(names) > 1 and any(set(names) == set(map(str, range(n, n + len(names)))) for n in (0, 1))
