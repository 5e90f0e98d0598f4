"""The action-value function of an agent: the interface and the state that the tabular and linear forms share."""

import copy
from typing import Any, Self

import numpy as np

from fastml.core.lazy import lazy
from fastml.models.rl.grid_layout import GridLayout
from fastml.models.rl.name_index import NameIndex
from fastml.models.rl.solution import Solution, with_terminal_zeros
from fastml.runtime.arrays import Array, read_only

# Values that differ by a smaller share count as tied. It is what γ⁺ takes in ten steps, so that a mere detour, whose
# estimate is a little too high, is not taken for a better return.
_TIE_TOLERANCE = 0.01


class QFunction:
    """Q(s, a), with action masks and a replay buffer. `states` is None if they are continuous, or too many to list.

    Observations are encoded as the `features` and the state indices that the kernels in `td_updates` take.
    """

    visits: Array  # The number of updates of each Q-value or weight.
    grid: GridLayout | None = None
    replay_buffer: Array = np.empty((0, 4))  # Rows of (state, action, reward, next state or -1).
    masks_vary = False  # Whether some state has had different action masks at different times.
    batch_constrained = False  # Whether the latest source was a log. See `BatchConstrainedQ`.
    corrections: Array | None = None  # See `TabularQParams`.
    ignores_corrections = False  # Agents saved in format 1 act on `control_q` alone, until they learn again.

    def __init__(self, states: NameIndex | None, actions: NameIndex) -> None:
        self.states, self.actions = states, actions
        self.has_fallen = np.zeros(1, bool)
        self.is_mask_known = np.zeros(len(states or ()), bool)
        self.is_unseen = np.zeros(len(actions), bool)  # Actions that are only gaps in a log's numbering.

    def params(self) -> Any:
        """The arrays that the kernels update. Encoding may reallocate them."""
        raise NotImplementedError

    def encode(self, observation: Any, is_open: Array | None) -> tuple[Any, int]:
        """Encode one observation for training. `is_open` is the environment's action mask, if it gives one.

        The stored mask is the union of all that the state has had.
        """
        if self.states is None:
            return self._encode_one(observation, is_open, training=True)
        state = self.states.index_of(observation)
        if not self.is_mask_known[state]:
            self.is_mask_known[state] = True
            self.set_open(state, True if is_open is None else is_open | self._is_visited(state))
        elif is_open is not None and np.count_nonzero(is_open != (was_open := self._mask_of(state))):
            self.masks_vary = True
            self.set_open(state, is_open | was_open)
        return self._encode_one(state, is_open, training=True)

    def _encode_one(self, index: Any, is_open: Array | None, *, training: bool) -> tuple[Any, int]:
        raise NotImplementedError

    def encode_batch(self, indices: Any, *, training: bool) -> tuple[Any, Array]:
        """Encode states, given as indices, or as observations if `states` is None."""
        raise NotImplementedError

    def set_open(self, where: Any, is_open: Array | bool) -> None:
        """Open or close the pairs at `where`, an index into a (states, actions) array."""
        raise NotImplementedError

    def _mask_of(self, state: int) -> Array:
        raise NotImplementedError

    def _is_visited(self, states: Any) -> Array | bool:
        """The pairs whose values would be lost if they were closed."""
        return False

    def mark_terminal(self, states: Any) -> None:
        """Treat states in which episodes terminated as terminal, unless the agent also acts in them."""
        states = np.compress(~self.is_mask_known[states], states)
        self.set_open(states, self._is_visited(states))

    def close_unseen(self, is_unseen: Array) -> None:
        self.is_unseen = is_unseen
        self.set_open(np.s_[:, is_unseen], False)

    def mark_seen(self, actions: Any) -> None:
        """Open, in every state, those of `actions` that were unseen."""
        if len(new := np.unique(np.compress(self.is_unseen[actions], actions))):
            self.is_unseen[new] = False
            self.set_open(np.s_[:, new], True)

    def control_q(self, indices: Any) -> Array:
        """The Q that training follows, as a new array, for states as in `encode_batch`. Closed actions have -inf."""
        raise NotImplementedError

    def corrected_q(self, indices: Any) -> Array:
        """`control_q` plus the corrections, which is Q at the requested discount."""
        raise NotImplementedError

    def masked_q(self, index: Any, is_open: Array, *, corrected: bool) -> Array:
        """`control_q` or `corrected_q` for one state, under the given action mask."""
        raise NotImplementedError

    def greedy_actions(self, indices: Any) -> Array:
        control = self.control_q(indices)
        return _quickest_best(control, self.corrected_q(indices)) if self.is_corrected else control.argmax(axis=1)

    def masked_greedy_action(self, index: Any, is_open: Array) -> int:
        control = self.masked_q(index, is_open, corrected=False)
        if not self.is_corrected:
            return int(control.argmax())
        return int(_quickest_best(control, self.masked_q(index, is_open, corrected=True)))

    @property
    def is_corrected(self) -> bool:
        return self.corrections is not None and not self.ignores_corrections

    def check_divergence(self, horizon: float) -> None:
        """Raise an error if the values are far beyond what `horizon` steps could earn."""

    def copy(self) -> Self:
        """A copy that can be trained without changing this one."""
        clone = copy.copy(self)
        clone.clear_cache()
        vars(clone).update({name: item.copy() for name, item in vars(clone).items() if isinstance(item, np.ndarray)})
        return clone

    def clear_cache(self) -> None:
        vars(self).pop("summary", None)

    @lazy
    def summary(self) -> tuple[Array, Solution]:
        """The whole Q-table, and its values and greedy policy."""
        if self.states is None:
            raise AttributeError("This agent's states cannot be listed. Ask q_values or predict about some of them.")
        states = np.arange(len(self.states))
        actions, q = self.greedy_actions(states), self.corrected_q(states)
        policy = np.where(np.isneginf(q).all(axis=1), -1, actions)
        values = with_terminal_zeros(q).max(axis=1)
        return read_only(q), Solution(read_only(values), read_only(policy), self.states, self.actions, self.grid)


def _quickest_best(control: Array, corrected: Array) -> Array:
    """Of the actions that tie for the best corrected Q, the best under γ⁺, which does not waste time in a cycle."""
    best = corrected.max(axis=-1, keepdims=True)
    return np.where(corrected >= best - _TIE_TOLERANCE * np.abs(best), control, -np.inf).argmax(axis=-1)
