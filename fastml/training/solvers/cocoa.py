"""The objective of `DualCoordinateDescent` on a cluster, by CoCoA+ (Ma et al. 2015) with Nesterov's momentum.

In a round, every partition runs one epoch on its own rows, and the updates are added. Rounds stop on the duality gap.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from fastml.runtime.arrays import Array
from fastml.runtime.bfloat16 import as_bfloat16
from fastml.runtime.executor import WIDE_FAN_IN, Remote
from fastml.training.dask import rounds
from fastml.training.dask.dataset import DaskDataset
from fastml.training.dask.rounds import GlobalState, OutputBatch
from fastml.training.linear_weights import WeightCollector
from fastml.training.protocols import Problem
from fastml.training.sharded_rows import rows_in_shard
from fastml.training.solvers.base import FitPlan, Job
from fastml.training.solvers.dual import MIN_WEIGHT, DualCoordinateDescent
from fastml.training.term_weighting import FeatureWeights

# The relative duality gap at which rounds stop, set so that accuracy stays within half a point of one machine's. With
# few rows, the last rounds still show in the accuracy, and cost little.
_MIN_TOLERANCE, _MAX_TOLERANCE, _ROWS_FOR_MAX_TOLERANCE = 0.08, 0.25, 200_000
_SAFETY = 0.7  # A gap that is only extrapolated must be smaller by this heuristic factor.


@dataclass(frozen=True)
class CoCoA(DualCoordinateDescent):
    def plan(self, problem: Problem[DaskDataset]) -> FitPlan:  # type: ignore[override]
        shared = [*map(problem.executor.broadcast, (problem.task, problem.folds)), problem.data.partition_counts]
        return FitPlan(partial(_fit, self.C, shared), problem.data.output_batches(), warm_start=True, unit="rounds")


class _ClusterFit(NamedTuple):
    job: Job
    batch: Remote
    subproblems: list[Remote]
    state: Remote  # A `GlobalState`.
    local_states: list[Remote]
    rate: float  # The largest share of the gap that any round has left. A warm start converges about as slowly.

    def margins(self) -> Remote:
        data, folds, executor = self.job.problem.data, self.job.problem.folds, self.job.problem.executor
        weights = executor.submit(_scoring_weights, self.state, self.batch, self.job.features, is_urgent=True)
        places = folds.places[folds.fold_ids == self.job.fold]
        positions = [rows_in_shard(places, number) for number in range(len(data.partitions))]
        parts = zip(data.partitions, self.subproblems, positions, strict=True)
        margins = [executor.submit(rounds.local_margins, *pair, self.batch, weights, rows) for *pair, rows in parts]
        return executor.reduce(_stacked, margins, fan_in=WIDE_FAN_IN)

    def add_importances(self, total: Remote | None) -> Remote:
        return self.job.problem.executor.submit(_add_importances, self.state, total)

    def export(self) -> Remote:
        executor, n_bytes = self.job.problem.executor, self.job.problem.options.budget.model
        return executor.submit(_collected, self.state, self.batch, self.job.features, n_bytes)


def _fit(C: float, shared: list[Remote], job: Job, init: _ClusterFit | None) -> _ClusterFit:
    data, executor, seed = job.problem.data, job.problem.executor, job.problem.options.seed
    if init and job.problem.folds.are_all_final:  # That fit has seen every row.
        return init
    batch, n_partitions = executor.broadcast(OutputBatch(job.problem.task, job.groups)), len(data.partitions)
    subproblems = executor.map(rounds.subproblem, data.partitions, *shared, job.fold, job.features, C)
    pairs, size = list(zip(data.partitions, subproblems, strict=True)), data.n_columns + 1

    def apply(state: Remote, updates: list[Remote], momentum: float) -> Remote:
        sums = executor.partial_reduce(rounds.add_updates, updates, size)
        return executor.submit(rounds.apply_updates, state, batch, momentum, size, *sums, is_urgent=True)

    state, states = None, init.local_states if init else [None] * n_partitions
    if init:  # The features are weighted anew, so the weights are rebuilt from the duals.
        rebuild = partial(executor.submit, rounds.weights_from_duals)
        state = apply(None, [rebuild(*pair, batch, local) for pair, local in zip(pairs, states, strict=True)], 0.0)
    tolerance = max(_MAX_TOLERANCE * min(data.n_rows / _ROWS_FOR_MAX_TOLERANCE, 1) ** 0.5, _MIN_TOLERANCE)
    pending_gap, gap, rates = None, 0.0, list[float]()
    for step in range(20 + 4 * math.isqrt(n_partitions)):  # A heuristic cap, which only a very large C reaches.
        start, momentum = None if state is None else executor.item(state, 0), _momentum(step, n_partitions)
        states = [
            executor.submit(rounds.local_epoch, *pair, batch, local, start, momentum, [seed, job.fold, step, at])
            for at, (pair, local) in enumerate(zip(pairs, states, strict=True))
        ]
        state = apply(state, [executor.item(local, 0) for local in states], _momentum(step + 1, n_partitions))
        if pending_gap is not None:  # The client stays a round behind, so that the workers never wait for it.
            earlier, gap = gap, executor.result(pending_gap)
            rates += [min(gap / earlier, 1)] if earlier else []
            rate = rates[-1] if rates else init.rate if init else 1.0
            if gap <= tolerance or gap * rate**2 <= _SAFETY * tolerance:  # Two rounds have begun since that gap.
                break
        pending_gap = executor.item(state, 1)
        job.advance(1)
    return _ClusterFit(job, batch, subproblems, state, states, max(rates, default=1.0))


def _momentum(turn: int, n_partitions: int) -> float:
    """It rises to the optimum for the condition number, which grows about as the number of partitions does."""
    root = math.sqrt(n_partitions)
    return min(max(turn - 1, 0) / (turn + 2), (root - 1) / (root + 1))


def _scoring_weights(state: GlobalState, batch: OutputBatch, features: FeatureWeights) -> Array:
    table = state.now
    if features.selection:  # The validation rows must meet the compressed weights.
        table = table.copy()
        collector = WeightCollector(len(table) - 1, batch.task.n_outputs, 0, 0.0, features.selection)
        for group, span in zip(batch.groups, batch.spans, strict=True):
            collector.prune(table[:-1, span], group)
    return as_bfloat16(table)


def _stacked(*margins: Array) -> Array:
    return np.vstack(margins)


def _add_importances(state: GlobalState, total: Array | None) -> Array:
    return np.einsum("jk,jk->j", state.now[:-1], state.now[:-1]) + (0 if total is None else total)


def _collected(state: GlobalState, batch: OutputBatch, features: FeatureWeights, n_bytes: int) -> WeightCollector:
    table = state.now
    collector = WeightCollector(len(table) - 1, batch.task.n_outputs, n_bytes, MIN_WEIGHT, features.selection)
    for group, span in zip(batch.groups, batch.spans, strict=True):
        tile = table[:-1, span].copy()
        collector.prune(tile, group)
        collector.add(group, tile, table[-1, span][: group.stop - group.start])
    return collector
