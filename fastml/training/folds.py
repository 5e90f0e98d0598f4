"""Stratified, grouped folds, whose out-of-fold margins calibrate and score the model.

A fold validates on two kinds of row. A *new* row stands for a text that training has never seen: its whole cluster of
duplicates is left out with it, and counts as one row. A *recurring* row is left out while others of its cluster stay
in. Either way, the row's group is left out whole.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy import uint8, uint64

from fastml.core.stratify import stratified_order
from fastml.features.fingerprints import find_sorted
from fastml.linalg.weight_tiles import output_groups
from fastml.runtime.arrays import Array
from fastml.training.examples import Examples
from fastml.training.sampling import RowSample
from fastml.training.sharded_rows import ShardedRows
from fastml.training.tasks.base import Task

MAX_VALIDATION_ROWS = 200_000
EVERY_FIT = uint8(255)
# These sizes are heuristics, which trade the noise in the metrics against the time of more fits.
MIN_ROWS = 30  # With fewer, nothing is validated.
_VALIDATE_ONE_IN, _MAX_FOLDS = 10, 5  # A large set validates on a tenth of its rows, and a small one in 5 folds.
_LARGE_SET = 2000  # Clusters or groups outside the largest class. A tenth of them is then 200 or more.
_MAX_ROWS = 20_000  # These measure accuracy to about a third of a point.
# Beyond this share of repeats, a tenth of the texts are few. If a fit takes no more entries times groups of outputs,
# five smaller folds give so many new rows.
_MOSTLY_REPEATS, _QUICK_FIT_WORK, _MIN_NEW_ROWS = 1 / 3, 2**20, 2000
_MIN_RECURRING_ROWS = 2000  # Where new rows are fewer, so many recurring ones are still validated.
# In calibration they weigh up to this share of the new rows, or as much as so many rows. On generated corpora, 1
# favoured the recurring rows, and 0.3 the new ones.
_MAX_RECURRING_ODDS, _MIN_RECURRING_WEIGHT = 2 / 3, 100
_LARGE_CLUSTER_ROWS, _LARGE_CLUSTER_SHARE = 10, 0.002


class FitMasks(NamedTuple):
    """For some hashes, the fits that leave their rows out. Bit f is fold f, and the next bit is the final fit."""

    keys: Array = np.zeros(0, uint64)  # Sorted.
    masks: Array = np.zeros(0, uint8)

    def plus(self, keys: Array, masks: Array) -> "FitMasks":
        distinct, positions = np.unique(np.append(self.keys, keys), return_inverse=True)
        united = np.zeros(len(distinct), uint8)
        np.bitwise_or.at(united, positions, np.append(self.masks, masks).astype(uint8))
        return FitMasks(distinct, united)

    def of(self, hashes: Array) -> Array:
        return np.append(self.masks, uint8(0))[find_sorted(self.keys, hashes)]


class LeftOut(NamedTuple):
    """The training rows that each fit must not see, by group and by cluster."""

    groups: FitMasks = FitMasks()
    clusters: FitMasks = FitMasks()

    def plus(self, rows: RowSample, masks: Array, is_new: Array) -> "LeftOut":
        """Also leave out these rows' groups, and the clusters of the new ones."""
        whole = is_new & (rows.cluster_sizes > 1)  # A lone row goes with its group.
        return LeftOut(self.groups.plus(rows.groups, masks), self.clusters.plus(rows.fingerprints[whole], masks[whole]))

    def masks(self, rows: Examples | RowSample) -> Array:
        masks = self.groups.of(rows.groups[:])
        return masks | self.clusters.of(rows.fingerprints[:]) if len(self.clusters.keys) else masks


