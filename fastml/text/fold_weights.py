"""Weighting the n-grams of training texts, by idf and by how well they tell the classes apart."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from fastml.core.labels import owners
from fastml.core.memory import Array
from fastml.core.rows import Csr, csr_rows, row_blocks
from fastml.core.threads import parallel_map
from fastml.features.divergence import Members, class_divergence, class_divergence_in_passes
from fastml.features.weighting import inverse_document_frequency, weigh
from fastml.training.examples import Examples
from fastml.training.problem import ChosenKeys, Problem
from fastml.training.tasks.base import Task

_RARE_COLUMNS = 1000
_SPARE_BYTES = 16  # Of what is set aside for each column, this much is free while the classes are counted.
COUNTING_BYTES = 48  # And this much is taken, by each fold.


class Weighting(NamedTuple):
    ngram_weight: float  # The factor of all features but single words and categories.
    kl_power: float


class FoldWeights:
    """The rows, weighted as if those of `fold` had not been seen. These then look just like new texts."""

    def __init__(self, problem: Problem, fold: int, weighting: Weighting) -> None:
        self.fold, self._problem, self._is_member = fold, problem, None
        if not problem.shards.is_on_disk:
            self._is_member = self._flag_members(problem.shards.stored[0])
        n_members = sum(len(self.members(shard)) for shard in problem.shards.stored)
        self.column_weights, self.lost = weigh_columns(self._count, n_members, problem.task, problem.keys, weighting)

    def weighted(self, examples: Examples, out: Array, n_threads: int) -> Csr:
        rows = csr_rows(examples.indptr, examples.indices, out, self._problem.shards.n_columns)

        def weigh_block(block: range) -> None:
            indptr = examples.indptr[block.start : block.stop + 1]
            weigh(indptr, examples.indices, examples.data, self.column_weights, 2, out)

        parallel_map(weigh_block, row_blocks(rows), n_threads)
        return rows

    def members(self, shard: Examples) -> Array:
        return np.flatnonzero(self._flag_members(shard) if self._is_member is None else self._is_member)

    def _flag_members(self, shard: Examples) -> Array:
        return self._problem.held.folds_of(shard.groups[:]) != self.fold

    def _count(self, classing: "Classing", n_classes: int) -> tuple[Array, Array]:
        shards, settings = self._problem.shards, self._problem.settings

        def members_of(_: int, shard: Examples) -> Members:
            return Members(shard.rows(shards.n_columns), *classing(self._problem.task, shard, self.members(shard)))

        if not shards.is_on_disk:
            return class_divergence(members_of(0, shards.stored[0]), n_classes, settings.n_threads)
        passes, n_bytes = partial(shards.visit, members_of), self._problem.room + _SPARE_BYTES * shards.n_columns
        return class_divergence_in_passes(passes, shards.n_columns, n_classes, n_bytes)


Classing = Callable[[Task, Examples, Array], tuple[Array, Array]]  # From members to pairs of a row and its class.


def classings(task: Task) -> Sequence[tuple[Classing, int]]:
    """The ways in which `weigh_columns` has the rows counted, each with its number of classes."""
    return [(_by_stratum, len(task.stratum_sizes))] + [(_by_label, task.n_outputs)] * task.is_multilabel


def _by_stratum(task: Task, shard: Examples, members: Array) -> tuple[Array, Array]:
    return members, task.strata(shard)[members]


def _by_label(task: Task, shard: Examples, members: Array) -> tuple[Array, Array]:
    numbers = owners(shard.target_offsets())
    is_member = np.isin(numbers, members, kind="table")
    return numbers[is_member], shard.targets[is_member]


def weigh_columns(
    count: Callable[[Classing, int], tuple[Array, Array]],
    n_members: int,
    task: Task,
    keys: ChosenKeys,
    weighting: Weighting,
) -> tuple[Array, float]:
    """The columns' weights, and about the share of the rows' squared length that was crowded out."""
    first, *others = classings(task)
    divergences, frequencies = count(*first)
    weights = inverse_document_frequency(frequencies, n_members)
    weights[frequencies < keys.min_rows] = 0
    for other in others:
        frequencies = frequencies.astype(np.float32)
        del divergences  # Both make room for the next counts.
        divergences, _ = count(*other)
    if not task.is_regression:
        weights *= np.power(divergences, weighting.kl_power, out=divergences)
    if weighting.ngram_weight != 1:
        weights[~keys.is_word] *= weighting.ngram_weight
    lost = keys.n_crowded_out * float(np.mean(weights[-_RARE_COLUMNS:] ** 2))
    kept = float(np.einsum("j,j,j->", frequencies, weights, weights)) if lost else 1.0
    return weights.astype(np.float32), lost / (lost + kept)
