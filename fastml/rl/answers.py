"""What an agent that has learnt can answer, and how it is saved."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastml.core.estimator import Estimator
from fastml.core.memory import Array
from fastml.core.model_file import State
from fastml.core.parameters import NONE, whole
from fastml.rl.grid_layout import restored_board
from fastml.rl.name_index import Names, restored_names
from fastml.rl.plots import draw_returns
from fastml.rl.q_function import Memory
from fastml.rl.simulation import OpenEpisode
from fastml.rl.solution import Solution
from fastml.rl.training_loops import ENDLESS, AgentBookmark, checked_mask
from fastml.rl.transition_table import LARGEST_REWARD


class Experienced(Estimator):
    """An estimator that holds a `Memory`."""

    def _keep(self, memory: Memory, bookmark: AgentBookmark, returns: Array) -> None:
        memory.forget_summary()
        self._memory, self._bookmark = memory, bookmark
        self.n_steps_, self.returns_ = bookmark.step, returns

    @property
    def _learnt(self) -> Memory:
        self._check_fitted()
        return self._memory

    @property
    def states_(self) -> Sequence[Any] | None:
        return getattr(self._learnt.states, "values", None)

    @property
    def actions_(self) -> Sequence[Any]:
        return self._learnt.actions.values

    @property
    def q_(self) -> Array:
        return self._learnt.summary[0]

    @property
    def solution_(self) -> Solution:
        return self._learnt.summary[1]

    @property
    def values_(self) -> Array:
        return self.solution_.values

    @property
    def policy_(self) -> Array:
        return self.solution_.policy

    def q_values(self, observations: Any) -> Array:
        """Q for some states, given by name, by actions. That of a closed action is -inf."""
        return self._learnt.true_q_of(self._positions(observations))

    def predict(self, observations: Any) -> Array:
        """The name of the best action in each of some states: the first of equals, and the first if none is open."""
        return self._learnt.actions.at(self._choices(observations))

    def act(self, observation: Any, action_mask: Any = None) -> Any:
        """As `predict`, for one state. `action_mask` has a flag for each action, to say which are open now."""
        memory = self._learnt
        if action_mask is None:
            return self.actions_[int(self._choices([observation])[0])]
        position = observation if memory.states is None else memory.states.position(observation)
        return self.actions_[int(memory.q_among(position, checked_mask(action_mask, len(memory.actions))).argmax())]

    def plot_returns(self, ax: Any = None, *, window: int | None = None, **style: Any) -> Any:
        """Draw the learning curve on `ax` or a new figure, and return the axes.

        Each point is the mean return of the last `window` episodes, by default a fiftieth of all. `style`, such as
        `label`, goes to Matplotlib's `plot`.
        """
        self._check_fitted()
        (NONE | whole(1)).check("window", window)
        return draw_returns(self.returns_, ax, window, style)

    def _choices(self, observations: Any) -> Array:
        return self._learnt.q_of(self._positions(observations)).argmax(axis=1)

    def _positions(self, observations: Any) -> Any:
        states = self._learnt.states
        if hasattr(observations, "columns"):  # A data frame iterates over its columns.
            rows = np.asarray(observations)
            is_plain = states is not None and rows.shape[1] == 1 and not isinstance(states.values[0], tuple)
            observations = rows[:, 0] if is_plain else rows
        return observations if states is None else states.positions(observations)

    def _state(self) -> dict[str, Any]:
        memory = self._memory
        return {
            "states": None if memory.states is None else memory.states.saved(),
            "actions": memory.actions.saved(),
            "board": None if memory.board is None else memory.board.saved(),
            "seed": self._bookmark.seed,
            "n_steps": self._bookmark.step,
            "episode": self._bookmark.episode,
            "returns": self.returns_,
            "recent": memory.recent,
            "is_met": memory.is_met,
            "is_unseen": memory.is_unseen,
            "masks_vary": memory.masks_vary,
            "keeps_to_tried": memory.keeps_to_tried,
            "leaks": memory.leaks,
        }

    def _restore(self, state: State) -> None:
        states = None if state["states"] is None else restored_names("state", state["states"])
        actions = restored_names("action", state["actions"])
        memory, n_states = self._restored_memory(state, states, actions), len(states or ())
        if state["board"] is not None:
            memory.board = restored_board(State(state["board"]), n_states, len(actions))
        memory.is_met, memory.masks_vary = state.array("is_met", (n_states,), bool), state.value("masks_vary", bool)
        memory.keeps_to_tried = "keeps_to_tried" in state and state.value("keeps_to_tried", bool)
        memory.is_unseen = state.array("is_unseen", (len(actions),), bool)
        memory.recent = state.array("recent", (None, 4), np.float64)
        lows, highs = [0, 0, -LARGEST_REWARD, -1], [n_states - 1, len(actions) - 1, LARGEST_REWARD, n_states - 1]
        if not ((lows <= memory.recent) & (memory.recent <= highs)).all():
            raise ValueError("a recent step names no state or action")
        place, length, earned = state.value("episode", tuple)
        whole(-1, n_states - 1).check("the episode's state", place)
        for count in length, state["n_steps"]:
            whole(0, ENDLESS).check("a number of steps", count)
        whole(0, 2**63 - 1).check("the seed", state["seed"])
        bookmark = AgentBookmark(state["seed"], state["n_steps"], OpenEpisode(place, length, float(earned)))
        self._keep(memory, bookmark, state.array("returns", (None,), np.float64))

    def _restored_memory(self, state: State, states: Names | None, actions: Names) -> Memory:
        raise NotImplementedError
