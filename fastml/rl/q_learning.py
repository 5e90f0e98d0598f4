"""Q-learning with a table."""

from typing import Any, cast

import numpy as np

from fastml.core.model_file import State
from fastml.rl import gym_adapter
from fastml.rl.agent import Agent
from fastml.rl.name_index import NameIndex
from fastml.rl.q_function import TabularQFunction
from fastml.rl.transition_log import TransitionLog


class QLearning(Agent):
    """Learns the value of each action in each state by trying them: Q(s, a) ← Q(s, a) - η [Q(s, a) - (r + γ V(s'))].

    Args:
        discount: γ, what a reward is worth if it comes one step later. With the "auto" rate, the policy takes the
            quicker of two ways to gains that differ by under a thousandth for each step.
        epsilon: How often to take a random open action in place of the best known. A number; `(first, last, n_steps)`
            for a straight line between two; or "auto", which falls from 1 as a state becomes familiar.
        learning_rate: η, in the same forms. "auto" falls from 1 as a pair of state and action is tried.
        planning_steps: Extra updates for each step: in an MDP from random pairs of state and action, wherever they
            are, and in an environment from recent steps. None is 1 or 16 if `epsilon` is "auto", and otherwise 0.
        initial_value: The Q that each action starts from. A high one makes the agent try everything.
        max_episode_steps: Cut episodes at this length. None keeps the source's time limit.
        random_state: Seeds the agent's choices and the source's.

    Attributes:
        q_: States by actions: -inf for a closed action, and 0 throughout a terminal state.
        values_: The best Q of each state.
        policy_: The position of each state's best action, or -1 in a terminal state.
        solution_: Those two in an object that prints and plots.
        states_, actions_: Their names, in the order of those arrays.
        returns_: The undiscounted sum of rewards in each episode that ended or was cut.
        n_steps_: The steps taken, and rows read, since `fit`.

    >>> from fastml import gridworld
    >>> QLearning(discount=0.5).fit(gridworld([[1, 0, 0, 8]]), n_steps=10_000).solution_
      [1]    4.000 →  8.000 →    [8]
    """

    def _state_index(self, env: Any) -> NameIndex:
        return gym_adapter.state_index(env)

    def _new_q_function(self, states: Any, actions: NameIndex, env: Any) -> TabularQFunction:
        return TabularQFunction(states, actions, float(self.initial_value))

    def _q_function_for_log(
        self, fitted: Any, log: TransitionLog, states: Any = None, actions: Any = None
    ) -> TabularQFunction:
        if fitted is None:
            return self._new_q_function(*log.name_indexes(states, actions), None)
        # Nothing can fail once the log is read, so a batch need not pay for a copy of the table.
        fitted.clear_cache()
        return fitted.resized(
            fitted.states.extended(log.state_names()), fitted.actions.extended(log.actions.distinct())
        )

    def _state(self) -> dict[str, Any]:
        q_function = cast(TabularQFunction, self._q_function)
        is_open = q_function.q > -np.inf
        own = {"q": np.where(is_open, q_function.q, 0), "is_open": is_open, "visits": q_function.visits}
        return super()._state() | own | {"initial_value": q_function.initial_value}

    def _restore_q_function(self, state: State, states: Any, actions: NameIndex) -> TabularQFunction:
        shape = len(states), len(actions)
        q, visits = (state.array(name, shape, np.float64) for name in ("q", "visits"))
        q_function = TabularQFunction(states, actions, state.value("initial_value", float))
        q_function.q, q_function.visits = np.where(state.array("is_open", shape, bool), q, -np.inf), np.abs(visits)
        q_function.corrections = None if state["leaks"] is None else state.array("leaks", shape, np.float64)
        return q_function
