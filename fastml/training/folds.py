"""Stratified, grouped folds over a bounded sample of the training rows.

Their out-of-fold margins calibrate and score the model. Duplicates share a fold and count as one row, since they would
otherwise leak into training and dominate the metrics.
"""

import math
from typing import NamedTuple, Protocol

import numpy as np
from numpy import uint64

from fastml.core.stratify import stratified_order
from fastml.features.fingerprints import mix64
from fastml.runtime.arrays import Array
from fastml.training.examples import Examples
from fastml.training.tasks.base import Task

NO_FOLD = -1
MAX_VALIDATION_ROWS = 200_000
# These sizes are heuristics, which trade the noise in the metrics against the time of more fits.
_MIN_GROUPS = 30  # With fewer, nothing is validated.
_VALIDATE_ONE_IN, _MAX_FOLDS = 10, 5  # A large set validates on a tenth of its rows, and a small one in 5 folds.
_LARGE_SET = 2000  # Groups outside the largest class. A tenth of them is then 200 or more.
_MAX_GROUPS = 20_000  # These measure accuracy to about a third of a point.
_FILTER_MASK = uint64(2**20 - 1)


class Folds(NamedTuple):
    """Weighted validation rows, and the groups of training rows that each fold leaves out."""

    examples: Examples
    fold_ids: Array  # Each example's fold.
    places: Array  # Where each example lies among the training rows, as shard << 32 | row.
    groups: Array  # Sorted.
    group_fold_ids: Array

    @classmethod
    def single(cls, examples: Examples, groups: Array | None = None) -> "Folds":
        """One fold, which leaves out the training rows of the sorted `groups`, or none."""
        groups, zeros = np.zeros(0, uint64) if groups is None else groups, np.zeros(examples.n_rows, int)
        return cls(examples, zeros, zeros, groups, np.zeros(len(groups), int))

    @property
    def n_folds(self) -> int:
        return int(self.fold_ids.max(initial=0)) + 1

    def fold_ids_of(self, groups: Array) -> Array:
        """The fold of each training row, or `NO_FOLD`."""
        fold_ids, may_have_one = np.full(len(groups), NO_FOLD, np.int8), np.zeros(int(_FILTER_MASK) + 1, bool)
        may_have_one[self.groups & _FILTER_MASK] = True  # A Bloom filter spares nearly every row the search.
        rows = np.flatnonzero(may_have_one[(groups & _FILTER_MASK).view(np.int64)])
        found = np.searchsorted(self.groups[:-1], groups[rows])
        fold_ids[rows] = np.where(self.groups[found] == groups[rows], self.group_fold_ids[found], NO_FOLD)
        return fold_ids

    def training_rows(self, examples: Examples, fold: int) -> Array:
        """The positions of the rows outside `fold`. For the number `n_folds`, that is all rows."""
        return np.flatnonzero(self.fold_ids_of(examples.groups[:]) != fold)

    def validating_on(self, is_kept: Array) -> "Folds":
        """The same training rows for each fold, with fewer validation rows."""
        rows = np.flatnonzero(is_kept)
        return self._replace(examples=self.examples.take(rows), fold_ids=self.fold_ids[rows], places=self.places[rows])


class Candidates(NamedTuple):
    """Sampled rows, merged by group and stratum. One row represents each such set."""

    groups: Array
    strata: Array
    n_rows: Array
    weights: Array
    places: Array
    priorities: Array  # The lowest represents its set. Duplicates may differ in target, so it is drawn by weight.

    def merged(self) -> "Candidates":
        order = np.argsort(self.priorities)
        keys = (self.groups + self.strata.astype(uint64))[order]
        _, firsts, sets = np.unique(keys, return_index=True, return_inverse=True)
        n_rows, weights = (np.bincount(sets, values[order]) for values in (self.n_rows, self.weights))
        return Candidates._make(array[order[firsts]] for array in self)._replace(n_rows=n_rows, weights=weights)


def sample_candidates(
    shard: Examples, number: int, task: Task, rates: Array, seed: uint64, rng: np.random.Generator
) -> Candidates:
    """Sample each stratum at its own rate, by a hash that duplicates share."""
    groups, strata = shard.groups[:], task.strata(shard)
    rows = np.flatnonzero(group_draws(groups, seed) < (rates * 2.0**62).astype(uint64)[strata])
    weights = shard.weights[:][rows]
    places, priorities = (number << 32) + rows, rng.exponential(size=len(rows)) / weights
    ids = places.astype(uint64) if task.by_query else groups[rows]  # The rows of a query are no duplicates.
    return Candidates(ids, strata[rows], np.ones(len(rows)), weights, places, priorities).merged()


def merge_candidates(*parts: Candidates) -> Candidates:
    return parts[0] if len(parts) == 1 else Candidates(*map(np.concatenate, zip(*parts, strict=True))).merged()


def group_draws(groups: Array, seed: uint64) -> Array:
    """A uniform random number below 2⁶² for each group. Groups are hashes already."""
    return (groups ^ seed) * (mix64(np.array([seed])) | uint64(1)) >> uint64(2)


