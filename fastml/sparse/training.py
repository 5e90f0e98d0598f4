"""The recipe for numeric rows: standardise the columns, choose a penalty on held-out rows, and descend."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fastml.core.jit import kernel
from fastml.core.losses import Logistic, Loss, SquaredError, value
from fastml.core.memory import Array
from fastml.core.progress import Advance, progress_bar, unseen
from fastml.core.threads import parallel_map, parallel_stream
from fastml.core.tiles import Tile, multiply_some, output_groups
from fastml.linear.outputs import GroupOutputs, cost, target
from fastml.sparse.adaptive import AdaGradOptimizer, Scaling
from fastml.sparse.scaling import scaling_of
from fastml.training.calibration import CalibrationPrior
from fastml.training.examples import Examples
from fastml.training.folds import NO_FOLD
from fastml.training.problem import Learnt, Problem
from fastml.training.scorer import LinearScorer
from fastml.training.shards import Shards, random_runs
from fastml.training.tasks.base import Task
from fastml.training.weights import WeightCollector

_RATE = 0.3
_PENALTIES, _FIRST_PENALTIES = [4.0**power for power in range(-5, 8)], [1.0, 4.0]
_TRIAL_ROWS, _TRIAL_EPOCHS = 600, 4  # Folds are tried until they hold so many rows.
_LEAST_GAIN = 2e-4
# Work is counted in entries. A set of this much gets one epoch, and one of a hundredth of it gets ten.
_WORK_OF_ONE_EPOCH, _ROW_WORK, _MOST_EPOCHS = 4e8, 20, 20
_TRIAL_WORK, _RUN_WORK = 4e6, 2**20
_NEGLIGIBLE_SHARE = 0.02
_NEGLIGIBLE_WEIGHT = 0.001


class SparseLearner:
    expected = CalibrationPrior(bends=(-6, -3, 0, 3, 6), slope=1.0, is_trusted=True)
    word_bonus = 1

    def min_rows(self, n_entries: int) -> int:
        return 1

    def learn(self, problem: Problem) -> Learnt:
        """Fit without each fold's rows, and score them. Then learn from those too: afresh, unless they are few."""
        shards, task, held, _, settings = problem
        collector = WeightCollector(shards.n_columns, task.n_outputs, settings.budget.model, _NEGLIGIBLE_WEIGHT)
        margins = np.empty((held.examples.n_rows, task.n_outputs), np.float32)
        sample = _sample(shards, settings.seed)
        scaling = scaling_of(shards, sample.rows(shards.n_columns))
        held_shares = _held_shares(problem)
        recipe = _Recipe(scaling, collector, epochs_for(shards), 1 / (1 - held_shares))
        penalty = _choose_penalty(problem, sample, recipe)
        starts_afresh = bool(held_shares.max() > _NEGLIGIBLE_SHARE or held.n_folds > 1)

        n_epochs = (held.n_folds + starts_afresh) * recipe.n_epochs * len(output_groups(task.n_outputs))
        with progress_bar("Training", n_epochs * shards.n_rows, "rows", wanted=settings.verbose) as advance:
            for groups in problem.waves():
                wave = _Wave(problem, groups, recipe)
                wave.score_folds(penalty, margins, advance)
                if starts_afresh:
                    wave.train(penalty, held.n_folds, advance)
                elif held_shares.any():
                    wave.add_held_rows()
                for group, weights, intercepts in wave.results():
                    collector.add(group, weights, intercepts)
        return Learnt(partial(LinearScorer.collected, None, collector), margins)


class _Recipe(NamedTuple):
    scaling: Scaling
    collector: WeightCollector
    n_epochs: int
    boosts: Array  # Folds by strata. Rare classes lose more of their rows to a fold, and the rest make up for that.


def _held_shares(problem: Problem) -> Array:
    """The share of each stratum's rows that is in each fold, and in one more fold that is empty."""
    sizes = problem.task.stratum_sizes
    counts = np.zeros((problem.held.n_folds + 1, len(sizes)))
    for shard in problem.shards.stored:
        folds = problem.held.folds_of(shard.groups[:])
        np.add.at(counts, (folds[folds != NO_FOLD], problem.task.strata(shard)[folds != NO_FOLD]), 1)
    return counts / sizes


def epochs_for(shards: Shards) -> int:
    return min(max(round(math.sqrt(_WORK_OF_ONE_EPOCH / _work(shards))), 1), _MOST_EPOCHS)


def _work(shards: Shards) -> int:
    return shards.n_entries + _ROW_WORK * shards.n_rows


def _sample(shards: Shards, seed: int) -> Examples:
    """Any shard is a random sample of all."""
    rng, share = np.random.default_rng(seed), _TRIAL_WORK / _work(shards._replace(stored=shards.stored[:1]))
    [sample] = shards.visit(lambda _, shard: shard.take(np.flatnonzero(rng.random(shard.n_rows) < share)), [0])
    return sample


