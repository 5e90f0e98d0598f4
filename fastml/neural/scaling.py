"""The units in which a network works. Adam's steps have a fixed size, so columns must be of a size near 1."""

from typing import TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from fastml.core.checks import checked_norms
from fastml.core.column_stats import Standardiser
from fastml.core.memory import Array
from fastml.core.model_file import State
from fastml.core.rows import Rows, in_precision

Units: TypeAlias = Standardiser | None  # None leaves the columns as they are.


def in_units(rows: Rows, units: Units, dtype: DTypeLike, n_threads: int) -> Rows:
    """The rows as a network of this precision sees them."""
    if units is not None:
        with np.errstate(over="ignore"):
            rows = units.transform(in_precision(rows, np.promote_types(dtype, rows.data.dtype)))
    checked_norms(rows, n_threads, dtype)
    return in_precision(rows, dtype)


def saved_units(units: Units) -> dict[str, Array] | None:
    return None if units is None else {"origins": units.offsets, "factors": units.factors}


def restored_units(saved: dict[str, Array] | None, n_columns: int) -> Units:
    if saved is None:
        return None
    units = Standardiser(*(State(saved).array(name, (n_columns,), np.float64) for name in ("origins", "factors")))
    if units.factors.min() <= 0:
        raise ValueError("a column's scale is not positive")
    return units
