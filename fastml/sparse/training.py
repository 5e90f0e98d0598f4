"""The recipe for numeric rows: standardise the columns, choose a penalty on held-out rows, and descend."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastml.core.jit import kernel
from fastml.core.losses import Logistic, Loss, SquaredError, value
from fastml.core.memory import Array
from fastml.core.progress import Advance, progress_bar, unseen
from fastml.core.threads import parallel_map
from fastml.core.tiles import Tile, multiply_some, output_groups
from fastml.linear.outputs import GroupOutputs, cost, target
from fastml.linear.standardise import column_sums, standardiser_for
from fastml.pipeline.calibration import Expectation
from fastml.pipeline.examples import Examples
from fastml.pipeline.shards import Shards
from fastml.pipeline.training import Learnt, Problem
from fastml.pipeline.weights import Collector
from fastml.sparse.adaptive import AdaptiveSolver, Scaling

_RATE = 0.3
_PENALTIES = 4.0 ** np.arange(-2, 8)
_USUAL_PENALTY = 3  # Its place among them.
# Work is counted in entries. A set of this much gets one epoch, and one of a hundredth gets ten.
_WORK_OF_ONE_EPOCH, _ROW_WORK, _MOST_EPOCHS = 4e8, 20, 40
_TRIAL_WORK = 4e6
_NEGLIGIBLE_SHARE = 0.02
_NEGLIGIBLE_WEIGHT = 0.001


class SparseLearner(NamedTuple):
    expected: Expectation = Expectation(bends=(-6, -3, 0, 3, 6), slope=1.0, is_trusted=True)

    def min_rows(self, n_entries: int) -> int:
        return 1

    def learn(self, problem: Problem) -> Learnt:
        """Fit without each fold's rows, and score them. Then learn from those too."""
        shards, task, held, _, settings = problem
        collector = Collector(shards.n_columns, task.n_outputs, settings.budget.model, _NEGLIGIBLE_WEIGHT)
        margins = np.empty((held.examples.n_rows, task.n_outputs), np.float32)
        recipe = _Recipe(problem, scaling_of(shards), collector)
        penalty = recipe.choose_penalty()
        n_held = sum(np.count_nonzero(held.folds_of(shard.groups[:]) >= 0) for shard in shards.stored)
        starts_again = n_held > _NEGLIGIBLE_SHARE * shards.n_rows

        n_epochs = (held.n_folds + starts_again) * epochs_for(shards) * len(output_groups(task.n_outputs))
        with progress_bar("Training", n_epochs * shards.n_rows, "rows", wanted=settings.verbose) as advance:
            for groups in problem.waves():
                for fold in range(held.n_folds):
                    solvers = recipe.train(shards, groups, penalty, fold, advance)
                    recipe.score(solvers, groups, fold, margins)
                if starts_again:
                    solvers = recipe.train(shards, groups, penalty, held.n_folds, advance)
                elif n_held:
                    recipe.add_held_rows(solvers, groups)
                for group in groups:
                    collector.add(group, *recipe.finished(solvers.pop(0)))
        return Learnt(None, collector, margins)


def _work(shards: Shards) -> int:
    return shards.n_entries + _ROW_WORK * shards.n_rows


def epochs_for(shards: Shards) -> int:
    return min(max(round(math.sqrt(_WORK_OF_ONE_EPOCH / _work(shards))), 1), _MOST_EPOCHS)


def scaling_of(shards: Shards) -> Scaling:
    sums = np.zeros((4, shards.n_columns))
    for rows in shards.visit(lambda _, shard: shard.rows(shards.n_columns)):
        sums += column_sums(rows)
    standardiser = standardiser_for(sums, has_intercept=True)
    n_centred = int(np.flatnonzero(standardiser.origins).max(initial=-1)) + 1
    frequencies = np.maximum(sums[1], 1).astype(np.float32)
    frequencies[:n_centred] = shards.n_rows
    return Scaling(standardiser, n_centred, frequencies)


class _Shard(NamedTuple):
    examples: Examples
    costs: Array
    order: Array


