"""Read Gymnasium environments: their spaces, wrappers and transition tables."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastml.models.rl.grid_layout import GridLayout
from fastml.models.rl.name_index import NameIndex
from fastml.models.rl.transition_table import MdpOutcomes, as_float_array
from fastml.runtime.arrays import Array
from fastml.runtime.optional_imports import import_optional

_MAX_PRODUCT_STATES = 2**22
_N_RESETS = _N_PROBE_STEPS = 1000  # Heuristic sample sizes, for the initial distribution and a Box's range.
_MAX_TILED_DIMENSIONS = 256
_INFINITE_BOUND = 1e18  # Some environments give the largest number of their type.
# These wrappers change no observation, action, reward or termination.
_PASSIVE_WRAPPERS = (
    "TimeLimit OrderEnforcing PassiveEnvChecker RecordEpisodeStatistics RecordVideo RenderCollection HumanRendering"
)


def gymnasium() -> Any:
    return import_optional("gymnasium", "Environments")


def is_environment(source: Any) -> bool:
    return hasattr(source, "observation_space") and hasattr(source, "action_space")


def check_environment(env: Any) -> None:
    if not isinstance(env, gymnasium().Env):
        raise TypeError(f"Expected one Gymnasium environment, such as gymnasium.make returns, not {env!r:.60}.")


def state_index(env: Any, *, required: bool) -> Any:
    """The `NameIndex` of a Discrete observation space, or of a small product of some. Otherwise None, or an error."""
    space, spaces, axes = env.observation_space, gymnasium().spaces, None
    if isinstance(space, spaces.Discrete):
        return NameIndex("state", _members(space.start, space.n))
    if isinstance(space, spaces.MultiDiscrete) and space.nvec.ndim == 1:
        axes = list(map(_members, space.start, space.nvec))
    elif isinstance(space, spaces.Tuple) and all(isinstance(part, spaces.Discrete) for part in space):
        axes = [_members(part.start, part.n) for part in space]
    if axes is not None and math.prod(map(len, axes)) <= _MAX_PRODUCT_STATES:
        return NameIndex("state", itertools.product(*axes))
    if not required:
        return None
    raise ValueError(
        f"The observation space {space} is not supported: a table needs Discrete, or a Tuple or MultiDiscrete of up to "
        f"{_MAX_PRODUCT_STATES:,} states. LinearQLearning takes a Box, or any space with a function for features."
    )


def _members(start: Any, size: Any) -> range:
    return range(int(start), int(start) + int(size))


def action_index(env: Any) -> NameIndex:
    if not isinstance(env.action_space, gymnasium().spaces.Discrete):
        raise ValueError(
            f"The action space {env.action_space} is not supported: it must be Discrete. "
            "Use an ActionWrapper that offers a list of actions."
        )
    return NameIndex("action", _members(env.action_space.start, env.action_space.n))


def time_limit(env: Any) -> int | None:
    """The tightest of the environment's time limits. Its `spec` misses those of an environment made by hand."""
    wrappers = gymnasium().wrappers
    limits, passive = [], [getattr(wrappers, name) for name in _PASSIVE_WRAPPERS.split()]
    while env is not env.unwrapped:
        if type(env) not in passive:
            raise ValueError(
                f"The wrapper {type(env).__name__} may change what the transition table says. "
                "Pass env.unwrapped to ignore it, or let QLearning act in the environment itself."
            )
        limits += [env._max_episode_steps] if type(env) is wrappers.TimeLimit else []  # It has no public name.
        env = env.env
    return min(limits, default=None)


