"""What an agent knows of the values of actions, and how it finds its observations in that."""

import copy
from typing import Any, Self

import numpy as np

from fastml.core.lazy import lazy
from fastml.core.memory import Array, read_only
from fastml.rl.board import Board
from fastml.rl.names import Names
from fastml.rl.solution import Solution, with_terminal_zeros
from fastml.rl.transitions import check_table_fits
from fastml.rl.updates import QCells


class Memory:
    """An agent's knowledge. `states` is None if they are points, or too many to list.

    Observations are looked up as the `features` and the state positions that the kernels of `updates` take.
    """

    states: Names | None
    actions: Names
    board: Board | None = None
    recent: Array = np.empty((0, 4))  # The latest live steps, as rows of (state, action, reward, next state or -1).

    def cells(self) -> Any:
        """The arrays that kernels learn into. A lookup may replace them."""
        raise NotImplementedError

    def look_up(self, observation: Any, is_open: Array | None) -> tuple[Any, int]:
        """One observation, to learn from. `is_open` says which actions it offers, if the environment does."""
        raise NotImplementedError

    def look_up_positions(self, positions: Any, *, learns: bool) -> tuple[Any, Array]:
        """Some states, given by position, or as observations if `states` is None."""
        raise NotImplementedError

    def open_only(self, is_open: Array) -> None:
        """Take note of which actions each state offers."""
        raise NotImplementedError

    def open_too(self, states: Array, choices: Array) -> None:
        """Take note that some actions were taken, and so are open."""
        raise NotImplementedError

    def q_of(self, positions: Any) -> Array:
        """A new array of some states, given as for `look_up_positions`, by actions. Closed actions have -inf."""
        raise NotImplementedError

    def check_bounded(self, horizon: float) -> None:
        """Raise an error if the values are far beyond what `horizon` steps could earn."""

    def copy(self) -> Self:
        """One that can learn without changing this one."""
        twin = copy.copy(self)
        twin.forget_summary()
        vars(twin).update({name: item.copy() for name, item in vars(twin).items() if isinstance(item, np.ndarray)})
        return twin

    def forget_summary(self) -> None:
        vars(self).pop("summary", None)

    @lazy
    def summary(self) -> tuple[Array, Solution]:
        """Q, and what follows from it."""
        if self.states is None:
            raise AttributeError("This agent's states cannot be listed. Ask q_values or predict about some of them.")
        q = self.q_of(np.arange(len(self.states)))
        policy = np.where(np.isneginf(q).all(axis=1), -1, q.argmax(axis=1))
        values = with_terminal_zeros(q).max(axis=1)
        return read_only(q), Solution(read_only(values), read_only(policy), self.states, self.actions, self.board)


class TableMemory(Memory):
    """One Q for each state and action."""

    states: Names

    def __init__(self, states: Names, actions: Names, initial_value: float) -> None:
        check_table_fits(len(states), len(actions), 48)  # With its visits, a working copy, and a sampler's index.
        self.states, self.actions, self.initial_value = states, actions, initial_value
        self.q = np.full((len(states), len(actions)), initial_value)
        self.visits = np.zeros(self.q.shape)

    def grown(self, states: Names, actions: Names) -> "TableMemory":
        """This very table, or a larger one if there are more names."""
        if states is self.states and actions is self.actions:
            return self
        larger, (n_states, n_actions) = TableMemory(states, actions, self.initial_value), self.q.shape
        larger.q[:n_states, :n_actions], larger.visits[:n_states, :n_actions] = self.q, self.visits
        larger.recent = self.recent
        return larger

    def cells(self) -> QCells:
        return QCells(self.q.ravel(), self.visits.ravel())

    def look_up(self, observation: Any, is_open: Array | None) -> tuple[None, int]:
        state = self.states.position(observation)
        if is_open is not None:
            self.open_only(is_open, state)
        return None, state

    def look_up_positions(self, positions: Array, *, learns: bool) -> tuple[None, Array]:
        return None, positions

    def open_only(self, is_open: Array, states: int | slice = slice(None)) -> None:
        q = self.q[states]
        if (is_changed := is_open == (q == -np.inf)).any():
            q[is_changed] = np.where(is_open[is_changed], self.initial_value, -np.inf)

    def open_too(self, states: Array, choices: Array) -> None:
        was_closed = self.q[states, choices] == -np.inf
        self.q[states[was_closed], choices[was_closed]] = self.initial_value

    def q_of(self, positions: Array) -> Array:
        return self.q[positions]
