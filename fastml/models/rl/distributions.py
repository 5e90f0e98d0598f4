"""Validation of the user's initial state distributions and policies."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastml.core.containers import align_by_label
from fastml.models.rl.name_index import NameIndex
from fastml.models.rl.transition_table import TransitionTable, as_float_array, describe_pair, sums_to_one
from fastml.runtime.arrays import Array


def start_distribution(start: Any, states: NameIndex, is_terminal: Array) -> Array:
    if start is None:
        return ~is_terminal / np.count_nonzero(~is_terminal)
    if isinstance(start, list) or np.ndim(start if hasattr(start, "ndim") else 0):
        probabilities = as_float_array(align_by_label(start, "start", states.values), "start")
    else:
        named = start if isinstance(start, Mapping) else {states.values[states.index_of(start)]: 1}
        probabilities = np.zeros(len(states))
        given = as_float_array(list(named.values()), "The probabilities of start")
        probabilities[states.indices_of(list(named))] = given
    if probabilities.shape != (len(states),) or not (probabilities.min() >= 0 and sums_to_one(probabilities.sum())):
        raise ValueError(f"start must be a state, or give the {len(states):,} states probabilities that sum to 1.")
    if (is_invalid := is_terminal & (probabilities > 0)).any():
        raise ValueError(f"An episode cannot start in the terminal state {states.values[is_invalid.argmax()]!r:.60}.")
    return probabilities / probabilities.sum()


def policy_pairs(
    policy: Any, table: TransitionTable, states: NameIndex, actions: NameIndex, start: Array
) -> tuple[Array, Array]:
    """The rows of `table` for the (state, action) pairs that a policy takes, and the probability of each."""
    nonterminal = np.flatnonzero(~table.is_terminal())
    if isinstance(policy, Mapping):
        policy = _policy_from_dict(policy, nonterminal, states, actions)
    numbers = as_float_array(align_by_label(policy, "policy", states.values, actions.values), "policy")
    if numbers.shape not in ((len(states),), (len(states), len(actions))):
        shapes = f"({len(states)},) for an action a state, or {len(states), len(actions)} for probabilities"
        raise ValueError(f"policy must have the shape {shapes}, not {numbers.shape}.")
    # An agent gives -1 to a state like CliffWalking's goal, which is unreachable but not terminal in the table.
    if numbers.ndim == 1 and (numbers[nonterminal] == -1).any():
        nonterminal = nonterminal[(numbers[nonterminal] != -1) | _is_reachable(table, start)[nonterminal]]
    numbers = numbers[nonterminal]
    if numbers.ndim == 1:
        is_valid = (numbers >= 0) & (numbers < len(actions)) & (numbers == np.floor(numbers))
        _require(is_valid, nonterminal, states, f"the index of an action, from 0 to {len(actions) - 1}")
        rows, choices, probabilities = np.arange(len(nonterminal)), numbers.astype(np.int64), np.ones(len(nonterminal))
    else:
        totals = np.abs(numbers).sum(axis=1)
        is_valid = sums_to_one(totals) & (numbers >= 0).all(axis=1)
        _require(is_valid, nonterminal, states, "probabilities that sum to 1")
        rows, choices = numbers.nonzero()
        probabilities = numbers[rows, choices] / totals[rows]
    wanted = nonterminal[rows] * len(actions) + choices
    pairs = np.searchsorted(table.pairs[:-1], wanted)
    if (is_closed := table.pairs[pairs] != wanted).any():
        culprit = describe_pair(wanted[is_closed.argmax()], states, actions)
        raise ValueError(f"policy takes {culprit}, where it is closed.")
    return pairs, probabilities


def _is_reachable(table: TransitionTable, start: Array) -> Array:
    """Whether each state can be reached from `start` before termination."""
    from scipy.sparse import csgraph, csr_array

    indptr = np.append(table.outcome_indptr[table.pair_indptr], table.outcome_indptr[-1])
    graph = csr_array((table.probabilities, table.successors, indptr), [table.n_states + 1] * 2)
    return np.isfinite(csgraph.dijkstra(graph, indices=np.flatnonzero(start), unweighted=True, min_only=True))


def _policy_from_dict(policy: Mapping[Any, Any], nonterminal: Array, states: NameIndex, actions: NameIndex) -> Array:
    names = states.names_at(nonterminal).tolist()
    _require(np.array([name in policy for name in names]), nonterminal, states, "an action")
    choices = np.full(len(states), -1)
    choices[nonterminal] = actions.indices_of([policy[name] for name in names])
    return choices


def _require(is_valid: Array, nonterminal: Array, states: NameIndex, what: str) -> None:
    if not is_valid.all():
        raise ValueError(f"policy must give the state {states.values[nonterminal[is_valid.argmin()]]!r:.60} {what}.")