def table_outcomes(env: Any, states: NameIndex, actions: NameIndex) -> MdpOutcomes:
    """Read `env.P[state][action]`, a list of (probability, next state, reward, terminated)."""
    if getattr(env, "fickle_passenger", False):
        raise ValueError("Taxi's table leaves out its fickle passenger. Let QLearning act in the environment itself.")
    if not hasattr(env, "P"):
        raise ValueError(f"{env} has no transition table P. Let QLearning act in the environment itself.")
    rows = []
    try:
        for index, state in enumerate(states.values):
            choices, first = env.P[state], index * len(actions)
            entries = [
                (first + actions.index_of(action), states.index_of(successor), probability, reward, bool(terminated))
                for action, listed in (choices.items() if isinstance(choices, Mapping) else enumerate(choices))
                for probability, successor, reward, terminated in listed
            ]
            # P marks no state as terminal. It has absorbing ones, like FrozenLake's holes, with only zero-reward loops.
            if not all(successor == index and reward == 0 and done for _, successor, _, reward, done in entries):
                rows += entries
    except (LookupError, TypeError, ValueError) as error:
        form = "P[state][action] must list (probability, next state, reward, terminated)"
        raise ValueError(f"{form}. For the state {state!r} it does not: {error!r}") from error
    pairs, next_states, probabilities, rewards, terminations = zip(*rows, strict=True) if rows else [()] * 5
    numbers = as_float_array(probabilities, "Probabilities"), as_float_array(rewards, "Rewards")
    return MdpOutcomes(np.array(pairs), np.array(next_states), *numbers, np.array(terminations))


def initial_distribution(env: Any, states: NameIndex) -> Array:
    """The distribution that the environment declares, or else an estimate from resets."""
    if hasattr(env, "initial_state_distrib"):
        return as_float_array(env.initial_state_distrib, "initial_state_distrib")
    initial_states = states.indices_of(env.reset(seed=seed)[0] for seed in range(_N_RESETS))
    return np.bincount(initial_states, minlength=len(states)) / _N_RESETS


def has_grid(env: Any) -> bool:
    """Whether it is FrozenLake or an MDP on a grid, and no wrapper has changed its spaces."""
    inner = env.unwrapped
    is_grid = _is_frozen_lake(inner) or getattr(getattr(inner, "mdp", None), "_grid", None) is not None
    return is_grid and (env.observation_space, env.action_space) == (inner.observation_space, inner.action_space)


def _is_frozen_lake(env: Any) -> bool:
    return type(env).__name__ == "FrozenLakeEnv"


def grid_of(env: Any, outcomes: MdpOutcomes) -> GridLayout | None:
    """FrozenLake's squares."""
    if not _is_frozen_lake(env) or not len(outcomes.pairs):
        return None
    rewards = np.zeros(env.desc.shape)
    rewards.flat[outcomes.next_states[outcomes.terminated]] = outcomes.rewards[outcomes.terminated]
    return GridLayout(rewards, np.zeros(rewards.shape, bool), "←↓→↑")


def box_bounds(env: Any, actions: NameIndex) -> tuple[Array, Array]:
    """The Box's bounds. Infinite ones are replaced by the range of a random rollout, widened to twice its size."""
    space = env.observation_space
    if not isinstance(space, gymnasium().spaces.Box) or space.low.size > _MAX_TILED_DIMENSIONS:
        raise ValueError(
            f"The observation space {space} is not supported: tile coding needs a Box of up to "
            f"{_MAX_TILED_DIMENSIONS} numbers. Pass a function for features."
        )
    low, high = (bound.astype(np.float64).ravel() for bound in (space.low, space.high))
    if max(-low.min(), high.max()) < _INFINITE_BOUND:
        return low, high
    rng, seen, is_done = np.random.default_rng(0), [], True
    for seed in range(_N_PROBE_STEPS):
        if is_done:
            (observation, info), is_done = env.reset(seed=seed), False
        else:
            action = rng.choice(np.flatnonzero(info.get("action_mask", np.ones(len(actions)))))
            observation, _, terminated, truncated, info = env.step(actions.values[action])
            is_done = terminated or truncated
        seen.append(np.array(observation, np.float64).ravel())
    seen_low, seen_high = np.min(seen, axis=0), np.max(seen, axis=0)
    margin = np.where(seen_high > seen_low, (seen_high - seen_low) / 2, 1)
    unbounded_below, unbounded_above = low <= -_INFINITE_BOUND, high >= _INFINITE_BOUND
    return np.where(unbounded_below, seen_low - margin, low), np.where(unbounded_above, seen_high + margin, high)
