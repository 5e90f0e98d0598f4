"""Heuristics for whether the first row of a delimited file is a header or data."""

import re
from collections.abc import Sequence

from fastml.core.errors import DataFileError
from fastml.io.column_spec import ColumnRequest, ColumnSampler, ColumnSelection, ColumnSpec, infer_columns
from fastml.io.source import Source

_COMMON_NAME = re.compile(
    r"(body|category|class|comment|content|intent|label|message|review|sentence|sentiment|tag|target|text|topic|tweet)s?",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*+([eE][-+]?\d+)?")
_TAKEN_FOR_HEADER = "Took this line for the header. If it is data, add a header row that says text and label."
_TAKEN_FOR_DATA = "Took this line for data. If it is the header, name its columns with `text` and `label`."


def names_found(cells: Sequence[str], requests: list[ColumnRequest]) -> list[bool]:
    """For each request, whether the row names that column. A column number does not count: it may be a label."""
    found = [request.by_name(cells) for request in requests]
    return [at is not None and not (cells[at].isdigit() and len(cells[at]) <= len(str(len(cells)))) for at in found]


def select_without_header(
    source: Source, first: list[str], line: int, sample: ColumnSampler, spec: ColumnSpec
) -> ColumnSelection | None:
    """The columns, named by number, if the first row is data, or else None. A guess is reported in a warning."""
    named = names_found(first, spec.requests())
    if all(named) or any(names_found(first, spec.kept_requests())) or _is_range_index(first):
        return None
    numbers = [str(at + 1) if cell or len(first) <= 2 else "" for at, cell in enumerate(first)]
    try:
        selection = infer_columns(source, numbers, sample, spec)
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
