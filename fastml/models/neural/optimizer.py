"""Epochs of Adam, and the optimiser's state between calls of `partial_fit`."""

import dataclasses
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from fastml.core.model_file import State
from fastml.core.parameters import NON_NEGATIVE, integer
from fastml.core.rows import Csr, Rows
from fastml.models.neural.adam import AdamLayer, adam_step, zero_moments
from fastml.models.neural.backprop import Backprop
from fastml.runtime.arrays import Array
from fastml.runtime.blas import single_threaded_blas
from fastml.runtime.threads import check_cancelled
from fastml.runtime.worker_pool import WorkerPool


@dataclasses.dataclass
class AdamOptimizer:
    """Adam's state for all layers. It holds no reference to the weights, which joblib's pickles would break."""

    layer_states: list[tuple[Array, Array]]  # For each layer, the `moments` and `last_steps` of an `AdamLayer`.
    squares: float  # ‖w‖² of the penalised weights. Steps update it, since a full sum would cost O(columns).
    n_steps: int = 0
    n_rows: int = 0  # The number of rows, and their weight, in all calls so far.
    total_weight: float = 0.0

    def adam_layers(self, layers: list[Array]) -> list[AdamLayer]:
        return [AdamLayer(weights, *state) for weights, state in zip(layers, self.layer_states, strict=True)]

    def count_rows(self, weights: Array) -> None:
        self.n_rows, self.total_weight = self.n_rows + len(weights), self.total_weight + float(weights.sum())

    def epoch(self, backprop: Backprop, batches: list[Array], rate: float, alpha: float, n_threads: int) -> list[float]:
        """Take a step on each batch, and return their objectives, as they were before the step."""
        objectives = []
        with single_threaded_blas(), WorkerPool(n_threads) as crew:
            for indices in batches:
                check_cancelled()
                # The batch's expected weight: dividing by its actual one would cancel the weights in small batches.
                scale = self.n_rows / self.total_weight / len(indices)
                self.n_steps += 1
                loss, change = backprop.step(indices, scale, adam_step(self.n_steps, rate, alpha * scale), crew)
                objectives.append(loss + 0.5 * alpha * scale * self.squares)
                self.squares = max(self.squares + change, 0.0)
                if not math.isfinite(objectives[-1] + change):
                    raise diverged()
        return objectives

    @contextmanager
    def rollback_on_error(self, layers: list[Array], rows: Rows) -> Iterator[None]:
        """Back up all that an epoch on `rows` can change. For sparse rows, that is only the columns that they use."""
        touched = [np.arange(len(layer)) for layer in layers[1:]]
        columns = np.sort(rows.indices) if isinstance(rows, Csr) else np.arange(rows.n_columns)
        columns = np.append(columns, np.uint32(rows.n_columns))
        touched.insert(0, columns[np.append(columns[:-1] != columns[1:], True)])  # `np.unique` is far slower.
        counters, pairs = dict(vars(self)), zip(self.adam_layers(layers), touched, strict=True)
        copies = [(array, at, array.take(at, axis=0)) for layer, at in pairs for array in layer]
        try:
            yield
        except BaseException:
            vars(self).update(counters)
            for array, at, copy in copies:
                array[at] = copy
            raise

    def saved(self) -> dict[str, Any]:
        layer_states = [{"moments": moments, "last_steps": last_steps} for moments, last_steps in self.layer_states]
        counters = {"n_steps": self.n_steps, "n_rows": self.n_rows, "total_weight": self.total_weight}
        return {"memories": layer_states, "squares": self.squares} | counters


def new_optimizer(layers: list[Array]) -> AdamOptimizer:
    squares = sum(float(np.einsum("jk,jk->j", layer, layer)[:-1].sum(dtype=np.float64)) for layer in layers)
    return AdamOptimizer(list(map(zero_moments, layers)), squares)


def restored_optimizer(state: State, layers: list[Array]) -> AdamOptimizer:
    """The result of `Optimiser.saved`, from a file that may have been altered."""
    for name in "n_steps", "n_rows":
        integer(1, 2**62).check(name, state[name])
    for name in "squares", "total_weight":
        NON_NEGATIVE.check(name, state[name])
    counters = state["n_steps"], state["n_rows"], float(state["total_weight"])
    optimizer = AdamOptimizer([], float(state["squares"]), *counters)
    for weights, saved in zip(layers, map(State, state["memories"]), strict=True):
        moments = saved.array("moments", (len(weights), 2, weights.shape[1]), weights.dtype)
        last_steps = saved.array("last_steps", (len(weights),), np.int64)
        if not 0 <= last_steps.min() <= last_steps.max() <= optimizer.n_steps:
            raise ValueError("a row of weights was changed after the last step")
        optimizer.layer_states.append((moments, last_steps))
    return optimizer


def diverged() -> ValueError:
    return ValueError(
        "Training diverged: its steps are too large for these rows. "
        "Lower learning_rate_init, or scale X and y to values near 1, as standardize=True does."
    )
