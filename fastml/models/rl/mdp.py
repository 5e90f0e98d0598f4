"""A finite Markov decision process (Puterman 1994) and its constructors."""

import copy
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from fastml.core.errors import counted
from fastml.core.parameters import FRACTION, NONE, integer
from fastml.models.rl import gym_adapter
from fastml.models.rl.grid_layout import GridLayout
from fastml.models.rl.mdp_inputs import array_outcomes, policy_pairs, reachable_outcomes, start_distribution
from fastml.models.rl.name_index import NameIndex
from fastml.models.rl.policy_iteration import MarkovRewardProcess
from fastml.models.rl.simulation import MdpSampler, make_sampler
from fastml.models.rl.transition_log import empirical_outcomes
from fastml.models.rl.transition_table import MdpOutcomes, build_table
from fastml.runtime.arrays import Array, read_only

DEFAULT_DISCOUNT = 0.99  # A common choice in the field: an effective horizon of 100 steps.
STEP_LIMIT = NONE | integer(1, 2**62)


class MDP:
    """A finite Markov decision process. It copies its input.

    Args:
        transitions: The probabilities T(s, a, s'), as an array of shape (states, actions, states), a sparse matrix
            whose row `s * n_actions + a` holds them, or a list of one 2-D array or sparse matrix for each action.
        rewards: R(s, a), of shape (states, actions); R(s), for any action in s; or R(s, a, s'), as `transitions`.
        terminal: The terminal states, as a list or a boolean mask. Their value is 0, so their R(s) must be 0.
        open_actions: A (states, actions) mask of the open, or available, actions. By default all are open. A state
            with none is terminal.
        start: The initial distribution: a state, a dict from states to probabilities, or one probability per state.
            By default it is uniform over the non-terminal states.
        states: Names for the states. By default they are numbered from 0.
        actions: The same for actions.
        max_episode_steps: A time limit for agents and environments. It truncates episodes, but changes no value.

    >>> mdp = MDP([[[0.5, 0.5], [0, 1]], [[0, 1], [0, 1]]], [[4, 6], [0, 0]], terminal=[1])
    >>> mdp.evaluate([0, -1], discount=1)
    array([8., 0.])
    """

    def __init__(
        self,
        transitions: Any,
        rewards: Any,
        *,
        terminal: Any = None,
        open_actions: Any = None,
        start: Any = None,
        states: Iterable[Hashable] | None = None,
        actions: Iterable[Hashable] | None = None,
        max_episode_steps: int | None = None,
    ) -> None:
        parts = array_outcomes(transitions, rewards, terminal, open_actions, states, actions)
        self._build(*parts, start, max_episode_steps)

    def _build(
        self, outcomes: MdpOutcomes, states: NameIndex, actions: NameIndex, start: Any, limit: Any, grid: Any = None
    ) -> Self:
        STEP_LIMIT.check("max_episode_steps", limit)
        self._states, self._actions = states, actions
        self._grid: GridLayout | None = grid
        self._table, self._next_states, self._rewards = build_table(outcomes, states, actions)
        self._start = start_distribution(start, states, self.terminal)
        self.max_episode_steps: int | None = limit
        return self

    @classmethod
    def _from_outcomes(cls, *parts: Any) -> Self:
        return cls.__new__(cls)._build(*parts)

    @classmethod
    def from_gymnasium(cls, env: Any) -> Self:
        """The table `P` of an environment such as FrozenLake, Taxi or CliffWalking, with its start and time limit."""
        gym_adapter.check_environment(env)
        limit, env = gym_adapter.time_limit(env), env.unwrapped
        if isinstance(mdp := getattr(env, "mdp", None), cls):  # It came from `to_gymnasium`.
            clone = copy.copy(mdp)
            clone.max_episode_steps = min(filter(None, [limit, mdp.max_episode_steps]), default=None)
            return clone
        states, actions = gym_adapter.state_index(env, required=True), gym_adapter.action_index(env)
        outcomes = gym_adapter.table_outcomes(env, states, actions)
        start, grid = gym_adapter.initial_distribution(env, states), gym_adapter.grid_of(env, outcomes)
        return cls._from_outcomes(outcomes, states, actions, start, limit, grid)

    @classmethod
    def from_successors(
        cls,
        successors: Callable[[Any], Iterable[tuple[Any, Any, float, float]] | None],
        start: Any,
        *,
        max_states: int = 2_000_000,
        max_episode_steps: int | None = None,
    ) -> Self:
        """All the states that can be reached from `start`, which is a state or a dict from states to probabilities.

        `successors(state)` gives each (action, next state, probability, reward), and nothing for a terminal state.
        States and actions are any hashable values.
        """
        integer(1).check("max_states", max_states)
        if not callable(successors) or not isinstance(start, Mapping | Hashable):
            raise TypeError("from_successors takes a function, and then a hashable state or a dict of probabilities.")
        start = start if isinstance(start, Mapping) else {start: 1}
        parts = reachable_outcomes(list(start), successors, max_states)
        return cls._from_outcomes(*parts, start, max_episode_steps)

    @classmethod
    def from_transitions(
        cls, rows: Any, *, start: Any = None, states: Any = None, actions: Any = None, max_episode_steps: Any = None
    ) -> Self:
        """The maximum-likelihood MDP of logged rows of (state, action, reward, next state, ended).

        An action is open where the log tried it. Episodes start, by default, where the log's do.
        `states` and `actions` list or count them all, if the log may lack some.
        """
        outcomes, states, actions, initial_states = empirical_outcomes(rows, states, actions)
        if start is None:
            indices, counts = np.unique(initial_states, return_counts=True)
            start = dict(zip(states.names_at(indices), counts / len(initial_states), strict=True))
        return cls._from_outcomes(outcomes, states, actions, start, max_episode_steps)

    @property
    def states(self) -> Sequence[Any]:
        """The states' names, in the order of every array."""
        return self._states.values

    @property
    def actions(self) -> Sequence[Any]:
        """The actions' names, in the order of every array."""
        return self._actions.values

    @property
    def n_states(self) -> int:
        """The number of states."""
        return len(self._states)

    @property
    def n_actions(self) -> int:
        """The number of actions."""
        return len(self._actions)

    @property
    def start(self) -> Array:
        """The probability that an episode begins in each state."""
        return read_only(self._start)

    @property
    def terminal(self) -> Array:
        """Whether no action is open in each state."""
        return self._table.is_terminal()

    @property
    def open_actions(self) -> Array:
        """A boolean mask of shape (states, actions)."""
        return self._table.to_dense(np.ones(len(self._table.pairs), bool), False)

    @property
    def rewards(self) -> Array:
        """The expected reward R(s, a), of shape (states, actions)."""
        return self._table.to_dense(self._table.mean_rewards, 0)

    @property
    def transitions(self) -> Any:
        """A new CSR matrix with T(s, a, s') in the row `s * n_actions + a`.

        A transition that terminates the episode in a non-terminal state, as Taxi's drop-off does, is left out, so that
        Q = R + γ T V holds.
        """
        return self._table.to_csr(self._next_states)

    def evaluate(self, policy: Any, discount: float = DEFAULT_DISCOUNT) -> Array:
        """The exact value of a policy in each state. `mdp.start @ values` is the expected return of an episode.

        `policy` is an action index per state, a (states, actions) table of probabilities, or a dict from state names to
        action names. Entries for terminal states are ignored, and unreachable states may have -1.
        """
        FRACTION.check("discount", discount)
        pairs, probabilities = policy_pairs(policy, self._table, self._states, self._actions, self._start)
        process = MarkovRewardProcess(self._table, pairs, probabilities)
        if discount == 1:
            process.drop_zero_reward_cycles(self._states)
        return process.values(float(discount))[:-1]

    def to_gymnasium(self, render_mode: str | None = None) -> Any:
        """A Gymnasium environment whose observations and actions are indices. It renders as "ansi"."""
        gym_adapter.gymnasium()
        from fastml.models.rl.gym_env import MdpEnvironment

        return MdpEnvironment(self, render_mode)

    def _sampler(self) -> MdpSampler:
        return make_sampler(self._table, self._rewards, self._start)

    def __repr__(self) -> str:
        sizes = (self.n_states, "state"), (self.n_actions, "action"), (len(self._rewards), "transition")
        return f"<MDP: {', '.join(counted(*size) for size in sizes)}>"
