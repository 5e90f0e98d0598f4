"""How much each column differs within pairs, which a few wild values must not decide."""

import math

import numpy as np

from fastml.core.jit import kernel
from fastml.core.memory import Array
from fastml.core.rows import Csr, Rows
from fastml.linear.pair_sampling import RankedPairs, differences

_WILD = 6  # Times the root mean square of the column's other differences.
_DOMINANCE = 4  # Wild differences are capped if they multiply the mean square by more than this.
_MOST_TRIMMINGS, _SETTLED = 5, 0.75  # Trimming ends once it leaves this share of the squares.


def measure(rows: Rows, pairs: RankedPairs, earlier: Array) -> tuple[Array, Array | None]:
    """`earlier` with these pairs added, and each column's cap on a difference, if any needs one.

    Sizes have a row for each column: the number of its non-zero differences, and the sum of their squares.
    """
    whole = _sizes_within(rows, pairs, np.full(rows.n_columns, np.inf))
    if not whole[:, 1].max() < math.inf:
        raise ValueError(f"Column {whole[:, 1].argmax()} of X holds values too large to compute with. Scale it down.")
    sizes = earlier + whole[:, :2]
    # Only so large a fourth moment lets wild differences hold half of the squares. So one pass is usually enough.
    with np.errstate(over="ignore"):
        suspects = np.flatnonzero(whole[:, 2] > _WILD**2 / 2 * whole[:, 1] * _mean_squares(sizes))
    if not len(suspects):
        return sizes, None
    caps, earlier = np.full(rows.n_columns, np.inf), earlier[suspects]
    tame = whole = whole[suspects, :2]
    for _ in range(_MOST_TRIMMINGS):
        caps[suspects] = _WILD * np.sqrt(_mean_squares(earlier + tame))
        before, tame = tame, _sizes_within(rows, pairs, caps)[suspects, :2]
        if (tame[:, 1] >= _SETTLED * before[:, 1]).all():
            break
    usual = _mean_squares(earlier + tame)
    # If most of a batch is far larger than the earlier ones, it is the column's unit that was wrong.
    is_capped = (_mean_squares(whole) > _DOMINANCE * usual) & (2 * tame[:, 0] > whole[:, 0])
    caps[suspects] = np.where(is_capped, _WILD * np.sqrt(usual), np.inf)
    sizes[suspects[is_capped]] = (earlier + tame)[is_capped]
    return sizes, caps if is_capped.any() else None


def _mean_squares(sizes: Array) -> Array:
    return sizes[:, 1] / np.maximum(sizes[:, 0], 1)


def _sizes_within(rows: Rows, pairs: RankedPairs, caps: Array) -> Array:
    sizes = np.zeros((rows.n_columns, 3))
    for block, _, _ in differences(rows, pairs, np.ones(rows.n_columns)):
        add_column_sizes(block, caps, sizes)
    return sizes


@kernel
def add_column_sizes(block: Csr, caps: Array, sizes: Array) -> None:
    """For each column, add up the entries within its cap: their number, their squares and their fourth powers."""
    for p in range(len(block.data)):
        j, square = block.indices[p], block.data[p] * block.data[p]
        if abs(block.data[p]) <= caps[j]:
            sizes[j, 0] += 1.0
            sizes[j, 1] += square
            sizes[j, 2] += square * square
