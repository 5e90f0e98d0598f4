"""The dual sweeps of the recipe for texts: without each fold's rows, and with all."""

from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from typing import NamedTuple

import numpy as np

from fastml.core.losses import SquaredError, SquaredHinge
from fastml.core.memory import Array, aligned_empty, aligned_zeros
from fastml.core.progress import Advance, progress_bar
from fastml.core.rows import Csr
from fastml.core.spill import Spill
from fastml.core.threads import parallel_map
from fastml.core.tiles import multiply_some, output_groups, padded_width
from fastml.linear.dual import DualSolver
from fastml.text.fold_weights import FoldWeights, Weighting
from fastml.training.examples import Examples
from fastml.training.problem import Problem
from fastml.training.shards import random_runs
from fastml.training.tasks.base import Task

CONSTANT = 0.3
_SHARE_OF_C_FOR_SETS = 0.5  # People leave out labels that would fit, so sets are noisier than classes.
_RARE = 0.25  # Of the classes' mean size.
_ROWS_IN_A_RUN = 2**14
# The last rows of a sweep jolt the margins of all texts alike, and a calibration cannot foresee that. Some steps
# that are this many times smaller calm it down.
COOLING, COOLING_ROWS = 10, 1000

Receiver = Callable[[slice, Array, Array], None]  # Of a group of outputs, with its tile and its intercepts.
Trim = Callable[[Array, int], None]  # Changes a finished tile of so many outputs, in place.


class _Plan(NamedTuple):
    n_first: int  # Sweeps without a fold.
    n_last: int  # Sweeps with all rows.
    goes_on: bool  # Whether those start from the last fold's duals, or else from zero.


def sweep_stages(problem: Problem, stages: Sequence["Stage"], receive: Receiver | None) -> Array:
    """Return the held-out margins, from one stage for each fold. With `receive`, one more learns all rows."""
    shards, task, held, _, settings = problem
    plan, margins = _plan_for(problem), np.empty((held.examples.n_rows, task.n_outputs), np.float32)
    n_sweeps = (held.n_folds * plan.n_first + plan.n_last * bool(receive)) * len(output_groups(task.n_outputs))

    def sweep(own: Problem, chain: Sequence[Stage]) -> None:
        buffer = None if shards.is_on_disk else aligned_empty(shards.n_entries, np.float32)
        for groups in own.waves():
            with closing(_Wave(own, groups, buffer, advance)) as wave:
                for stage in chain:
                    if stage.fold < held.n_folds:
                        wave.start(stage, plan.n_first)
                        wave.score(stage, margins)
                    elif receive:
                        (wave.go_on if plan.goes_on else wave.start)(stage, plan.n_last)
                        wave.hand_in(receive)

    chains = [stages] if plan.goes_on else [[stage] for stage in stages]
    chain_bytes = 4 * (shards.n_entries + padded_width(slice(0, task.n_outputs)) * (shards.n_columns + shards.n_rows))
    n_at_once, own = problem.side_by_side(len(chains), chain_bytes)
    with progress_bar("Training", n_sweeps * shards.n_rows, "rows", wanted=settings.verbose) as advance:
        parallel_map(partial(sweep, own), chains, n_at_once)
    return margins


def _plan_for(problem: Problem) -> _Plan:
    """Each plan is as accurate as the first, on the problems that get it."""
    task, sizes = problem.task, problem.task.stratum_sizes
    is_small = problem.keys.min_rows == 1
    if is_small or problem.shards.is_on_disk:
        return _Plan(3, 2, goes_on=True)
    if len(output_groups(task.n_outputs)) == 1:  # One group has one thread, unless the stages are independent.
        return _Plan(3, 3, goes_on=False)
    has_rare_labels = task.is_multilabel or sizes.min() < _RARE * sizes.mean()
    return _Plan(3, 2, goes_on=True) if has_rare_labels else _Plan(2, 1, goes_on=True)


def effective_C(C: float, task: Task, lost: float) -> float:
    C *= _SHARE_OF_C_FOR_SETS if task.is_multilabel else 1
    # N-grams that are very rare let each text explain its own error, just as a lower C does. If they were crowded
    # out, this C does it for them.
    return C / (1 + (1 if task.is_regression else 2) * C * lost)


def loss_for(task: Task) -> SquaredError | SquaredHinge:
    return SquaredError() if task.is_regression else SquaredHinge()


class _Shard(NamedTuple):
    number: int
    examples: Examples
    rows: Csr
    costs: Array
    members: Array


class Stage(FoldWeights):
    """The sweeps without the rows of one fold."""

    def __init__(self, problem: Problem, fold: int, weighting: Weighting, C: float, trim: Trim) -> None:
        super().__init__(problem, fold, weighting)
        self.trim = trim
        self.squared_weights: Array | None = None  # If it is set, each column's are summed here.
        self._C = effective_C(C, problem.task, self.lost)

    def prepared(self, buffer: Array | None, n_threads: int, number: int, examples: Examples) -> _Shard:
        """The shard's weighted values go to `buffer`, or in place."""
        rows = self.weighted(examples, examples.data if buffer is None else buffer, n_threads)
        return _Shard(number, examples, rows, self._C * self._problem.task.costs(examples), self.members(examples))


