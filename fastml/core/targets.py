"""Input validation for labels, numeric targets, sample weights and class weights."""

from collections.abc import Mapping
from itertools import repeat
from typing import Any

import numpy as np

from fastml.core.column_adapter import as_array
from fastml.core.errors import DataConversionWarning, listed, warn
from fastml.runtime.arrays import Array


def is_missing(value: object) -> bool:
    """Whether `value` is None, NaN, or pandas' NA or NaT."""
    if isinstance(value, float | np.floating):
        return bool(np.isnan(value))
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def _one_per_row(y: Any, n_rows: int, *, multi_output: bool = False) -> Array:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    try:
        column = as_array(y)
    except ValueError:
        raise ValueError("y should have one value for each row, not lists of different lengths.") from None
    if column.ndim == 2 and column.shape[1] == 1 and not multi_output:
        warn(DataConversionWarning, "A column-vector y was passed when a 1d array was expected. Use y.ravel().")
        column = column[:, 0]
    if column.ndim != 1 and not (multi_output and column.ndim == 2 and column.shape[1]):
        raise ValueError(f"y should be a 1d array with one value for each row, but its shape is {column.shape}.")
    if len(column) != n_rows:
        raise ValueError(f"There are {n_rows} rows, but y has {len(column)} values.")
    return column


def check_labels(y: Any, n_rows: int) -> Array:
    """One label for each row: all strings, or all whole numbers, or all booleans."""
    labels = _one_per_row(y, n_rows)
    if labels.dtype.kind in "OT":
        labels = labels.astype(object, copy=False)
        if all(issubclass(kind, str) for kind in set(map(type, labels))):
            return labels
        _check_label_types(labels)
        labels = np.array(labels.tolist())
    if labels.dtype.kind == "f":
        if not np.isfinite(labels).all():
            raise ValueError(f"y is missing (NaN) or infinite in row {np.argmin(np.isfinite(labels))}.")
        if (labels != np.trunc(labels)).any():
            raise ValueError("Unknown label type: y is continuous. Use a regressor, or pass the labels as strings.")
        if (np.abs(labels) > 2**53).any():
            raise ValueError("y holds numbers too large to tell apart as floats. Pass the labels as strings.")
    elif labels.dtype.kind not in "biuUS":
        raise ValueError(f"Unknown label type: {labels.dtype}. Labels must be strings, whole numbers or booleans.")
    return labels


def _check_label_types(labels: Array) -> None:
    for row, label in enumerate(labels):
        if is_missing(label):
            raise ValueError(f"y is missing in row {row}. Drop the rows that have no label.")
        if not isinstance(label, str | int | float | np.number | np.bool_):
            raise ValueError(f"Unknown label type: row {row} of y is a {type(label).__name__}, not a string or number.")
        if isinstance(label, str) != isinstance(labels[0], str):
            raise ValueError(f"y mixes strings and numbers: {labels[0]!r} and {label!r}.")


def encode_labels(labels: Array) -> tuple[Array, Array]:
    """The sorted classes, and each row's position among them."""
    if labels.dtype != object:
        classes, codes = np.unique(labels, return_inverse=True)
        return classes, codes
    classes = np.array(sorted(map(str.__str__, set(labels))), object)  # Sorting every row's string is far slower.
    return classes, look_up_codes(classes, labels)


def look_up_codes(classes: Array, labels: Array) -> Array:
    """Each label's position in `classes`, or -1."""
    position = {label: code for code, label in enumerate(classes.tolist())}
    return np.fromiter(map(position.get, labels.tolist(), repeat(-1)), np.intp, len(labels))


def check_two_classes(classes: Array) -> None:
    if len(classes) < 2:
        found = f"only one class, {classes.tolist()[0]!r}" if len(classes) else "no rows"
        raise ValueError(f"Training needs at least two classes, but the data has {found}.")


def labels_are_mostly_unique(n_labels: int, n_rows: int) -> bool:
    """Whether most rows have a label of their own, which suggests an ID or text column. The limits are heuristic."""
    return n_rows > 100 and n_labels > 0.8 * n_rows


def check_numbers(y: Any, n_rows: int, *, multi_output: bool = False) -> Array:
    """One finite float64 target for each row or, with `multi_output`, a row of them."""
    return _finite(_one_per_row(y, n_rows, multi_output=multi_output), "y")


def check_weights(sample_weight: Any, n_rows: int) -> Array:
    """One float64 sample weight for each row. None means all ones."""
    if sample_weight is None:
        return np.ones(n_rows)
    weights = _finite(np.asarray(sample_weight), "sample_weight")
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise ValueError(f"There are {n_rows} rows, but sample_weight has the shape {weights.shape}.")
    if (weights < 0).any():
        raise ValueError(f"sample_weight is negative in row {np.argmax(weights < 0)}.")
    if not weights.any():
        raise ValueError("sample_weight is zero in every row.")
    return weights


def _finite(values: Array, name: str) -> Array:
    if values.dtype.kind not in "biufO":
        raise ValueError(f"{name} must hold real numbers, not {values.dtype}.")
    try:
        numbers = values.astype(np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold real numbers: {error}.") from None
    if not np.isfinite(numbers).all():
        raise ValueError(f"{name} contains NaN or infinity.")
    return numbers


def apply_class_weight(
    class_weight: Mapping[Any, float] | str | None, classes: Array, codes: Array, weights: Array
) -> Array:
    """The sample weights times their class weights. "balanced" gives every class the same total."""
    if class_weight is None:
        return weights
    if isinstance(class_weight, str):
        totals = np.bincount(codes, weights, len(classes))
        factors = totals.sum() / (np.count_nonzero(totals) * np.where(totals > 0, totals, 1))
    else:
        labels = classes.tolist()
        # A fold may lack a rare class, so an unknown label is a mistake only if some class is left without a weight.
        if (unknown := class_weight.keys() - set(labels)) and set(labels) - class_weight.keys():
            raise ValueError(f"class_weight names {unknown.pop()!r}, which is not among the classes {listed(labels)}.")
        factors = np.array([class_weight.get(label, 1.0) for label in labels], np.float64)
    weighted = weights * factors[codes]
    if not weighted.any():
        raise ValueError("class_weight leaves every row with a weight of zero.")
    return weighted
