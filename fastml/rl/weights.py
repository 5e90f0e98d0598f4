"""The memory of a linear agent."""

import copy
from typing import Any, Self

import numpy as np

from fastml.core.memory import Array, check_fits
from fastml.rl.coders import FunctionCoder, MatrixCoder, TileCoder
from fastml.rl.memories import Memory
from fastml.rl.names import Names
from fastml.rl.updates import PairFeatures, QWeights, fill_values

_DIVERGED = 1000  # Times what the rewards could add up to.
_LONGEST_HORIZON = 1e6


class WeightMemory(Memory):
    """Q(s, a) = offset + w·φ(s, a). `weights` may have spare room at its end, for features yet to be named."""

    def __init__(
        self, states: Names | None, actions: Names, coder: MatrixCoder | TileCoder | FunctionCoder, offset: float
    ) -> None:
        check_fits(32 * coder.n_columns, f"The weights of {coder.n_columns:,} features", "Use fewer features.")
        self.states, self.actions, self.coder, self.offset = states, actions, coder, offset
        self.weights, self.visits, self.peaks = np.zeros(coder.n_columns), np.zeros(coder.n_columns), np.zeros(2)
        self.is_open = np.ones((len(states or ()), len(actions)), bool)

    def copy(self) -> Self:
        twin = super().copy()
        twin.coder = copy.copy(self.coder)
        return twin

    def cells(self) -> QWeights:
        return QWeights(self.weights, self.visits, self.peaks, self.offset)

    def look_up(self, observation: Any, is_open: Array | None) -> tuple[PairFeatures, int]:
        if self.states is None:
            return self._features([observation], None if is_open is None else is_open[None], learns=True), 0
        state = self.states.position(observation)
        if is_open is not None:
            self.is_open[state] = is_open
        if isinstance(self.coder, MatrixCoder):
            return self.coder.of_all(self.is_open), state
        return self._features([self.states.values[state]], self.is_open[state, None], learns=True), 0

    def look_up_positions(self, positions: Any, *, learns: bool) -> tuple[PairFeatures, Array]:
        if self.states is None:
            features = self._features(positions, None, learns)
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
        return features

    def open_only(self, is_open: Array) -> None:
        self.is_open = is_open

    def open_too(self, states: Array, choices: Array) -> None:
        self.is_open[states, choices] = True

    def q_of(self, positions: Any) -> Array:
        features, states = self.look_up_positions(positions, learns=False)
        q = np.empty((len(states), len(self.actions)))
        fill_values(self.cells(), features, states, q)
        return q

    def check_bounded(self, horizon: float) -> None:
        largest_reward, largest_value = self.peaks
        horizon = min(horizon, _LONGEST_HORIZON)
        if not largest_value <= _DIVERGED * (largest_reward * horizon + abs(self.offset)):
            raise ValueError(
                "The values grow without bound. Lower learning_rate or leave it at 'auto'. With some features, "
                "Q-learning diverges at any rate: then lower discount or epsilon, or use features that overlap less."
            )
