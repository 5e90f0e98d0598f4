"""The training rows that no fit may see, so that precision thresholds can be tested on them."""

import numpy as np

from fastml.runtime.arrays import Array
from fastml.runtime.executor import Executor, Remote
from fastml.training.examples import Examples
from fastml.training.folds import EVERY_FIT, LeftOut, keeping_every_class
from fastml.training.holdout import HeldOutRows, KeyedRows
from fastml.training.sampling import Numbering, RowSample, add_sizes
from fastml.training.sharded_rows import ShardedRows
from fastml.training.tasks.base import Task

# Heuristics. A larger reserve assures a higher precision, and leaves less to train on.
_RESERVE_ONE_IN, _MIN_RESERVED, _MAX_RESERVED = 5, 50, 100_000
_MAX_GROUP_SHARE = 0.05  # A larger group would count as one row there, and be missed in training.


def reserve_rate(data: ShardedRows) -> float:
    """The share of all rows that the reserve must be drawn from."""
    return min(_RESERVE_ONE_IN * min(_MAX_RESERVED, data.max_sample_rows) / data.n_rows, 1)


def draw_reserve(
    data: ShardedRows, task: Task, sample: RowSample, seed: int, executor: Executor
) -> tuple[HeldOutRows, LeftOut]:
    """A random fifth of the groups, and with them a fifth of the clusters whole. Too few rows are of no use."""
    rng = np.random.default_rng([seed, 2])
    groups, clusters = (Numbering.of(ids, sample.draws) for ids in (sample.groups, sample.fingerprints))
    is_drawn = (rng.integers(_RESERVE_ONE_IN, size=len(groups.leaders)) == 0)[groups.numbers]
    is_drawn &= (np.bincount(groups.numbers) <= max(_MAX_GROUP_SHARE * sample.n_rows, 1))[groups.numbers]
    is_drawn &= sample.draws < reserve_rate(data)  # Rare strata were sampled at higher rates.
    rows, is_new = np.flatnonzero(is_drawn), is_drawn[clusters.leaders][clusters.numbers] & ~sample.is_frequent
    rows = rows[keeping_every_class(sample, rows, np.full(len(rows), EVERY_FIT), is_new[rows], 1)]
    if task.has_shortlists and not task.is_multilabel:  # Its classes are no strata.
        left_out = LeftOut().plus(sample.take(rows), np.full(len(rows), EVERY_FIT), is_new[rows])
        groups_needed, clusters_needed = _ids_of_lost_classes(data, task, executor.broadcast(left_out), executor)
        rows = rows[
            ~(np.isin(sample.groups[rows], groups_needed) | np.isin(sample.fingerprints[rows], clusters_needed))
        ]
    rows = rows[: None if len(rows) >= _MIN_RESERVED else 0]
    drawn = sample.take(rows)
    unseen = HeldOutRows(KeyedRows.at(drawn.places, data, executor), is_new[rows], drawn.fingerprints)
    return unseen, LeftOut().plus(drawn, np.full(len(rows), EVERY_FIT), is_new[rows])


def _ids_of_lost_classes(data: ShardedRows, task: Task, left_out: Remote, executor: Executor) -> Array:
    """The groups, and below them the clusters, of the classes whose rows would all be left out."""
    counts = executor.reduce(add_sizes, data.map_shards(_count_kept, left_out, len(task.classes)))
    return np.hstack(executor.results(data.map_shards(_ids_without_counts, counts)))


def _count_kept(shard: Examples, number: int, columns: Array | None, left_out: LeftOut, n_classes: int) -> Array:
    return np.bincount(shard.targets[:][left_out.masks(shard) == 0], minlength=n_classes)


def _ids_without_counts(shard: Examples, number: int, columns: Array | None, counts: Array) -> Array:
    return np.array([shard.groups[:], shard.fingerprints[:]])[:, counts[shard.targets[:]] == 0]


def count_reserved(data: ShardedRows, reserved: LeftOut, executor: Executor) -> int:
    return sum(executor.results(data.map_shards(_count_left_out, executor.broadcast(reserved))))


def _count_left_out(shard: Examples, number: int, columns: Array | None, reserved: LeftOut) -> int:
    return int(np.count_nonzero(reserved.masks(shard)))
