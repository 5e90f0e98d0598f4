"""Numbering the keys of all partitions, and weighting the columns."""

from typing import NamedTuple

import numpy as np
from numpy import uint16, uint32, uint64

from fastml.core.jit import kernel
from fastml.core.memory import Array, aligned_empty, aligned_zeros
from fastml.core.rows import Csr
from fastml.distributed.cluster import Cluster, Remote
from fastml.distributed.shuffle import shuffle
from fastml.distributed.sums import PartialSum, add_counts
from fastml.features.counting import Counts
from fastml.features.divergence import Members, add_class_terms, count_classes, divergences_from
from fastml.features.ngrams import IS_WORD
from fastml.features.vocabulary import (
    MAX_PARTITIONS,
    CommonKeys,
    PartitionedKeys,
    Vocabulary,
    commonest_keys,
    commonest_of,
    partition_keys,
)
from fastml.text.fold_weights import Classing, Weighting, classings, weigh_columns
from fastml.training.examples import Examples, join
from fastml.training.folds import Folds
from fastml.training.problem import ChosenKeys
from fastml.training.tasks.base import Task

MESSAGE_BYTES = 2**28  # Many classes take turns, so that a table of columns by classes stays about this small.
_KEYS_IN_A_RANGE = 2**15


class LocalRows(NamedTuple):
    """A partition that numbers only the columns that it holds. One more, the last of all, is the intercept's."""

    examples: Examples
    columns: Array
    mask: Array

    @property
    def rows(self) -> Csr:
        return self.examples.rows(len(self.columns))

    def members(self, held: Folds, fold: int) -> Array:
        return np.flatnonzero(held.folds_of(self.examples.groups) != fold)


