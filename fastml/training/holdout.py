"""Rows that no fit ever sees: the user's validation set, and the rows that are reserved for precision thresholds."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy import uint64

from fastml.core.errors import counted, warn
from fastml.core.labels import entry_rows
from fastml.runtime.arrays import Array
from fastml.runtime.executor import WIDE_FAN_IN, Executor, Remote
from fastml.training.examples import Examples, concatenate
from fastml.training.folds import MAX_VALIDATION_ROWS, group_draws
from fastml.training.target_stats import TargetStats
from fastml.training.tasks.base import Task, ValidationSetError

# All of these are heuristics. A larger reserve assures a higher precision, and leaves less to train on.
RESERVED_SHARE, _MIN_RESERVED = 0.2, 50
_MAX_DUPLICATES, _MAX_DUPLICATE_SHARE = 10, 0.01  # A reserved row that is more frequent than both is trained on.
_OVERLAP_TO_WARN, _MAX_OVERLAP_TO_CALIBRATE = 0.05, 0.25  # Shares of the validation set that training has too.
_SHARE_AFTER_EVICTION = 0.8  # Of the limit, so that the next batch does not exceed it at once.


class Holdout(NamedTuple):
    rows: Remote  # `Examples` whose indices are still hashed keys. On a cluster, they stay on a worker.
    examples: Examples  # The same without their entries.

    @classmethod
    def of(cls, rows: Remote, executor: Executor) -> "Holdout":
        return cls(rows, executor.result(executor.submit(Examples.without_entries, rows)))

    def take(self, positions: Array, executor: Executor) -> "Holdout":
        return Holdout(executor.submit(Examples.take, self.rows, positions), self.examples.take(positions))


class ValidationSet(NamedTuple):
    """It always gives the metrics, and the calibration too if it is fit for that."""

    holdout: Holdout
    calibrates: bool
    is_in_training: Array  # Whether each row has a duplicate there.


def check_validation_set(parts: Remote, training: list[Remote], task: Task, executor: Executor) -> ValidationSet:
    """Encode the rows, and warn of what would make their metrics or their calibration misleading.

    `parts` is a list of `Examples`, and so is each partition of `training`.
    """
    holdout = Holdout.of(executor.submit(_finalized_sample, parts, task), executor)
    examples, is_in_training = holdout.examples, np.zeros(holdout.examples.n_rows, bool)
    task.check_validation_targets(examples)
    if not task.by_query:  # Query ids say nothing about duplicates, since each file may count them from 1.
        found = executor.map(_occur_in, training, executor.broadcast(examples.groups))
        is_in_training = executor.result(executor.reduce(_any, found, fan_in=WIDE_FAN_IN))
    overlap, reason = float(is_in_training.mean()), task.why_not_calibrate_on(examples)
    if overlap > _OVERLAP_TO_WARN:
        known = f"{counted(int(is_in_training.sum()), 'held-out row')} of {examples.n_rows:,}"
        warn(UserWarning, f"Training has {known} too, so the scores on them flatter the model.")
    if reason:
        warn(UserWarning, f"The held-out rows only give the scores, and do not calibrate the model: {reason}.")
    calibrates = task.calibrates_on_validation_set and not reason and overlap <= _MAX_OVERLAP_TO_CALIBRATE
    return ValidationSet(holdout, calibrates, is_in_training)


def _finalized_sample(parts: list[Examples], task: Task) -> Examples:
    if not any(len(part.targets) for part in parts):
        raise ValidationSetError("The held-out data has no rows with a label and a weight.")
    try:
        examples = task.finalize(sample_of(parts, task.max_validation_rows, math.inf, task.by_query))
    except ValueError as error:
        raise ValidationSetError(str(error)) from None
    return examples._replace(weights=examples.weights / examples.weights.mean())


def _occur_in(partition: list[Examples], groups: Array) -> Array:
    found = np.zeros(len(groups), bool)
    for part in partition:
        found |= np.isin(groups, part.groups[:])
    return found


def _any(*flags: Array) -> Array:
    return np.any(flags, axis=0)


def split_reserve(reserve: Examples, training: TargetStats) -> tuple[Examples, Examples]:
    """The rows that stay reserved, and those that training needs: a label's only rows, or a very frequent text.

    A reserve that is too small to be of use goes back whole.
    """
    is_untrained = ~np.isin(reserve.targets, np.flatnonzero(training.label_counts))
    is_needed = np.isin(reserve.groups, reserve.groups[entry_rows(reserve.target_offsets())[is_untrained]])
    _, groups, n_duplicates = np.unique(reserve.groups, return_inverse=True, return_counts=True)
    is_needed |= n_duplicates[groups] > max(_MAX_DUPLICATES, reserve.n_rows * _MAX_DUPLICATE_SHARE)
    is_needed |= reserve.n_rows < _MIN_RESERVED
    return reserve.take(np.flatnonzero(~is_needed)), reserve.take(np.flatnonzero(is_needed))


class Reservoir:
    """A random `share` of a stream of rows, or less to stay within the limits. `group_seed` samples whole groups.

    Every row draws a random number, and those below a bound are kept. The bound falls whenever a limit is exceeded.
    """

    def __init__(self, n_rows: int, n_bytes: float, group_seed: int | None, share: float = 1) -> None:
        self._n_rows, self._n_bytes, self._group_seed = min(n_rows, MAX_VALIDATION_ROWS), n_bytes, group_seed
        self._rng, self._bound = np.random.default_rng(0), uint64(share * 2**62)
        self._parts: list[Examples] = []
        self._draws: list[Array] = []

    def add(self, part: Examples) -> list[Examples]:
        """Return the rows that are not sampled, with any earlier ones that were evicted."""
        if self._group_seed is None:
            draws = self._rng.integers(2**62, size=part.n_rows, dtype=uint64)
        else:
            draws = group_draws(part.groups, uint64(self._group_seed))
        others = [self._keep_below_bound(part, draws)]
        n_rows, n_bytes = sum(kept.n_rows for kept in self._parts), sum(kept.footprint for kept in self._parts)
        if (excess := max(n_rows / self._n_rows, n_bytes / self._n_bytes)) > 1:
            draws = np.concatenate(self._draws)
            ordered, self._draws = np.sort(draws), []
            self._bound = max(ordered[int(_SHARE_AFTER_EVICTION * len(ordered) / excess)], ordered[0] + uint64(1))
            others.append(self._keep_below_bound(concatenate(self._parts), draws))
        return others

    def finish(self) -> Examples:
        return concatenate(self._parts)

    def _keep_below_bound(self, examples: Examples, draws: Array) -> Examples:
        is_kept = draws < self._bound
        self._parts.append(examples.take(np.flatnonzero(is_kept)))
        self._draws.append(draws[is_kept])
        return examples.take(np.flatnonzero(~is_kept))


def sample_of(parts: Iterable[Examples], n_rows: int, n_bytes: float, by_group: bool) -> Examples:
    """All the rows of `parts`, or as many random rows or groups as the limits allow."""
    reservoir = Reservoir(n_rows, n_bytes, 1 if by_group else None)
    for part in parts:
        reservoir.add(part)
    return reservoir.finish()
