"""What an agent knows of the values of actions, and how it finds its observations in that."""

import copy
from typing import Any, Self

import numpy as np

from fastml.core.lazy import lazy
from fastml.core.memory import Array, read_only
from fastml.rl.grid_layout import GridLayout
from fastml.rl.name_index import NameIndex
from fastml.rl.solution import Solution, with_terminal_zeros
from fastml.rl.td_updates import TabularQParams
from fastml.rl.transition_table import check_table_fits


class QFunction:
    """An agent's knowledge. `states` is None if they are points, or too many to list.

    Observations are looked up as the `features` and the state positions that the kernels of `updates` take.
    """

    grid: GridLayout | None = None
    replay_buffer: Array = np.empty(
        (0, 4)
    )  # The latest live steps, as rows of (state, action, reward, next state or -1).
    masks_vary = False  # Whether one state has offered different actions at different times.
    batch_constrained = False  # Whether the latest source was a log, in which an untried pair cannot be tried out.
    corrections: Array | None = None

    def __init__(self, states: NameIndex | None, actions: NameIndex) -> None:
        self.states, self.actions = states, actions
        self.is_mask_known = np.zeros(len(states or ()), bool)  # Whether a source has said what the state offers.
        self.is_unseen = np.zeros(len(actions), bool)  # Actions that are no more than gaps in a log's numbers.

    def params(self) -> Any:
        """The arrays that kernels learn into. A lookup may replace them."""
        raise NotImplementedError

    def encode(self, observation: Any, is_open: Array | None) -> tuple[Any, int]:
        """One observation, to learn from. `is_open` says which actions it offers now, if the environment does.

        The memory itself keeps an action open once a state has offered it.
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
        """Some states, given by position, or as observations if `states` is None."""
        raise NotImplementedError

    def set_open(self, where: Any, is_open: Array | bool) -> None:
        """Open or close the pairs at an index into states by actions."""
        raise NotImplementedError

    def _mask_of(self, state: int) -> Array:
        raise NotImplementedError

    def _is_visited(self, states: Any) -> Array | bool:
        """The pairs whose values would be lost if they were closed."""
        return False

    def mark_terminal(self, states: Any) -> None:
        """States in which episodes end count as terminal, unless the agent also acts in them."""
        states = np.compress(~self.is_mask_known[states], states)
        self.set_open(states, self._is_visited(states))

    def close_unseen(self, is_unseen: Array) -> None:
        self.is_unseen = is_unseen
        self.set_open(np.s_[:, is_unseen], False)

    def mark_seen(self, actions: Any) -> None:
        """Open, in every state, those of some actions that were unseen."""
        if len(new := np.unique(np.compress(self.is_unseen[actions], actions))):
            self.is_unseen[new] = False
            self.set_open(np.s_[:, new], True)

    def control_q(self, indices: Any) -> Array:
        """A new array of some states, given as for `encode_batch`, by actions. Closed actions have -inf."""
        raise NotImplementedError

    def track_corrections(self) -> None:
        """From now on, learn what a lower discount for gains costs."""
        raise NotImplementedError

    def corrected_q(self, indices: Any) -> Array:
        """`control_q`, which steers, with the leaks made good."""
        raise NotImplementedError

    def masked_q(self, index: Any, is_open: Array) -> Array:
        """The Q of one state if just these actions were open."""
        raise NotImplementedError

    def check_divergence(self, horizon: float) -> None:
        """Raise an error if the values are far beyond what `horizon` steps could earn."""

    def copy(self) -> Self:
        """One that can learn without changing this one."""
        clone = copy.copy(self)
        clone.clear_cache()
        vars(clone).update({name: item.copy() for name, item in vars(clone).items() if isinstance(item, np.ndarray)})
        return clone

    def clear_cache(self) -> None:
        vars(self).pop("summary", None)

    @lazy
    def summary(self) -> tuple[Array, Solution]:
        """Q, and what follows from it."""
        if self.states is None:
            raise AttributeError("This agent's states cannot be listed. Ask q_values or predict about some of them.")
        states = np.arange(len(self.states))
        actions, q = self.control_q(states).argmax(axis=1), self.corrected_q(states)
        policy = np.where(np.isneginf(q).all(axis=1), -1, actions)
        values = with_terminal_zeros(q).max(axis=1)
        return read_only(q), Solution(read_only(values), read_only(policy), self.states, self.actions, self.grid)


class TabularQFunction(QFunction):
    """One Q for each state and action."""

    states: NameIndex

    def __init__(self, states: NameIndex, actions: NameIndex, initial_value: float) -> None:
        check_table_fits(len(states), len(actions), 48)  # With its visits, a working copy, and a sampler's index.
        super().__init__(states, actions)
        self.initial_value = initial_value
        self.q = np.full((len(states), len(actions)), initial_value)
        self.visits = np.zeros(self.q.shape)

    def resized(self, states: NameIndex, actions: NameIndex) -> "TabularQFunction":
        """This very table, or a larger one if there are more names."""
        if states is self.states and actions is self.actions:
            return self
        larger, (n_states, n_actions) = TabularQFunction(states, actions, self.initial_value), self.q.shape
        larger.q[:n_states, :n_actions], larger.visits[:n_states, :n_actions] = self.q, self.visits
        larger.replay_buffer, larger.masks_vary, larger.is_mask_known[:n_states] = (
            self.replay_buffer,
            self.masks_vary,
            self.is_mask_known,
        )
        if self.corrections is not None:
            larger.corrections = np.pad(self.corrections, [(0, len(states) - n_states), (0, len(actions) - n_actions)])
        larger.close_unseen(np.append(self.is_unseen, np.ones(len(actions) - n_actions, bool)))
        return larger

    def params(self) -> TabularQParams:
        return TabularQParams(
            self.q.ravel(), self.visits.ravel(), None if self.corrections is None else self.corrections.ravel()
        )

    def _encode_one(self, index: int, is_open: Array | None, *, training: bool) -> tuple[Array | None, int]:
        return is_open, index

    def encode_batch(self, indices: Array, *, training: bool) -> tuple[None, Array]:
        return None, indices

    def set_open(self, where: Any, is_open: Array | bool) -> None:
        self.q[where] = self._masked(where, is_open)

    def _mask_of(self, state: int) -> Array:
        return self.q[state] > -np.inf

    def _is_visited(self, states: Any) -> Array:
        return self.visits[states] > 0

    def control_q(self, indices: Array) -> Array:
        return self._constrain_to_batch(self.q[indices], indices)

    def track_corrections(self) -> None:
        self.corrections = np.zeros(self.q.shape) if self.corrections is None else self.corrections

    def corrected_q(self, indices: Array) -> Array:
        return (
            self.control_q(indices) if self.corrections is None else self.control_q(indices) + self.corrections[indices]
        )

    def masked_q(self, index: Any, is_open: Array) -> Array:
        return self._constrain_to_batch(self._masked(index, is_open), index)

    def _masked(self, where: Any, is_open: Array | bool) -> Array:
        q = self.q[where]
        return np.where(is_open, np.where(q > -np.inf, q, self.initial_value), -np.inf)

    def _constrain_to_batch(self, q: Array, states: Any) -> Array:
        """What `BatchConstrainedQ` shows, without a kernel to compile."""
        if not self.batch_constrained:
            return q
        is_tried = self._is_visited(states) & (q > -np.inf)
        return np.where(is_tried | ~is_tried.any(axis=-1, keepdims=True), q, -np.inf)
