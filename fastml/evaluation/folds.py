"""Cross-validation splitters: stratified, grouped, time-series, bootstrap and predefined folds."""

import heapq
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from fastml.core.parameters import FLAG, SEED, Seed, draw_seed
from fastml.core.stratify import stratified_order
from fastml.runtime.arrays import Array

# Returns the training and test indices. It is lazy because there may be hundreds of folds.
Fold: TypeAlias = Callable[[], tuple[Array, Array]]
ShuffleRng: TypeAlias = np.random.Generator | None


def shuffle_rng(random_state: Seed, shuffle: bool) -> ShuffleRng:
    SEED.check("random_state", random_state)
    FLAG.check("shuffle", shuffle)
    return np.random.default_rng(draw_seed(random_state)) if shuffle else None


def permutation(n_items: int, rng: ShuffleRng) -> Array:
    return np.arange(n_items) if rng is None else rng.permutation(n_items)


def assign_stratified(parts: Array, strata: Array, rng: ShuffleRng) -> Array:
    """Distribute the fold ids in `parts` over the rows, one stratum after another, and return each row's fold.

    A fold that recurs evenly in `parts` gets an equal share of each stratum. Without `rng`, ids ascend in a stratum.
    """
    strata = permutation(strata.max() + 1, rng)[strata]  # Otherwise a rare class would always get the same fold.
    order, assigned = stratified_order(strata, rng), np.empty_like(parts)
    assigned[order] = parts[np.lexsort((parts, strata[order]))]
    return assigned


def stratified_folds(strata: Array, n_folds: int, rng: ShuffleRng) -> list[Fold]:
    """Folds whose sizes, overall and in each stratum, differ by one row at most."""
    _check_enough(len(strata), n_folds, "rows", n_folds)
    return _leave_each_out(assign_stratified(np.arange(len(strata)) % n_folds, strata, rng), n_folds)


def text_folds(duplicates: Array, strata: Array, n_folds: int, rng: ShuffleRng) -> list[Fold]:
    """Stratified folds of the distinct texts. Duplicates share a fold, or they would leak into the test rows."""
    _, firsts, text_of_row = np.unique(duplicates, return_index=True, return_inverse=True)
    _check_enough(len(firsts), n_folds, "different texts", n_folds)
    order, fold_of_text = firsts.argsort(), np.empty_like(firsts)
    fold_of_text[order] = assign_stratified(np.arange(len(firsts)) % n_folds, strata[firsts[order]], rng)
    return _leave_each_out(fold_of_text[text_of_row], n_folds)


def group_folds(groups: Array, n_folds: int, rng: ShuffleRng) -> list[Fold]:
    """As scikit-learn's `GroupKFold`: from the largest group down, each joins the fold with the fewest rows."""
    sizes = np.bincount(groups)
    _check_enough(len(sizes), n_folds, "groups", n_folds)
    order, fold_of_group = permutation(len(sizes), rng), np.empty_like(sizes)
    loads = [(0, fold) for fold in range(n_folds)]
    for group in order[(-sizes[order]).argsort(kind="stable")].tolist():
        load, fold = loads[0]
        fold_of_group[group] = fold
        heapq.heapreplace(loads, (load + int(sizes[group]), fold))
    return _leave_each_out(fold_of_group[groups], n_folds)


def purged_folds(folds: list[Fold], duplicates: Array, rng: ShuffleRng) -> list[Fold]:
    """Folds whose test sets partition the rows, less the duplicates that they would leak.

    A text belongs to the fold of one of its rows. Only that fold tests it, and trains on none of its rows.
    """
    fold_of_row = np.empty_like(duplicates)
    for number, fold in enumerate(folds):
        fold_of_row[fold()[1]] = number
    order = permutation(len(duplicates), rng)
    fold_of_text = fold_of_row[order[np.unique(duplicates[order], return_index=True)[1]]][duplicates]

    def purged(fold: int) -> tuple[Array, Array]:
        is_in, is_owned = fold_of_row == fold, fold_of_text == fold
        return np.flatnonzero(~is_in & ~is_owned), np.flatnonzero(is_in & is_owned)

    # With hardly more texts than folds, some fold may own none. Those texts are sure to recur anyway.
    return (
        [partial(purged, fold) for fold in range(len(folds))] if len(np.unique(fold_of_text)) == len(folds) else folds
    )


