"""What the three networks share: their parameters, their attributes, and the steps of `fit` and `partial_fit`."""

import copy
from collections.abc import Sequence
from itertools import chain, pairwise
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fastml.core.checks import checked_norms
from fastml.core.column_stats import needs_scaling, weighted_scaler
from fastml.core.errors import ConvergenceWarning, warn
from fastml.core.fitted_rows import RowEstimator
from fastml.core.memory import Array, check_fits
from fastml.core.model_file import State
from fastml.core.parameters import (
    FLAG,
    NONE,
    NOT_NEGATIVE,
    POSITIVE,
    PROPER_SHARE,
    SEED,
    Rule,
    Seed,
    draw_seed,
    one_of,
    parameter,
    whole,
)
from fastml.core.rows import Dense, Rows
from fastml.neural.activations import ACTIVATIONS
from fastml.neural.backprop import Lesson
from fastml.neural.network import FeedForward, random_layers, restored_network
from fastml.neural.optimizer import Optimiser, fresh_optimiser, restored_optimiser
from fastml.neural.scaling import Units, in_units
from fastml.neural.targets import NumberTargets
from fastml.neural.training import Course, Record, restored_record, train, train_once
from fastml.neural.used_columns import UsedColumns, used_columns

_MOST_LAYERS, _UNITS = 1000, whole(1, 2**24)


def layer_sizes(fewest: int) -> Rule:
    def allows(sizes: Any) -> bool:
        is_list = isinstance(sizes, tuple | list) or (isinstance(sizes, np.ndarray) and sizes.ndim == 1)
        return is_list and fewest <= len(sizes) <= _MOST_LAYERS and all(map(_UNITS.allows, sizes))

    return _UNITS | Rule(f"a tuple of {fewest} to {_MOST_LAYERS} such numbers", allows)