class _Wave:
    """The solvers of some groups of outputs, which meet each shard together."""

    def __init__(self, problem: Problem, groups: list[slice], buffer: Array | None, advance: Advance) -> None:
        self._problem, self._groups, self._buffer, self._advance = problem, groups, buffer, advance
        self._spill = Spill()
        self._duals: dict[tuple[int, int], Array] = {}  # By shard and solver.
        self._solvers: list[DualSolver] = []

    def start(self, stage: Stage, n_sweeps: int) -> None:
        """Train from zero."""
        shards, task = self._problem.shards, self._problem.task
        nothing = self._problem.held.examples.between(0, 0)
        self._solvers, self._duals = [], {}
        for group in self._groups:
            outputs = task.outputs(nothing, nothing.weights, group)
            self._solvers.append(DualSolver(nothing.rows(shards.n_columns), outputs, loss_for(task), CONSTANT**2))
        self._sweep(stage, n_sweeps, n_rebuilds=0)

    def score(self, stage: Stage, margins: Array) -> None:
        held = self._problem.held
        members = np.flatnonzero(held.folds == stage.fold)
        rows = stage.weighted(held.examples, np.empty_like(held.examples.data), self._problem.settings.n_threads)

        def score(k: int) -> None:
            solver = self._solvers[k]
            products = multiply_some(rows, members, solver.tile)[:, : len(solver.intercepts)]
            margins[members, self._groups[k]] = products + solver.intercepts

        parallel_map(score, range(len(self._solvers)), self._problem.settings.n_threads)

    def go_on(self, stage: Stage, n_sweeps: int) -> None:
        """Train from the present duals, with other weights on the columns."""
        self._sweep(stage, n_sweeps, n_rebuilds=1)

    def hand_in(self, receive: Receiver) -> None:
        self._duals = {}
        for group in self._groups:  # One at a time, so that each tile is freed before the next is copied.
            solver = self._solvers.pop(0)
            receive(group, solver.tile.values, solver.intercepts)

    def close(self) -> None:
        self._spill.close()
        self._solvers, self._duals = [], {}

    def _sweep(self, stage: Stage, n_sweeps: int, n_rebuilds: int) -> None:
        n_shards = len(self._problem.shards.stored)
        n_visits, n_rebuilding = (n_sweeps + n_rebuilds) * n_shards, n_rebuilds * n_shards

        def visit(turn: int, shard: _Shard, norms: Array, k: int) -> None:
            solver, duals = self._solvers[k], self._load_duals(shard, k)
            solver.turn_to(self._problem.task.outputs(shard.examples, shard.costs, self._groups[k]), duals)
            if turn < n_rebuilding:
                if turn == 0:
                    solver.tile.values.fill(0)
                solver.add_duals(shard.rows)
                return
            solver.sweep_blindly(shard.rows, norms, shard.members)
            if turn == n_visits - 1:
                solver.sweep_blindly(shard.rows, COOLING * norms, shard.members[:COOLING_ROWS])
                stage.trim(solver.tile.values, len(solver.intercepts))
            self._store_duals(shard, k, duals)
            self._advance(shard.rows.n_rows)

        rng = np.random.default_rng([self._problem.settings.seed, stage.fold])
        prepare = partial(stage.prepared, self._buffer, self._problem.settings.n_threads)
        for turn, shard in enumerate(self._problem.shards.epochs(prepare, n_sweeps + n_rebuilds, rng)):
            if turn >= n_rebuilding:
                runs = random_runs(shard.members, len(shard.members) // _ROWS_IN_A_RUN + 1, rng)
                shard = shard._replace(members=np.concatenate(list(map(rng.permutation, runs))))
            norms = np.ones(shard.rows.n_rows)  # An upper bound serves, for the rows that are empty.
            parallel_map(
                partial(visit, turn, shard, norms), range(len(self._solvers)), self._problem.settings.n_threads
            )
        if stage.squared_weights is not None:
            for solver in self._solvers:
                stage.squared_weights += np.einsum("jk,jk->j", solver.tile.values, solver.tile.values)

    def _load_duals(self, shard: _Shard, k: int) -> Array:
        if (shard.number, k) in self._duals:
            return self._duals[shard.number, k][:]
        return aligned_zeros((shard.rows.n_rows, self._solvers[k].tile.values.shape[1]), np.float32)

    def _store_duals(self, shard: _Shard, k: int, duals: Array) -> None:
        if not self._problem.shards.is_on_disk:
            self._duals[shard.number, k] = duals
        elif (shard.number, k) in self._duals:
            self._duals[shard.number, k][:] = duals
        else:
            self._duals[shard.number, k] = self._spill.keep(duals)
