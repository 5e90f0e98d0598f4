"""How the cells of a label column spell labels, sets of labels and missing labels."""

import re
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from fastml.core.label_literals import Cell, PrintedNumber, as_cell, parse_literals
from fastml.core.labels import LabelEncoder, Labels, as_labels, label_key
from fastml.runtime.arrays import Array, offsets_of

_FASTTEXT_PREFIX = "__label__"
_FASTTEXT_WORD = re.compile(r"(?=\S)(?:__label__)?(\S*)", re.ASCII)  # To fastText, a no-break space is part of a word.
_PLAIN_WORDS = re.compile(r"(?:__label__(?:[^\W_]|[-.:/]|_(?!_))++(?: ++|\Z))++")
# The error values of Excel and Google Sheets.
_SPREADSHEET_ERRORS = {
    "#N/A",
    "#NAME?",
    "#CALC!",
    "#DIV/0!",
    "#ERROR!",
    "#NULL!",
    "#NUM!",
    "#REF!",
    "#SPILL!",
    "#VALUE!",
}
_MARKUP = "#", "[", "(", "{", _FASTTEXT_PREFIX  # Without any, the cells are the labels.
PRINTED_ARRAY = re.compile(r"\[([^][]*)\]|\{([^}{]*)\}")  # Databases print arrays as [a, b] or {a,"b, c"}.
_ARRAY_ITEM = re.compile(r'\s*+"[^"]*+"|[^,]++')


class LabelFormat(NamedTuple):
    """The reading of a file's label cells. A model remembers `separator` and `missing` for its test files."""

    task: str | None = None  # "classify", "multilabel", "regress", or None for sets only where the cells have lists.
    separator: str | None = None  # With the task "multilabel", None is a comma.
    missing: tuple[str, ...] = ()
    classes: frozenset[str] = frozenset()  # Those of a fitted model. A cell that spells one is that class.

    @classmethod
    def of(cls, task: str | None, separator: str | None, missing: Any) -> "LabelFormat":
        """From a user's options. A separator implies the task "multilabel", and `missing` is one value or a list."""
        if separator is not None and not (isinstance(separator, str) and separator):
            raise ValueError(f"`label_separator` must be one or more characters, not {separator!r:.60}.")
        if separator is not None and task not in (None, "multilabel"):
            raise ValueError(f'`label_separator` makes sets of labels, so it does not go with `task="{task}"`.')
        markers = () if missing is None else missing if isinstance(missing, list | tuple | set) else [missing]
        return cls("multilabel" if separator else task, separator, tuple(sorted(set(map(str, markers)))))

    def parse(self, cells: Sequence[Cell]) -> list[Cell]:
        """Each cell as a label less its surrounding spaces, as a tuple of distinct labels, or as "" if it has none."""
        is_plain = self.task != "multilabel" and not self.missing and tuple not in map(type, cells)
        if is_plain and not any(map("".join(cells).__contains__, _MARKUP)):  # type: ignore[arg-type]
            return list(map(str.strip, cells))  # type: ignore[arg-type]
        if (
            self.task in (None, "multilabel")
            and not (self.missing or self.separator or self.classes)
            and _are_plain_words(cells)
        ):
            sets = (tuple(dict.fromkeys(str(cell).replace(_FASTTEXT_PREFIX, "").split())) for cell in cells)
            return [labels if len(labels) > 1 or self.task else labels[0] for labels in sets]
        markers = {label_key(marker.strip()) for marker in self.missing}

        def label(text: str) -> str:
            text = text.strip()
            is_missing = text in _SPREADSHEET_ERRORS or (markers and label_key(text) in markers)
            return "" if is_missing and text not in self.classes else text

        def parsed(cell: Cell, value: Any) -> Cell:
            if isinstance(cell, str) and cell.strip() in self.classes:
                return (cell.strip(),) if self.task == "multilabel" else cell.strip()
            parts = self._split(value if value is cell else as_cell(value))
            if isinstance(parts, str):
                return label(parts)
            labels = tuple(filter(None, dict.fromkeys(map(label, parts))))
            if self.task == "classify" and len(labels) < 2:
                return "".join(labels)
            return labels if labels or not parts else ""  # An empty list says that no label applies.

        return list(map(parsed, cells, cells if self.task == "regress" else parse_literals(cells, self.task)))

    def _split(self, cell: Cell) -> Cell:
        if isinstance(cell, str) and cell.startswith(_FASTTEXT_PREFIX):
            words = tuple(dict.fromkeys(_FASTTEXT_WORD.findall(cell)))
            cell = words if len(words) > 1 else words[0]
        if self.task != "multilabel":
            return cell
        if isinstance(cell, tuple):
            return tuple(part for item in cell for part in item.split(self.separator)) if self.separator else cell
        if not self.separator and (array := PRINTED_ARRAY.fullmatch(cell.strip())):
            return tuple(item.strip().strip('"') for item in _ARRAY_ITEM.findall(array[1] or array[2] or ""))
        return tuple(cell.split(self.separator or ","))


def _are_plain_words(cells: Sequence[Cell]) -> bool:
    """Whether all are fastText's labels, in which nothing but the prefixes needs parsing."""
    return tuple not in map(type, cells) and all(map(_PLAIN_WORDS.fullmatch, cells))  # type: ignore[arg-type]


def encode_cells(cells: Sequence[Cell]) -> Labels:
    """One row for each parsed cell. They are sets if any cell is."""
    encoder = LabelEncoder()
    if tuple not in map(type, cells):
        codes = encoder.encode(cells)
        return Labels(encoder.names, codes)
    sets = [cell if isinstance(cell, tuple) else (cell,) for cell in cells]
    codes = encoder.encode(list(chain.from_iterable(sets)))
    return Labels(encoder.names, codes, offsets_of(np.fromiter(map(len, sets), np.int64, len(sets))))


def with_printed_lists(labels: Labels, task: str | None) -> Labels:
    """Strings from a frame, with printed lists read as in a file. Dask prints a column of lists of its own accord."""
    if labels.offsets is not None:
        return labels
    parsed = zip(labels.names, parse_literals(labels.names, task), strict=True)
    values = [name if value is None else value for name, value in parsed]
    if task == "multilabel":
        values = [
            [*filter(None, map(str.strip, value.split(",")))] if type(value) is str else value for value in values
        ]
    if list in map(type, values):
        lists = (value if isinstance(value, list) else [value] for value in values)
        values = [[item.value if isinstance(item, PrintedNumber) else item for item in items] for items in lists]
    return labels if values == labels.names else as_labels(values, len(values)).take(labels.codes)


def labels_for(form: LabelFormat, y: Any, n_rows: int) -> tuple[Labels, Array]:
    """Validate a model's test labels, and read strings as in a test file. Also return whether each row has a label."""
    labels = as_labels(y, n_rows)
    if labels.offsets is not None:
        if form.task == "classify":
            raise ValueError("y holds sets of labels, but the model predicts one class for each row.")
        return labels, np.ones(n_rows, bool)
    cells = form.parse(list(map(str, labels.names)))
    is_labelled = np.array([cell != "" for cell in cells], bool)[labels.codes]
    if form.task == "multilabel" and all(isinstance(name, str) for name in labels.names):
        labels = encode_cells([cell or () for cell in cells]).take(labels.codes)
    return labels, is_labelled
