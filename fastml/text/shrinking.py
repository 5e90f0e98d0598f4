"""A text model of a given size: keep the n-grams with the largest weights, train on those alone, and round.

Each fold chooses its n-grams from its own weights. So the held-out rows are as new to the small model as to the large.
"""

import json
from functools import partial
from typing import NamedTuple

import numpy as np

from fastml.core.memory import Array
from fastml.features.vocabulary import Vocabulary
from fastml.text.sweeps import Stage, sweep_stages
from fastml.training.problem import Learnt, Problem
from fastml.training.quantization import Allowance, allowance_for, quantized
from fastml.training.scorer import LinearScorer
from fastml.training.tasks.base import Task
from fastml.training.weights import SparseWeights, WeightCollector

# Bounds on what a file holds beside the weights: its header and tables of levels, and more for each label and guard.
_FIXED_BYTES, _LABEL_BYTES = 7500, 24
_LEAST_FOR_WEIGHTS = 1000


class SizeLimit(NamedTuple):
    n_bytes: int
    n_taken: int  # By the model's parameters, the names of its columns and its guards.

    def room_for_weights(self, task: Task) -> int:
        labels = [] if task.is_regression else task.classes.tolist()
        n_taken = self.n_taken + _FIXED_BYTES + _LABEL_BYTES * len(labels) + len(json.dumps(labels, default=str))
        if self.n_bytes < n_taken + _LEAST_FOR_WEIGHTS:
            least = -(-(n_taken + _LEAST_FOR_WEIGHTS) // 1000)
            raise ValueError(f"A size of {self.n_bytes:,} bytes leaves no room for weights. Allow at least {least}kB.")
        return self.n_bytes - n_taken


def shrink(problem: Problem, stages: list[Stage], n_bytes: int, unshrunk: Learnt) -> Learnt:
    """The `stages` have run once, and have their `squared_weights`."""
    n_outputs = problem.task.n_outputs
    allowance = allowance_for(n_bytes, problem.shards.n_columns, n_outputs)
    *_, kept = (_narrow(stage, allowance, n_outputs) for stage in stages)
    collector = WeightCollector(len(kept), n_outputs, n_bytes, 0.0, is_dense=allowance.n_entries is None)
    margins = sweep_stages(problem, stages, lambda group, tile, own: collector.add(group, tile[kept], own))
    return Learnt(partial(_scorer, kept, stages[-1].column_weights[kept], collector), margins, unshrunk)


def _narrow(stage: Stage, allowance: Allowance, n_outputs: int) -> Array:
    """Confine a stage to its best columns, and return them."""
    assert stage.squared_weights is not None
    kept = np.sort(np.argsort(-stage.squared_weights, kind="stable")[: allowance.n_columns])
    column_weights = np.zeros_like(stage.column_weights)
    column_weights[kept] = quantized(stage.column_weights[kept])

    def trim(tile: Array, width: int) -> None:
        weights = tile[kept]
        if allowance.n_entries is not None and (n_spare := weights.size - allowance.n_entries * width // n_outputs) > 0:
            sizes = np.abs(weights)
            weights[sizes <= np.partition(sizes, n_spare - 1, axis=None)[n_spare - 1]] = 0
        tile[kept] = quantized(weights)

    stage.column_weights, stage.trim, stage.squared_weights = column_weights, trim, None
    return kept


def _scorer(
    kept: Array, column_weights: Array, collector: WeightCollector, vocabulary: Vocabulary, n_threads: int
) -> LinearScorer:
    weights = collector.weights(n_threads)
    values = weights.values if isinstance(weights, SparseWeights) else weights
    values[:] = quantized(values)  # Now all tiles share their levels.
    return LinearScorer(
        Vocabulary(vocabulary.keys[kept]), column_weights, weights, collector.intercepts, is_packed=True
    )
