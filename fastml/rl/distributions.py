"""Checks on the user's two kinds of distribution: where episodes start, and what a policy does."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastml.core.containers import by_label
from fastml.core.memory import Array
from fastml.rl.name_index import Names
from fastml.rl.transition_table import TransitionTable, are_distributions, pair_name, real_numbers


def start_distribution(start: Any, states: Names, is_terminal: Array) -> Array:
    if start is None:
        return ~is_terminal / np.count_nonzero(~is_terminal)
    if isinstance(start, list) or np.ndim(start if hasattr(start, "ndim") else 0):
        shares = real_numbers(by_label(start, "start", states.values), "start")
    else:
        named = start if isinstance(start, Mapping) else {states.values[states.position(start)]: 1}
        shares = np.zeros(len(states))
        shares[states.positions(list(named))] = real_numbers(list(named.values()), "The probabilities of start")
    if shares.shape != (len(states),) or not (shares.min() >= 0 and are_distributions(shares.sum())):
        raise ValueError(f"start must be a state, or give the {len(states):,} states probabilities that sum to 1.")
    if (is_stuck := is_terminal & (shares > 0)).any():
        raise ValueError(f"An episode cannot start in the terminal state {states.values[is_stuck.argmax()]!r:.60}.")
    return shares / shares.sum()


def policy_pairs(
    policy: Any, table: TransitionTable, states: Names, actions: Names, start: Array
) -> tuple[Array, Array]:
    """The positions of the pairs that a policy takes, and the probability of each."""
    live = np.flatnonzero(~table.is_terminal())
    if isinstance(policy, Mapping):
        policy = _by_position(policy, live, states, actions)
    numbers = real_numbers(by_label(policy, "policy", states.values, actions.values), "policy")
    if numbers.shape not in ((len(states),), (len(states), len(actions))):
        shapes = f"({len(states)},) for an action a state, or {len(states), len(actions)} for probabilities"
        raise ValueError(f"policy must have the shape {shapes}, not {numbers.shape}.")
    if numbers.ndim == 1 and (numbers[live] == -1).any():  # To an agent, a state like CliffWalking's goal is terminal.
        live = live[(numbers[live] != -1) | _is_reached(table, start)[live]]
    numbers = numbers[live]
    if numbers.ndim == 1:
        is_valid = (numbers >= 0) & (numbers < len(actions)) & (numbers == np.floor(numbers))
        _require(is_valid, live, states, f"the position of an action, from 0 to {len(actions) - 1}")
        rows, choices, shares = np.arange(len(live)), numbers.astype(np.int64), np.ones(len(live))
    else:
        totals = np.abs(numbers).sum(axis=1)
        _require(are_distributions(totals) & (numbers >= 0).all(axis=1), live, states, "probabilities that sum to 1")
        rows, choices = numbers.nonzero()
        shares = numbers[rows, choices] / totals[rows]
    wanted = live[rows] * len(actions) + choices
    pairs = np.searchsorted(table.pairs[:-1], wanted)
    if (is_closed := table.pairs[pairs] != wanted).any():
        raise ValueError(f"policy takes {pair_name(wanted[is_closed.argmax()], states, actions)}, where it is closed.")
    return pairs, shares


def _is_reached(table: TransitionTable, start: Array) -> Array:
    """Whether an episode can be under way in each state."""
    from scipy.sparse import csgraph, csr_array

    arrays = (
        table.probabilities,
        table.targets,
        np.append(table.first_outcome[table.first_pair], table.first_outcome[-1]),
    )
    moves = csr_array(arrays, [table.n_states + 1] * 2)
    return np.isfinite(csgraph.dijkstra(moves, indices=np.flatnonzero(start), unweighted=True, min_only=True))


def _by_position(policy: Mapping[Any, Any], live: Array, states: Names, actions: Names) -> Array:
    names = states.at(live).tolist()
    _require(np.array([name in policy for name in names]), live, states, "an action")
    choices = np.full(len(states), -1)
    choices[live] = actions.positions([policy[name] for name in names])
    return choices


def _require(is_valid: Array, live: Array, states: Names, what: str) -> None:
    if not is_valid.all():
        raise ValueError(f"policy must give the state {states.values[live[is_valid.argmin()]]!r:.60} {what}.")
