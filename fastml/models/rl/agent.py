"""The base class of both Q-learning agents: hyperparameters, training, prediction and the saved state."""

from collections.abc import Sequence
from typing import Any, Self, TypeAlias

import numpy as np

from fastml.core.errors import ConvergenceWarning, warn
from fastml.core.estimator import Estimator
from fastml.core.model_file import State
from fastml.core.parameters import FINITE, FRACTION, NONE, SEED, Rule, Seed, draw_seed, integer, parameter
from fastml.models.rl import gym_adapter
from fastml.models.rl.bellman import Sweeper
from fastml.models.rl.grid_layout import restore_grid
from fastml.models.rl.mdp import DEFAULT_DISCOUNT, MDP, STEP_LIMIT
from fastml.models.rl.name_index import NameIndex, restore_name_index
from fastml.models.rl.plots import draw_returns
from fastml.models.rl.policy_iteration import solve_undiscounted
from fastml.models.rl.q_function import QFunction
from fastml.models.rl.schedules import EPSILON_SCHEDULE, RATE_SCHEDULE, Schedule, make_config
from fastml.models.rl.simulation import EpisodeState
from fastml.models.rl.solution import Solution
from fastml.models.rl.training_loops import UNLIMITED, AgentProgress, TrainingRun, check_action_mask
from fastml.models.rl.transition_log import TransitionLog, column_indices
from fastml.models.rl.transition_table import MAX_REWARD
from fastml.runtime.arrays import Array

# Heuristic defaults, trading policy quality for time. benchmarks/compare/acting.py measures what they learn.
_DEFAULT_ENV_STEPS, _DEFAULT_REPLAYS = 500_000, 16
_MIN_TIME_LIMIT, _TIME_LIMIT_PER_STATE = 1000, 10  # Heuristic: time to cross an MDP that has no limit of its own.
_INITIAL_VALUE = Rule(f"a number of at most {MAX_REWARD} in size", lambda x: FINITE.allows(x) and abs(x) <= MAX_REWARD)
Count: TypeAlias = int | None


