"""Semi-gradient Q-learning with linear function approximation (Sutton and Barto 2018, chapters 9 to 11)."""

import copy
from collections.abc import Mapping
from typing import Any, Self, cast

import numpy as np

from fastml.core.lazy import lazy
from fastml.core.model_file import State
from fastml.core.parameters import NONE, Rule, integer, parameter
from fastml.models.rl import gym_adapter
from fastml.models.rl.agent import Agent
from fastml.models.rl.feature_maps import CallableFeatureMap, FeatureMap, MatrixFeatureMap, TileCoder
from fastml.models.rl.name_index import NameIndex, infer_name_index
from fastml.models.rl.q_function import QFunction
from fastml.models.rl.schedules import UNBOUNDED_RATE_SCHEDULE, Schedule
from fastml.models.rl.td_updates import LinearQParams, PairFeatures, fill_q_values
from fastml.models.rl.transition_log import TransitionLog
from fastml.models.rl.transition_table import as_float_array, check_table_fits
from fastml.runtime.arrays import Array, check_fits, read_only

# A |Q| this many times the largest possible return is divergence. Both are heuristics, loose enough for overshoot.
_DIVERGENCE_FACTOR, _MAX_DIVERGENCE_HORIZON = 1000, 1e6
_FEATURES = NONE | Rule(
    "a function of a state and an action, or a matrix",
    lambda x: callable(x) or hasattr(x, "shape") or (isinstance(x, list) and all(map(np.ndim, x))),
)
_BOUNDS = NONE | Rule(
    "a pair of lists (low, high)",
    lambda x: isinstance(x, tuple | list | np.ndarray) and len(x) == 2 and np.shape(x[0]) == np.shape(x[1]) != (),
)
_TILINGS, _TILES = integer(1, 1024), integer(1, 2**20)


