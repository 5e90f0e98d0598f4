"""The units in which a network works. Adam's steps have a fixed size, so columns must be of a size near 1."""

from typing import TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from fastml.core.checks import checked_norms
from fastml.core.column_stats import Standardiser
from fastml.core.memory import Array
from fastml.core.model_file import State
from fastml.core.rows import Rows, in_precision

OptionalScaler: TypeAlias = Standardiser | None  # None leaves the columns as they are.


def apply_scaler(rows: Rows, scaler: OptionalScaler, dtype: DTypeLike, n_threads: int) -> Rows:
    """The rows as a network of this precision sees them."""
    if scaler is not None:
        with np.errstate(over="ignore"):
            rows = scaler.transform(in_precision(rows, np.promote_types(dtype, rows.data.dtype)))
    checked_norms(rows, n_threads, dtype)
    return in_precision(rows, dtype)


def saved_scaler(scaler: OptionalScaler) -> dict[str, Array] | None:
    return None if scaler is None else {"origins": scaler.offsets, "factors": scaler.factors}


def restored_scaler(saved: dict[str, Array] | None, n_columns: int) -> OptionalScaler:
    if saved is None:
        return None
    scaler = Standardiser(*(State(saved).array(name, (n_columns,), np.float64) for name in ("origins", "factors")))
    if scaler.factors.min() <= 0:
        raise ValueError("a column's scale is not positive")
    return scaler
