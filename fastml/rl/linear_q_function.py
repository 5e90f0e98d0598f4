"""The memory of a linear agent."""

import copy
from typing import Any, Self

import numpy as np

from fastml.core.lazy import lazy
from fastml.core.memory import Array, check_fits
from fastml.rl.feature_maps import FunctionCoder, MatrixCoder, TileCoder
from fastml.rl.name_index import Names
from fastml.rl.q_function import Memory
from fastml.rl.td_updates import PairFeatures, QWeights, fill_values

_DIVERGED = 1000  # Times what the rewards could add up to.
_LONGEST_HORIZON = 1e6


class WeightMemory(Memory):
    """Q(s, a) = offset + w·φ(s, a). `weights` may have spare room at its end, for features yet to be named."""

    def __init__(
        self, states: Names | None, actions: Names, coder: MatrixCoder | TileCoder | FunctionCoder, offset: float
    ) -> None:
        check_fits(48 * coder.n_columns, f"The weights of {coder.n_columns:,} features", "Use fewer features.")
        super().__init__(states, actions)
        self.coder, self.offset = coder, offset
        self.weights, self.visits, self.peaks = np.zeros(coder.n_columns), np.zeros(coder.n_columns), np.zeros(2)
        self.is_open = np.ones((len(states or ()), len(actions)), bool)

    def copy(self) -> Self:
        twin = super().copy()
        twin.coder = copy.copy(self.coder)
        return twin

    def cells(self) -> QWeights:
        return QWeights(self.weights, self.visits, self.peaks, self.offset, self.leaks)

    def _look_up_one(self, position: Any, is_open: Array | None, *, learns: bool) -> tuple[PairFeatures, int]:
        if self.states is None:
            return self._features([position], None if is_open is None else is_open[None], learns), 0
        is_open = self.is_open[position] if is_open is None else is_open
        if isinstance(self.coder, MatrixCoder):
            return self.coder.of_one(position, is_open), 0
        return self._features([self.states.values[position]], is_open[None], learns), 0

    def look_up_positions(self, positions: Any, *, learns: bool) -> tuple[PairFeatures, Array]:
        if self.states is None:
            is_open = np.tile(~self.is_unseen, (len(positions), 1)) if self.is_unseen.any() else None
            features = self._features(positions, is_open, learns)
            return features, np.arange(len(features.is_open) // len(self.actions))
        if isinstance(self.coder, MatrixCoder):
            return self.coder.of_all(self.is_open), positions
        distinct, places = np.unique(positions, return_inverse=True)
        names = [self.states.values[position] for position in distinct.tolist()]
        return self._features(names, self.is_open[distinct], learns), places

    def _features(self, observations: Any, is_open: Array | None, learns: bool) -> PairFeatures:
        features = self.coder.of(observations, is_open, learns)  # type: ignore[union-attr]
        if self.coder.n_columns > len(self.weights):
            room = 0, 2 * self.coder.n_columns - len(self.weights)
            self.weights, self.visits = np.pad(self.weights, room), np.pad(self.visits, room)
            self.leaks = None if self.leaks is None else np.pad(self.leaks, room)
        return features

    def set_open(self, where: Any, is_open: Array | bool) -> None:
        self.is_open[where] = is_open

    def _open_in(self, state: int) -> Array:
        return self.is_open[state]

    def q_of(self, positions: Any) -> Array:
        return self._q(self.weights, *self.look_up_positions(positions, learns=False))

    def track_leaks(self) -> None:
        self.leaks = np.zeros(len(self.weights)) if self.leaks is None else self.leaks

    def true_q_of(self, positions: Any) -> Array:
        return self._q(self.true_weights, *self.look_up_positions(positions, learns=False))

    @lazy
    def true_weights(self) -> Array:
        """Those of `true_q_of`."""
        return self.weights if self.leaks is None else self.weights + self.leaks

    def forget_summary(self) -> None:
        super().forget_summary()
        vars(self).pop("true_weights", None)

    def q_among(self, position: Any, is_open: Array) -> Array:
        features, state = self._look_up_one(position, is_open, learns=False)
        return self._q(self.weights, features, np.array([state]))[0]

    def _q(self, weights: Array, features: PairFeatures, states: Array) -> Array:
        q, cells = np.empty((len(states), len(self.actions))), self.cells()._replace(weights=weights, leaks=None)
        fill_values(cells, features, states, self.keeps_to_tried, q)
        return q

    def check_bounded(self, horizon: float) -> None:
        largest_reward, largest_value = self.peaks
        horizon = min(horizon, _LONGEST_HORIZON)
        if not largest_value <= _DIVERGED * (largest_reward * horizon + abs(self.offset)):
            raise ValueError(
                "The values grow without bound. Lower learning_rate or leave it at 'auto'. With some features, "
                "Q-learning diverges at any rate: then lower discount or epsilon, or use features that overlap less."
            )
