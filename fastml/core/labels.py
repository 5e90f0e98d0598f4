"""Labels and label sets as integer codes, without a Python object for each row."""

import re
from collections.abc import Callable, Collection
from decimal import Decimal
from itertools import compress, count, repeat
from typing import Any, NamedTuple

import numpy as np

from fastml.core.checks import check_rows, column_names
from fastml.core.column_adapter import as_list, as_python, is_column
from fastml.core.rows import Dense, take_spans
from fastml.core.targets import check_labels, encode_labels
from fastml.runtime.arrays import Array, offsets_of

COLLECTIONS = (list, tuple, set, frozenset, np.ndarray)
_WHOLE_NUMBER = re.compile(r"[-+]?(?:0|[1-9][0-9]{0,99})(?:\.0*|(?:\.[0-9]+)?e\+[0-9][0-9])?")  # R writes 1e+05.
_BOOLEANS = {"True", "TRUE", "False", "FALSE"}


def label_key(label: str) -> str:
    """What all spellings of a whole number or a boolean share: 1, 1.0 and +1, or true and TRUE. 007 is no number."""
    if not label.isdecimal() and _WHOLE_NUMBER.fullmatch(label) and (number := Decimal(label)) == int(number):
        return str(int(number))
    return label.lower() if label in _BOOLEANS else label


class LabelEncoder:
    """Maps hashable labels to int32 codes in order of first appearance, over any number of batches.

    Labels with the same `key` get one code, and the name of the first.
    """

    def __init__(self, key: Callable[[Any], Any] | None = None) -> None:
        self._key, self._names = key, list[Any]()
        self._code_of: dict[Any, int] = {}
        self._code_of_key: dict[Any, int] = {}

    def __len__(self) -> int:
        return len(self._names)

    @property
    def names(self) -> list[Any]:
        """The labels seen so far, indexed by code."""
        return self._names.copy()

    @property
    def has_aliases(self) -> bool:
        return len(self._code_of) > len(self._names)

    def encode(self, names: Collection[Any]) -> Array:
        """The code of each name. An unseen name gets the next code."""
        if not self._code_of:
            self._add(names)
        codes = np.fromiter(map(self._code_of.get, names, repeat(-1)), np.int32, len(names))
        if (is_new := codes < 0).any():  # Among a million labels, each look-up is a cache miss, so none is repeated.
            self._add(new := list(compress(names, is_new.tolist())))
            codes[is_new] = np.fromiter(map(self._code_of.__getitem__, new), np.int32, len(new))
        return codes

    def _add(self, new: Collection[Any]) -> None:
        code_of, known, distinct = self._code_of, self._names, dict.fromkeys(new)
        if self._key is None:
            code_of.update(zip(distinct, count(len(known))))
            known.extend(distinct)
            return
        for name in distinct:
            code_of[name] = code = self._code_of_key.setdefault(self._key(name), len(known))
            if code == len(known):
                known.append(name)


class Labels(NamedTuple):
    """Row i has the label `names[codes[i]]` or, if there are `offsets`, a set: `codes[offsets[i] : offsets[i + 1]]`."""

    names: list[Any]  # Distinct.
    codes: Array  # int32. A set may be empty, and holds no code twice.
    offsets: Array | None = None  # uint64

    @property
    def n_rows(self) -> int:
        return len(self.codes) if self.offsets is None else len(self.offsets) - 1

    def between(self, start: int, stop: int) -> "Labels":
        if self.offsets is None:
            return Labels(self.names, self.codes[start:stop])
        offsets = self.offsets[start : stop + 1]
        return Labels(self.names, self.codes[offsets[0] : offsets[-1]], offsets - offsets[0])

    def take(self, rows: Array) -> "Labels":
        if self.offsets is None:
            return Labels(self.names, self.codes[rows])
        offsets, codes = take_spans(self.offsets, rows, self.codes)
        return Labels(self.names, codes, offsets)


def slice_targets(targets: Labels | Array, rows: slice) -> Labels | Array:
    return targets.between(rows.start, rows.stop) if isinstance(targets, Labels) else targets[rows]


def entry_rows(offsets: Array) -> Array:
    """For each entry of a CSR-like layout with these offsets, the index of its row."""
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets).astype(np.intp))


def unique_label_sets(names: list[Any], codes: Array, offsets: Array) -> Labels:
    """Label sets from lists of codes, with duplicates within a row removed."""
    rows, codes = np.divmod(np.unique(entry_rows(offsets) * len(names) + codes), max(len(names), 1))
    return Labels(names, codes.astype(np.int32), offsets_of(np.bincount(rows, minlength=len(offsets) - 1)))


def as_labels(y: Any, n_rows: int) -> Labels:
    """Validate and encode y: one label for each row, a collection of labels for each row, or an indicator matrix."""
    shape: tuple[int, ...] = getattr(y, "shape", ())
    if len(shape) == 2 and shape[1] > 1:
        labels = from_indicators(y)
    elif sets := _label_collections(y):
        labels = _from_collections(sets)
    else:
        classes, codes = encode_labels(check_labels(y, n_rows))
        labels = Labels(classes.tolist(), codes.astype(np.int32))
    if labels.n_rows != n_rows:
        raise ValueError(f"There are {n_rows} rows, but y has {labels.n_rows} values.")
    return labels


def _label_collections(y: Any) -> list[Any]:
    """The rows of y if the first is a collection of labels, or else an empty list."""
    if not (is_column(y) and isinstance(as_python(next(iter(y), None)), COLLECTIONS)):
        return []
    rows = as_list(y)
    for number, row in enumerate(rows):
        if not isinstance(row, COLLECTIONS):
            raise ValueError(f"y has a list of labels in row 0, but {row!r:.40} in row {number}. Make each row a list.")
    return rows


def _from_collections(rows: list[Any]) -> Labels:
    lengths = np.fromiter(map(len, rows), np.intp, len(rows))
    members = np.fromiter((label for row in rows for label in row), object, lengths.sum())
    try:
        classes, codes = encode_labels(check_labels(members, len(members)))
    except ValueError as error:
        raise ValueError(f"Counting through y's lists, one label after the other: {error}") from None
    labels = unique_label_sets(classes.tolist(), codes, offsets_of(lengths))
    if len(labels.codes) < len(codes) and set(labels.names) <= {0, 1} and lengths.min() == lengths.max():
        return from_indicators(np.array(rows))  # Equally long lists that repeat 0 or 1 are an indicator matrix.
    return labels


def from_indicators(table: Any) -> Labels:
    """Label sets from a dense or sparse indicator matrix."""
    refusal = ValueError("A table given as y must hold only 0 and 1, in one column for each label.")
    try:
        rows = check_rows(table)
    except ValueError:
        raise refusal from None
    if not np.isin(rows.data, (0, 1)).all():
        raise refusal
    if isinstance(rows, Dense):
        row_of_pair, codes = np.nonzero(rows.table())
    else:
        row_of_pair, codes = entry_rows(rows.indptr)[rows.data > 0], rows.indices[rows.data > 0]
    names = column_names(table)
    offsets = offsets_of(np.bincount(row_of_pair, minlength=rows.n_rows))
    return Labels(list(range(rows.n_columns) if names is None else names), codes.astype(np.int32), offsets)
