"""The base class of the networks: their hyperparameters, fitted attributes, `fit` and `partial_fit`."""

import copy
from collections.abc import Sequence
from itertools import chain, pairwise
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fastml.core import parameters as rules
from fastml.core.checks import checked_squared_norms
from fastml.core.errors import ConvergenceWarning, warn
from fastml.core.fitted_rows import RowEstimator
from fastml.core.model_file import State
from fastml.core.parameters import Rule, Seed, draw_seed, integer, one_of, parameter
from fastml.core.rows import Dense, Rows
from fastml.linalg.column_stats import needs_scaling, weighted_scaler
from fastml.models.neural import training
from fastml.models.neural.activations import ACTIVATIONS
from fastml.models.neural.backprop import NetworkData
from fastml.models.neural.network import FeedForward, OptionalScaler, apply_scaler, random_layers, restored_network
from fastml.models.neural.targets import NumericTargets
from fastml.models.neural.training import AdamOptimizer, NetworkConfig, TrainingHistory
from fastml.models.neural.used_columns import UsedColumns, used_columns
from fastml.runtime.arrays import Array, check_fits

_MAX_LAYERS, _LAYER_SIZE = 1000, integer(1, 2**24)


def layer_sizes(min_layers: int) -> Rule:
    def allows(sizes: Any) -> bool:
        is_list = isinstance(sizes, tuple | list) or (isinstance(sizes, np.ndarray) and sizes.ndim == 1)
        return is_list and min_layers <= len(sizes) <= _MAX_LAYERS and all(map(_LAYER_SIZE.allows, sizes))

    return _LAYER_SIZE | Rule(f"a tuple of {min_layers} to {_MAX_LAYERS} such numbers", allows)