class Folds(NamedTuple):
    """Validation rows, and the training rows that each fold leaves out. A training row may be of both kinds in turn."""

    examples: Examples  # Weighted for calibration. The weights of the new rows alone describe new texts.
    fold_ids: Array  # Each example's fold.
    places: Array  # Where each example lies among the training rows.
    is_new: Array
    row_weights: Array  # Under these, the examples describe the rows as they come, repeats and all.
    left_out: LeftOut

    @classmethod
    def single(cls, examples: Examples, left_out: LeftOut = LeftOut()) -> "Folds":  # noqa: B008
        zeros = np.zeros(examples.n_rows, int)
        return cls(examples, zeros, zeros, zeros == 0, examples.weights, left_out)

    @property
    def n_folds(self) -> int:
        return int(self.fold_ids.max(initial=0)) + 1

    @property
    def are_all_final(self) -> bool:
        """Whether the folds train on the same rows as the final fit."""
        return bool((self.left_out.groups.masks == EVERY_FIT).all())

    def training_rows(self, examples: Examples, fold: int) -> Array:
        """The positions of the rows outside `fold`. The number `n_folds` stands for the final fit."""
        return rows_outside(self.left_out.masks(examples), fold)

    def validating_on(self, is_kept: Array) -> "Folds":
        """The same training rows for each fold, with fewer validation rows."""
        rows = np.flatnonzero(is_kept)
        return Folds._make([self.examples.take(rows), *(array[rows] for array in self[1:-1]), self.left_out])


def rows_outside(masks: Array, fold: int) -> Array:
    return np.flatnonzero(masks & uint8(1 << fold) == 0)


def sampling_rates(data: ShardedRows, task: Task) -> Array:
    """The share of each stratum that folds must be drawn from. Queries are all validated once they are drawn."""
    if task.by_query:
        return np.array([min(1 / _VALIDATE_ONE_IN, min(MAX_VALIDATION_ROWS, data.max_sample_rows) / data.n_rows)])
    return np.minimum(_VALIDATE_ONE_IN * _quotas(data, task) / task.stratum_sizes, 1)


def _quotas(data: ShardedRows, task: Task) -> Array:
    """Half of the rows are shared out evenly, so that rare classes count, and half by size, so that common ones do."""
    sizes = task.stratum_sizes
    return min(_MAX_ROWS, task.max_validation_rows, data.max_sample_rows) * (1 / len(sizes) + sizes / sizes.sum()) / 2


def make_folds(
    data: ShardedRows,
    task: Task,
    sample: RowSample,
    reserved: LeftOut,
    rng: np.random.Generator,
    *,
    for_tuning: bool = False,
) -> Folds:
    """For tuning, even a large set gets several folds, until the validation rows reach their limit."""
    if task.by_query:
        return _query_fold(data, sample)
    if sample.n_rows < MIN_ROWS:
        return Folds.single(data.rows_at(sample.places[:0]), reserved)
    # Duplicates may differ in target, so the one that represents them is drawn by its weight within its stratum.
    mean_weights = np.bincount(sample.strata, sample.weights) / np.bincount(sample.strata).clip(1)
    priorities = rng.exponential(size=sample.n_rows) * mean_weights[sample.strata] / sample.weights
    clusters, quotas = Numbering.of(sample.fingerprints, priorities), _quotas(data, task)
    is_quick = data.n_entries * len(output_groups(task.n_outputs)) <= _QUICK_FIT_WORK
    n_wanted = _MIN_NEW_ROWS if is_quick and sample.repeat_share > _MOSTLY_REPEATS else 0
    parts = _partition(sample, clusters, partial(_fold_counts, quotas, n_wanted, for_tuning), rng)
    # A cluster has one new row for each of its strata.
    sets = Numbering.of(clusters.numbers * len(quotas) + sample.strata, priorities)
    new = _within_quotas(sets.leaders[parts.as_new[sets.leaders] < parts.n_folds], sample.strata, quotas, rng)
    quotas = quotas * min(max(len(new), _MIN_RECURRING_ROWS) / quotas.sum(), 1)
    recurring = _within_quotas(np.flatnonzero(parts.as_recurring < parts.n_folds), sample.strata, quotas, rng)

    rows, fold_ids = np.append(new, recurring), np.append(parts.as_new[new], parts.as_recurring[recurring])
    is_new = np.arange(len(rows)) < len(new)
    kept = keeping_every_class(sample, rows, 1 << fold_ids, is_new, parts.n_folds)
    kept = kept[np.argsort(sample.places[rows[kept]], kind="stable")]
    rows, is_new, fold_ids = rows[kept], is_new[kept], np.unique(fold_ids[kept], return_inverse=True)[1]

    recurs = (np.bincount(clusters.numbers, parts.as_recurring < parts.n_parts) > 0)[clusters.numbers]
    weights, row_weights = _weights(sample, sets, recurs, rows, is_new, parts.n_folds / parts.n_parts)
    examples = data.rows_at(places := sample.places[rows])._replace(weights=weights)
    left_out = reserved.plus(sample.take(rows), 1 << fold_ids, is_new)
    return Folds(examples, fold_ids, places, is_new, row_weights, left_out)