def time_series_folds(periods: Array, n_folds: int) -> list[Fold]:
    """An expanding window over `n_folds` + 1 spans. Each but the first is a test set, trained on all earlier rows."""
    _check_enough(periods.max() + 1, n_folds + 1, "separate times", n_folds)
    order, n_rows = periods.argsort(kind="stable"), len(periods)
    cuts = period_boundaries(periods, n_rows - n_rows // (n_folds + 1) * np.arange(n_folds, 0, -1))
    return [partial(_pair, order[:cut], test) for cut, test in zip(cuts, np.split(order, cuts)[1:], strict=True)]


def period_boundaries(periods: Array, targets: Array) -> Array:
    """For rows sorted by period, a distinct boundary between periods near each ascending position in `targets`."""
    bounds, steps = np.bincount(periods).cumsum()[:-1], np.arange(len(targets))
    nearest = np.searchsorted((bounds[:-1] + bounds[1:]) / 2, targets)
    return bounds[np.maximum.accumulate((nearest - steps).clip(0, len(bounds) - len(targets))) + steps]


def bootstrap_folds(groups: Array, strata: Array, n_folds: int, rng: np.random.Generator) -> list[Fold]:
    """Bootstrap samples of whole groups. The out-of-bag groups are the test set."""
    n_groups = int(groups.max()) + 1
    if n_groups < 3:
        raise ValueError(f"The bootstrap needs at least 3 rows or groups, but there are {n_groups}.")

    def draw(seed: int) -> tuple[Array, Array]:
        draw_rng = np.random.default_rng(seed)
        while True:  # With few rows, a sample may have no out-of-bag row, or only one class.
            counts = np.bincount(draw_rng.integers(n_groups, size=n_groups), minlength=n_groups)[groups]
            if not counts.all() and (np.ptp(strata[counts > 0]) > 0 or np.ptp(strata) == 0):
                return np.arange(len(groups)).repeat(counts), np.flatnonzero(counts == 0)

    return [partial(draw, seed) for seed in rng.integers(2**63, size=n_folds).tolist()]


def predefined_folds(pairs: Iterable[Any], n_rows: int) -> list[Fold]:
    """The caller's own pairs of training and test rows, as indices or as masks."""
    folds: list[Fold] = []
    for number, pair in enumerate(pairs, 1):
        if not hasattr(pair, "__len__") or len(pair) != 2:
            raise ValueError(f"Fold {number} of cv must be a pair: the training rows and the test rows.")
        folds.append(partial(_pair, *(_check_indices(rows, n_rows, number) for rows in pair)))
    if not folds:
        raise ValueError("cv holds no folds. If it is a generator, it may have been used up.")
    return folds


def _check_indices(given: Any, n_rows: int, number: int) -> Array:
    rows = np.asarray(given)
    if rows.dtype == bool and rows.shape == (n_rows,):
        rows = np.flatnonzero(rows)
    if not (rows.ndim == 1 and len(rows) and rows.dtype.kind in "iu" and 0 <= rows.min() <= rows.max() < n_rows):
        raise ValueError(f"Fold {number} of cv needs training rows and test rows, as positions from 0 to {n_rows - 1}.")
    return rows


def _pair(train: Array, test: Array) -> tuple[Array, Array]:
    return train, test


def _leave_each_out(fold_of_row: Array, n_folds: int) -> list[Fold]:
    def leave_out(fold: int) -> tuple[Array, Array]:
        return np.flatnonzero(fold_of_row != fold), np.flatnonzero(fold_of_row == fold)

    return [partial(leave_out, fold) for fold in range(n_folds)]


def _check_enough(n_found: int, n_needed: int, what: str, n_folds: int) -> None:
    if n_found < n_needed:
        raise ValueError(f"{n_folds:,} folds need at least {n_needed:,} {what}, but there are {n_found:,}. Use fewer.")
