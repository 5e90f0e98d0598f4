"""The training loop of the networks: epochs of Adam, the optimiser's state, validation and early stopping."""

import dataclasses
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from fastml.core.early_stopping import EarlyStopping
from fastml.core.model_file import State
from fastml.core.parameters import NON_NEGATIVE, integer
from fastml.core.rows import Csr, Rows
from fastml.core.stratify import split_for_stopping
from fastml.models.neural.adam import AdamLayer, adam_step, zero_moments
from fastml.models.neural.backprop import Backprop, NetworkData
from fastml.models.neural.network import FeedForward
from fastml.models.neural.targets import NumericTargets
from fastml.runtime.arrays import Array
from fastml.runtime.blas import single_threaded_blas
from fastml.runtime.threads import check_cancelled
from fastml.runtime.worker_pool import WorkerPool

# scikit-learn's 200 epochs, with a heuristic floor on the steps: Adam needs many, however few rows there are.
_AUTO_EPOCHS, _AUTO_MIN_STEPS = 200, 1000
# Adam's steps are bounded, so too high a rate seldom overflows. A loss that grows by this factor has diverged.
_MAX_LOSS_GROWTH = 10
_DIVERGED = (
    "Training diverged: its steps are too large for these rows. "
    "Lower learning_rate_init, or scale X and y to values near 1, as standardize=True does."
)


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
    """The result of `AdamOptimizer.saved`, from a file that may have been altered."""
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


class NetworkConfig(NamedTuple):
    learning_rate: float
    alpha: float
    batch_size: int
    shuffle: bool
    max_epochs: int | None
    tol: float | None
    patience: int
    validation_fraction: float | None
    n_threads: int


class TrainingHistory(NamedTuple):
    losses: list[float]
    scores: list[float] | None  # On the validation rows.
    n_iter: int
    n_rows: int  # In all epochs.

    def saved(self) -> dict[str, Any]:
        curves = {"losses": np.array(self.losses), "scores": np.array(self.scores or [])}
        return curves | {"n_iter": self.n_iter, "n_rows": self.n_rows}


def restored_history(state: State) -> TrainingHistory:
    losses, scores = (state.array(name, (None,), np.float64).tolist() for name in ("losses", "scores"))
    integer(1, len(losses)).check("n_iter", state["n_iter"])
    integer(1).check("n_rows", state["n_rows"])
    return TrainingHistory(losses, scores or None, state["n_iter"], state["n_rows"])


class EpochRunner:
    """Runs epochs over the rows in `indices`."""

    def __init__(
        self, network: FeedForward, optimizer: AdamOptimizer, data: NetworkData, indices: Array, config: NetworkConfig
    ) -> None:
        self._optimizer, self._indices, self._config = optimizer, indices, config
        layers = optimizer.adam_layers(network.layers)
        self._backprop = Backprop(layers, network.activation, data, min(config.batch_size, len(indices)))
        self.first_objective: float | None = None
        optimizer.n_rows += len(indices)
        optimizer.total_weight += float(data.weights[indices].sum())

    def run(self, rng: np.random.Generator) -> float:
        """One epoch. Returns the mean progressive objective: each batch is scored before its step."""
        config, optimizer, objectives = self._config, self._optimizer, []
        order = rng.permutation(self._indices) if config.shuffle else self._indices
        batches = [order[start : start + config.batch_size] for start in range(0, len(order), config.batch_size)]
        with single_threaded_blas(), WorkerPool(config.n_threads) as pool:
            for batch in batches:
                check_cancelled()
                # The batch's expected weight: dividing by its actual one would cancel the weights in small batches.
                scale = optimizer.n_rows / optimizer.total_weight / len(batch)
                optimizer.n_steps += 1
                step = adam_step(optimizer.n_steps, config.learning_rate, config.alpha * scale)
                loss, change = self._backprop.step(batch, scale, step, pool)
                objectives.append(loss + 0.5 * config.alpha * scale * optimizer.squares)
                optimizer.squares = max(optimizer.squares + change, 0.0)
                if not math.isfinite(objectives[-1] + change):
                    raise ValueError(_DIVERGED)
        self.first_objective = self.first_objective or objectives[0]
        return float(np.dot(objectives, list(map(len, batches)))) / len(order)