class NetworkModel(RowEstimator):
    hidden_layer_sizes: Sequence[int] | int = parameter((100,), layer_sizes(0), positional=True)
    activation: str = parameter("relu", one_of(*ACTIVATIONS), positional=True)
    alpha: float = parameter(1e-4, rules.NON_NEGATIVE)
    batch_size: int | str = parameter("auto", one_of("auto") | integer(1))
    learning_rate_init: float = parameter(1e-3, rules.POSITIVE)
    max_iter: int | str = parameter("auto", one_of("auto") | integer(1))
    tol: float | None = parameter(1e-4, rules.NON_NEGATIVE | rules.NONE)
    n_iter_no_change: int = parameter(10, integer(1))
    early_stopping: bool = parameter(False, rules.FLAG)
    validation_fraction: float = parameter(0.1, rules.PROPER_FRACTION)
    standardize: bool = parameter(True, rules.FLAG)
    shuffle: bool = parameter(True, rules.FLAG)
    random_state: Seed = parameter(0, rules.SEED)

    @property
    def coefs_(self) -> list[Array]:
        """Each layer's weights, inputs by outputs, for X and y as they were given. They are read-only."""
        return [layer[:-1] for layer in self._fitted_network().expanded().unscaled_layers()]

    @property
    def intercepts_(self) -> list[Array]:
        """Each layer's intercepts. They are read-only."""
        return [layer[-1] for layer in self._fitted_network().unscaled_layers()]

    def _fitted_network(self) -> FeedForward:
        self._check_fitted()
        return self._network

    def _batch_rows(self, X: Any) -> Rows:
        rows = super()._batch_rows(X)
        if self.early_stopping:
            raise ValueError("partial_fit runs a single epoch, so early_stopping must be False.")
        return rows

    def _fit(self, raw: NetworkData, names: Array | None) -> None:
        raw, rng, config = _drop_zero_weight(raw), np.random.default_rng(draw_seed(self.random_state)), self._config()
        network, data = self._initialize(raw, self._used_columns(raw.rows), rng)
        network, history, has_converged = training.train(network, data, config, rng)
        if not has_converged:
            message = f"{type(self).__name__} was still improving after {history.n_iter} epochs. Raise max_iter."
            warn(ConvergenceWarning, message)
        self._set_result(network, history, None, names)  # Adam's moments would triple the model's size.

    def _partial_fit(self, raw: NetworkData, names: Array | None) -> None:
        """Later batches may hold any column, so the network has weights for all."""
        seed, raw = draw_seed(self.random_state), _drop_zero_weight(raw)
        if self.__sklearn_is_fitted__():
            network, optimizer, history = self._network.expanded(), self._optimizer, self._history()
            data = self._scaled_data(raw, network.input_scaler, network.output_scaler, network.dtype)
            names = self._column_names
            arrays = chain(network.layers, *(optimizer.layer_states if optimizer else ()))
            if not all(array.flags.writeable for array in arrays):  # As joblib maps them from a file.
                network, optimizer = copy.deepcopy((network, optimizer))
            rng = np.random.default_rng([seed, history.n_rows])
        else:
            rng, optimizer, history = np.random.default_rng(seed), None, TrainingHistory([], None, 0, 0)
            network, data = self._initialize(raw, None, rng)
        optimizer = optimizer or training.new_optimizer(network.layers)
        with optimizer.rollback_on_error(network.layers, data.rows):
            epochs = training.EpochRunner(network, optimizer, data, np.arange(data.rows.n_rows), self._config())
            loss = epochs.run(rng)
        history.losses.append(loss)
        history = TrainingHistory(history.losses, None, 1, history.n_rows + data.rows.n_rows)
        self._set_result(network, history, optimizer, names)

    def _used_columns(self, rows: Rows) -> UsedColumns | None:
        return used_columns(rows)

    def _initialize(
        self, raw: NetworkData, used: UsedColumns | None, rng: np.random.Generator
    ) -> tuple[FeedForward, NetworkData]:
        """An untrained network, and the data scaled for it."""
        sizes = self._sizes(raw)
        scale_inputs = needs_scaling(raw.rows, checked_squared_norms(raw.rows, self._n_threads))
        raw = raw._replace(rows=used.select(raw.rows)) if used else raw
        self._check_memory(raw.rows, sizes)
        scalers = self._fit_scalers(raw, scale_inputs) if self.standardize else (None, None)
        data = self._scaled_data(raw, *scalers, raw.rows.data.dtype)
        layers = random_layers(data.rows, sizes, self.activation, rng)
        if self.standardize and isinstance(data.targets, NumericTargets):
            layers[-1][-1] = data.targets.means_and_variance(data.weights, self._n_threads)[0]
        return FeedForward(layers, self.activation, *scalers, used), data

    def _sizes(self, raw: NetworkData) -> list[int]:
        """Each layer's number of outputs."""
        return [*map(int, np.atleast_1d(self.hidden_layer_sizes)), raw.targets.n_outputs]

    def _fit_scalers(self, raw: NetworkData, scale_inputs: bool) -> tuple[OptionalScaler, OptionalScaler]:
        """The scalers of the inputs and of the outputs. Adam's steps have a fixed size, which suits values near 1."""
        rows, targets, weights = raw
        return (
            weighted_scaler(rows, weights, self._n_threads) if scale_inputs else None,
            weighted_scaler(targets.rows, weights, self._n_threads) if isinstance(targets, NumericTargets) else None,
        )

    def _scaled_data(
        self, raw: NetworkData, input_scaler: OptionalScaler, output_scaler: OptionalScaler, dtype: DTypeLike
    ) -> NetworkData:
        """The data after these scalers, in this precision."""
        rows, targets, weights = raw
        if isinstance(targets, NumericTargets):
            targets = NumericTargets(apply_scaler(targets.rows, output_scaler, dtype, self._n_threads))
        return NetworkData(apply_scaler(rows, input_scaler, dtype, self._n_threads), targets, weights)

    def _check_memory(self, rows: Rows, sizes: list[int]) -> None:
        n_weights = sum((n_inputs + 1) * n_outputs for n_inputs, n_outputs in pairwise([rows.n_columns, *sizes]))
        n_units = 2 * sum(sizes) + rows.n_columns * isinstance(rows, Dense)
        n_numbers = (3 + self.early_stopping) * n_weights + min(self._config().batch_size, rows.n_rows) * n_units
        remedy = "Use fewer columns, smaller hidden_layer_sizes, a smaller batch_size or float32 rows."
        check_fits(n_numbers * rows.data.itemsize, f"Training {n_weights:,} weights", remedy)

    def _config(self) -> NetworkConfig:
        return NetworkConfig(
            float(self.learning_rate_init),
            float(self.alpha),
            200 if self.batch_size == "auto" else int(self.batch_size),  # As in scikit-learn.
            bool(self.shuffle),
            None if self.max_iter == "auto" else int(self.max_iter),
            self.tol,
            self.n_iter_no_change,
            self.validation_fraction if self.early_stopping else None,
            self._n_threads,
        )

    def _history(self) -> TrainingHistory:
        return TrainingHistory(self.loss_curve_, self.validation_scores_, self.n_iter_, self.t_)

    def _set_result(
        self, network: FeedForward, history: TrainingHistory, optimizer: AdamOptimizer | None, names: Array | None
    ) -> None:
        self._network, self._optimizer = network, optimizer
        self.loss_curve_, self.validation_scores_, self.n_iter_, self.t_ = history
        self.loss_, self.best_validation_score_ = history.losses[-1], max(history.scores) if history.scores else None
        self.n_layers_, self.n_outputs_ = len(network.layers) + 1, network.layers[-1].shape[1]
        self._keep_columns(self._width(), names)

    def _width(self) -> int:
        return self._network.n_columns

    def _state(self) -> dict[str, Any]:
        optimizer = self._optimizer and self._optimizer.saved()
        return super()._state() | self._network.saved() | self._history().saved() | {"optimiser": optimizer}

    def _restore(self, state: State) -> None:
        network, saved = restored_network(state), state["optimiser"]
        if saved is not None and network.used:
            raise ValueError("Adam's moments do not cover all columns")
        optimizer = None if saved is None else training.restored_optimizer(State(saved), network.layers)
        self._set_result(network, training.restored_history(state), optimizer, None)
        self._restore_columns(state, self._width())


def _drop_zero_weight(raw: NetworkData) -> NetworkData:
    """Rows of zero weight must not affect the scalers or the batches either."""
    return raw if raw.weights.all() else raw.take(np.flatnonzero(raw.weights))
