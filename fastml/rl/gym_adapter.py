"""Reading Gymnasium's environments: their spaces, their wrappers and their transition tables."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastml.core.extras import optional
from fastml.core.memory import Array
from fastml.rl.grid_layout import Board
from fastml.rl.name_index import Names
from fastml.rl.transition_table import MdpOutcomes, real_numbers

_MOST_COMBINATIONS = 2**22
_RESETS = _SURVEY_STEPS = 1000
_MOST_TILED_DIMENSIONS = 256
_AS_GOOD_AS_INFINITE = 1e18  # Some environments give the largest number of their type.
# These leave observations, actions, rewards and endings as the table has them.
_PASSIVE_WRAPPERS = (
    "TimeLimit OrderEnforcing PassiveEnvChecker RecordEpisodeStatistics RecordVideo RenderCollection HumanRendering"
)


def gymnasium() -> Any:
    return optional("gymnasium", "Environments")


def is_environment(source: Any) -> bool:
    return hasattr(source, "observation_space") and hasattr(source, "action_space")


def check_environment(env: Any) -> None:
    if not isinstance(env, gymnasium().Env):
        raise TypeError(f"Expected one Gymnasium environment, such as gymnasium.make returns, not {env!r:.60}.")


def finite_names(kind: str, space: Any) -> Names | None:
    """The members of a Discrete space, or of a product of some. None for any other space, or for one too large."""
    spaces = gymnasium().spaces
    if isinstance(space, spaces.Discrete):
        return Names(kind, _members(space.start, space.n))
    if isinstance(space, spaces.MultiDiscrete) and space.nvec.ndim == 1:
        axes = list(map(_members, space.start, space.nvec))
    elif isinstance(space, spaces.Tuple) and all(isinstance(part, spaces.Discrete) for part in space):
        axes = [_members(part.start, part.n) for part in space]
    else:
        return None
    return Names(kind, itertools.product(*axes)) if math.prod(map(len, axes)) <= _MOST_COMBINATIONS else None


def _members(start: Any, size: Any) -> range:
    return range(int(start), int(start) + int(size))


def action_names(env: Any) -> Names:
    if not isinstance(env.action_space, gymnasium().spaces.Discrete):
        raise ValueError(
            f"The action space {env.action_space} is not supported: it must be Discrete. "
            "Use an ActionWrapper that offers a list of actions."
        )
    return Names("action", _members(env.action_space.start, env.action_space.n))


def state_names(env: Any) -> Names:
    if (states := finite_names("state", env.observation_space)) is None:
        raise ValueError(
            f"The observation space {env.observation_space} is not supported: a table needs Discrete, or a Tuple or "
            f"MultiDiscrete of up to {_MOST_COMBINATIONS:,} states. LinearQLearning takes a Box, or any space "
            "with a function for features."
        )
    return states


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


def table_outcomes(env: Any, states: Names, actions: Names) -> MdpOutcomes:
    """Those of `env.P[state][action]`, a list of (probability, next state, reward, terminated)."""
    if getattr(env, "fickle_passenger", False):
        raise ValueError("Taxi's table leaves out its fickle passenger. Let QLearning act in the environment itself.")
    if not hasattr(env, "P"):
        raise ValueError(f"{env} has no transition table P. Let QLearning act in the environment itself.")
    rows = []
    try:
        for position, state in enumerate(states.values):
            choices = env.P[state]
            entries = [
                (
                    position * len(actions) + actions.position(action),
                    states.position(after),
                    chance,
                    reward,
                    bool(ended),
                )
                for action, listed in (choices.items() if isinstance(choices, Mapping) else enumerate(choices))
                for chance, after, reward, ended in listed
            ]
            # A table has no terminal states, only states such as FrozenLake's holes, where every action does nothing.
            if not all(after == position and reward == 0 and ended for _, after, _, reward, ended in entries):
                rows += entries
    except (LookupError, TypeError, ValueError) as error:
        form = "P[state][action] must list (probability, next state, reward, terminated)"
        raise ValueError(f"{form}. For the state {state!r} it does not: {error!r}") from error
    pairs, next_states, chances, rewards, ends = zip(*rows, strict=True) if rows else [()] * 5
    numbers = real_numbers(chances, "Probabilities"), real_numbers(rewards, "Rewards")
    return MdpOutcomes(np.array(pairs), np.array(next_states), *numbers, np.array(ends))


def start_shares(env: Any, states: Names) -> Array:
    """The start distribution that the environment declares, or else the one that its resets show."""
    if hasattr(env, "initial_state_distrib"):
        return real_numbers(env.initial_state_distrib, "initial_state_distrib")
    firsts = states.positions(env.reset(seed=seed)[0] for seed in range(_RESETS))
    return np.bincount(firsts, minlength=len(states)) / _RESETS


def has_board(env: Any) -> bool:
    """Whether it is FrozenLake or an MDP on a board, and no wrapper has changed its spaces."""
    inner = env.unwrapped
    is_board = _is_lake(inner) or getattr(getattr(inner, "mdp", None), "_board", None) is not None
    return is_board and (env.observation_space, env.action_space) == (inner.observation_space, inner.action_space)


def _is_lake(env: Any) -> bool:
    return type(env).__name__ == "FrozenLakeEnv"


def board_of(env: Any, outcomes: MdpOutcomes) -> Board | None:
    """FrozenLake's squares."""
    if not _is_lake(env) or not len(outcomes.pairs):
        return None
    prizes = np.zeros(env.desc.shape)
    prizes.flat[outcomes.next_states[outcomes.ended]] = outcomes.rewards[outcomes.ended]
    return Board(prizes, np.zeros(prizes.shape, bool), "←↓→↑")


def box_bounds(env: Any, actions: Names) -> tuple[Array, Array]:
    """The Box's bounds. In place of infinite ones: what random play reaches, with as much again to spare."""
    space = env.observation_space
    if not isinstance(space, gymnasium().spaces.Box) or space.low.size > _MOST_TILED_DIMENSIONS:
        raise ValueError(
            f"The observation space {space} is not supported: tile coding needs a Box of up to "
            f"{_MOST_TILED_DIMENSIONS} numbers. Pass a function for features."
        )
    low, high = (bound.astype(np.float64).ravel() for bound in (space.low, space.high))
    if max(-low.min(), high.max()) < _AS_GOOD_AS_INFINITE:
        return low, high
    random, seen, is_over = np.random.default_rng(0), [], True
    for seed in range(_SURVEY_STEPS):
        if is_over:
            (observation, info), is_over = env.reset(seed=seed), False
        else:
            action = random.choice(np.flatnonzero(info.get("action_mask", np.ones(len(actions)))))
            observation, _, ended, is_cut, info = env.step(actions.values[action])
            is_over = ended or is_cut
        seen.append(np.array(observation, np.float64).ravel())
    least, most = np.min(seen, axis=0), np.max(seen, axis=0)
    spare = np.where(most > least, (most - least) / 2, 1)
    is_open_below, is_open_above = low <= -_AS_GOOD_AS_INFINITE, high >= _AS_GOOD_AS_INFINITE
    return np.where(is_open_below, least - spare, low), np.where(is_open_above, most + spare, high)