class NetworkModel(RowEstimator):
    hidden_layer_sizes: Sequence[int] | int = parameter((100,), layer_sizes(0), positional=True)
    activation: str = parameter("relu", one_of(*ACTIVATIONS), positional=True)
    alpha: float = parameter(1e-4, NOT_NEGATIVE)
    batch_size: int | str = parameter("auto", one_of("auto") | whole(1))
    learning_rate_init: float = parameter(1e-3, POSITIVE)
    max_iter: int | str = parameter("auto", one_of("auto") | whole(1))
    tol: float | None = parameter(1e-4, NOT_NEGATIVE | NONE)
    n_iter_no_change: int = parameter(10, whole(1))
    early_stopping: bool = parameter(False, FLAG)
    validation_fraction: float = parameter(0.1, PROPER_SHARE)
    standardize: bool = parameter(True, FLAG)
    shuffle: bool = parameter(True, FLAG)
    random_state: Seed = parameter(0, SEED)

    @property
    def coefs_(self) -> list[Array]:
        """Each layer's weights, inputs by outputs, for X and y as they were given. They are read-only."""
        return [layer[:-1] for layer in self._fitted_network().widened().plain_layers()]

    @property
    def intercepts_(self) -> list[Array]:
        """Each layer's intercepts. They are read-only."""
        return [layer[-1] for layer in self._fitted_network().plain_layers()]

    def _fitted_network(self) -> FeedForward:
        self._check_fitted()
        return self._network

    def _batch_rows(self, X: Any) -> Rows:
        rows = super()._batch_rows(X)
        if self.early_stopping:
            raise ValueError("partial_fit runs a single epoch, so early_stopping must be False.")
        return rows

    def _fit(self, given: Lesson, names: Array | None) -> None:
        given, rng, course = _with_weight(given), np.random.default_rng(draw_seed(self.random_state)), self._course()
        network, record, has_settled = train(*self._start(given, self._used_columns(given.rows), rng), course, rng)
        if not has_settled:
            message = f"{type(self).__name__} was still improving after {record.n_iter} epochs. Raise max_iter."
            warn(ConvergenceWarning, message)
        self._keep(network, record, None, names)  # Adam's moments would triple the model's size.

    def _continue(self, given: Lesson, names: Array | None) -> None:
        """Later batches may hold any column, so the network has weights for all."""
        seed, given = draw_seed(self.random_state), _with_weight(given)
        if self.__sklearn_is_fitted__():
            network, optimiser, record = self._network.widened(), self._optimiser, self._record()
            lesson = self._lesson(given, network.input_units, network.output_units, network.dtype)
            names = self._column_names
            arrays = chain(network.layers, *(optimiser.memories if optimiser else ()))
            if not all(array.flags.writeable for array in arrays):  # As joblib maps them from a file.
                network, optimiser = copy.deepcopy((network, optimiser))
            rng = np.random.default_rng([seed, record.n_rows])
        else:
            rng, optimiser, record = np.random.default_rng(seed), None, Record([], None, 0, 0)
            network, lesson = self._start(given, None, rng)
        optimiser = optimiser or fresh_optimiser(network.layers)
        record.losses.append(train_once(network, optimiser, lesson, self._course(), rng))
        self._keep(network, Record(record.losses, None, 1, record.n_rows + lesson.rows.n_rows), optimiser, names)

    def _used_columns(self, rows: Rows) -> UsedColumns | None:
        return used_columns(rows)

    def _start(self, given: Lesson, used: UsedColumns | None, rng: np.random.Generator) -> tuple[FeedForward, Lesson]:
        """An untrained network, and the lesson in its units."""
        sizes, needs_units = self._sizes(given), needs_scaling(given.rows, checked_norms(given.rows, self._n_threads))
        given = given._replace(rows=used.narrowed(given.rows)) if used else given
        self._check_room(given.rows, sizes)
        units = self._units(given, needs_units) if self.standardize else (None, None)
        lesson = self._lesson(given, *units, given.rows.data.dtype)
        layers = random_layers(lesson.rows, sizes, self.activation, rng)
        if self.standardize and isinstance(lesson.targets, NumberTargets):
            layers[-1][-1] = lesson.targets.means_and_variance(lesson.weights, self._n_threads)[0]
        return FeedForward(layers, self.activation, *units, used), lesson

    def _sizes(self, given: Lesson) -> list[int]:
        """Each layer's number of outputs."""
        return [*map(int, np.atleast_1d(self.hidden_layer_sizes)), given.targets.n_outputs]

    def _units(self, given: Lesson, are_rows_unscaled: bool) -> tuple[Units, Units]:
        """Those of the inputs, and of the outputs."""
        rows, targets, weights = given
        return (
            weighted_scaler(rows, weights, self._n_threads) if are_rows_unscaled else None,
            weighted_scaler(targets.rows, weights, self._n_threads) if isinstance(targets, NumberTargets) else None,
        )

    def _lesson(self, given: Lesson, input_units: Units, output_units: Units, dtype: DTypeLike) -> Lesson:
        """What was given, as a network with these units and this precision sees it."""
        rows, targets, weights = given
        if isinstance(targets, NumberTargets):
            targets = NumberTargets(in_units(targets.rows, output_units, dtype, self._n_threads))
        return Lesson(in_units(rows, input_units, dtype, self._n_threads), targets, weights)

    def _check_room(self, rows: Rows, sizes: list[int]) -> None:
        n_weights = sum((n_inputs + 1) * n_outputs for n_inputs, n_outputs in pairwise([rows.n_columns, *sizes]))
        n_units = 2 * sum(sizes) + rows.n_columns * isinstance(rows, Dense)
        n_numbers = (3 + self.early_stopping) * n_weights + min(self._course().batch_size, rows.n_rows) * n_units
        check_fits(
            n_numbers * rows.data.itemsize,
            f"Training {n_weights:,} weights",
            "Use fewer columns, smaller hidden_layer_sizes, a smaller batch_size or float32 rows.",
        )

    def _course(self) -> Course:
        return Course(
            float(self.learning_rate_init),
            float(self.alpha),
            200 if self.batch_size == "auto" else int(self.batch_size),
            bool(self.shuffle),
            None if self.max_iter == "auto" else int(self.max_iter),
            self.tol,
            self.n_iter_no_change,
            self.validation_fraction if self.early_stopping else None,
            self._n_threads,
        )

    def _record(self) -> Record:
        return Record(self.loss_curve_, self.validation_scores_, self.n_iter_, self.t_)

    def _keep(self, network: FeedForward, record: Record, optimiser: Optimiser | None, names: Array | None) -> None:
        self._network, self._optimiser = network, optimiser
        self.loss_curve_, self.validation_scores_, self.n_iter_, self.t_ = record
        self.loss_, self.best_validation_score_ = record.losses[-1], max(record.scores) if record.scores else None
        self.n_layers_, self.n_outputs_ = len(network.layers) + 1, network.layers[-1].shape[1]
        self._keep_columns(self._width(), names)

    def _width(self) -> int:
        return self._network.n_columns

    def _state(self) -> dict[str, Any]:
        optimiser = self._optimiser and self._optimiser.saved()
        return super()._state() | self._network.saved() | self._record().saved() | {"optimiser": optimiser}

    def _restore(self, state: State) -> None:
        network, saved = restored_network(state), state["optimiser"]
        if saved is not None and network.used:
            raise ValueError("Adam's moments do not cover all columns")
        optimiser = None if saved is None else restored_optimiser(State(saved), network.layers)
        self._keep(network, restored_record(state), optimiser, None)
        self._restore_columns(state, self._width())


def _with_weight(given: Lesson) -> Lesson:
    """Rows without weight must not shape the units or the batches either."""
    return given if given.weights.all() else given.take(np.flatnonzero(given.weights))