def _choose_penalty(problem: Problem, sample: Examples, recipe: _Recipe) -> float:
    """Walk along the penalties while the held-out loss falls, for one group of outputs and a sample of the rows.

    The penalty stands for the weights' usual size, which does not change with the number of rows.
    """
    shards, task, held, _, settings = problem
    if not held.examples.n_rows:
        return _FIRST_PENALTIES[0]
    is_tried = held.folds <= np.sort(held.folds)[:_TRIAL_ROWS][-1]
    held = held._replace(examples=held.examples.take(np.flatnonzero(is_tried)), folds=held.folds[is_tried])
    trial = problem._replace(shards=shards._replace(stored=[sample], is_on_disk=False), held=held)
    frequencies = np.bincount(sample.indices, minlength=shards.n_columns)
    scaling = recipe.scaling._replace(frequencies=frequencies, n_rows=sample.n_rows)
    # A small set can afford as many epochs in a trial as in earnest.
    n_epochs = min(epochs_for(trial.shards), max(int(_TRIAL_WORK // _work(trial.shards)), _TRIAL_EPOCHS))
    recipe = recipe._replace(scaling=scaling, n_epochs=n_epochs)
    group = output_groups(task.n_outputs)[0]

    def held_out_loss(penalty: float) -> float:
        margins = np.empty((held.examples.n_rows, group.stop))
        _Wave(trial, [group], recipe).score_folds(penalty, margins, unseen)
        return _summed_loss(margins, task.outputs(held.examples, task.costs(held.examples), group), _loss(task))

    losses = dict(zip(_FIRST_PENALTIES, parallel_map(held_out_loss, _FIRST_PENALTIES, settings.n_threads), strict=True))
    best, other = sorted(losses, key=losses.__getitem__)
    while losses[best] < (1 - _LEAST_GAIN) * losses[other] and (further := best * best / other) in _PENALTIES:
        losses[further] = held_out_loss(further)
        if losses[further] >= losses[best]:
            break
        best, other = further, best
    return best


def _loss(task: Task) -> Loss:
    return SquaredError() if task.is_regression else Logistic()


@kernel
def _summed_loss(margins: Array, outputs: GroupOutputs, loss: Loss) -> float:
    total = 0.0
    for i in range(len(margins)):
        for k in range(outputs.n_outputs):
            total += cost(outputs, i, k) * value(loss, margins[i, k], target(outputs, i, k))
    return total


class _Wave:
    """The solvers of some groups of outputs, which meet each shard together."""

    def __init__(self, problem: Problem, groups: list[slice], recipe: _Recipe) -> None:
        self._problem, self._groups = problem, groups
        self._scaling, self._collector, self._n_epochs, self._boosts = recipe
        self._solvers: list[AdaGradOptimizer] = []

    def train(self, penalty: float, fold: int, advance: Advance) -> None:
        """From zero, on the rows outside `fold`."""
        task = self._problem.task
        self._solvers.clear()
        for group in self._groups:
            self._solvers.append(AdaGradOptimizer(self._scaling, task.usual_scores[group], _loss(task), penalty))
        self._descend(self._n_epochs, lambda folds: folds != fold, self._boosts[fold], _RATE, advance)

    def add_held_rows(self) -> None:
        self._descend(1, lambda folds: folds != NO_FOLD, self._boosts[-1], 0.0, unseen)

    def score_folds(self, penalty: float, margins: Array, advance: Advance) -> None:
        held = self._problem.held
        rows = held.examples.rows(self._problem.shards.n_columns)
        for fold in range(held.n_folds):
            self.train(penalty, fold, advance)
            members = np.flatnonzero(held.folds == fold)
            for group, weights, intercepts in self.results():
                products = multiply_some(rows, members, Tile(weights, (0,) * weights.shape[1]))
                margins[members, group] = products[:, : len(intercepts)] + intercepts

    def results(self) -> Iterator[tuple[slice, Array, Array]]:
        """Each group with its padded weights and its intercepts, for rows in their own units."""
        for group, solver in zip(self._groups, self._solvers, strict=True):
            weights, intercepts = solver.standardised()
            self._collector.prune(weights)
            self._scaling.standardiser.leave(weights[:, : len(intercepts)], intercepts)
            yield group, weights, intercepts

    def _descend(
        self, n_epochs: int, is_member: Callable[[Array], Array], boosts: Array, rate: float, advance: Advance
    ) -> None:
        """The rate falls to zero on the way. Another thread copies the rows into their random order meanwhile."""
        shards, task, held, _, settings = self._problem
        rng, n_left = np.random.default_rng(settings.seed), n_epochs * shards.n_rows
        rate_of_a_row = rate / n_left

        def with_members(_: int, shard: Examples) -> tuple[Examples, Array]:
            return shard, np.flatnonzero(is_member(held.folds_of(shard.groups)))

        def shuffled(shard: Examples, draw: tuple[Array, int]) -> Examples:
            rows, seed = draw
            return shard.take(np.random.default_rng(seed).permutation(rows))

        def descend(run: Examples, costs: Array, rates: tuple[float, float], k: int) -> None:
            self._solvers[k].descend(run.rows(shards.n_columns), task.outputs(run, costs, self._groups[k]), rates)

        for shard, members in shards.epochs(with_members, n_epochs, rng):
            n_runs = min(len(members) * _work(shards) // shards.n_rows // _RUN_WORK + 1, len(members))
            draws = zip(random_runs(members, n_runs, rng), rng.integers(2**63, size=n_runs), strict=True)
            bounds = rate_of_a_row * np.linspace(n_left, n_left - shard.n_rows, n_runs + 1)
            n_left -= shard.n_rows
            runs = parallel_stream(
                partial(shuffled, shard), draws, min(settings.n_threads, max(n_runs, 1), 2), n_ahead=1
            )
            for run, rates in zip(runs, pairwise(bounds.tolist()), strict=True):
                costs = task.costs(run) * boosts[task.strata(run)]
                parallel_map(partial(descend, run, costs, rates), range(len(self._groups)), settings.n_threads)
                advance(run.n_rows * len(self._groups))
