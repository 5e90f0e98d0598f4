"""What an agent knows of the values of actions, and how it finds its observations in that."""

import copy
from typing import Any, Self

import numpy as np

from fastml.core.lazy import lazy
from fastml.core.memory import Array, read_only
from fastml.rl.grid_layout import Board
from fastml.rl.name_index import Names
from fastml.rl.solution import Solution, with_terminal_zeros
from fastml.rl.td_updates import QCells
from fastml.rl.transition_table import check_table_fits


class Memory:
    """An agent's knowledge. `states` is None if they are points, or too many to list.

    Observations are looked up as the `features` and the state positions that the kernels of `updates` take.
    """

    board: Board | None = None
    recent: Array = np.empty((0, 4))  # The latest live steps, as rows of (state, action, reward, next state or -1).
    masks_vary = False  # Whether one state has offered different actions at different times.
    keeps_to_tried = False  # Whether the latest source was a log, in which an untried pair cannot be tried out.
    leaks: Array | None = None

    def __init__(self, states: Names | None, actions: Names) -> None:
        self.states, self.actions = states, actions
        self.is_met = np.zeros(len(states or ()), bool)  # Whether a source has said what the state offers.
        self.is_unseen = np.zeros(len(actions), bool)  # Actions that are no more than gaps in a log's numbers.

    def cells(self) -> Any:
        """The arrays that kernels learn into. A lookup may replace them."""
        raise NotImplementedError

    def look_up(self, observation: Any, is_open: Array | None) -> tuple[Any, int]:
        """One observation, to learn from. `is_open` says which actions it offers now, if the environment does.

        The memory itself keeps an action open once a state has offered it.
        """
        if self.states is None:
            return self._look_up_one(observation, is_open, learns=True)
        state = self.states.position(observation)
        if not self.is_met[state]:
            self.is_met[state] = True
            self.set_open(state, True if is_open is None else is_open | self._is_learnt(state))
        elif is_open is not None and np.count_nonzero(is_open != (was_open := self._open_in(state))):
            self.masks_vary = True
            self.set_open(state, is_open | was_open)
        return self._look_up_one(state, is_open, learns=True)

    def _look_up_one(self, position: Any, is_open: Array | None, *, learns: bool) -> tuple[Any, int]:
        raise NotImplementedError

    def look_up_positions(self, positions: Any, *, learns: bool) -> tuple[Any, Array]:
        """Some states, given by position, or as observations if `states` is None."""
        raise NotImplementedError

    def set_open(self, where: Any, is_open: Array | bool) -> None:
        """Open or close the pairs at an index into states by actions."""
        raise NotImplementedError

    def _open_in(self, state: int) -> Array:
        raise NotImplementedError

    def _is_learnt(self, states: Any) -> Array | bool:
        """The pairs whose values would be lost if they were closed."""
        return False

    def note_endings(self, states: Any) -> None:
        """States in which episodes end count as terminal, unless the agent also acts in them."""
        states = np.compress(~self.is_met[states], states)
        self.set_open(states, self._is_learnt(states))

    def close_unseen(self, is_unseen: Array) -> None:
        self.is_unseen = is_unseen
        self.set_open(np.s_[:, is_unseen], False)

    def note_seen(self, choices: Any) -> None:
        """Open, in every state, those of some actions that were unseen."""
        if len(fresh := np.unique(np.compress(self.is_unseen[choices], choices))):
            self.is_unseen[fresh] = False
            self.set_open(np.s_[:, fresh], True)

    def q_of(self, positions: Any) -> Array:
        """A new array of some states, given as for `look_up_positions`, by actions. Closed actions have -inf."""
        raise NotImplementedError

    def track_leaks(self) -> None:
        """From now on, learn what a lower discount for gains costs."""
        raise NotImplementedError

    def true_q_of(self, positions: Any) -> Array:
        """`q_of`, which steers, with the leaks made good."""
        raise NotImplementedError

    def q_among(self, position: Any, is_open: Array) -> Array:
        """The Q of one state if just these actions were open."""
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
        every = np.arange(len(self.states))
        choices, q = self.q_of(every).argmax(axis=1), self.true_q_of(every)
        policy = np.where(np.isneginf(q).all(axis=1), -1, choices)
        values = with_terminal_zeros(q).max(axis=1)
        return read_only(q), Solution(read_only(values), read_only(policy), self.states, self.actions, self.board)


class TableMemory(Memory):
    """One Q for each state and action."""

    states: Names

    def __init__(self, states: Names, actions: Names, initial_value: float) -> None:
        check_table_fits(len(states), len(actions), 48)  # With its visits, a working copy, and a sampler's index.
        super().__init__(states, actions)
        self.initial_value = initial_value
        self.q = np.full((len(states), len(actions)), initial_value)
        self.visits = np.zeros(self.q.shape)

    def grown(self, states: Names, actions: Names) -> "TableMemory":
        """This very table, or a larger one if there are more names."""
        if states is self.states and actions is self.actions:
            return self
        larger, (n_states, n_actions) = TableMemory(states, actions, self.initial_value), self.q.shape
        larger.q[:n_states, :n_actions], larger.visits[:n_states, :n_actions] = self.q, self.visits
        larger.recent, larger.masks_vary, larger.is_met[:n_states] = self.recent, self.masks_vary, self.is_met
        if self.leaks is not None:
            larger.leaks = np.pad(self.leaks, [(0, len(states) - n_states), (0, len(actions) - n_actions)])
        larger.close_unseen(np.append(self.is_unseen, np.ones(len(actions) - n_actions, bool)))
        return larger

    def cells(self) -> QCells:
        return QCells(self.q.ravel(), self.visits.ravel(), None if self.leaks is None else self.leaks.ravel())

    def _look_up_one(self, position: int, is_open: Array | None, *, learns: bool) -> tuple[Array | None, int]:
        return is_open, position

    def look_up_positions(self, positions: Array, *, learns: bool) -> tuple[None, Array]:
        return None, positions

    def set_open(self, where: Any, is_open: Array | bool) -> None:
        self.q[where] = self._opened(where, is_open)

    def _open_in(self, state: int) -> Array:
        return self.q[state] > -np.inf

    def _is_learnt(self, states: Any) -> Array:
        return self.visits[states] > 0

    def q_of(self, positions: Array) -> Array:
        return self._as_tried(self.q[positions], positions)

    def track_leaks(self) -> None:
        self.leaks = np.zeros(self.q.shape) if self.leaks is None else self.leaks

    def true_q_of(self, positions: Array) -> Array:
        return self.q_of(positions) if self.leaks is None else self.q_of(positions) + self.leaks[positions]

    def q_among(self, position: Any, is_open: Array) -> Array:
        return self._as_tried(self._opened(position, is_open), position)

    def _opened(self, where: Any, is_open: Array | bool) -> Array:
        q = self.q[where]
        return np.where(is_open, np.where(q > -np.inf, q, self.initial_value), -np.inf)

    def _as_tried(self, q: Array, states: Any) -> Array:
        """What `TriedPairs` shows, without a kernel to compile."""
        if not self.keeps_to_tried:
            return q
        is_tried = self._is_learnt(states) & (q > -np.inf)
        return np.where(is_tried | ~is_tried.any(axis=-1, keepdims=True), q, -np.inf)
