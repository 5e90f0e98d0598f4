"""The linear action-value function."""

import copy
from typing import Any, Self

import numpy as np

from fastml.core.lazy import lazy
from fastml.core.memory import check_fits
from fastml.models.rl.feature_maps import FeatureMap, MatrixFeatureMap
from fastml.models.rl.name_index import NameIndex
from fastml.models.rl.q_function import QFunction
from fastml.models.rl.td_updates import LinearQParams, PairFeatures, fill_q_values
from fastml.runtime.arrays import Array

# A |Q| this many times the largest possible return is divergence. Both are heuristics, loose enough for overshoot.
_DIVERGENCE_FACTOR, _MAX_DIVERGENCE_HORIZON = 1000, 1e6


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
        return LinearQParams(self.weights, self.visits, self.max_abs, self.offset, self.corrections)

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

    def track_corrections(self) -> None:
        self.corrections = np.zeros(len(self.weights)) if self.corrections is None else self.corrections

    def corrected_q(self, indices: Any) -> Array:
        return self._q(self.corrected_weights, *self.encode_batch(indices, training=False))

    @lazy
    def corrected_weights(self) -> Array:
        return self.weights if self.corrections is None else self.weights + self.corrections

    def clear_cache(self) -> None:
        super().clear_cache()
        vars(self).pop("corrected_weights", None)

    def masked_q(self, index: Any, is_open: Array) -> Array:
        features, state = self._encode_one(index, is_open, training=False)
        return self._q(self.weights, features, np.array([state]))[0]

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