class RowSampler(Protocol):
    """What drawing folds needs of a data set."""

    @property
    def n_rows(self) -> int: ...

    @property
    def max_sample_rows(self) -> int: ...

    def candidates(self, task: Task, rates: Array, rng: np.random.Generator) -> Candidates:
        """`sample_candidates` of every shard, merged."""

    def rows_at(self, places: Array) -> Examples: ...


def make_folds(data: RowSampler, task: Task, rng: np.random.Generator, *, for_tuning: bool = False) -> Folds:
    """For tuning, even a large set gets several folds, until the validation rows reach their limit."""
    if task.by_query:
        return _query_fold(data, task, rng)
    sizes = task.stratum_sizes
    # Half of the rows are shared out evenly, so that rare classes count, and half by size, so that common ones do.
    n_wanted = min(_MAX_GROUPS, task.max_validation_rows, data.max_sample_rows)
    quotas = n_wanted * (1 / len(sizes) + sizes / sizes.sum()) / 2
    wanted = _VALIDATE_ONE_IN * quotas
    rates = np.minimum(wanted / sizes, 1)
    while True:
        candidates = data.candidates(task, rates, rng)
        n_found = np.bincount(candidates.strata, minlength=len(sizes))
        if not (is_short := (rates < 1) & (4 * n_found + 4 < wanted)).any():  # Under a quarter: most were duplicates.
            break
        rates[is_short] = np.minimum(rates * _VALIDATE_ONE_IN * quotas / (n_found + 1), 1)[is_short]
    fold_ids, n_expected = _assign_folds(candidates.groups, candidates.strata, quotas, rng, for_tuning=for_tuning)

    chosen = np.flatnonzero(fold_ids != NO_FOLD)
    chosen = chosen[np.argsort(candidates.places[chosen])]
    fold_ids, places = fold_ids[chosen], candidates.places[chosen]
    examples = data.rows_at(places)
    groups, firsts = np.unique(examples.groups, return_index=True)
    weights = _importance_weights(candidates, rates, chosen, n_expected) if len(chosen) else examples.weights
    return Folds(examples._replace(weights=weights), fold_ids, places, groups, fold_ids[firsts])


def _assign_folds(
    groups: Array, strata: Array, quotas: Array, rng: np.random.Generator, *, for_tuning: bool
) -> tuple[Array, Array]:
    """Each candidate's fold or `NO_FOLD`, and how many groups of each stratum could expect to get one."""
    _, first_rows, group_of_row = np.unique(groups, return_index=True, return_inverse=True)
    if len(first_rows) < _MIN_GROUPS:
        return np.full(len(groups), NO_FOLD), 0 * quotas
    group_strata, n_strata = strata[first_rows], len(quotas)
    sizes = np.bincount(group_strata, minlength=n_strata)
    is_large = len(group_strata) - sizes.max() * (n_strata > 1) >= _LARGE_SET
    period, n_folds = (_VALIDATE_ONE_IN, 1) if is_large else (_MAX_FOLDS, _MAX_FOLDS)
    if for_tuning and is_large:
        period, n_folds = _MAX_FOLDS, min(math.ceil(_MAX_FOLDS * quotas.sum() / len(group_strata)), _MAX_FOLDS)
    n_eligible = np.minimum(sizes, np.ceil(quotas * period / n_folds))

    order = stratified_order(group_strata, rng)
    positions = np.empty_like(order)
    positions[order] = np.arange(len(order))
    ranks, fold_ids = positions - (np.cumsum(sizes) - sizes)[group_strata], positions % period
    fold_ids[(fold_ids >= n_folds) | (ranks >= n_eligible[group_strata])] = NO_FOLD

    for fold in range(n_folds):  # Every class must keep a training row.
        is_left_empty = np.bincount(strata[fold_ids[group_of_row] != fold], minlength=n_strata) == 0
        fold_ids[group_of_row[is_left_empty[strata]]] = NO_FOLD
    return fold_ids[group_of_row], n_eligible * n_folds / period


def _importance_weights(candidates: Candidates, rates: Array, chosen: Array, n_expected: Array) -> Array:
    """Weights under which each stratum has the same share of the validation rows as of all distinct rows.

    A stratum that is too small to be sure of a place also represents the similar ones that got none.
    """
    _, groups = np.unique(candidates.groups, return_inverse=True)
    weights = candidates.weights / np.bincount(groups, candidates.n_rows)[groups] / rates[candidates.strata]
    totals, strata = np.bincount(candidates.strata, weights), candidates.strata[chosen]
    chances = np.clip(n_expected[strata], 1 / _VALIDATE_ONE_IN, 1)
    scaled = weights[chosen] * totals[strata] / np.bincount(strata, weights[chosen])[strata] / chances
    return scaled / scaled.mean()


def _query_fold(data: RowSampler, task: Task, rng: np.random.Generator) -> Folds:
    """One fold with all the rows of a tenth of the queries."""
    rate = min(1 / _VALIDATE_ONE_IN, min(MAX_VALIDATION_ROWS, data.max_sample_rows) / data.n_rows)
    examples = data.rows_at(np.sort(data.candidates(task, np.array([rate]), rng).places))
    queries = np.unique(examples.groups)
    if len(queries) < 3 or 2 * examples.n_rows > data.n_rows:  # Too few to score, or too much to leave out.
        return Folds.single(examples.between(0, 0))
    return Folds.single(examples, queries)
