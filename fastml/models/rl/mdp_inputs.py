"""Input validation for `MDP`: transition arrays, successor functions, initial distributions and policies."""

from collections.abc import Callable, Iterable, Mapping, Set
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from fastml.core.checks import check_rows
from fastml.core.row_indexing import align_by_label, is_sparse
from fastml.models.rl.name_index import NameIndex, to_hashable
from fastml.models.rl.transition_table import MdpOutcomes, TransitionTable, as_float_array, describe_pair, sums_to_one
from fastml.runtime.arrays import Array

_SHAPES = (
    "an array of shape (states, actions, states), a sparse matrix of shape (states * actions, states), "
    "or a list of one matrix of shape (states, states) for each action"
)


def array_outcomes(
    transitions: Any, rewards: Any, terminal: Any, open_actions: Any, states: Any, actions: Any
) -> tuple[MdpOutcomes, NameIndex, NameIndex]:
    """The arguments are those of `MDP`."""
    matrix = _as_pair_matrix(transitions, "transitions")
    n_pairs, n_states = matrix.shape
    states, actions = _name_index("state", states, n_states), _name_index("action", actions, n_pairs // n_states)
    shape = n_states, len(actions)

    open_actions = np.ones(shape, bool) if open_actions is None else open_actions
    is_open = np.array(align_by_label(open_actions, "open_actions", states.values, actions.values))
    if is_open.shape != shape or not np.isin(is_open, (0, 1)).all():
        raise ValueError(f"open_actions must hold True or False for each state and action, in the shape {shape}.")
    is_open = is_open.astype(bool)
    if terminal is not None:
        is_open[_terminal_indices(terminal, states)] = False
    rewards = align_by_label(rewards, "rewards", states.values, actions.values)
    terminals = np.flatnonzero(~is_open.any(axis=1))
    is_open, lengths = is_open.ravel(), np.diff(matrix.indptr)
    if (is_empty := is_open & (lengths == 0)).any():
        raise ValueError(
            f"The probabilities of {describe_pair(int(is_empty.argmax()), states, actions)} sum to 0. They must sum "
            "to 1, unless open_actions closes the action or the state is in terminal."
        )
    is_kept = np.repeat(is_open, lengths)
    pairs, next_states = np.repeat(np.flatnonzero(is_open), lengths[is_open]), matrix.indices[is_kept]
    outcome_rewards = _outcome_rewards(rewards, shape, pairs, next_states, terminals)
    probabilities = matrix.data[is_kept].astype(np.float64, copy=False)
    return MdpOutcomes(pairs, next_states, probabilities, outcome_rewards, np.zeros(len(pairs), bool)), states, actions


def _terminal_indices(terminal: Any, states: NameIndex) -> Array:
    """`terminal` is a mask or a list of states. A list of 0s and 1s that could be either is an error."""
    is_listed = isinstance(terminal, Iterable) and not isinstance(terminal, str | Mapping)
    cells = list(map(to_hashable, terminal)) if is_listed else terminal
    if not is_listed or isinstance(terminal, Set) or not all(cell in (0, 1) for cell in cells):
        return states.indices_of(cells)
    are_states = len(set(cells)) == len(cells) and all(type(c) is not bool and states.find(c) >= 0 for c in cells)
    if are_states == (len(cells) == len(states)):
        raise ValueError(
            f"terminal must be True or False for each of the {len(states):,} states, or a set of states, "
            f"not {cells!r:.60}."
        )
    if are_states:
        return states.indices_of(cells)
    return np.flatnonzero(align_by_label(terminal, "terminal", states.values))


def _name_index(kind: str, values: Any, size: int) -> NameIndex:
    names = NameIndex(kind, size if values is None else values)
    if len(names) != size:
        raise ValueError(f"{kind}s has {len(names):,} names, but the transitions have {size:,} {kind}s.")
    return names


def _has_matrices(arrays: Any) -> bool:
    """Whether it is a sparse matrix, or a list or an object array of matrices, which then has one for each action."""
    is_list = isinstance(arrays, list | tuple) or (isinstance(arrays, np.ndarray) and arrays.ndim == 1)
    return is_sparse(arrays) or (is_list and len(arrays) > 0 and all(getattr(a, "ndim", 0) == 2 for a in arrays))


def _as_pair_matrix(arrays: Any, name: str) -> Any:
    """A CSR matrix with the row `state * n_actions + action`, and a column for each next state."""
    if not _has_matrices(arrays):
        tensor = as_float_array(arrays, name)
        if tensor.ndim == 3 and tensor.shape[0] == tensor.shape[2] and tensor.size:
            return sparse.csr_array(tensor.reshape(-1, len(tensor)))
        is_by_action = tensor.ndim == 3 and tensor.shape[1] == tensor.shape[2]
        hint = f" If that is (actions, states, states), pass {name}.transpose(1, 0, 2)." * is_by_action
        raise ValueError(f"{name} must be {_SHAPES}. Its shape is {tensor.shape}.{hint}")
    try:
        parts = [
            check_rows(part).matrix() if is_sparse(part) else sparse.csr_array(as_float_array(part, "A matrix"))
            for part in ([arrays] if is_sparse(arrays) else arrays)
        ]
    except ValueError as error:
        raise ValueError(f"Bad {name}: {error}") from None
    n_states = parts[0].shape[1]
    if is_sparse(arrays) and parts[0].shape[0] % n_states == 0:
        return parts[0]
    if all(part.shape == (n_states, n_states) for part in parts):
        return sparse.vstack(parts, "csr")[np.arange(n_states * len(parts)).reshape(-1, n_states).T.ravel()]
    raise ValueError(f"{name} must be {_SHAPES}. Its shape is {', '.join(str(part.shape) for part in parts[:4])}.")


def _outcome_rewards(rewards: Any, shape: tuple[int, int], pairs: Array, next_states: Array, terminals: Array) -> Array:
    n_states, n_actions = shape
    if not _has_matrices(rewards) and (numbers := as_float_array(rewards, "rewards")).ndim != 3:
        if numbers.shape == (n_states,) and numbers[terminals].any():
            raise ValueError(
                "rewards by state are paid for acting, so a terminal state's would never be. Set it to 0. Or, to pay "
                "it, let that state's actions lead to one extra state, and make only the extra one terminal."
            )
        if numbers.shape in (shape, (n_states,)):
            return numbers.ravel()[pairs if numbers.ndim == 2 else pairs // n_actions]
    elif (matrix := _as_pair_matrix(rewards, "rewards")).shape == (n_states * n_actions, n_states):
        return np.asarray(matrix[pairs, next_states], np.float64).ravel()
    raise ValueError(f"rewards must have the shape {shape}, the shape ({n_states},), or the form of transitions.")


def reachable_outcomes(
    starts: list[Any], successors: Callable[[Any], Iterable[Any] | None], max_states: int
) -> tuple[MdpOutcomes, NameIndex, NameIndex]:
    """Enumerate the reachable states breadth first. States and actions are indexed in order of discovery."""
    state_of = {state: index for index, state in enumerate(dict.fromkeys(starts))}
    action_of: dict[Any, int] = {}
    queue = list(state_of)
    columns: tuple[list[Any], ...] = [], [], [], [], []
    sources, choices, next_states, probabilities, rewards = columns
    for index, state in enumerate(queue):
        for outcome in successors(state) or ():
            try:
                action, next_state, probability, reward = outcome
                choices.append(action_of.setdefault(action, len(action_of)))
                next_states.append(state_of.setdefault(next_state, len(state_of)))
            except (TypeError, ValueError):
                raise ValueError(
                    "successors must give tuples of (action, next state, probability, reward), with hashable "
                    f"actions and states. For the state {state!r:.60} it gave {outcome!r:.80}."
                ) from None
            sources.append(index)
            probabilities.append(probability)
            rewards.append(reward)
            if len(state_of) > len(queue):
                queue.append(next_state)
                if len(queue) > max_states:
                    raise ValueError(f"Over {max_states:,} states can be reached. If they do end, raise max_states.")
    if not sources:
        raise ValueError("successors gives nothing for the start, so there is nothing to decide.")
    pairs = np.array(sources) * len(action_of) + choices
    numbers = as_float_array(probabilities, "Probabilities"), as_float_array(rewards, "Rewards")
    if numbers[0].ndim != 1 or numbers[1].ndim != 1:
        raise ValueError("successors must give tuples of (action, next state, probability, reward), in that order.")
    outcomes = MdpOutcomes(pairs, np.array(next_states), *numbers, np.zeros(len(pairs), bool))
    return outcomes, NameIndex("state", queue), NameIndex("action", list(action_of))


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
        shapes = f"({len(states)},) for one action per state, or {len(states), len(actions)} for probabilities"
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
        pair = describe_pair(wanted[is_closed.argmax()], states, actions)
        raise ValueError(f"policy takes {pair}, where it is closed.")
    return pairs, probabilities


def _is_reachable(table: TransitionTable, start: Array) -> Array:
    """Whether each state can be reached from `start` before termination."""
    indptr = np.append(table.outcome_indptr[table.pair_indptr], table.outcome_indptr[-1])
    graph = sparse.csr_array((table.probabilities, table.successors, indptr), [table.n_states + 1] * 2)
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