class LinearQFunction(QFunction):
    """Q(s, a) = offset + w·φ(s, a). `weights` may have spare capacity for features that are not yet named."""

    def __init__(self, states: NameIndex | None, actions: NameIndex, feature_map: FeatureMap, offset: float) -> None:
        n_features = feature_map.n_columns
        check_fits(48 * n_features, f"The weights of {n_features:,} features", "Use fewer features.")
        super().__init__(states, actions)
        self.feature_map, self.offset = feature_map, offset
        self.weights, self.visits, self.max_abs = np.zeros(n_features), np.zeros(n_features), np.zeros(2)
        self.is_open = np.ones((len(states or ()), len(actions)), bool)

    def copy(self) -> Self:
        clone = super().copy()
        clone.feature_map = copy.copy(self.feature_map)
        return clone

    def params(self) -> LinearQParams:
        return LinearQParams(self.weights, self.visits, self.max_abs, self.offset, self.corrections, self.has_fallen)

    def _encode_one(self, index: Any, is_open: Array | None, *, training: bool) -> tuple[PairFeatures, int]:
        if self.states is None:
            return self._features([index], None if is_open is None else is_open[None], training), 0
        is_open = self.is_open[index] if is_open is None else is_open
        if isinstance(self.feature_map, MatrixFeatureMap):
            return self.feature_map.transform_one(index, is_open), 0
        return self._features([self.states.values[index]], is_open[None], training), 0

    def encode_batch(self, indices: Any, *, training: bool) -> tuple[PairFeatures, Array]:
        if self.states is None:
            is_open = np.tile(~self.is_unseen, (len(indices), 1)) if self.is_unseen.any() else None
            features = self._features(indices, is_open, training)
            return features, np.arange(len(features.is_open) // len(self.actions))
        if isinstance(self.feature_map, MatrixFeatureMap):
            return self.feature_map.transform_all(self.is_open), indices
        distinct, rows = np.unique(indices, return_inverse=True)
        names = [self.states.values[index] for index in distinct.tolist()]
        return self._features(names, self.is_open[distinct], training), rows

    def _features(self, observations: Any, is_open: Array | None, training: bool) -> PairFeatures:
        features = self.feature_map.transform(observations, is_open, training)  # type: ignore[union-attr]
        if self.feature_map.n_columns > len(self.weights):
            padding = 0, 2 * self.feature_map.n_columns - len(self.weights)
            self.weights, self.visits = np.pad(self.weights, padding), np.pad(self.visits, padding)
            self.corrections = None if self.corrections is None else np.pad(self.corrections, padding)
        return features

    def set_open(self, where: Any, is_open: Array | bool) -> None:
        self.is_open[where] = is_open

    def _mask_of(self, state: int) -> Array:
        return self.is_open[state]

    def control_q(self, indices: Any) -> Array:
        return self._q(self.weights, *self.encode_batch(indices, training=False))

    def corrected_q(self, indices: Any) -> Array:
        return self._q(self.corrected_weights, *self.encode_batch(indices, training=False))

    @lazy
    def corrected_weights(self) -> Array:
        return self.weights if self.corrections is None else self.weights + self.corrections

    def clear_cache(self) -> None:
        super().clear_cache()
        vars(self).pop("corrected_weights", None)

    def masked_q(self, index: Any, is_open: Array, *, corrected: bool) -> Array:
        features, state = self._encode_one(index, is_open, training=False)
        return self._q(self.corrected_weights if corrected else self.weights, features, np.array([state]))[0]

    def _q(self, weights: Array, features: PairFeatures, states: Array) -> Array:
        q = np.empty((len(states), len(self.actions)))
        params = self.params()._replace(weights=weights, corrections=None)
        fill_q_values(params, features, states, self.batch_constrained, q)
        return q

    def check_divergence(self, horizon: float) -> None:
        max_reward, max_value = self.max_abs
        horizon = min(horizon, _MAX_DIVERGENCE_HORIZON)
        if not max_value <= _DIVERGENCE_FACTOR * (max_reward * horizon + abs(self.offset)):
            raise ValueError(
                "The values grow without bound. Lower learning_rate or leave it at 'auto'. With some features, "
                "Q-learning diverges at any rate: then lower discount or epsilon, or use features that overlap less."
            )


class LinearQLearning(Agent):
    """Q-learning with linear function approximation, Q(s, a) = w·φ(s, a), which generalises across similar states.

    Args:
        features: φ. None is tile coding for a Box of observations, and one-hot (state, action) features otherwise.
            Or a matrix with the row `state * n_actions + action`. Or a function of a state and an action that returns
            a dict of named numbers or a vector; such an agent can be pickled, but not saved.
        n_tilings: The number of offset grids in tile coding.
        n_tiles: The number of tiles along each dimension of a grid.
        bounds: The (low, high) that the grids cover. None takes the Box's bounds, and estimates infinite ones from a
            random rollout. Observations outside are clipped.
        learning_rate: η, as a number or `(first, last, n_steps)`. "auto" gives each feature a rate that decays from
            1 / ‖φ‖² with its number of updates.

    The other parameters and attributes are those of `QLearning`. There is no `q_` for a Box: use `q_values`.

    Attributes:
        coef_: w.
        weights_: A dict from each feature's name, or else its column, to its weight.

    >>> from fastml import gridworld
    >>> def features(state, action):
    ...     return {("goes", action): 1, ("near", action): state == 1}
    >>> LinearQLearning(discount=0.5, features=features).fit(gridworld([[0, 0, 8]]), n_steps=10_000).solution_
    4.000 →  8.000 →    [8]
    """

    learning_rate: Schedule = parameter("auto", UNBOUNDED_RATE_SCHEDULE)
    features: Any = parameter(None, _FEATURES)
    n_tilings: int = parameter(16, _TILINGS)
    n_tiles: int = parameter(10, _TILES)
    bounds: Any = parameter(None, _BOUNDS)

    @property
    def _linear_q(self) -> LinearQFunction:
        return cast(LinearQFunction, self._fitted_q)

    @property
    def coef_(self) -> Array:
        q_function = self._linear_q
        return read_only(q_function.corrected_weights[: q_function.feature_map.n_columns])

    @property
    def weights_(self) -> Mapping[Any, float]:
        names = getattr(self._linear_q.feature_map, "column_of", range(len(self.coef_)))
        return dict(zip(names, self.coef_.tolist(), strict=True))

    def _new_q_function(self, states: NameIndex | None, actions: NameIndex, env: Any) -> LinearQFunction:
        check_table_fits(len(states or ()), len(actions), 2 if callable(self.features) else 64)
        if self.bounds is not None and (states is not None or self.features is not None):
            raise ValueError("bounds is for tile coding, which needs a Box of observations and features=None.")
        feature_map: FeatureMap
        if callable(self.features):
            feature_map = CallableFeatureMap(self.features, actions)
        elif states is not None:
            feature_map = MatrixFeatureMap(self.features, len(states) * len(actions))
        elif self.features is not None:
            raise ValueError("A matrix of features needs states that can be listed. Pass a function, or None.")
        else:
            bounds = gym_adapter.box_bounds(env, actions) if self.bounds is None else _check_bounds(self.bounds)
            low, high = np.array(bounds).reshape(2, -1)
            feature_map = TileCoder(low, high, int(self.n_tilings), int(self.n_tiles), len(actions))
        return LinearQFunction(states, actions, feature_map, float(self.initial_value))

    def _q_function_for_log(self, fitted: Any, log: TransitionLog, states: Any, actions: Any) -> LinearQFunction:
        if fitted is not None:
            for names in filter(None, [fitted.states, fitted.actions]):
                found = log.state_names() if names is fitted.states else log.actions.distinct()
                if new := [name for name in found if names.find(name) < 0]:
                    raise ValueError(
                        f"The {names.kind} {new[0]!r:.60} is new, and LinearQLearning cannot add one. "
                        f"Declare them all with the first log: partial_fit(log, {names.kind}s=...)."
                    )
            return fitted.copy()
        if states is None and (self.bounds is not None or callable(self.features)):
            return self._new_q_function(None, infer_name_index("action", log.actions.distinct(), actions), None)
        if states is None and any(map(_is_continuous, log.state_names())):
            raise ValueError(
                "The log's states are points. Pass bounds=(low, high) for tile coding, or a function for features. "
                "If they are only names, list them: partial_fit(log, states=...)."
            )
        return self._new_q_function(*log.name_indexes(states, actions), None)

    def _state(self) -> dict[str, Any]:
        q_function, feature_map = self._linear_q, self._linear_q.feature_map
        if isinstance(feature_map, CallableFeatureMap):
            raise ValueError("Cannot save features: a model file holds no functions. Pickle the agent or use a matrix.")
        if isinstance(feature_map, TileCoder):
            bounds = np.array([feature_map.low, feature_map.high])
            saved = {"bounds": bounds, "n_tilings": feature_map.n_tilings, "n_tiles": feature_map.n_tiles}
        else:
            saved = {"features": feature_map.matrix()}
        learnt = {"weights": q_function.weights, "visits": q_function.visits, "peaks": q_function.max_abs}
        return super()._state() | saved | learnt | {"offset": q_function.offset, "is_open": q_function.is_open}

    def _restore_q_function(self, state: State, states: NameIndex | None, actions: NameIndex) -> LinearQFunction:
        is_open = state.array("is_open", (len(states or ()), len(actions)), bool)
        feature_map: MatrixFeatureMap | TileCoder
        if states is None:
            _TILINGS.check("n_tilings", state["n_tilings"])
            _TILES.check("n_tiles", state["n_tiles"])
            low, high = state.array("bounds", (2, None), np.float64)
            feature_map = TileCoder(low, high, state["n_tilings"], state["n_tiles"], len(actions))
        else:
            feature_map = MatrixFeatureMap(state["features"], is_open.size)
        weights = state.array("weights", (feature_map.n_columns,), np.float64)
        q_function = LinearQFunction(states, actions, feature_map, state.value("offset", float))
        q_function.weights, q_function.is_open = weights, is_open
        q_function.max_abs = state.array("peaks", (2,), np.float64)
        return q_function


def _check_bounds(bounds: Any) -> Array:
    numbers = as_float_array(bounds, "bounds")
    # SciPy takes a (low, high) tuple per dimension, which in two dimensions has the same shape as (lows, highs).
    may_be_scipy_style = isinstance(bounds, list) and isinstance(bounds[0], tuple) and numbers.shape == (2, 2)
    if not (numbers[0] < numbers[1]).all() or (may_be_scipy_style and (numbers[:, 0] < numbers[:, 1]).all()):
        raise ValueError(
            "bounds must be a tuple (lows, highs) with each low < high, such as ([-2, 0], [2, 9]), "
            "not a pair for each dimension."
        )
    return numbers


def _is_continuous(state: Any) -> bool:
    if isinstance(state, tuple):
        return any(map(_is_continuous, state))
    return isinstance(state, float | np.floating) and bool(state % 1)
