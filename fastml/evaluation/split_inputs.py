"""Encoding the labels, groups and times by which rows are split and scored."""

import re
from collections.abc import Mapping
from datetime import UTC, date, datetime
from typing import Any

import numpy as np

from fastml.core.column_adapter import as_array
from fastml.core.labels import COLLECTIONS, LabelEncoder, Labels, as_labels, entry_rows
from fastml.core.row_indexing import is_sparse
from fastml.core.targets import is_missing
from fastml.features.counting import TokenRules
from fastml.features.duplicates import duplicate_clusters
from fastml.features.featurizer import TableFeaturizer
from fastml.runtime.arrays import Array

_YEAR_OR_MONTH = re.compile(r"\d{4}(-\d\d)?")


def is_multicolumn(values: Any) -> bool:
    """Whether `values` is an array or a frame with several columns."""
    shape: tuple[int, ...] = getattr(values, "shape", ())
    return len(shape) == 2 and shape[1] > 1


def labels_of(values: Any, name: str) -> Labels:
    """The labels that occur. Label sets are validated as in `fit`, and single labels may be any hashable."""
    if not is_multicolumn(values):
        values = _column(values, name)
        if not (len(values) and isinstance(values[0], COLLECTIONS)):
            return _encode(values, name)
    try:
        sets = as_labels(values, values.shape[0])
    except ValueError as error:
        raise ValueError(str(error) if name == "y" else f"{name} is read as y is. {error}") from None
    used, codes = np.unique(sets.codes, return_inverse=True)
    return Labels([sets.names[code] for code in used], codes.astype(np.int32), sets.offsets)


def rows_of(labels: Labels) -> Array:
    """The row of each of `labels.codes`."""
    return np.arange(labels.n_rows) if labels.offsets is None else entry_rows(labels.offsets)


def strata_of(values: Any, name: str) -> Array:
    """Each row's stratum. A multilabel row is stratified by its rarest label, the hardest to balance over folds."""
    if is_multicolumn(values) and not is_sparse(values):  # Each combination of the columns is a stratum.
        return _encode(np.fromiter(map(tuple, np.asarray(values).tolist()), object), name).codes
    labels = labels_of(values, name)
    if labels.offsets is None:
        return labels.codes
    rarity = np.bincount(labels.codes).argsort(kind="stable").argsort()
    strata = np.full(labels.n_rows, len(rarity))
    np.minimum.at(strata, rows_of(labels), rarity[labels.codes])
    return strata


def groups_of(values: Any) -> Array:
    """Each row's group, numbered in order of first appearance."""
    return _encode(_column(values, "groups"), "groups").codes


def duplicate_groups(X: Any, classes: Array | None) -> Array | None:
    """If X is one column of texts, a group for each row that its copies and near-duplicates share."""
    if isinstance(X, Mapping) or len(getattr(X, "shape", (0,))) != 1:
        return None
    cells = _column(X, "X").tolist()
    if not all(isinstance(cell, str) or is_missing(cell) for cell in cells):
        return None
    return groups_of(duplicate_clusters(TableFeaturizer.for_columns(None, TokenRules((1, 2))), cells, classes, 1))


def periods_of(time: Any, groups: Array | None) -> Array:
    """Each row's period, in time order from 0. Equal times share a period, as do all times that a group spans."""
    column = _column(time, "time")
    _refuse_missing(column, "time")
    if column.dtype.kind in "OUST":
        column = np.fromiter((_parse_time(value, row) for row, value in enumerate(column.tolist())), object)
    try:
        distinct, ranks = np.unique(column, return_inverse=True)
    except TypeError as error:
        raise ValueError(f"time must be all numbers, all dates with a time zone, or all without: {error}.") from None
    if groups is None:
        return ranks
    last_of_group, reach = np.zeros(groups.max() + 1, np.intp), np.arange(len(distinct))
    np.maximum.at(last_of_group, groups, ranks)
    np.maximum.at(reach, ranks, last_of_group[groups])
    ends_period = np.maximum.accumulate(reach) == np.arange(len(distinct))
    return (ends_period.cumsum() - ends_period)[ranks]


def _parse_time(value: Any, row: int) -> Any:
    if isinstance(value, str | bytes):
        text = (value if isinstance(value, str) else value.decode(errors="replace")).strip()
        try:
            value = datetime.fromisoformat(f"{text}-01-01"[:10] if _YEAR_OR_MONTH.fullmatch(text) else text)
        except ValueError:
            raise ValueError(
                f"time is {value!r:.60} in row {row}. Use numbers, datetimes or ISO dates such as 2024-03-31T14:05."
            ) from None
    if isinstance(value, datetime):  # Within one zone Python compares wall times, which repeat when DST ends.
        return value.astimezone(UTC) if value.tzinfo else value
    return datetime(value.year, value.month, value.day) if isinstance(value, date) else value


def _column(values: Any, name: str) -> Array:
    column = as_array(values, lists_as_objects=True)
    if column.ndim == 0 or column.size != len(column):
        raise ValueError(f"{name} must have one value for each row, but its shape is {column.shape}.")
    return column.ravel()


def _refuse_missing(column: Array, name: str) -> None:
    if column.dtype == object:
        is_null = np.array([is_missing(cell) or (type(cell) is np.datetime64 and np.isnat(cell)) for cell in column])
    else:
        is_null = column != column
    if is_null.any():
        raise ValueError(f"{name} is missing in row {is_null.argmax()}. Fill it in or drop the row.")


def _encode(column: Array, name: str) -> Labels:
    _refuse_missing(column, name)
    encoder = LabelEncoder()
    try:
        codes = encoder.encode(column.tolist())
    except TypeError as error:
        raise ValueError(f"{name} must hold strings or numbers: {error}.") from None
    return Labels(encoder.names, codes)
