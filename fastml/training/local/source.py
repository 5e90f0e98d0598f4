"""Ingesting a stream of batches on one machine."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple, TypeAlias

from fastml.core.labels import slice_targets
from fastml.core.targets import check_weights
from fastml.features.featurizer import Featurizer
from fastml.runtime.arrays import Array
from fastml.runtime.executor import Executor
from fastml.runtime.progress import progress_bar
from fastml.runtime.threads import parallel_stream
from fastml.training.examples import Examples, HashedBatch
from fastml.training.folds import MAX_VALIDATION_ROWS
from fastml.training.holdout import RESERVED_SHARE, Reservoir, sample_of, split_reserve
from fastml.training.local.dataset import LocalDataset
from fastml.training.local.shards import ShardWriter
from fastml.training.protocols import Options
from fastml.training.target_stats import target_stats
from fastml.training.tasks.base import Task, TaskSpec

Batches: TypeAlias = Generator[HashedBatch, None, None]
# From a featurizer, the task's spec and a number of threads to batches, which are featurized as they are asked for.
Reader: TypeAlias = Callable[[Any, TaskSpec, int], Batches]

# Input is cut as if for this many threads, so that their real number cannot change the model.
_NOMINAL_THREADS = 4


class LocalSource(NamedTuple):
    training: Reader
    validation: Reader | None = None

    @classmethod
    def from_arrays(cls, X: Any, y: Any, sample_weight: Any = None, valid: Any = None) -> "LocalSource":
        """`valid` is a pair (X, y)."""
        return cls(array_reader(X, y, sample_weight), None if valid is None else array_reader(*valid))

    @contextmanager
    def ingest(
        self, featurizer: Featurizer, spec: TaskSpec, executor: Executor, options: Options
    ) -> Iterator["_LocalRows"]:
        n_threads, n_bytes, reserve, validation = executor.n_threads, options.budget.shard, None, None
        later = self.validation and self.validation(featurizer, spec, n_threads)  # Bad input then fails at once.
        reservoir = None
        if options.precision and not later:
            reservoir = Reservoir(MAX_VALIDATION_ROWS, n_bytes, options.seed ^ 1, RESERVED_SHARE)
        with closing(ShardWriter(options.budget, options.seed, n_threads, by_group=spec.by_query)) as writer:
            _write(self.training(featurizer, spec, n_threads), spec, writer, reservoir, options.verbose)
            if reservoir:
                reserve, needed = split_reserve(reservoir.finish(), target_stats(writer.parts))
                writer.add(needed)
            if later:
                with closing(later):
                    validation = [sample_of(map(spec.encode, later), MAX_VALIDATION_ROWS, n_bytes, spec.by_query)]
            yield _LocalRows(writer, validation, reserve, options)


def _write(batches: Batches, spec: TaskSpec, writer: ShardWriter, reservoir: Reservoir | None, verbose: bool) -> None:
    with closing(batches), progress_bar("Reading", None, "rows", wanted=verbose) as advance:
        for batch in batches:
            for examples in reservoir.add(spec.encode(batch)) if reservoir else [spec.encode(batch)]:
                writer.add(examples)
            advance(len(batch.groups))


@dataclass
class _LocalRows:
    writer: ShardWriter
    validation: list[Examples] | None
    reserve: Examples | None
    options: Options

    def __post_init__(self) -> None:
        self.stats, self.partitions = target_stats(self.writer.parts), [self.writer.parts]

    def index(self, featurizer: Featurizer, task: Task) -> LocalDataset:
        self.partitions.clear()  # Indexing frees each part as soon as it has been copied.
        return LocalDataset.index(self.writer, featurizer, task, self.options)


def array_reader(X: Any, y: Any, sample_weight: Any = None, groups: Array | None = None) -> Reader:
    """Rows in memory. Without `groups`, duplicates form the groups."""

    def read(featurizer: Featurizer, spec: TaskSpec, n_threads: int) -> Batches:
        chunks, sizes = zip(*featurizer.split(X, _NOMINAL_THREADS), strict=True)
        starts = list(accumulate(sizes, initial=0))
        targets = spec.check_targets(y, starts[-1])
        weights = None if sample_weight is None else check_weights(sample_weight, starts[-1])

        def batch(number: int) -> HashedBatch:
            counts, rows = featurizer.transform(chunks[number]), slice(*starts[number : number + 2])
            part = slice_targets(targets, rows)
            part_groups = featurizer.fingerprints(counts) if groups is None else groups[rows]
            return HashedBatch(counts, part, None if weights is None else weights[rows], part_groups)

        return parallel_stream(batch, range(len(chunks)), min(n_threads, len(chunks)))

    return read