class Numbering(NamedTuple):
    """Distinct ids, numbered as they first appear. So no random draw depends on the value of a hash."""

    numbers: Array  # Of each row.
    leaders: Array  # For each number, its row of the lowest priority.

    @classmethod
    def of(cls, ids: Array, priorities: Array) -> "Numbering":
        distinct, by_value = np.unique(ids, return_inverse=True)
        rows, firsts, lowest = np.arange(len(ids)), np.full(len(distinct), len(ids)), np.full(len(distinct), np.inf)
        np.minimum.at(firsts, by_value, rows)
        numbers = (np.cumsum(firsts[by_value] == rows) - 1)[firsts[by_value]]
        np.minimum.at(lowest, numbers, priorities)
        is_leader, leaders = priorities == lowest[numbers], np.empty_like(firsts)
        leaders[numbers[is_leader]] = rows[is_leader]
        return cls(numbers, leaders)


class _Partition(NamedTuple):
    """The sample in `n_parts` parts, of which the first `n_folds` are validated."""

    n_parts: int
    n_folds: int
    as_new: Array  # The part in which each row could be validated as a new one, or `n_parts` for none.
    as_recurring: Array


def _partition(
    sample: RowSample, clusters: Numbering, fold_counts: Callable[[Array], tuple[int, int]], rng: np.random.Generator
) -> _Partition:
    """Deal the user's groups, or else the clusters. A cluster is left out whole in the part of its leader."""
    has_groups = bool((np.diff(np.sort(sample.groups)) == 0).any())
    units = Numbering.of(sample.groups, sample.draws) if has_groups else clusters
    n_parts, n_folds = fold_counts(sample.strata[units.leaders])
    own = (positions_in(stratified_order(sample.strata[units.leaders], rng)) % n_parts)[units.numbers]
    whole = own[clusters.leaders][clusters.numbers]
    if n_folds < n_parts:
        whole[is_large_cluster(sample)] = n_parts - 1
    as_new = np.where(own == whole, own, n_parts)
    if not has_groups:  # The rows of a cluster are dealt over all other parts.
        rows, own = np.flatnonzero(sample.cluster_sizes > 1), whole.copy()
        rows = np.sort(clusters.numbers[rows] << 32 | rows) % 2**32  # By cluster. That is quicker than an argsort.
        own[rows] = (whole[rows] + 1 + np.arange(len(rows)) % (n_parts - 1)) % n_parts
    return _Partition(n_parts, n_folds, as_new, np.where(own == whole, n_parts, own))


def positions_in(order: Array) -> Array:
    """The inverse permutation."""
    positions = np.empty_like(order)
    positions[order] = np.arange(len(order))
    return positions


def is_large_cluster(sample: RowSample) -> Array:
    """Such a text is sure to come again. If the only fold or the reserve took it whole, it would be missed in use."""
    return sample.cluster_sizes > max(_LARGE_CLUSTER_ROWS, _LARGE_CLUSTER_SHARE * sample.n_all_rows)


