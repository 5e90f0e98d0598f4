"""Choosing the rows on which a model is calibrated and scored, and that it must not have seen."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy import uint64

from fastml.core.memory import Array
from fastml.training.examples import Examples, join, mix64
from fastml.training.shards import Shards
from fastml.training.tasks.base import Task

NO_FOLD = -1
_FEWEST_TEXTS = 30
# With fewer texts than this outside the largest class, a tenth of them says too little: every text takes a turn.
_ENOUGH_FOR_ONE_FOLD = 2000
_MOST_TEXTS, MAX_VALIDATION_ROWS = 20_000, 200_000
_FEWEST_QUERIES = 3
_PERIOD, _MOST_FOLDS = 10, 5
_FILTER_SIZE = uint64(2**20)


class Folds(NamedTuple):
    """A weighted sample of new rows, and the groups of training rows that must stay out for it to be new."""

    examples: Examples
    folds: Array  # Of the examples.
    groups: Array  # Sorted.
    group_folds: Array

    @property
    def n_folds(self) -> int:
        return int(self.folds.max(initial=0)) + 1

    def folds_of(self, groups: Array) -> Array:
        """The fold of each training row, or `NO_FOLD`."""
        folds, may_be_held = np.full(len(groups), NO_FOLD, np.int8), np.zeros(_FILTER_SIZE, bool)
        may_be_held[self.groups % _FILTER_SIZE] = True  # This spares nearly every row the search.
        rows = np.flatnonzero(may_be_held[(groups % _FILTER_SIZE).view(np.int64)])
        places = np.searchsorted(self.groups[:-1], groups[rows])
        folds[rows] = np.where(self.groups[places] == groups[rows], self.group_folds[places], NO_FOLD)
        return folds


def held_apart(examples: Examples) -> Folds:
    """Rows from elsewhere, for which no training row stays out."""
    return Folds(examples, np.zeros(examples.n_rows, int), np.zeros(0, uint64), np.zeros(0, int))


class Candidates(NamedTuple):
    """Rows, or sets of them that agree in group and stratum. One row stands for each."""

    groups: Array
    strata: Array
    n_rows: Array
    weights: Array
    places: Array  # As shard << 32 | row.
    times: Array  # The earliest row stands for its kind. Its copies may have other targets, so that must be chance.

    def merged(self) -> "Candidates":
        order = np.argsort(self.times)
        names = (self.groups + self.strata.astype(uint64))[order]
        _, firsts, kinds = np.unique(names, return_index=True, return_inverse=True)
        n_rows, weights, firsts = (
            np.bincount(kinds, self.n_rows[order]),
            np.bincount(kinds, self.weights[order]),
            order[firsts],
        )
        return Candidates(
            self.groups[firsts], self.strata[firsts], n_rows, weights, self.places[firsts], self.times[firsts]
        )


def hold_out(shards: Shards, task: Task, n_bytes: int, rng: np.random.Generator, *, is_thorough: bool = False) -> Folds:
    def candidates(rates: Array) -> Candidates:
        seed = uint64(rng.integers(2**63))
        return join_kinds(*(kinds_in(shard, at, task, rates, seed, rng) for at, shard in enumerate(shards.stored)))

    def rows_at(places: Array) -> Examples:
        numbers, rows = np.divmod(places, 2**32)
        return join(list(shards.visit(lambda number, shard: shard.take(rows[numbers == number]))))

    return choose_held(candidates, rows_at, task, _rows_within(shards, n_bytes), rng, is_thorough=is_thorough)


def choose_held(
    candidates: Callable[[Array], Candidates],
    rows_at: Callable[[Array], Examples],
    task: Task,
    most_rows: int,
    rng: np.random.Generator,
    *,
    is_thorough: bool = False,
) -> Folds:
    """Copies of a text stay together and count as one, or they would outvote the rest.

    If `is_thorough`, there are as many folds as it takes to fill all places.
    """
    sizes = task.stratum_sizes
    # Half of the rows are shared out evenly, so that rare classes count, and half by size, so that common ones do.
    caps = min(_MOST_TEXTS, task.most_held_out, most_rows) * (1 / len(sizes) + sizes / sizes.sum()) / 2
    rates = np.minimum(_PERIOD * caps / sizes, 1)
    while True:
        kinds = candidates(rates)
        n_found = np.bincount(kinds.strata, minlength=len(sizes))
        if not (is_short := (rates < 1) & (4 * n_found + 4 < _PERIOD * caps)).any():  # Most rows were copies.
            break
        rates[is_short] = np.minimum(rates * _PERIOD * caps / (n_found + 1), 1)[is_short]
    folds, n_expected = assign_folds(kinds.groups, kinds.strata, caps, rng, is_thorough=is_thorough)

    held = np.flatnonzero(folds != NO_FOLD)
    held = held[np.argsort(kinds.places[held])]
    examples = rows_at(kinds.places[held])
    groups, firsts = np.unique(examples.groups, return_index=True)
    weights = _weights(kinds, rates, held, n_expected) if len(held) else examples.weights
    return Folds(examples._replace(weights=weights), folds[held], groups, folds[held][firsts])


def _rows_within(shards: Shards, n_bytes: int) -> int:
    return n_bytes * shards.n_rows // sum(shard.footprint for shard in shards.stored) + 1


def kinds_in(
    shard: Examples, number: int, task: Task, rates: Array, seed: uint64, rng: np.random.Generator
) -> Candidates:
    """A sample of each stratum at its own rate, by a hash that copies share."""
    groups, strata = shard.groups[:], task.strata(shard)
    rows = np.flatnonzero(lots(groups, seed) < (rates * 2.0**62).astype(uint64)[strata])
    weights = shard.weights[:][rows]
    times = rng.exponential(size=len(rows)) / weights
    return Candidates(groups[rows], strata[rows], np.ones(len(rows)), weights, (number << 32) + rows, times).merged()


def join_kinds(*parts: Candidates) -> Candidates:
    return parts[0] if len(parts) == 1 else Candidates(*map(np.concatenate, zip(*parts, strict=True))).merged()


def lots(groups: Array, seed: uint64) -> Array:
    """A random number below 2⁶² for each group. Groups are hashes already."""
    return (groups ^ seed) * (mix64(np.array([seed])) | uint64(1)) >> uint64(2)


def assign_folds(
    groups: Array, strata: Array, caps: Array, rng: np.random.Generator, *, is_thorough: bool = False
) -> tuple[Array, Array]:
    """Each row's fold or `NO_FOLD`, and how many groups each stratum could expect to have in one.

    A group shares a fold, and each stratum is spread evenly over the folds.
    """
    _, first_rows, group_of_row = np.unique(groups, return_index=True, return_inverse=True)
    if len(first_rows) < _FEWEST_TEXTS:
        return np.full(len(groups), NO_FOLD), 0 * caps
    own, n_strata = strata[first_rows], len(caps)
    sizes = np.bincount(own, minlength=n_strata)
    n_telling = len(own) - sizes.max() * (n_strata > 1)
    period, n_folds = (_PERIOD, 1) if n_telling >= _ENOUGH_FOR_ONE_FOLD else (_MOST_FOLDS, _MOST_FOLDS)
    if is_thorough and n_folds == 1:
        period, n_folds = _MOST_FOLDS, min(math.ceil(_MOST_FOLDS * caps.sum() / len(own)), _MOST_FOLDS)
    n_eligible = np.minimum(sizes, np.ceil(caps * period / n_folds))

    order = rng.permutation(len(own))
    order = order[np.argsort(own[order], kind="stable")]
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    ranks, folds = places - (np.cumsum(sizes) - sizes)[own], places % period
    folds[(folds >= n_folds) | (ranks >= n_eligible[own])] = NO_FOLD

    for fold in range(n_folds):  # A class must keep a text to learn from.
        is_left_empty = np.bincount(strata[folds[group_of_row] != fold], minlength=n_strata) == 0
        folds[group_of_row[is_left_empty[strata]]] = NO_FOLD
    return folds[group_of_row], n_eligible * n_folds / period


def _weights(kinds: Candidates, rates: Array, held: Array, n_expected: Array) -> Array:
    """Weights for the held kinds, under which each stratum has the share that it has among all texts.

    One that is too small to be sure of a place also stands for those like it that got none.
    """
    _, texts = np.unique(kinds.groups, return_inverse=True)
    weights = kinds.weights / np.bincount(texts, kinds.n_rows)[texts] / rates[kinds.strata]
    totals, strata = np.bincount(kinds.strata, weights), kinds.strata[held]
    chances = np.clip(n_expected[strata], 1 / _PERIOD, 1)
    scaled = weights[held] * totals[strata] / np.bincount(strata, weights[held])[strata] / chances
    return scaled / scaled.mean()


def hold_out_groups(shards: Shards, n_bytes: int, rng: np.random.Generator) -> Folds:
    """A tenth of the groups, each with all its rows."""
    rate = min(1 / _PERIOD, min(MAX_VALIDATION_ROWS, _rows_within(shards, n_bytes)) / shards.n_rows)
    seed, bound = uint64(rng.integers(2**63)), uint64(rate * 2.0**62)
    examples = join(list(shards.visit(lambda _, shard: shard.take(np.flatnonzero(lots(shard.groups, seed) < bound)))))
    groups = np.unique(examples.groups)
    if len(groups) < _FEWEST_QUERIES or 2 * examples.n_rows > shards.n_rows:
        return held_apart(examples.between(0, 0))
    return Folds(examples, np.zeros(examples.n_rows, int), groups, np.zeros(len(groups), int))