def mean_loss_and_score(network: FeedForward, data: NetworkData, n_threads: int) -> tuple[float, float]:
    """The score is accuracy or, for numeric targets, the fraction of their total variance that is explained."""
    rows, targets, weights = data

    def evaluate_block(block: range, scores: Array) -> tuple[float, float]:
        indices = np.arange(block.start, block.stop)
        own = weights[indices]
        correct = 0.0 if isinstance(targets, NumericTargets) else own[targets.are_correct(indices, scores)].sum()
        return float(targets.losses(indices, scores) @ own), correct

    loss, accuracy = (np.sum(network.map_scores(evaluate_block, rows, n_threads), axis=0) / weights.sum()).tolist()
    if isinstance(targets, NumericTargets):
        _, variance = targets.means_and_variance(weights, n_threads)
        return loss, 1 - 2 * loss / variance if variance else float(loss == 0)
    return loss, accuracy


class ValidationMonitor:
    """Scores a network on the validation rows after each epoch, and keeps its best weights."""

    def __init__(self, network: FeedForward, data: NetworkData, n_threads: int) -> None:
        self._network, self._data, self._n_threads = network, data, n_threads
        self._best_rank = (-math.inf, -math.inf)
        self.best = network._replace(layers=[layer.copy() for layer in network.layers])
        self.scores: list[float] = []

    def evaluate(self) -> tuple[float, float]:
        """The loss and the score. Among equal scores, the lower loss is the better."""
        loss, score = mean_loss_and_score(self._network, self._data, self._n_threads)
        self.scores.append(score)
        if (score, -loss) > self._best_rank:
            self._best_rank = score, -loss
            for kept, layer in zip(self.best.layers, self._network.layers, strict=True):
                kept[:] = layer
        return loss, score


def train(
    network: FeedForward, data: NetworkData, config: NetworkConfig, rng: np.random.Generator
) -> tuple[FeedForward, TrainingHistory, bool]:
    """Train until the loss stalls. The flag says whether it did."""
    indices, validation, loss_scale = np.arange(data.rows.n_rows), None, 1.0
    if config.validation_fraction is not None:
        indices, validation_rows = split_for_stopping(data.targets.strata(), config.validation_fraction, rng)
        validation = ValidationMonitor(network, data.take(validation_rows), config.n_threads)
    if isinstance(data.targets, NumericTargets):
        loss_scale = data.targets.means_and_variance(data.weights, config.n_threads)[1] or 1.0
    epochs = EpochRunner(network, new_optimizer(network.layers), data, indices, config)
    n_batches = -(-len(indices) // config.batch_size)
    losses, has_converged = [], config.tol is None
    by_loss, by_score = (EarlyStopping(config.patience + 1, config.tol or 0.0) for _ in range(2))
    for _ in range(config.max_epochs or max(_AUTO_EPOCHS, _AUTO_MIN_STEPS // n_batches)):
        losses.append(epochs.run(rng))
        loss, score = validation.evaluate() if validation else (losses[-1], 0.0)
        # On a small validation set, the score alone would stand still while the network learns.
        by_loss.update(loss / loss_scale)
        by_score.update(-score)
        if config.tol is not None and by_loss.should_stop and by_score.should_stop:
            has_converged = True
            break
    if losses[-1] > _MAX_LOSS_GROWTH * max(epochs.first_objective or 0.0, loss_scale):
        raise ValueError(_DIVERGED)
    network, scores = (validation.best, validation.scores) if validation else (network, None)
    return network, TrainingHistory(losses, scores, len(losses), len(losses) * len(indices)), has_converged