def keeping_every_class(sample: RowSample, rows: Array, masks: Array, is_new: Array, n_folds: int) -> Array:
    """The positions in `rows` that may be left out. A stratum that a fold would lose keeps all of its rows."""
    left_out = LeftOut().plus(sample.take(rows), masks, is_new).masks(sample)
    n_kept = [np.bincount(sample.strata, left_out & uint8(1 << fold) == 0) for fold in range(n_folds)]
    is_needed = ~np.all(n_kept, axis=0)[sample.strata]
    is_barred = np.isin(sample.groups[rows], sample.groups[is_needed])
    return np.flatnonzero(~(is_barred | is_new & np.isin(sample.fingerprints[rows], sample.fingerprints[is_needed])))


def _fold_counts(quotas: Array, n_wanted: int, for_tuning: bool, unit_strata: Array) -> tuple[int, int]:
    """Into how many parts the clusters or groups are cut, and how many of those are folds."""
    if len(unit_strata) - np.bincount(unit_strata).max() * (len(quotas) > 1) < _LARGE_SET:
        return _MAX_FOLDS, _MAX_FOLDS
    if for_tuning:
        return _MAX_FOLDS, min(math.ceil(_MAX_FOLDS * quotas.sum() / len(unit_strata)), _MAX_FOLDS)
    if len(unit_strata) < _VALIDATE_ONE_IN * n_wanted:
        return max(_MAX_FOLDS * len(unit_strata) // n_wanted, _VALIDATE_ONE_IN), _MAX_FOLDS
    return _VALIDATE_ONE_IN, 1


def _within_quotas(rows: Array, strata: Array, quotas: Array, rng: np.random.Generator) -> Array:
    sizes = np.bincount(strata := strata[rows], minlength=len(quotas))
    ranks = positions_in(stratified_order(strata, rng)) - (np.cumsum(sizes) - sizes)[strata]
    return rows[ranks < quotas[strata]]


def _weights(
    sample: RowSample, sets: Numbering, recurs: Array, rows: Array, is_new: Array, rate: float
) -> tuple[Array, Array]:
    """`Folds.examples.weights` and `Folds.row_weights`, for `rows`. About `rate` of the sample is validated."""

    def representing(weights: Array, is_chosen: Array) -> Array:
        """Weights under which the chosen rows have each stratum's total of `weights`.

        A stratum that is too small to be sure of a place also represents the similar ones that got none.
        """
        totals, sizes = (np.bincount(sample.strata, terms) for terms in (weights, weights > 0))
        chosen, strata = weights[rows] * is_chosen, sample.strata[rows]
        shares = chosen / np.maximum(np.bincount(strata, chosen), np.finfo(float).tiny)[strata]
        return shares * totals[strata] / np.clip(rate * sizes[strata], 1 / _VALIDATE_ONE_IN, 1)

    row_weights, set_weights = sample.weights / sample.rates, np.zeros(sample.n_rows)
    set_weights[sets.leaders] = np.bincount(sets.numbers, row_weights)
    new = representing(set_weights / sample.cluster_sizes, is_new)
    lone, recurring = representing(set_weights * ~recurs, is_new), representing(row_weights * recurs, ~is_new)
    if not (n_new := np.count_nonzero(is_new)) or is_new.all():
        return (new + recurring) * (len(rows) / ((new + recurring).sum() or 1)), lone + recurring
    # New rows get a mean weight of 1. Recurring ones get their share of the rows as they come, up to a limit.
    n_recurring = np.sum(recurs / sample.rates)
    odds = n_recurring / max(sample.n_all_rows - n_recurring, n_recurring / _MAX_RECURRING_ODDS)
    total = min(max(n_new * odds, _MIN_RECURRING_WEIGHT), len(rows) - n_new)
    return (n_new * new + total * recurring * sample.n_clusters / n_recurring) / new.sum(), lone + recurring


def _query_fold(data: ShardedRows, sample: RowSample) -> Folds:
    """One fold with all the rows of a tenth of the queries."""
    if len(np.unique(sample.groups)) < 3 or 2 * sample.n_rows > data.n_rows:  # Too few to score, or too much to lose.
        sample = sample.take(np.arange(0))
    ones = np.ones(sample.n_rows, uint8)
    return Folds.single(data.rows_at(sample.places), LeftOut().plus(sample, ones, ones == 1))
