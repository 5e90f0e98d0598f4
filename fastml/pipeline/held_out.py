"""Choosing the rows on which a model is calibrated and scored, and that it must not have seen."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy import uint64

from fastml.core.memory import Array
from fastml.pipeline.examples import Examples, join, scrambled
from fastml.pipeline.shards import Shards
from fastml.pipeline.tasks import Task

NEVER = -1
_FEWEST_TEXTS = 30
# With fewer texts than this outside the largest class, a tenth of them says too little: every text takes a turn.
_ENOUGH_FOR_ONE_FOLD = 2000
_MOST_HELD_OUT, _MOST_SUPPLIED = 20_000, 200_000
_PERIOD = 10
_FILTER_SIZE = uint64(2**20)


class HeldOutRows(NamedTuple):
    """A weighted sample of new rows, and the groups of training rows that must stay out for it to be new."""

    examples: Examples
    folds: Array  # Of the examples.
    groups: Array  # Sorted.
    group_folds: Array

    @property
    def n_folds(self) -> int:
        return int(self.folds.max(initial=0)) + 1

    def folds_of(self, groups: Array) -> Array:
        """The fold of each training row, or `NEVER`."""
        folds, may_be_held = np.full(len(groups), NEVER, np.int8), np.zeros(_FILTER_SIZE, bool)
        may_be_held[self.groups % _FILTER_SIZE] = True  # This spares nearly every row the search.
        rows = np.flatnonzero(may_be_held[(groups % _FILTER_SIZE).view(np.int64)])
        places = np.searchsorted(self.groups[:-1], groups[rows])
        folds[rows] = np.where(self.groups[places] == groups[rows], self.group_folds[places], NEVER)
        return folds


class _Kinds(NamedTuple):
    """Rows, or sets of them that agree in group and stratum."""

    groups: Array
    strata: Array
    n_rows: Array
    weights: Array
    places: Array  # The shard and the row of the first, as shard << 32 | row.

    def merged(self) -> "_Kinds":
        _, firsts, kinds = np.unique(self.groups + self.strata.astype(uint64), return_index=True, return_inverse=True)
        n_rows, weights = np.bincount(kinds, self.n_rows), np.bincount(kinds, self.weights)
        return _Kinds(self.groups[firsts], self.strata[firsts], n_rows, weights, self.places[firsts])


def hold_out(shards: Shards, task: Task, n_bytes: int, rng: np.random.Generator) -> HeldOutRows:
    """Copies of a text stay together and count as one, or they would outvote the rest."""
    row_bytes = sum(shard.footprint for shard in shards.stored) // shards.n_rows
    cap = max(min(_MOST_HELD_OUT, task.most_held_out, n_bytes // row_bytes) // len(task.stratum_sizes), 1)
    rates = np.minimum(_PERIOD * cap / task.stratum_sizes, 1)
    kinds = _candidates(shards, task, rates, uint64(rng.integers(2**63)))
    folds = assign_folds(kinds.groups, kinds.strata, cap, rng)

    held = np.flatnonzero(folds != NEVER)
    held = held[np.argsort(kinds.places[held])]
    numbers, rows = np.divmod(kinds.places[held], 2**32)
    examples = join(list(shards.visit(lambda number, shard: shard.take(rows[numbers == number]))))
    groups, firsts = np.unique(examples.groups, return_index=True)
    weights = _weights(kinds, rates, held) if len(held) else examples.weights
    return HeldOutRows(examples._replace(weights=weights), folds[held], groups, folds[held][firsts])


def _candidates(shards: Shards, task: Task, rates: Array, seed: uint64) -> _Kinds:
    """A sample of each stratum at its own rate, by a hash that copies share."""
    parts, bounds = [], (rates * 2.0**62).astype(uint64)
    for number, shard in enumerate(shards.stored):
        groups, strata = shard.groups[:], task.strata(shard)
        rows = np.flatnonzero(_lots(groups, seed) < bounds[strata])
        places = (number << 32) + rows
        parts.append(_Kinds(groups[rows], strata[rows], np.ones(len(rows)), shard.weights[:][rows], places).merged())
    return parts[0] if len(parts) == 1 else _Kinds(*map(np.concatenate, zip(*parts, strict=True))).merged()


def _lots(groups: Array, seed: uint64) -> Array:
    """A random number below 2⁶² for each group. Groups are hashes already."""
    return (groups ^ seed) * (scrambled(np.array([seed])) | uint64(1)) >> uint64(2)


def assign_folds(groups: Array, strata: Array, cap: int, rng: np.random.Generator) -> Array:
    """Each row's fold, or `NEVER`. A group shares a fold, and each stratum is spread evenly over the folds."""
    _, first_rows, group_of_row = np.unique(groups, return_index=True, return_inverse=True)
    if len(first_rows) < _FEWEST_TEXTS:
        return np.full(len(groups), NEVER)
    own, n_strata = strata[first_rows], int(strata.max()) + 1
    sizes = np.bincount(own, minlength=n_strata)
    n_telling = len(own) - sizes.max() * (n_strata > 1)
    period, n_folds = (_PERIOD, 1) if n_telling >= _ENOUGH_FOR_ONE_FOLD else (5, 5)

    order = rng.permutation(len(own))
    order = order[np.argsort(own[order], kind="stable")]
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    ranks, folds = places - (np.cumsum(sizes) - sizes)[own], places % period
    folds[(folds >= n_folds) | (ranks >= cap * period // n_folds)] = NEVER

    for fold in range(n_folds):  # A class must keep a text to learn from.
        is_left_empty = np.bincount(strata[folds[group_of_row] != fold], minlength=n_strata) == 0
        folds[group_of_row[is_left_empty[strata]]] = NEVER
    return folds[group_of_row]


def _weights(kinds: _Kinds, rates: Array, held: Array) -> Array:
    """Weights for the held kinds, under which each stratum has the share that it has among all texts."""
    _, texts = np.unique(kinds.groups, return_inverse=True)
    weights = kinds.weights / np.bincount(texts, kinds.n_rows)[texts] / rates[kinds.strata]
    totals, strata = np.bincount(kinds.strata, weights), kinds.strata[held]
    scaled = weights[held] * totals[strata] / np.bincount(strata, weights[held])[strata]
    return scaled / scaled.mean()


def hold_out_groups(shards: Shards, n_bytes: int, rng: np.random.Generator) -> HeldOutRows:
    """A tenth of the groups, each with all its rows."""
    row_bytes = sum(shard.footprint for shard in shards.stored) // shards.n_rows
    rate = min(1 / _PERIOD, min(_MOST_HELD_OUT, n_bytes // row_bytes) / shards.n_rows)
    seed, bound = uint64(rng.integers(2**63)), uint64(rate * 2.0**62)
    examples = join(list(shards.visit(lambda _, shard: shard.take(np.flatnonzero(_lots(shard.groups, seed) < bound)))))
    groups = np.unique(examples.groups)
    if len(groups) < _FEWEST_TEXTS // _PERIOD or 2 * examples.n_rows > shards.n_rows:
        examples, groups = examples.between(0, 0), groups[:0]
    return HeldOutRows(examples, np.zeros(examples.n_rows, int), groups, np.zeros(len(groups), int))


def sample_of(parts: Iterable[Examples], n_rows: int, n_bytes: int) -> Examples:
    """All the rows of `parts`, or as many whole groups as the limits allow."""
    kept: list[Examples] = []
    bound, n_rows = uint64(2**62), min(n_rows, _MOST_SUPPLIED)

    def drawn(examples: Examples) -> Examples:
        return examples.take(np.flatnonzero(_lots(examples.groups, uint64(1)) <= bound))

    for part in parts:
        kept.append(drawn(part))
        excess = max(sum(own.n_rows for own in kept) / n_rows, sum(own.footprint for own in kept) / n_bytes)
        if excess > 1:
            whole = join(kept)
            bound = np.sort(_lots(whole.groups, uint64(1)))[int(0.8 * whole.n_rows / excess)]
            kept = [drawn(whole)]
    return join(kept)


def supplied(examples: Examples) -> HeldOutRows:
    """The user's own held-out rows, for which no training row stays out."""
    weighted = examples._replace(weights=examples.weights / examples.weights.mean())
    return HeldOutRows(weighted, np.zeros(examples.n_rows, int), np.zeros(0, uint64), np.zeros(0, int))
