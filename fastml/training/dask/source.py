"""Ingesting rows on a cluster: read, shuffle and featurize them, and set the holdouts aside."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy import uint64

from fastml.features.featurizer import Featurizer, TableFeaturizer
from fastml.runtime.dask.executor import DaskExecutor
from fastml.runtime.executor import WIDE_FAN_IN, Remote, chained
from fastml.runtime.progress import Advance, progress_bar
from fastml.training.dask.dataset import DaskDataset
from fastml.training.dask.unfeaturized_rows import RawRows, concat_tables, featurized, sampled, shuffled
from fastml.training.examples import Examples, check_row_count, concatenate
from fastml.training.folds import MAX_VALIDATION_ROWS, group_draws
from fastml.training.holdout import RESERVED_SHARE, split_reserve
from fastml.training.protocols import Options
from fastml.training.target_stats import TargetStats, merge_stats, target_stats
from fastml.training.tasks.base import Task, TaskSpec, ValidationSetError

RawReader: TypeAlias = Callable[[TableFeaturizer, TaskSpec, Advance], RawRows]

MAX_PARTITION_BYTES = 2**29
_MIN_PARTITION_ROWS = 50
_MAX_HOLDOUT_BYTES = 2**27  # Of texts, since one worker holds all of a holdout.


class DaskSource(NamedTuple):
    training: RawReader
    validation: RawReader | None
    n_partitions: Callable[[int], int]  # For so many bytes. The model must not depend on the number of workers.

    @contextmanager
    def ingest(
        self, featurizer: TableFeaturizer, spec: TaskSpec, executor: DaskExecutor, options: Options
    ) -> Iterator["_DaskRows"]:
        with progress_bar("Reading", None, "rows", wanted=options.verbose) as advance:
            rows = self.training(featurizer, spec, advance)
            valid = self.validation(featurizer, spec, advance) if self.validation else None
        check_row_count(rows.n_rows)
        n_partitions = min(self.n_partitions(rows.n_bytes), rows.n_rows // _MIN_PARTITION_ROWS + 1)
        shared, reserve, validation = executor.broadcast(spec), None, None
        parts = shuffled(executor, rows.tables(executor, shared), n_partitions, options.seed)
        parts = executor.map(featurized, parts, featurizer, shared)
        if valid:
            if not valid.n_rows:
                raise ValidationSetError("The held-out data has no rows.")
            tables = enumerate(valid.tables(executor, shared))
            samples = [executor.submit(sampled, table, at, _holdout_rate(valid)) for at, table in tables]
            validation = executor.submit(
                featurized, executor.reduce(concat_tables, samples, fan_in=WIDE_FAN_IN), featurizer, shared
            )
        elif options.precision and rows.n_rows:
            parts, reserve = _take_reserve(executor, parts, min(RESERVED_SHARE, _holdout_rate(rows)), options.seed)

        stats, sizes = zip(*executor.results(executor.map(_stats_and_size, parts)), strict=True)
        parts = [part for part, part_stats in zip(parts, stats, strict=True) if part_stats.n_rows]
        executor.pin(parts)
        yield _DaskRows(merge_stats(stats), parts, validation, reserve, sum(sizes), executor, options)


@dataclass
class _DaskRows:
    stats: TargetStats
    partitions: list[Remote]
    validation: Remote | None
    reserve: Remote | None
    n_entries: int
    executor: DaskExecutor
    options: Options

    def index(self, featurizer: Featurizer, task: Task) -> DaskDataset:
        dataset = DaskDataset(self.partitions, self.n_entries, featurizer, task, self.executor, self.options.budget)
        self.partitions.clear()  # The workers free each once it has been indexed.
        return dataset


def _stats_and_size(partition: list[Examples]) -> tuple[TargetStats, int]:
    return target_stats(partition), sum(len(part.data) for part in partition)


def _holdout_rate(rows: RawRows) -> float:
    return min(MAX_VALIDATION_ROWS / rows.n_rows, _MAX_HOLDOUT_BYTES / rows.n_bytes)


def _take_reserve(executor: DaskExecutor, parts: list[Remote], share: float, seed: int) -> tuple[list[Remote], Remote]:
    """Groups are drawn by their hashes, so a row's duplicates in other partitions go with it."""
    splits = executor.map(_draw, parts, uint64(seed ^ 1), uint64(share * 2**62))
    kept, drawn = zip(*(executor.items(split, 2) for split in splits), strict=True)
    stats = merge_stats(executor.results(executor.map(target_stats, kept)))
    all_drawn = executor.reduce(chained, drawn, fan_in=WIDE_FAN_IN)
    reserve, needed = executor.items(executor.submit(_split, all_drawn, stats), 2)
    return [executor.submit(_with_share_of, part, needed, at, len(kept)) for at, part in enumerate(kept)], reserve


def _draw(partition: list[Examples], seed: uint64, bound: uint64) -> tuple[list[Examples], list[Examples]]:
    marked = [(part, group_draws(part.groups, seed) < bound) for part in partition]
    kept = [part.take(np.flatnonzero(~is_drawn)) for part, is_drawn in marked]
    return kept, [part.take(np.flatnonzero(is_drawn)) for part, is_drawn in marked]


def _split(drawn: list[Examples], stats: TargetStats) -> tuple[Examples, Examples]:
    return split_reserve(concatenate(list(drawn)), stats)


def _with_share_of(partition: list[Examples], rows: Examples, number: int, n_partitions: int) -> list[Examples]:
    return [*partition, rows.take(np.arange(number, rows.n_rows, n_partitions))]