class Agent(Estimator):
    """Q-learning. Subclasses choose the `QFunction`."""

    discount: float = parameter(DEFAULT_DISCOUNT, FRACTION, positional=True)
    epsilon: Schedule = parameter("auto", EPSILON_SCHEDULE)
    learning_rate: Schedule = parameter("auto", RATE_SCHEDULE)
    planning_steps: Count = parameter(None, NONE | integer(0, 1000))
    initial_value: float = parameter(0.0, _INITIAL_VALUE)
    max_episode_steps: Count = parameter(None, STEP_LIMIT)
    random_state: Seed = parameter(0, SEED)

    _is_tabular = False  # Whether the states must be enumerable.

    def fit(self, source: Any, n_steps: Count = None, *, n_episodes: Count = None) -> Self:
        """Learn from scratch in an `MDP` or a Gymnasium environment, or from a log as in `partial_fit`.

        It stops after `n_steps` or `n_episodes`, whichever comes first. With neither, it takes 500,000 steps in an
        environment, and in an MDP a number that grows with its size, up to 200 million.
        """
        return self._learn(None, source, n_steps, n_episodes)

    def partial_fit(
        self, source: Any, n_steps: Count = None, *, n_episodes: Count = None, states: Any = None, actions: Any = None
    ) -> Self:
        """Continue learning as in `fit`, or update once per logged row of (state, action, reward, next state, ended).

        With the first log, `states` and `actions` may list or count them all. Later calls ignore both.
        """
        return self._learn(getattr(self, "_q_function", None), source, n_steps, n_episodes, states, actions)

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
        is_open = check_action_mask(action_mask, len(q_function.actions))
        return self.actions_[q_function.masked_greedy_action(index, is_open)]

    def plot_returns(self, ax: Any = None, *, window: int | None = None, **style: Any) -> Any:
        """Draw the learning curve on `ax` or a new figure, and return the axes.

        Each point is the mean return of the last `window` episodes, by default a fiftieth of all. `style`, such as
        `label`, goes to Matplotlib's `plot`.
        """
        self._check_fitted()
        (NONE | integer(1)).check("window", window)
        return draw_returns(self.returns_, ax, window, style)

    def _learn(
        self, fitted: Any, source: Any, n_steps: Count, n_episodes: Count, states: Any = None, actions: Any = None
    ) -> Self:
        self._check_params()
        for name, count in {"n_steps": n_steps, "n_episodes": n_episodes}.items():
            (NONE | integer(1)).check(name, count)
        progress = AgentProgress(draw_seed(self.random_state), 0, EpisodeState()) if fitted is None else self._progress
        if isinstance(source, MDP):
            run = self._start_run(self._q_function_for(fitted, source._states, source._actions, None), progress)
            self._learn_in_mdp(run, source, n_steps, n_episodes)
        elif gym_adapter.is_environment(source):
            gym_adapter.check_environment(source)
            spaces = gym_adapter.state_index(source, required=self._is_tabular), gym_adapter.action_index(source)
            run = self._start_run(self._q_function_for(fitted, *spaces, source), progress)
            self._learn_in_env(run, source, n_steps, n_episodes)
        else:
            log = TransitionLog(source)
            if n_steps or n_episodes:
                raise ValueError("A log is read once, row by row, so it takes neither n_steps nor n_episodes.")
            q_function = self._q_function_for_log(fitted, log, states, actions)
            q_function.batch_constrained = True
            run = self._start_run(q_function, progress)
            action_indices = column_indices(log.actions, q_function.actions)
            if fitted is None and actions is None:
                q_function.close_unseen(np.ones(len(q_function.actions), bool))
            q_function.mark_seen(action_indices)
            run.learn_batch(log.all_states(q_function.states), action_indices, log.rewards, log.terminated)

        earlier = np.empty(0) if fitted is None else self.returns_
        returns = np.concatenate([earlier, *run.returns]) if run.returns else earlier
        self._set_fitted(run.q_function, AgentProgress(progress.seed, run.step, run.episode), returns)
        return self

    def _start_run(self, q_function: QFunction, progress: AgentProgress) -> TrainingRun:
        config = make_config(self.discount, self.epsilon, self.learning_rate, progress.seed, q_function)
        if config.positive_discount < config.discount and q_function.corrections is None:
            q_function.corrections = np.zeros(q_function.visits.shape)
        q_function.ignores_corrections = False
        return TrainingRun(q_function, config, progress.step, progress.episode)

    def _q_function_for(self, fitted: QFunction | None, states: Any, actions: NameIndex, env: Any) -> QFunction:
        if fitted is None:
            return self._new_q_function(states, actions, env)
        for given, known in (states, fitted.states), (actions, fitted.actions):
            if getattr(given, "values", None) != getattr(known, "values", None):
                raise ValueError(
                    "These are not the states and actions that the agent has learnt about. Call fit to start again. "
                    "To continue from a log, declare them all with it: partial_fit(log, states=..., actions=...)."
                )
        q_function = fitted.copy()
        q_function.batch_constrained = False
        q_function.mark_seen(np.arange(len(actions)))
        return q_function

    def _learn_in_mdp(self, run: TrainingRun, mdp: MDP, n_steps: Count, n_episodes: Count) -> None:
        if self.discount == 1:  # Raises if the values are unbounded.
            solve_undiscounted(Sweeper(mdp._table, 1.0), mdp._states)
        run.q_function.set_open(np.s_[:], mdp.open_actions)
        run.q_function.grid, run.q_function.is_mask_known = mdp._grid, ~mdp.terminal
        if run.episode.state >= 0 and mdp.terminal[run.episode.state]:  # Left over from another MDP.
            run.episode = EpisodeState()
        n_planning = self.epsilon == "auto" if self.planning_steps is None else self.planning_steps
        default_limit = max(_MIN_TIME_LIMIT, _TIME_LIMIT_PER_STATE * mdp.n_states)
        limit = self.max_episode_steps or mdp.max_episode_steps or default_limit
        budget = _budget(n_steps, n_episodes, _default_mdp_steps(len(mdp._table.pairs)))
        run.simulate(mdp._sampler(), *budget, int(n_planning), int(limit))

    def _learn_in_env(self, run: TrainingRun, env: Any, n_steps: Count, n_episodes: Count) -> None:
        if run.q_function.grid is None and gym_adapter.has_grid(env):
            mdp = MDP.from_gymnasium(env.unwrapped)
            run.q_function.grid = mdp._grid
            run.q_function.mark_terminal(np.flatnonzero(mdp.terminal))
        can_plan = run.q_function.states is not None
        if self.planning_steps and not can_plan:
            raise ValueError("planning_steps needs states that can be listed, which this observation space lacks.")
        default_planning = _DEFAULT_REPLAYS * (can_plan and self.epsilon == "auto")
        n_planning = default_planning if self.planning_steps is None else int(self.planning_steps)
        budget, limit = _budget(n_steps, n_episodes, _DEFAULT_ENV_STEPS), int(self.max_episode_steps or UNLIMITED)
        if not run.run_episodes(env, *budget, n_planning, limit) and self.discount == 1:
            warn(ConvergenceWarning, "No episode ended, so with discount=1 the values may grow without bound.")

    def _set_fitted(self, q_function: QFunction, progress: AgentProgress, returns: Array) -> None:
        q_function.clear_cache()
        self._q_function, self._progress = q_function, progress
        self.n_steps_, self.returns_ = progress.step, returns

    @property
    def _fitted_q(self) -> QFunction:
        self._check_fitted()
        return self._q_function

    def _greedy_actions(self, observations: Any) -> Array:
        return self._fitted_q.greedy_actions(self._state_indices(observations))

    def _state_indices(self, observations: Any) -> Any:
        states = self._fitted_q.states
        if hasattr(observations, "columns"):  # A data frame iterates over its columns.
            rows = np.asarray(observations)
            is_scalar = states is not None and rows.shape[1] == 1 and not isinstance(states.values[0], tuple)
            observations = rows[:, 0] if is_scalar else rows
        return observations if states is None else states.indices_of(observations)

    def _state(self) -> dict[str, Any]:
        q_function = self._q_function
        return ({"has_fallen": bool(q_function.has_fallen[0])} if q_function.is_corrected else {}) | {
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
        shape = q_function.visits.shape
        q_function.visits = np.abs(state.array("visits", shape, np.float64))
        q_function.corrections = None if state.get("leaks") is None else state.array("leaks", shape, np.float64)
        if q_function.corrections is not None:
            q_function.ignores_corrections = "has_fallen" not in state
            q_function.has_fallen[0] = q_function.ignores_corrections or state.value("has_fallen", bool)
        q_function.is_mask_known = state.array("is_met", (n_states,), bool)
        q_function.masks_vary = state.value("masks_vary", bool)
        q_function.batch_constrained = "keeps_to_tried" in state and state.value("keeps_to_tried", bool)
        q_function.is_unseen = state.array("is_unseen", (len(actions),), bool)
        q_function.replay_buffer = state.array("recent", (None, 4), np.float64)
        lows, highs = [0, 0, -MAX_REWARD, -1], [n_states - 1, len(actions) - 1, MAX_REWARD, n_states - 1]
        if not ((lows <= q_function.replay_buffer) & (q_function.replay_buffer <= highs)).all():
            raise ValueError("the replay buffer holds an unknown state or action")
        current, length, total_reward = state.value("episode", tuple)
        integer(-1, n_states - 1).check("the episode's state", current)
        for count in length, state["n_steps"]:
            integer(0, UNLIMITED).check("a number of steps", count)
        integer(0, 2**63 - 1).check("the seed", state["seed"])
        progress = AgentProgress(state["seed"], state["n_steps"], EpisodeState(current, length, float(total_reward)))
        self._set_fitted(q_function, progress, state.array("returns", (None,), np.float64))

    def _restore_q_function(self, state: State, states: NameIndex | None, actions: NameIndex) -> QFunction:
        raise NotImplementedError

    def _new_q_function(self, states: NameIndex | None, actions: NameIndex, env: Any) -> QFunction:
        raise NotImplementedError

    def _q_function_for_log(self, fitted: Any, log: TransitionLog, states: Any, actions: Any) -> QFunction:
        raise NotImplementedError


def _budget(n_steps: Count, n_episodes: Count, default_steps: int) -> tuple[int, int]:
    n_steps = n_steps or (UNLIMITED if n_episodes else default_steps)
    return min(int(n_steps), UNLIMITED), int(n_episodes or UNLIMITED)


def _default_mdp_steps(n_pairs: int) -> int:
    """A heuristic: averaging out noise takes many visits per pair, but large problems can afford fewer."""
    return min(50_000 * n_pairs, max(10**7, 5000 * n_pairs), 2 * 10**8)
