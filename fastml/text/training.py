"""The recipe for texts: weight the n-grams, and fit one linear model for each output by a few dual sweeps."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from fastml.core.memory import Array
from fastml.core.threads import parallel_map
from fastml.text.fold_weights import COUNTING_BYTES, Weighting
from fastml.text.shrinking import SizeLimit, shrink
from fastml.text.sweeps import Stage, sweep_stages
from fastml.training.calibration import CalibrationPrior
from fastml.training.problem import Learnt, Problem
from fastml.training.scorer import LinearScorer
from fastml.training.tuning import Ladders
from fastml.training.weights import WeightCollector

# N-grams of a single text help, short texts most. They are kept while all texts have fewer entries than this.
_SMALL = 2**19
NEGLIGIBLE_WEIGHT = 0.01
_FACTORS_OF_C = 0.01, 0.03, 0.1, 0.3, 1, 3, 10
_NGRAM_WEIGHTS, _KL_POWERS = (0.0, 0.25, 0.5, 1.0), (0.0, 0.25, 0.5, 0.75)


class TextRecipe:
    """What holds for any learner of texts."""

    expected = CalibrationPrior(bends=(-0.8, -0.4, 0, 0.4, 0.8), slope=1.5)
    word_bonus = 8  # A pair that is left out can fall back on its words. A word has nothing to fall back on.

    def min_rows(self, n_entries: int) -> int:
        return 1 if n_entries < _SMALL else 2


@dataclasses.dataclass(frozen=True)
class TextLearner(TextRecipe):
    C: float
    ngram_weight: float
    kl_power: float
    size_limit: SizeLimit | None

    def learn(self, problem: Problem) -> Learnt:
        """Fit without each fold's rows, and score them. Then fit with all rows."""
        n_bytes = self.size_limit and self.size_limit.room_for_weights(problem.task)
        collector, stages = self._stages(problem, problem.held.n_folds + 1)
        for stage in stages if n_bytes else []:
            stage.squared_weights = np.zeros(problem.shards.n_columns, np.float32)
        margins = sweep_stages(problem, stages, collector.add)
        learnt = Learnt(partial(LinearScorer.collected, stages[-1].column_weights, collector), margins)
        return shrink(problem, stages, n_bytes, learnt) if n_bytes and collector.n_bytes > n_bytes else learnt

    def ladders(self, problem: Problem) -> Ladders:
        ladders: Ladders = {"C": _ladder([float(f"{self.C * factor:.3g}") for factor in _FACTORS_OF_C], self.C)}
        if problem.keys.is_word.any() and not problem.keys.is_word.all():
            ladders["ngram_weight"] = _ladder(_NGRAM_WEIGHTS, self.ngram_weight)
        if not problem.task.is_regression:
            ladders["kl_power"] = _ladder(_KL_POWERS, self.kl_power)
        return ladders

    def changed(self, **choice: Any) -> Self:
        return dataclasses.replace(self, **choice)

    def trial_margins(self, problem: Problem) -> Array:
        return sweep_stages(problem, self._stages(problem, problem.held.n_folds)[1], None)

    def _stages(self, problem: Problem, n_stages: int) -> tuple[WeightCollector, list[Stage]]:
        shape = problem.shards.n_columns, problem.task.n_outputs
        collector = WeightCollector(*shape, problem.settings.budget.model, NEGLIGIBLE_WEIGHT)
        settings = Weighting(self.ngram_weight, self.kl_power), self.C, lambda tile, _: collector.prune(tile)
        n_at_once, own = problem.side_by_side(n_stages, COUNTING_BYTES * problem.shards.n_columns)
        return collector, parallel_map(lambda fold: Stage(own, fold, *settings), range(n_stages), n_at_once)


def _ladder(values: Sequence[float], given: float) -> tuple[list[float], int]:
    rungs = sorted({*values, given})
    return rungs, rungs.index(given)
