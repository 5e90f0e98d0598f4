"""Sanity checks on the training labels: a wrong column, unsplit lists of labels, and lookalike names."""

import re
import unicodedata

import numpy as np

from fastml.core.column_adapter import Columns
from fastml.core.errors import DataFileError, warn
from fastml.core.labels import Labels
from fastml.core.targets import labels_are_mostly_unique
from fastml.io.targets.list_literals import parse_list_literal

_MAX_TAGS = 5000  # A heuristic. Multilabel data may have this many labels, however few rows it has.
_DECIMAL_COMMA = re.compile(r"[-+]?[\d.]*+(,\d++)?")


class LabelChecker:
    """Collects the distinct labels of all batches, in order of appearance, and checks them at the end."""

    def __init__(self, task: str | None) -> None:
        self._task, self._n_rows = task, 0
        self._names: dict[str, None] = {}
        self._plain: dict[str, None] = {}  # Cells that were not lists. Only these might have been meant as lists.
        self._has_sets = self._has_several = False

    def add(self, labels: Labels, plain_cells: list[str]) -> None:
        self._names |= dict.fromkeys(labels.names)
        self._plain |= dict.fromkeys(plain_cells)
        self._n_rows += labels.n_rows
        if labels.offsets is not None:
            self._has_sets = True
            self._has_several |= bool((np.diff(labels.offsets) > 1).any())

    def merge(self, later: "LabelChecker") -> None:
        """Merge in the labels of a later partition."""
        self._names, self._plain = self._names | later._names, self._plain | later._plain
        self._n_rows += later._n_rows
        self._has_sets, self._has_several = self._has_sets | later._has_sets, self._has_several | later._has_several

    def check(self, source: str, columns: Columns | None) -> None:
        """Raise if the labels are implausible as classes, and warn if two look alike."""
        n_names = len(self._names)
        are_too_many = labels_are_mostly_unique(n_names, self._n_rows) and (not self._has_sets or n_names > _MAX_TAGS)
        if self._task is None and (label := self._unsplit_cell(are_too_many=are_too_many)):
            other = "write each in a list" if self._has_sets else 'keep each as one class with `task="classify"`'
            raise DataFileError(
                f"{source}: The label {label!r:.80} looks like a list of other labels. "
                f'Split such cells with `task="multilabel"`, or {other}.'
            )
        if self._task == "multilabel" and not self._has_several:
            for separator in ";|":
                if label := self._cell_of_joined_labels(separator):
                    raise DataFileError(
                        f"{source}: No row has two labels, but {label!r:.80} looks like a list. "
                        f"Put commas between labels, in place of {separator!r}."
                    )
        if are_too_many:
            raise DataFileError(
                f"{source}: {self._n_rows:,} rows have {n_names:,} different labels{in_column(columns)}, "
                "so it looks like the wrong column. Check `label` or, to predict numbers, use `TextRegressor`."
            )
        self._warn_of_lookalikes(source)

    def _unsplit_cell(self, *, are_too_many: bool) -> str | None:
        """A cell that was read as one label, but was probably meant as several."""
        lists = {cell: items for cell in self._plain if (items := parse_list_literal(cell)) is not None}
        for cell, items in lists.items():
            if len(lists) == len(self._plain) or self._has_sets or (items and self._names.keys() >= set(items)):
                return cell
        if not are_too_many:
            return self._cell_of_joined_labels(",")
        # Texts and numbers contain commas too, but the parts of a text seldom repeat.
        parts = [part.strip() for cell in self._plain for part in cell.split(",")]
        if len(set(parts)) > 0.8 * len(parts) or all(map(_DECIMAL_COMMA.fullmatch, self._plain)):
            return None
        return next((cell for cell in self._plain if "," in cell), None)

    def _cell_of_joined_labels(self, separator: str) -> str | None:
        """A cell whose parts are all labels too. If other rows have several labels, one such part is enough."""
        quantifier = any if self._has_several else all
        cells = (cell for cell in self._plain if separator in cell)
        return next((c for c in cells if quantifier(part.strip() in self._names for part in c.split(separator))), None)

    def _warn_of_lookalikes(self, source: str) -> None:
        first_by_key: dict[str, str] = {}
        for label in self._names:
            key = unicodedata.normalize("NFKC", label).casefold().removesuffix(".")
            if (first := first_by_key.setdefault(key, label)) != label:
                warn(UserWarning, f"{source}: {first!a:.80} and {label!a:.80} look alike, but are two classes.")
                break


def in_column(columns: Columns | None) -> str:
    return f" in the column {columns.label!r}" if columns else ""
