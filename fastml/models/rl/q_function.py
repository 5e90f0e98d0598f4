"""The action-value function of an agent: the shared interface, and the tabular form."""

import copy
from typing import Any, Self

import numpy as np

from fastml.core.lazy import lazy
from fastml.models.rl.grid_layout import GridLayout
from fastml.models.rl.name_index import NameIndex
from fastml.models.rl.solution import Solution, with_terminal_zeros
from fastml.models.rl.td_updates import TabularQParams
from fastml.models.rl.transition_table import check_table_fits
from fastml.runtime.arrays import Array, read_only


class QFunction:
    """Q(s, a), with action masks and a replay buffer. `states` is None if they are continuous, or too many to list.

    Observations are encoded as the `features` and the state indices that the kernels in `td_updates` take.
    """

    grid: GridLayout | None = None
    replay_buffer: Array = np.empty((0, 4))  # Rows of (state, action, reward, next state or -1).
    masks_vary = False  # Whether some state has had different action masks at different times.
    batch_constrained = False  # Whether the latest source was a log. See `BatchConstrainedQ`.
    corrections: Array | None = None  # See `TabularQParams`.

    def __init__(self, states: NameIndex | None, actions: NameIndex) -> None:
        self.states, self.actions = states, actions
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
        """The Q that the policy follows, as a new array, for states as in `encode_batch`. Closed actions have -inf."""
        raise NotImplementedError

    def track_corrections(self) -> None:
        """Start learning the corrections for a `positive_discount` below the discount."""
        raise NotImplementedError

    def corrected_q(self, indices: Any) -> Array:
        """`control_q` plus the corrections, which is Q at the requested discount."""
        raise NotImplementedError

    def masked_q(self, index: Any, is_open: Array) -> Array:
        """`control_q` for one state, under the given action mask."""
        raise NotImplementedError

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
        actions, q = self.control_q(states).argmax(axis=1), self.corrected_q(states)
        policy = np.where(np.isneginf(q).all(axis=1), -1, actions)
        values = with_terminal_zeros(q).max(axis=1)
        return read_only(q), Solution(read_only(values), read_only(policy), self.states, self.actions, self.grid)


class TabularQFunction(QFunction):
    """One Q-value for each state and action."""

    states: NameIndex

    def __init__(self, states: NameIndex, actions: NameIndex, initial_value: float) -> None:
        check_table_fits(len(states), len(actions), 48)  # With its visits, a working copy, and a sampler's index.
        super().__init__(states, actions)
        self.initial_value = initial_value
        self.q = np.full((len(states), len(actions)), initial_value)
        self.visits = np.zeros(self.q.shape)

    def resized(self, states: NameIndex, actions: NameIndex) -> "TabularQFunction":
        """This table, or a larger copy if there are new states or actions."""
        if states is self.states and actions is self.actions:
            return self
        larger, (n_states, n_actions) = TabularQFunction(states, actions, self.initial_value), self.q.shape
        larger.q[:n_states, :n_actions], larger.visits[:n_states, :n_actions] = self.q, self.visits
        larger.replay_buffer, larger.masks_vary = self.replay_buffer, self.masks_vary
        larger.is_mask_known[:n_states] = self.is_mask_known
        if self.corrections is not None:
            larger.corrections = np.pad(self.corrections, [(0, len(states) - n_states), (0, len(actions) - n_actions)])
        larger.close_unseen(np.append(self.is_unseen, np.ones(len(actions) - n_actions, bool)))
        return larger

    def params(self) -> TabularQParams:
        corrections = None if self.corrections is None else self.corrections.ravel()
        return TabularQParams(self.q.ravel(), self.visits.ravel(), corrections)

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
        q = self.control_q(indices)
        return q if self.corrections is None else q + self.corrections[indices]

    def masked_q(self, index: Any, is_open: Array) -> Array:
        return self._constrain_to_batch(self._masked(index, is_open), index)

    def _masked(self, where: Any, is_open: Array | bool) -> Array:
        q = self.q[where]
        return np.where(is_open, np.where(q > -np.inf, q, self.initial_value), -np.inf)

    def _constrain_to_batch(self, q: Array, states: Any) -> Array:
        """`BatchConstrainedQ` in NumPy, so that prediction compiles no kernel."""
        if not self.batch_constrained:
            return q
        is_tried = self._is_visited(states) & (q > -np.inf)
        return np.where(is_tried | ~is_tried.any(axis=-1, keepdims=True), q, -np.inf)
