"""What both agents share: their parameters, and their three sources of experience."""

from typing import Any, Self, TypeAlias

import numpy as np

from fastml.core.errors import ConvergenceWarning, warn
from fastml.core.parameters import FINITE, NONE, SEED, SHARE, Rule, Seed, draw_seed, parameter, whole
from fastml.rl import gym_adapter as spaces
from fastml.rl.answers import Experienced
from fastml.rl.mdp import DISCOUNT, MDP, STEP_LIMIT
from fastml.rl.modified_policy_iteration import Sweeper
from fastml.rl.name_index import Names
from fastml.rl.q_function import Memory
from fastml.rl.schedules import EXPLORATION, STEP_SIZE, Schedule, rules_of
from fastml.rl.simulation import OpenEpisode
from fastml.rl.training_loops import ENDLESS, AgentBookmark, Session
from fastml.rl.transition_log import Log, positions_of
from fastml.rl.transition_table import LARGEST_REWARD
from fastml.rl.undiscounted import solve_undiscounted

_LIVE_STEPS, _LIVE_REPLAYS = 500_000, 16
_SHORTEST_CUT, _CUT_PER_STATE = 1000, 10
_VALUE = Rule(f"a number of at most {LARGEST_REWARD} in size", lambda x: FINITE.allows(x) and abs(x) <= LARGEST_REWARD)
Count: TypeAlias = int | None


class Agent(Experienced):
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

    def _learn(
        self,
        known: Memory | None,
        source: Any,
        n_steps: Count,
        n_episodes: Count,
        states: Any = None,
        actions: Any = None,
    ) -> Self:
        self._check_params()
        for name, count in {"n_steps": n_steps, "n_episodes": n_episodes}.items():
            (NONE | whole(1)).check(name, count)
        bookmark = AgentBookmark(draw_seed(self.random_state), 0, OpenEpisode()) if known is None else self._bookmark
        if isinstance(source, MDP):
            session = self._session(self._memory_for(known, source._states, source._actions, None), bookmark)
            self._simulate(session, source, n_steps, n_episodes)
        elif spaces.is_environment(source):
            spaces.check_environment(source)
            memory = self._memory_for(known, self._states_of(source), spaces.action_names(source), source)
            self._act_in(session := self._session(memory, bookmark), source, n_steps, n_episodes)
        else:
            log = Log(source)
            if n_steps or n_episodes:
                raise ValueError("A log is read once, row by row, so it takes neither n_steps nor n_episodes.")
            memory = self._memory_for_log(known, log, states, actions)
            memory.keeps_to_tried = True
            session = self._session(memory, bookmark)
            choices = positions_of(log.actions, memory.actions)
            if known is None and actions is None:
                memory.close_unseen(np.ones(len(memory.actions), bool))
            memory.note_seen(choices)
            session.replay(log.visited(memory.states), choices, log.rewards, log.ended)

        earlier = np.empty(0) if known is None else self.returns_
        returns = np.concatenate([earlier, *session.returns]) if session.returns else earlier
        self._keep(session.memory, AgentBookmark(bookmark.seed, session.step, session.episode), returns)
        return self

    def _session(self, memory: Memory, bookmark: AgentBookmark) -> Session:
        rules = rules_of(self.discount, self.epsilon, self.learning_rate, bookmark.seed, memory)
        if rules.gain_discount < rules.discount:
            memory.track_leaks()
        return Session(memory, rules, bookmark.step, bookmark.episode)

    def _memory_for(self, known: Memory | None, states: Names | None, actions: Names, env: Any) -> Memory:
        if known is None:
            return self._new_memory(states, actions, env)
        for theirs, ours in (states, known.states), (actions, known.actions):
            if getattr(theirs, "values", None) != getattr(ours, "values", None):
                raise ValueError(
                    "These are not the states and actions that the agent has learnt about. Call fit to start again. "
                    "To go on from a log, declare them all with it: partial_fit(log, states=..., actions=...)."
                )
        memory = known.copy()
        memory.keeps_to_tried = False
        memory.note_seen(np.arange(len(actions)))
        return memory

    def _simulate(self, session: Session, mdp: MDP, n_steps: Count, n_episodes: Count) -> None:
        if self.discount == 1:  # This raises an error if the values have no bound.
            solve_undiscounted(Sweeper(mdp._table, 1.0), mdp._states)
        session.memory.set_open(np.s_[:], mdp.open_actions)
        session.memory.board, session.memory.is_met = mdp._board, ~mdp.terminal
        if session.episode.state >= 0 and mdp.terminal[session.episode.state]:  # It was begun in another MDP.
            session.episode = OpenEpisode()
        n_planned = self.epsilon == "auto" if self.planning_steps is None else self.planning_steps
        limit = self.max_episode_steps or mdp.max_episode_steps or max(_SHORTEST_CUT, _CUT_PER_STATE * mdp.n_states)
        budget = _budget(n_steps, n_episodes, _usual_steps(len(mdp._table.pairs)))
        session.simulate(mdp._sampler(), *budget, int(n_planned), int(limit))

    def _act_in(self, session: Session, env: Any, n_steps: Count, n_episodes: Count) -> None:
        if session.memory.board is None and spaces.has_board(env):
            mdp = MDP.from_gymnasium(env.unwrapped)
            session.memory.board = mdp._board
            session.memory.note_endings(np.flatnonzero(mdp.terminal))
        can_plan = session.memory.states is not None
        if self.planning_steps and not can_plan:
            raise ValueError("planning_steps needs states that can be listed, which this observation space lacks.")
        usual_planning = _LIVE_REPLAYS * (can_plan and self.epsilon == "auto")
        n_planned = usual_planning if self.planning_steps is None else int(self.planning_steps)
        budget, limit = _budget(n_steps, n_episodes, _LIVE_STEPS), int(self.max_episode_steps or ENDLESS)
        if not session.act_in(env, *budget, n_planned, limit) and self.discount == 1:
            warn(ConvergenceWarning, "No episode ended, so with discount=1 the values may grow without bound.")

    def _states_of(self, env: Any) -> Names | None:
        raise NotImplementedError

    def _new_memory(self, states: Names | None, actions: Names, env: Any) -> Memory:
        raise NotImplementedError

    def _memory_for_log(self, known: Any, log: Log, states: Any = None, actions: Any = None) -> Memory:
        raise NotImplementedError


def _budget(n_steps: Count, n_episodes: Count, usual_steps: int) -> tuple[int, int]:
    n_steps = n_steps or (ENDLESS if n_episodes else usual_steps)
    return min(int(n_steps), ENDLESS), int(n_episodes or ENDLESS)


def _usual_steps(n_pairs: int) -> int:
    """Noise takes many visits to average out, but large problems cannot afford as many as small ones."""
    return min(50_000 * n_pairs, max(10**7, 5000 * n_pairs), 2 * 10**8)
