"""The `Fit` of any linear solver on one machine."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastml.linalg.weight_tiles import Tile, multiply_subset
from fastml.runtime.arrays import Array
from fastml.training.linear_weights import WeightCollector
from fastml.training.solvers.base import Job


class LinearFit:
    """Prunes, scores and collects a job's weights.

    Args:
        weights: For each of the job's groups, a function that gives its weights, as columns by `padded_width`, and its
            intercepts. They may be changed in place. Functions let a solver copy out one group at a time.
        min_weight: The size below which weights are pruned, if there are many outputs.
        unscale: Converts pruned weights and intercepts, in place, from the solver's units to those of the rows.
        state: Whatever the solver needs for a warm start.
    """

    def __init__(
        self,
        job: Job,
        weights: list[Callable[[], tuple[Array, Array]]],
        min_weight: float = 0.0,
        unscale: Callable[[Array, Array], None] | None = None,
        state: Any = None,
    ) -> None:
        self._job, self._weights, self._unscale, self.state = job, dict(enumerate(weights)), unscale, state
        shape, n_bytes = (job.problem.data.n_columns, job.problem.task.n_outputs), job.problem.options.budget.model
        self._collector = WeightCollector(*shape, n_bytes, min_weight, job.features.selection)

    def margins(self) -> Array:
        rows = self._job.validation_rows()

        def score(k: int) -> Array:
            tile, intercepts = self._finished(k)
            products = multiply_subset(rows, np.arange(rows.n_rows), Tile(tile, (0,) * tile.shape[1]))
            return (products[:, : len(intercepts)] + intercepts).astype(tile.dtype)

        return np.hstack(self._job.problem.executor.map(score, list(self._weights)))

    def add_importances(self, total: Array | None) -> Array:
        total = np.zeros(self._job.problem.data.n_columns, np.float32) if total is None else total
        for tile, _ in map(self._pruned, self._weights):
            total += np.einsum("jk,jk->j", tile, tile)
        return total

    def export(self) -> WeightCollector:
        def collect(k: int) -> None:
            self._collector.add(self._job.groups[k], *self._finished(k))
            del self._weights[k]  # So that each tile is freed as soon as it has been copied.

        self.state = None
        self._job.problem.executor.map(collect, list(self._weights))
        return self._collector

    def _pruned(self, k: int) -> tuple[Array, Array]:
        tile, intercepts = self._weights[k]()
        self._collector.prune(tile, self._job.groups[k])
        return tile, intercepts

    def _finished(self, k: int) -> tuple[Array, Array]:
        tile, intercepts = self._pruned(k)
        if self._unscale:
            self._unscale(tile[:, : len(intercepts)], intercepts)
        return tile, intercepts
