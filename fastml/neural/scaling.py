"""The units in which a network works. Adam's steps have a fixed size, so columns must be of a size near 1."""

from typing import TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from fastml.core.centring import centre_of
from fastml.core.checks import checked_norms
from fastml.core.memory import Array
from fastml.core.model_file import State
from fastml.core.rows import Rows, in_precision, with_data
from fastml.linear.standardise import Standardiser

Units: TypeAlias = Standardiser | None  # None leaves the columns as they are.

_FEW_ROWS, _ROUNDING = 8, 4


def column_units(rows: Rows, weights: Array, n_threads: int, *, alike: bool = False) -> Standardiser:
    """Centre the columns whose mean outweighs their spread, and scale the others by the size of their non-zeros.

    So sparse rows stay sparse. With `alike`, all columns share one factor, which keeps the angles between rows.
    """
    centre, squares = centre_of(rows, weights, n_threads)
    filled = centre_of(with_data(rows, (rows.data != 0).astype(rows.data.dtype)), weights, n_threads)[0].means
    squared_means, variances = centre.means**2, squares / weights.sum()
    variances *= variances > squared_means * (_ROUNDING * np.finfo(rows.data.dtype).eps) ** 2  # Or it is a constant.
    is_centred = squared_means > variances
    if rows.n_rows < _FEW_ROWS:  # Their variance may be small by chance, and `partial_fit` keeps these units.
        variances = variances + squared_means * 0.25**rows.n_rows
    energies, shares = np.where(is_centred, variances, variances + squared_means), np.where(is_centred, 1, filled)
    if alike:
        sizes = np.full(rows.n_columns, energies.sum() / (shares.sum() or 1))
    else:
        sizes = np.where(energies > 0, energies / np.where(shares > 0, shares, 1), squared_means)
    least = np.finfo(rows.data.dtype).tiny
    origins = (centre.means * is_centred).astype(rows.data.dtype).astype(np.float64)
    return Standardiser(origins, np.where(sizes > least, sizes, 1) ** -0.5)


def in_units(rows: Rows, units: Units, dtype: DTypeLike, n_threads: int) -> Rows:
    """The rows as a network of this precision sees them."""
    if units is not None:
        with np.errstate(over="ignore"):
            rows = units.rows(in_precision(rows, np.promote_types(dtype, rows.data.dtype)))
    checked_norms(rows, n_threads, dtype)
    return in_precision(rows, dtype)


def saved_units(units: Units) -> dict[str, Array] | None:
    return None if units is None else {"origins": units.origins, "factors": units.factors}


def restored_units(saved: dict[str, Array] | None, n_columns: int) -> Units:
    if saved is None:
        return None
    units = Standardiser(*(State(saved).array(name, (n_columns,), np.float64) for name in ("origins", "factors")))
    if units.factors.min() <= 0:
        raise ValueError("a column's scale is not positive")
    return units
