"""Tabular Q-learning (Watkins and Dayan 1992), with planning updates as in Dyna-Q (Sutton 1990)."""

from typing import Any, cast

import numpy as np

from fastml.core.model_file import State
from fastml.models.rl.agent import Agent
from fastml.models.rl.name_index import NameIndex
from fastml.models.rl.q_function import QFunction
from fastml.models.rl.td_updates import TabularQParams
from fastml.models.rl.transition_log import TransitionLog
from fastml.models.rl.transition_table import check_table_fits
from fastml.runtime.arrays import Array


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
        larger.has_fallen = self.has_fallen
        larger.is_mask_known[:n_states] = self.is_mask_known
        if self.corrections is not None:
            larger.corrections = np.pad(self.corrections, [(0, len(states) - n_states), (0, len(actions) - n_actions)])
        larger.close_unseen(np.append(self.is_unseen, np.ones(len(actions) - n_actions, bool)))
        return larger

    def params(self) -> TabularQParams:
        corrections = None if self.corrections is None else self.corrections.ravel()
        return TabularQParams(self.q.ravel(), self.visits.ravel(), corrections, self.has_fallen)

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

    def corrected_q(self, indices: Array) -> Array:
        q = self.control_q(indices)
        return q if self.corrections is None else q + self.corrections[indices]

    def masked_q(self, index: Any, is_open: Array, *, corrected: bool) -> Array:
        q = self._constrain_to_batch(self._masked(index, is_open), index)
        return q + self.corrections[index] if corrected and self.corrections is not None else q

    def _masked(self, where: Any, is_open: Array | bool) -> Array:
        q = self.q[where]
        return np.where(is_open, np.where(q > -np.inf, q, self.initial_value), -np.inf)

    def _constrain_to_batch(self, q: Array, states: Any) -> Array:
        """`BatchConstrainedQ` in NumPy, so that prediction compiles no kernel."""
        if not self.batch_constrained:
            return q
        is_tried = self._is_visited(states) & (q > -np.inf)
        return np.where(is_tried | ~is_tried.any(axis=-1, keepdims=True), q, -np.inf)


class QLearning(Agent):
    """Tabular Q-learning with ε-greedy exploration: Q(s, a) ← Q(s, a) + η [r + γ max Q(s', ·) - Q(s, a)].

    Args:
        discount: The discount factor γ.
        epsilon: The probability of a random open action. A number; `(first, last, n_steps)` for linear decay; or
            "auto", which decays from 1 to 0.1 with the visit count.
        learning_rate: η, in the same forms. "auto" decays from 1 with the visit count of the (state, action) pair.
        planning_steps: Extra updates per step: in an MDP from uniformly random pairs, and in an environment by
            experience replay. None is 1 and 16 respectively if `epsilon` is "auto", and otherwise 0.
        initial_value: The initial Q-value. An optimistic one drives exploration.
        max_episode_steps: Truncate episodes at this length. None keeps the source's time limit.
        random_state: Seeds the agent and the source.

    Attributes:
        q_: Shape (states, actions): -inf for a closed action, and 0 throughout a terminal state.
        values_: The largest Q-value of each state.
        policy_: The index of each state's greedy action, or -1 in a terminal state.
        solution_: `values_` and `policy_` in an object that prints and plots.
        states_, actions_: Their names, in the order of those arrays.
        returns_: The undiscounted return of each episode that terminated or was truncated.
        n_steps_: The steps taken, and rows read, since `fit`.

    >>> from fastml import gridworld
    >>> QLearning(discount=0.5).fit(gridworld([[1, 0, 0, 8]]), n_steps=10_000).solution_
      [1]    4.000 →  8.000 →    [8]
    """

    _is_tabular = True

    def _new_q_function(self, states: Any, actions: NameIndex, env: Any) -> TabularQFunction:
        return TabularQFunction(states, actions, float(self.initial_value))

    def _q_function_for_log(self, fitted: Any, log: TransitionLog, states: Any, actions: Any) -> TabularQFunction:
        if fitted is None:
            return self._new_q_function(*log.name_indexes(states, actions), None)
        # Nothing can fail once the log is parsed, so update in place instead of copying the table per batch.
        fitted.clear_cache()
        states, actions = fitted.states.extended(log.state_names()), fitted.actions.extended(log.actions.distinct())
        return fitted.resized(states, actions)

    def _state(self) -> dict[str, Any]:
        q_function = cast(TabularQFunction, self._q_function)
        is_open = q_function.q > -np.inf
        saved = {"q": np.where(is_open, q_function.q, 0), "is_open": is_open, "visits": q_function.visits}
        return super()._state() | saved | {"initial_value": q_function.initial_value}

    def _restore_q_function(self, state: State, states: Any, actions: NameIndex) -> TabularQFunction:
        shape = len(states), len(actions)
        q = np.where(state.array("is_open", shape, bool), state.array("q", shape, np.float64), -np.inf)
        q_function = TabularQFunction(states, actions, state.value("initial_value", float))
        q_function.q = q
        return q_function