def common_keys(
    cluster: Cluster, parts: list[Remote], n_entries: int, min_rows: int, most: int, word_bonus: int
) -> Remote:
    """No one worker could hold all keys, so each range of keys is counted apart."""
    n_owners = min(len(parts), n_entries // (64 * _KEYS_IN_A_RANGE) + 1)
    n_each = min(n_entries // _KEYS_IN_A_RANGE, MAX_PARTITIONS) // n_owners + 1
    runs = cluster.map(_key_runs, parts, n_owners * n_each)
    owned = shuffle(cluster, runs, range(n_owners), _split_runs, _joined_runs, n_each)
    found = cluster.map(commonest_keys, owned, min_rows, most, word_bonus, 1, n_owners)
    return cluster.tree(_commonest, found, most, word_bonus, fan_in=16)


def _key_runs(blocks: list[Examples], n_ranges: int) -> list[PartitionedKeys]:
    return [partition_keys([block.counts for block in blocks], 1, n_ranges)]


def _split_runs(runs: list[PartitionedKeys], _: int, ways: list[range], n_each: int) -> list[list[PartitionedKeys]]:
    def piece(run: PartitionedKeys, way: range) -> PartitionedKeys:
        offsets = run.offsets[(way.start - ways[0].start) * n_each : (way.stop - ways[0].start) * n_each + 1]
        return PartitionedKeys(run.keys[offsets[0] : offsets[-1]], offsets - offsets[0])

    return [[piece(run, way) for run in runs] for way in ways]


def _joined_runs(*pieces: list[PartitionedKeys]) -> list[PartitionedKeys]:
    return [run for runs in pieces for run in runs]


def _commonest(most: int, word_bonus: int, *parts: CommonKeys) -> CommonKeys:
    return commonest_of(parts, most, word_bonus)


def vocabulary_of(common: CommonKeys, min_rows: int) -> tuple[Vocabulary, ChosenKeys, int]:
    is_word = (common.keys & uint32(IS_WORD)).astype(bool)
    return Vocabulary(common.keys), ChosenKeys(is_word, min_rows, common.n_crowded_out), len(common.keys)


def indexed(blocks: list[Examples], vocabulary: Vocabulary, task: Task) -> LocalRows:
    """The blocks as one. Each is copied to where the last has ended, and looked up there."""
    size, ends, end = sum(len(block.data) for block in blocks), [np.zeros(1, uint64)], 0
    indices, data, is_held = (
        aligned_empty(size, uint32),
        aligned_empty(size, np.float32),
        np.zeros(len(vocabulary) + 1, bool),
    )
    for block in blocks:
        own = Counts(block.indptr.copy(), indices[end : end + len(block.data)], data[end : end + len(block.data)])
        own.indices[:], own.data[:] = block.indices, block.data
        own = vocabulary.look_up(own)
        _mark(own.indices, is_held)
        ends.append(own.indptr[1:] + uint64(end))
        end += len(own.data)
    is_held[-1] = True
    _renumber(indices[:end], np.cumsum(is_held, dtype=uint32))
    examples = join(list(map(without_entries, blocks))).with_counts(
        Counts(np.concatenate(ends), indices[:end], data[:end])
    )
    return LocalRows(task.admit(examples), np.flatnonzero(is_held), np.packbits(is_held))


def without_entries(examples: Examples) -> Examples:
    nothing = examples.indices[:0].copy(), examples.data[:0].copy()
    return examples.with_counts(Counts(np.zeros(examples.n_rows + 1, uint64), *nothing))


@kernel
def _mark(indices: Array, is_held: Array) -> None:
    for p in range(uint64(len(indices))):
        is_held[indices[p]] = True


@kernel
def _renumber(indices: Array, ranks: Array) -> None:
    for p in range(uint64(len(indices))):
        indices[p] = ranks[indices[p]] - uint32(1)


def holders(cluster: Cluster, parts: list[Remote], n_columns: int) -> Remote:
    """For each column, the number of partitions that hold it."""
    return cluster.tree(add_counts, cluster.map(_ones, parts), n_columns + 1)


def _ones(part: LocalRows) -> PartialSum:
    return PartialSum(part.mask, np.ones((len(part.columns), 1), uint16))


def column_weights(
    cluster: Cluster,
    parts: list[Remote],
    task: Task,
    held: Remote,
    fold: int,
    n_columns: int,
    keys: Remote,
    weighting: Weighting,
) -> Remote:
    """The result of `weigh_columns`, as if the rows of `fold` had not been seen."""
    step, all_terms, shared = max(MESSAGE_BYTES // (4 * n_columns), 1), [], cluster.constant(task)
    for classing, n_classes in classings(task):
        terms = None
        for first in range(0, n_classes, step):
            classes = range(first, min(first + step, n_classes))
            counts = cluster.map(_count, parts, shared, held, fold, classing, classes, n_classes)
            terms = cluster.submit(_add_terms, terms, cluster.tree(add_counts, counts, n_columns + 1), first)
            if classes.stop < n_classes:  # Or all turns would fill the workers' memory at once.
                cluster.result(cluster.submit(len, terms))
        all_terms.append(terms)
    return cluster.submit(_weigh, shared, keys, weighting, *all_terms)


def _count(
    part: LocalRows, task: Task, held: Folds, fold: int, classing: Classing, classes: range, n_classes: int
) -> PartialSum:
    numbers = part.members(held, fold)
    members = Members(part.rows, *classing(task, part.examples, numbers))
    counts = aligned_zeros((len(classes), len(part.columns)), uint32)
    count_classes(members, n_classes, classes.start, counts)
    by_column = counts.T.astype(uint16 if part.examples.n_rows < 2**16 else uint32, order="C")
    return PartialSum(part.mask, by_column, np.append(members.class_entries(n_classes), len(numbers)))


def _add_terms(earlier: tuple[Array, int] | None, counts: PartialSum, first: int) -> tuple[Array, int]:
    by_class, sizes = counts.values[:-1].T.copy(), counts.extras[:-1] + 1
    totals = aligned_zeros((by_class.shape[1], 2), np.int64) if earlier is None else earlier[0].copy()
    add_class_terms(by_class, sizes[first:] / sizes.sum(), totals)
    return totals, int(counts.extras[-1])


def _weigh(task: Task, keys: ChosenKeys, weighting: Weighting, *all_terms: tuple[Array, int]) -> tuple[Array, float]:
    waiting = iter(all_terms)
    return weigh_columns(lambda *_: divergences_from(next(waiting)[0]), all_terms[0][1], task, keys, weighting)
