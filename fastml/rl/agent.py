"""What both agents share: their parameters, their three sources of experience, and their answers."""

from collections.abc import Sequence
from typing import Any, Self, TypeAlias

import numpy as np

from fastml.core.errors import ConvergenceWarning, warn
from fastml.core.estimator import Estimator
from fastml.core.memory import Array
from fastml.core.model_file import State
from fastml.core.parameters import NONE, SEED, SHARE, Rule, Seed, draw_seed, parameter, whole
from fastml.rl import spaces
from fastml.rl.acting import Session, checked_mask
from fastml.rl.board import restored_board
from fastml.rl.logs import Log, positions_of
from fastml.rl.mdp import DISCOUNT, MDP, STEP_LIMIT
from fastml.rl.memories import Memory
from fastml.rl.names import Names, restored_names
from fastml.rl.plots import draw_returns
from fastml.rl.schedules import EXPLORATION, STEP_SIZE, Schedule, rules_of
from fastml.rl.simulation import OpenEpisode
from fastml.rl.solution import Solution
from fastml.rl.sweeps import Sweeper
from fastml.rl.transitions import LARGEST_REWARD
from fastml.rl.undiscounted import solve_undiscounted

_ENDLESS = 2**61
_LIVE_STEPS, _LIVE_REPLAYS = 500_000, 16
_SHORTEST_CUT, _CUT_PER_STATE = 1000, 10
_VALUE = Rule("a number", lambda x: isinstance(x, int | float | np.number) and abs(x) <= LARGEST_REWARD)
Count: TypeAlias = int | None


