"""How much each column differs within pairs, which a few wild values must not decide."""

import math

import numpy as np

from fastml.core.jit import kernel
from fastml.core.memory import Array
from fastml.core.rows import Csr, Rows
from fastml.linear.pair_sampling import RankedPairs, differences

_OUTLIER_RMS = 6  # Times the root mean square of the column's other differences.
_MAX_INFLATION = 4  # Wild differences are capped if they multiply the mean square by more than this.
_MAX_TRIMMING_PASSES, _MIN_KEPT_FRACTION = 5, 0.75  # Trimming ends once it leaves this share of the squares.


def update_pair_stats(rows: Rows, pairs: RankedPairs, earlier: Array) -> tuple[Array, Array | None]:
    """`earlier` with these pairs added, and each column's cap on a difference, if any needs one.

    Sizes have a row for each column: the number of its non-zero differences, and the sum of their squares.
    """
    full = _moments_within(rows, pairs, np.full(rows.n_columns, np.inf))
    if not full[:, 1].max() < math.inf:
        raise ValueError(f"Column {full[:, 1].argmax()} of X holds values too large to compute with. Scale it down.")
    moments = earlier + full[:, :2]
    # Only so large a fourth moment lets wild differences hold half of the squares. So one pass is usually enough.
    with np.errstate(over="ignore"):
        suspects = np.flatnonzero(full[:, 2] > _OUTLIER_RMS**2 / 2 * full[:, 1] * _mean_squares(moments))
    if not len(suspects):
        return moments, None
    caps, earlier = np.full(rows.n_columns, np.inf), earlier[suspects]
    trimmed = full = full[suspects, :2]
    for _ in range(_MAX_TRIMMING_PASSES):
        caps[suspects] = _OUTLIER_RMS * np.sqrt(_mean_squares(earlier + trimmed))
        before, trimmed = trimmed, _moments_within(rows, pairs, caps)[suspects, :2]
        if (trimmed[:, 1] >= _MIN_KEPT_FRACTION * before[:, 1]).all():
            break
    robust = _mean_squares(earlier + trimmed)
    # If most of a batch is far larger than the earlier ones, it is the column's unit that was wrong.
    is_capped = (_mean_squares(full) > _MAX_INFLATION * robust) & (2 * trimmed[:, 0] > full[:, 0])
    caps[suspects] = np.where(is_capped, _OUTLIER_RMS * np.sqrt(robust), np.inf)
    moments[suspects[is_capped]] = (earlier + trimmed)[is_capped]
    return moments, caps if is_capped.any() else None


def _mean_squares(moments: Array) -> Array:
    return moments[:, 1] / np.maximum(moments[:, 0], 1)


def _moments_within(rows: Rows, pairs: RankedPairs, caps: Array) -> Array:
    moments = np.zeros((rows.n_columns, 3))
    for block, _, _ in differences(rows, pairs, np.ones(rows.n_columns)):
        add_column_moments(block, caps, moments)
    return moments


@kernel
def add_column_moments(block: Csr, caps: Array, moments: Array) -> None:
    """For each column, add up the entries within its cap: their number, their squares and their fourth powers."""
    for p in range(len(block.data)):
        j, square = block.indices[p], block.data[p] * block.data[p]
        if abs(block.data[p]) <= caps[j]:
            moments[j, 0] += 1.0
            moments[j, 1] += square
            moments[j, 2] += square * square
