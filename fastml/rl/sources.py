"""Outcomes from arrays, and from a function that lists a state's successors."""

from collections.abc import Callable, Iterable, Set
from typing import Any

import numpy as np

from fastml.core.checks import check_rows
from fastml.core.memory import Array
from fastml.rl.names import Names
from fastml.rl.transitions import MdpOutcomes, pair_name, real_numbers

_SHAPES = (
    "an array of shape (states, actions, states), a sparse matrix of shape (states * actions, states), "
    "or a list of one sparse matrix of shape (states, states) for each action"
)


def array_outcomes(
    transitions: Any, rewards: Any, terminal: Any, open_actions: Any, states: Any, actions: Any
) -> tuple[MdpOutcomes, Names, Names]:
    """The arguments are those of `MDP`."""
    matrix = _by_pair(transitions, "transitions")
    n_pairs, n_states = matrix.shape
    states, actions = _named("state", states, n_states), _named("action", actions, n_pairs // n_states)
    shape = n_states, len(actions)

    is_open = np.ones(shape, bool) if open_actions is None else np.array(open_actions)
    if is_open.shape != shape or not np.isin(is_open, (0, 1)).all():
        raise ValueError(f"open_actions must hold True or False for each state and action, in the shape {shape}.")
    is_open = is_open.astype(bool)
    if terminal is not None:
        is_mask = np.asarray(terminal, object).shape == (n_states,) and np.asarray(terminal).dtype == bool
        is_open[
            np.asarray(terminal)
            if is_mask
            else states.positions(list(terminal) if isinstance(terminal, Set) else terminal)
        ] = False
    is_open, lengths = is_open.ravel(), np.diff(matrix.indptr)
    if (is_empty := is_open & (lengths == 0)).any():
        raise ValueError(
            f"The probabilities of {pair_name(int(is_empty.argmax()), states, actions)} sum to 0. They must sum to 1, "
            "unless open_actions closes the action or the state is in terminal."
        )
    is_kept = np.repeat(is_open, lengths)
    pairs, next_states = np.repeat(np.flatnonzero(is_open), lengths[is_open]), matrix.indices[is_kept]
    paid = _paid(rewards, shape, pairs, next_states)
    probabilities = matrix.data[is_kept].astype(np.float64, copy=False)
    return MdpOutcomes(pairs, next_states, probabilities, paid, np.zeros(len(pairs), bool)), states, actions


def _named(kind: str, values: Any, size: int) -> Names:
    names = Names(kind, size if values is None else values)
    if len(names) != size:
        raise ValueError(f"{kind}s has {len(names):,} names, but the transitions have {size:,} {kind}s.")
    return names


def _is_sparse(arrays: Any) -> bool:
    from scipy.sparse import issparse

    return issparse(arrays) or (isinstance(arrays, list | tuple) and len(arrays) > 0 and all(map(issparse, arrays)))


def _by_pair(arrays: Any, name: str) -> Any:
    """A CSR matrix with the row `state * n_actions + action`, and a column for each next state."""
    from scipy import sparse

    if not _is_sparse(arrays):
        cube = real_numbers(arrays, name)
        if cube.ndim == 3 and cube.shape[0] == cube.shape[2] and cube.size:
            return sparse.csr_array(cube.reshape(-1, len(cube)))
        raise ValueError(f"{name} must be {_SHAPES}. Its shape is {cube.shape}.")
    try:
        parts = [check_rows(part).matrix() for part in ([arrays] if sparse.issparse(arrays) else arrays)]
    except ValueError as error:
        raise ValueError(f"Bad {name}: {error}") from None
    n_states = parts[0].shape[1]
    if sparse.issparse(arrays) and parts[0].shape[0] % n_states == 0:
        return parts[0]
    if all(part.shape == (n_states, n_states) for part in parts):
        return sparse.vstack(parts, "csr")[np.arange(n_states * len(parts)).reshape(-1, n_states).T.ravel()]
    raise ValueError(f"{name} must be {_SHAPES}. Its shape is {', '.join(str(part.shape) for part in parts[:4])}.")


def _paid(rewards: Any, shape: tuple[int, int], pairs: Array, next_states: Array) -> Array:
    """The reward of each outcome."""
    n_states, n_actions = shape
    if not _is_sparse(rewards) and (numbers := real_numbers(rewards, "rewards")).ndim != 3:
        if numbers.shape in (shape, (n_states,)):
            return numbers.ravel()[pairs if numbers.ndim == 2 else pairs // n_actions]
    elif (matrix := _by_pair(rewards, "rewards")).shape == (n_states * n_actions, n_states):
        return np.asarray(matrix[pairs, next_states], np.float64).ravel()
    raise ValueError(f"rewards must have the shape {shape}, the shape ({n_states},), or the form of transitions.")


def reachable_outcomes(
    starts: list[Any], successors: Callable[[Any], Iterable[Any] | None], max_states: int
) -> tuple[MdpOutcomes, Names, Names]:
    """Those of every state that can be reached, breadth first. States and actions are numbered as they are met."""
    state_of = {state: position for position, state in enumerate(dict.fromkeys(starts))}
    action_of: dict[Any, int] = {}
    queue = list(state_of)
    columns: tuple[list[Any], ...] = [], [], [], [], []
    sources, choices, targets, probabilities, rewards = columns
    for position, state in enumerate(queue):
        for outcome in successors(state) or ():
            try:
                action, next_state, probability, reward = outcome
                choices.append(action_of.setdefault(action, len(action_of)))
                targets.append(state_of.setdefault(next_state, len(state_of)))
            except (TypeError, ValueError):
                raise ValueError(
                    "successors must give tuples of (action, next state, probability, reward), with hashable "
                    f"actions and states. For the state {state!r:.60} it gave {outcome!r:.80}."
                ) from None
            sources.append(position)
            probabilities.append(probability)
            rewards.append(reward)
            if len(state_of) > len(queue):
                queue.append(next_state)
                if len(queue) > max_states:
                    raise ValueError(f"Over {max_states:,} states can be reached. If they do end, raise max_states.")
    if not sources:
        raise ValueError("successors gives nothing for the start, so there is nothing to decide.")
    pairs = np.array(sources) * len(action_of) + choices
    numbers = real_numbers(probabilities, "Probabilities"), real_numbers(rewards, "Rewards")
    if numbers[0].ndim != 1 or numbers[1].ndim != 1:
        raise ValueError("successors must give tuples of (action, next state, probability, reward), in that order.")
    outcomes = MdpOutcomes(pairs, np.array(targets), *numbers, np.zeros(len(pairs), bool))
    return outcomes, Names("state", queue), Names("action", list(action_of))