class Agent(Estimator):
    """Q-learning, whatever holds the values."""

    discount: float = parameter(DISCOUNT, SHARE, positional=True)
    epsilon: Schedule = parameter("auto", EXPLORATION)
    learning_rate: Schedule = parameter("auto", STEP_SIZE)
    planning_steps: Count = parameter(None, NONE | whole(0, 1000))
    initial_value: float = parameter(0.0, _VALUE)
    max_episode_steps: Count = parameter(None, STEP_LIMIT)
    random_state: Seed = parameter(0, SEED)

    def fit(self, source: Any, n_steps: Count = None, *, n_episodes: Count = None) -> Self:
        """Learn from nothing, in an `MDP` or a Gymnasium environment, or from a log as `partial_fit` does.

        It stops after `n_steps` or `n_episodes`, whichever comes first. With neither, it takes 500,000 steps in an
        environment, and in an MDP a number that suits its size, up to 200 million.
        """
        return self._learn(None, source, n_steps, n_episodes)

    def partial_fit(
        self, source: Any, n_steps: Count = None, *, n_episodes: Count = None, states: Any = None, actions: Any = None
    ) -> Self:
        """Go on learning, as in `fit`, or once from each logged row of (state, action, reward, next state, ended).

        With a first log, `states` and `actions` may list or count them all. Later calls ignore the two.
        """
        return self._learn(getattr(self, "_memory", None), source, n_steps, n_episodes, states, actions)

    def _learn(self, known: Memory | None, source: Any, n_steps: Count, n_episodes: Count, *names: Any) -> Self:
        self._check_params()
        for name, count in {"n_steps": n_steps, "n_episodes": n_episodes}.items():
            (NONE | whole(1, _ENDLESS)).check(name, count)
        seed, step, episode = (
            (draw_seed(self.random_state), 0, OpenEpisode())
            if known is None
            else (self._seed, self.n_steps_, self._episode)
        )

        def session_with(memory: Memory) -> Session:
            rules = rules_of(
                self.discount,
                self.epsilon,
                self.learning_rate,
                seed,
                len(memory.actions),
                is_tiled=memory.states is None,
            )
            return Session(memory, rules, step, episode)

        if isinstance(source, MDP):
            session = session_with(self._memory_for(known, source._states, source._actions, None))
            self._simulate(session, source, n_steps, n_episodes)
        elif spaces.is_environment(source):
            spaces.check_environment(source)
            session = session_with(
                self._memory_for(known, self._states_of(source), spaces.action_names(source), source)
            )
            self._act_in(session, source, n_steps, n_episodes)
        else:
            log = Log(source)
            if n_steps or n_episodes:
                raise ValueError("A log is read once, row by row, so it takes neither n_steps nor n_episodes.")
            session = session_with(self._memory_for_log(known, log, *names))
            choices = positions_of(log.actions, session.memory.actions)
            session.replay(log.visited(session.memory.states), choices, log.rewards, log.ended)

        session.memory.forget_summary()
        returns = [np.empty(0) if known is None else self.returns_, *session.returns]
        self._memory, self._seed, self._episode = session.memory, seed, session.episode
        self.n_steps_: int = session.step
        self.returns_: Array = np.concatenate(returns) if session.returns else returns[0]
        return self

    def _memory_for(self, known: Memory | None, states: Names | None, actions: Names, env: Any) -> Memory:
        if known is None:
            return self._new_memory(states, actions, env)
        for theirs, ours in (states, known.states), (actions, known.actions):
            if getattr(theirs, "values", None) != getattr(ours, "values", None):
                raise ValueError("These are not the states and actions that the agent has learnt about. Call fit.")
        return known.copy()

    def _simulate(self, session: Session, mdp: MDP, n_steps: Count, n_episodes: Count) -> None:
        if self.discount == 1:  # This raises an error if the values have no bound.
            solve_undiscounted(Sweeper(mdp._table, 1.0), mdp._states)
        session.memory.open_only(mdp.open_actions)
        session.memory.board = mdp._board
        if session.episode.state >= 0 and mdp.terminal[session.episode.state]:  # It was begun in another MDP.
            session.episode = OpenEpisode()
        n_pairs = len(
            mdp._table.pairs
        )  # Noise takes many visits to average out, but large problems cannot afford them.
        usual_steps = min(50_000 * n_pairs, max(10**7, 5000 * n_pairs), 2 * 10**8)
        n_planned = self.epsilon == "auto" if self.planning_steps is None else self.planning_steps
        limit = self.max_episode_steps or mdp.max_episode_steps or max(_SHORTEST_CUT, _CUT_PER_STATE * mdp.n_states)
        session.simulate(mdp._sampler(), *_budget(n_steps, n_episodes, usual_steps), int(n_planned), int(limit))

    def _act_in(self, session: Session, env: Any, n_steps: Count, n_episodes: Count) -> None:
        can_plan = session.memory.states is not None
        if self.planning_steps and not can_plan:
            raise ValueError("planning_steps needs states that can be listed, which this observation space lacks.")
        usual_planning = _LIVE_REPLAYS * (can_plan and self.epsilon == "auto")
        n_planned = usual_planning if self.planning_steps is None else int(self.planning_steps)
        budget, limit = _budget(n_steps, n_episodes, _LIVE_STEPS), int(self.max_episode_steps or _ENDLESS)
        if not session.act_in(env, *budget, n_planned, limit) and self.discount == 1:
            warn(ConvergenceWarning, "No episode ended, so with discount=1 the values may grow without bound.")

    def _states_of(self, env: Any) -> Names | None:
        raise NotImplementedError

    def _new_memory(self, states: Names | None, actions: Names, env: Any) -> Memory:
        raise NotImplementedError

    def _memory_for_log(self, known: Any, log: Log, states: Any = None, actions: Any = None) -> Memory:
        raise NotImplementedError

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
        states = self._learnt.states
        return self._learnt.q_of(observations if states is None else states.positions(observations))

    def predict(self, observations: Any) -> Array:
        """The name of the best action in each of some states: the first of equals, and the first if none is open."""
        return self._learnt.actions.at(self.q_values(observations).argmax(axis=1))

    def act(self, observation: Any, action_mask: Any = None) -> Any:
        """As `predict`, for one state. `action_mask` has a flag for each action, to close some."""
        [q], actions = self.q_values([observation]), self.actions_
        allowed = np.arange(len(q)) if action_mask is None else np.flatnonzero(checked_mask(action_mask, len(q)))
        return actions[allowed[q[allowed].argmax()]]

    def plot_returns(self, ax: Any = None, *, window: Count = None, **style: Any) -> Any:
        """Draw the learning curve on `ax` or a new figure, and return the axes.

        Each point is the mean return of the last `window` episodes, by default a fiftieth of all. `style`, such as
        `label`, goes to Matplotlib's `plot`.
        """
        self._check_fitted()
        (NONE | whole(1)).check("window", window)
        return draw_returns(self.returns_, ax, window, style)

    def _state(self) -> dict[str, Any]:
        memory = self._memory
        return {
            "states": None if memory.states is None else memory.states.saved(),
            "actions": memory.actions.saved(),
            "board": None if memory.board is None else vars(memory.board),
            "seed": self._seed,
            "n_steps": self.n_steps_,
            "episode": self._episode,
            "returns": self.returns_,
            "recent": memory.recent,
        }

    def _restore(self, state: State) -> None:
        states = None if state["states"] is None else restored_names("state", state["states"])
        actions = restored_names("action", state["actions"])
        memory, n_states = self._restored_memory(state, states, actions), len(states or ())
        if state["board"] is not None:
            memory.board = restored_board(State(state["board"]), n_states, len(actions))
        memory.recent = state.array("recent", (None, 4), np.float64)
        lows, highs = [0, 0, -LARGEST_REWARD, -1], [n_states - 1, len(actions) - 1, LARGEST_REWARD, n_states - 1]
        if not ((lows <= memory.recent) & (memory.recent <= highs)).all():
            raise ValueError("a recent step names no state or action")
        place, length, earned = state.value("episode", tuple)
        whole(-1, n_states - 1).check("the episode's state", place)
        for count in length, state["n_steps"]:
            whole(0, _ENDLESS).check("a number of steps", count)
        whole(0, 2**63 - 1).check("the seed", state["seed"])
        self._memory, self._seed, self._episode = memory, state["seed"], OpenEpisode(place, length, float(earned))
        self.n_steps_, self.returns_ = state["n_steps"], state.array("returns", (None,), np.float64)

    def _restored_memory(self, state: State, states: Names | None, actions: Names) -> Memory:
        raise NotImplementedError


def _budget(n_steps: Count, n_episodes: Count, usual_steps: int) -> tuple[int, int]:
    return int(n_steps or (_ENDLESS if n_episodes else usual_steps)), int(n_episodes or _ENDLESS)
