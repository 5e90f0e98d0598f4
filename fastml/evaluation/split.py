"""`train_test_split`: random, stratified, grouped or chronological."""

import math
from numbers import Integral
from typing import Any

import numpy as np

from fastml.core.parameters import NONE, PROPER_FRACTION, Seed, integer
from fastml.core.row_indexing import count_rows, indexable, take
from fastml.evaluation.folds import ShuffleRng, assign_stratified, period_boundaries, permutation, shuffle_rng
from fastml.evaluation.split_inputs import groups_of, periods_of, strata_of
from fastml.runtime.arrays import Array

_SIZE = PROPER_FRACTION | integer(1) | NONE
_TRAIN, _UNUSED, _TEST = range(3)


def train_test_split(
    *arrays: Any,
    test_size: float | None = None,
    train_size: float | None = None,
    random_state: Seed = 0,
    shuffle: bool = True,
    stratify: Any = None,
    groups: Any = None,
    time: Any = None,
) -> list[Any]:
    """Split each of `arrays` at the same rows, and return the training part and the test part of each in turn.

    Args:
        test_size: A fraction or a number of rows. It defaults to what `train_size` leaves, or to a quarter.
        train_size: A fraction or a number of rows. It defaults to what `test_size` leaves.
        shuffle: If False, the last rows are the test set. A split by time ignores it.
        stratify: Each row's label or labels. Both parts get the same class proportions.
        groups: Each row's group. No group is in both parts, so the sizes are approximate.
        time: Each row's number, datetime or ISO date. Every training row is strictly earlier than every test row.

    >>> train_test_split(["c", "a", "d", "b"], time=["2024-03", "2024-01", "2024-04", "2024-02"])
    [['a', 'b', 'c'], ['d']]
    """
    named = {f"array {number}": array for number, array in enumerate(arrays, 1)}
    n_rows = count_rows(named)
    count_rows(named | {"stratify": stratify, "groups": groups, "time": time})
    if stratify is not None and (groups is not None or time is not None):
        raise ValueError("stratify cannot be combined with groups or time, which already decide where a row goes.")
    n_train, n_test = _sizes(n_rows, train_size, test_size)
    rng = shuffle_rng(random_state, shuffle)
    if time is not None:
        parts = _by_time(periods_of(time, None if groups is None else groups_of(groups)), n_train, n_test)
    elif groups is not None:
        parts = _by_group(groups_of(groups), n_train, n_test, rng)
    elif stratify is not None:
        parts = _by_class(strata_of(stratify, "stratify"), n_train, n_test, rng)
    else:
        order = permutation(n_rows, rng)
        parts = order[:n_train], order[n_train : n_train + n_test]
    return [take(array, rows) for array in map(indexable, arrays) for rows in parts]


def _sizes(n_rows: int, train_size: float | None, test_size: float | None) -> tuple[int, int]:
    _SIZE.check("train_size", train_size)
    _SIZE.check("test_size", test_size)

    def in_rows(size: float) -> float:
        return size if isinstance(size, Integral) else round(size * n_rows, 6)  # As floats, 0.07 * 100 is above 7.

    if train_size is None:
        n_test = math.ceil(in_rows(test_size or 0.25))
        n_train = n_rows - n_test
    else:
        n_train = math.floor(in_rows(train_size))
        n_test = n_rows - n_train if test_size is None else math.ceil(in_rows(test_size))
    if min(n_train, n_test) < 1 or n_train + n_test > n_rows:
        raise ValueError(
            f"{n_rows:,} rows cannot be split into {max(n_train, 0):,} to train and {max(n_test, 0):,} to test. "
            "Change test_size or train_size."
        )
    return n_train, n_test


def _by_class(strata: Array, n_train: int, n_test: int, rng: ShuffleRng) -> tuple[Array, Array]:
    parts = np.full(len(strata), _UNUSED)
    for part, size in (_TEST, n_test), (_TRAIN, n_train):
        free = np.flatnonzero(parts == _UNUSED)
        parts[free[np.arange(size) * len(free) // size]] = part
    order = permutation(len(strata), rng)
    parts = assign_stratified(parts, strata, rng)[order]
    return order[parts == _TRAIN], order[parts == _TEST]


def _by_group(groups: Array, n_train: int, n_test: int, rng: ShuffleRng) -> tuple[Array, Array]:
    sizes = np.bincount(groups)
    if len(sizes) < 2:
        raise ValueError("A split by group needs at least two groups, but all rows are in one.")
    order = permutation(len(sizes), rng)
    test = _fill_with_groups(order[:0:-1], sizes, n_test)  # Reserve the first group for training.
    train = order[~np.isin(order, test)]
    if n_train + n_test < len(groups):
        train = _fill_with_groups(train, sizes, n_train)
    return np.flatnonzero(np.isin(groups, train)), np.flatnonzero(np.isin(groups, test))


def _fill_with_groups(candidates: Array, sizes: Array, n_rows: int) -> Array:
    """Greedily take groups that fit within `n_rows` rows, and then the smallest one left if that comes closer."""
    is_chosen, sizes = np.zeros(len(candidates), bool), sizes[candidates]
    for position, size in enumerate(sizes.tolist()):
        if size <= n_rows:
            is_chosen[position] = True
            n_rows -= size
    smallest = np.where(is_chosen, np.inf, sizes).argmin()
    is_chosen[smallest] |= sizes[smallest] < 2 * n_rows or not is_chosen.any()
    return candidates[is_chosen]


def _by_time(periods: Array, n_train: int, n_test: int) -> tuple[Array, Array]:
    if not periods.any():
        raise ValueError("No moment divides the rows: they all have one time, or their groups overlap in time.")
    order = periods.argsort(kind="stable")
    [cut] = period_boundaries(periods, np.array([len(periods) - n_test]))
    return order[max(cut - n_train, 0) if n_train + n_test < len(periods) else 0 : cut], order[cut:]
