"""What an agent that has learnt can answer, and how it is saved."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastml.core.estimator import Estimator
from fastml.core.memory import Array
from fastml.core.model_file import State
from fastml.core.parameters import NONE, whole
from fastml.rl.grid_layout import restore_grid
from fastml.rl.name_index import NameIndex, restore_name_index
from fastml.rl.plots import draw_returns
from fastml.rl.q_function import QFunction
from fastml.rl.simulation import EpisodeState
from fastml.rl.solution import Solution
from fastml.rl.training_loops import UNLIMITED, AgentProgress, check_action_mask
from fastml.rl.transition_table import MAX_REWARD


class Experienced(Estimator):
    """An estimator that holds a `QFunction`."""

    def _set_fitted(self, q_function: QFunction, progress: AgentProgress, returns: Array) -> None:
        q_function.clear_cache()
        self._q_function, self._progress = q_function, progress
        self.n_steps_, self.returns_ = progress.step, returns

    @property
    def _fitted_q(self) -> QFunction:
        self._check_fitted()
        return self._q_function

    @property
    def states_(self) -> Sequence[Any] | None:
        return getattr(self._fitted_q.states, "values", None)

    @property
    def actions_(self) -> Sequence[Any]:
        return self._fitted_q.actions.values

    @property
    def q_(self) -> Array:
        return self._fitted_q.summary[0]

    @property
    def solution_(self) -> Solution:
        return self._fitted_q.summary[1]

    @property
    def values_(self) -> Array:
        return self.solution_.values

    @property
    def policy_(self) -> Array:
        return self.solution_.policy

    def q_values(self, observations: Any) -> Array:
        """Q-values of shape (observations, actions), for states given by name. A closed action has -inf."""
        return self._fitted_q.corrected_q(self._state_indices(observations))

    def predict(self, observations: Any) -> Array:
        """The name of the greedy action in each state. Ties, and states with no open action, give the first."""
        return self._fitted_q.actions.names_at(self._greedy_actions(observations))

    def act(self, observation: Any, action_mask: Any = None) -> Any:
        """As `predict`, for one state. `action_mask` flags the actions that are open now."""
        q_function = self._fitted_q
        if action_mask is None:
            return self.actions_[int(self._greedy_actions([observation])[0])]
        index = observation if q_function.states is None else q_function.states.index_of(observation)
        return self.actions_[
            int(q_function.masked_q(index, check_action_mask(action_mask, len(q_function.actions))).argmax())
        ]

    def plot_returns(self, ax: Any = None, *, window: int | None = None, **style: Any) -> Any:
        """Draw the learning curve on `ax` or a new figure, and return the axes.

        Each point is the mean return of the last `window` episodes, by default a fiftieth of all. `style`, such as
        `label`, goes to Matplotlib's `plot`.
        """
        self._check_fitted()
        (NONE | whole(1)).check("window", window)
        return draw_returns(self.returns_, ax, window, style)

    def _greedy_actions(self, observations: Any) -> Array:
        return self._fitted_q.control_q(self._state_indices(observations)).argmax(axis=1)

    def _state_indices(self, observations: Any) -> Any:
        states = self._fitted_q.states
        if hasattr(observations, "columns"):  # A data frame iterates over its columns.
            rows = np.asarray(observations)
            is_scalar = states is not None and rows.shape[1] == 1 and not isinstance(states.values[0], tuple)
            observations = rows[:, 0] if is_scalar else rows
        return observations if states is None else states.indices_of(observations)

    def _state(self) -> dict[str, Any]:
        q_function = self._q_function
        return {
            "states": None if q_function.states is None else q_function.states.serialize(),
            "actions": q_function.actions.serialize(),
            "board": None if q_function.grid is None else q_function.grid.serialize(),
            "seed": self._progress.seed,
            "n_steps": self._progress.step,
            "episode": self._progress.episode,
            "returns": self.returns_,
            "recent": q_function.replay_buffer,
            "is_met": q_function.is_mask_known,
            "is_unseen": q_function.is_unseen,
            "masks_vary": q_function.masks_vary,
            "keeps_to_tried": q_function.batch_constrained,
            "leaks": q_function.corrections,
        }

    def _restore(self, state: State) -> None:
        states = None if state["states"] is None else restore_name_index("state", state["states"])
        actions = restore_name_index("action", state["actions"])
        q_function, n_states = self._restore_q_function(state, states, actions), len(states or ())
        if state["board"] is not None:
            q_function.grid = restore_grid(State(state["board"]), n_states, len(actions))
        q_function.is_mask_known, q_function.masks_vary = (
            state.array("is_met", (n_states,), bool),
            state.value("masks_vary", bool),
        )
        q_function.batch_constrained = "keeps_to_tried" in state and state.value("keeps_to_tried", bool)
        q_function.is_unseen = state.array("is_unseen", (len(actions),), bool)
        q_function.replay_buffer = state.array("recent", (None, 4), np.float64)
        lows, highs = [0, 0, -MAX_REWARD, -1], [n_states - 1, len(actions) - 1, MAX_REWARD, n_states - 1]
        if not ((lows <= q_function.replay_buffer) & (q_function.replay_buffer <= highs)).all():
            raise ValueError("the replay buffer holds an unknown state or action")
        episode_state, length, total_reward = state.value("episode", tuple)
        whole(-1, n_states - 1).check("the episode's state", episode_state)
        for count in length, state["n_steps"]:
            whole(0, UNLIMITED).check("a number of steps", count)
        whole(0, 2**63 - 1).check("the seed", state["seed"])
        progress = AgentProgress(
            state["seed"], state["n_steps"], EpisodeState(episode_state, length, float(total_reward))
        )
        self._set_fitted(q_function, progress, state.array("returns", (None,), np.float64))

    def _restore_q_function(self, state: State, states: NameIndex | None, actions: NameIndex) -> QFunction:
        raise NotImplementedError