class _Recipe(NamedTuple):
    problem: Problem
    scaling: Scaling
    collector: Collector

    def choose_penalty(self) -> float:
        """Walk along the penalties while the held-out loss falls, for one group of outputs and a sample of rows."""
        shards, task, held, _, settings = self.problem
        if not held.examples.n_rows:
            return _PENALTIES[_USUAL_PENALTY - 1]
        sample = self._sample()
        scaling = self.scaling._replace(
            frequencies=np.maximum(column_sums(sample.stored[0].rows(shards.n_columns))[1], 1)
        )
        scaling.frequencies[: scaling.n_centred] = sample.n_rows
        trial, groups = self._replace(scaling=scaling), output_groups(task.n_outputs)[:1]

        def held_out_loss(place: int) -> float:
            margins = np.empty((held.examples.n_rows, groups[0].stop))
            for fold in range(held.n_folds):
                trial.score(trial.train(sample, groups, _PENALTIES[place], fold, unseen), groups, fold, margins)
            return self._loss_of(margins, groups[0])

        losses: dict[int, float] = {}
        wanted = [_USUAL_PENALTY - 1, _USUAL_PENALTY]
        while wanted:
            losses.update(zip(wanted, parallel_map(held_out_loss, wanted, settings.n_threads), strict=True))
            best = min(losses, key=losses.__getitem__)
            wanted = [place for place in (best - 1, best + 1) if 0 <= place < len(_PENALTIES) and place not in losses]
        return _PENALTIES[best]

    def train(
        self, shards: Shards, groups: list[slice], penalty: float, fold: int, advance: Advance
    ) -> list[AdaptiveSolver]:
        """From zero, on the rows outside `fold`."""
        task, n_epochs = self.problem.task, epochs_for(shards)
        loss, intercepts = SquaredError(), np.zeros(1)
        if not task.is_regression:
            rates = np.clip(task.base_rates, 1e-9, 1 - 1e-9)
            loss, intercepts = Logistic(), np.log(rates / (1 - rates))
        solvers = [AdaptiveSolver(self.scaling, intercepts[group], loss, penalty) for group in groups]
        n_left = n_steps = n_epochs * shards.n_rows
        for shard in self._epochs(shards, n_epochs, lambda folds: folds != fold):
            n_before, n_left = n_left, n_left - shard.examples.n_rows
            self._descend(solvers, groups, shard, (_RATE * n_before / n_steps, _RATE * n_left / n_steps))
            advance(shard.examples.n_rows * len(groups))
        return solvers

    def add_held_rows(self, solvers: list[AdaptiveSolver], groups: list[slice]) -> None:
        for shard in self._epochs(self.problem.shards, 1, lambda folds: folds >= 0):
            self._descend(solvers, groups, shard, (0.0, 0.0))

    def score(self, solvers: list[AdaptiveSolver], groups: list[slice], fold: int, margins: Array) -> None:
        held = self.problem.held
        members, rows = np.flatnonzero(held.folds == fold), held.examples.rows(self.problem.shards.n_columns)
        for solver, group in zip(solvers, groups, strict=True):
            weights, intercepts = self.finished(solver)
            products = multiply_some(rows, members, Tile(weights, (0,) * weights.shape[1]))
            margins[members, group] = products[:, : len(intercepts)] + intercepts

    def finished(self, solver: AdaptiveSolver) -> tuple[Array, Array]:
        """The padded weights and the intercepts, for rows in their own units."""
        weights, intercepts = solver.standardised()
        self.collector.prune(weights)
        self.scaling.standardiser.leave(weights[:, : len(intercepts)], intercepts)
        return weights, intercepts

    def _sample(self) -> Shards:
        shards, rng = self.problem.shards, np.random.default_rng(self.problem.settings.seed)
        share = _TRIAL_WORK / _work(shards._replace(stored=shards.stored[:1]))
        [sample] = shards.visit(lambda _, shard: shard.take(np.flatnonzero(rng.random(shard.n_rows) < share)), [0])
        return shards._replace(stored=[sample], is_on_disk=False)

    def _epochs(self, shards: Shards, n_epochs: int, is_member) -> Iterator[_Shard]:
        task, held, rng = self.problem.task, self.problem.held, np.random.default_rng(self.problem.settings.seed)

        def prepare(_: int, examples: Examples) -> _Shard:
            return _Shard(examples, task.costs(examples), np.flatnonzero(is_member(held.folds_of(examples.groups))))

        for shard in shards.epochs(prepare, n_epochs, rng):
            yield shard._replace(order=rng.permutation(shard.order))

    def _descend(
        self, solvers: list[AdaptiveSolver], groups: list[slice], shard: _Shard, rates: tuple[float, float]
    ) -> None:
        rows = shard.examples.rows(self.problem.shards.n_columns)

        def descend(k: int) -> None:
            solvers[k].descend(
                rows, shard.order, self.problem.task.outputs(shard.examples, shard.costs, groups[k]), rates
            )

        parallel_map(descend, range(len(solvers)), self.problem.settings.n_threads)

    def _loss_of(self, margins: Array, group: slice) -> float:
        task, held = self.problem.task, self.problem.held.examples
        costs = task.costs(held)
        outputs = task.outputs(held, costs, group)
        return _summed_loss(margins, outputs, SquaredError() if task.is_regression else Logistic())


@kernel
def _summed_loss(margins: Array, outputs: GroupOutputs, loss: Loss) -> float:
    total = 0.0
    for i in range(len(margins)):
        for k in range(outputs.n_outputs):
            total += cost(outputs, i, k) * value(loss, margins[i, k], target(outputs, i, k))
    return total
