"""The table of transitions that every kernel reads, and the door to it."""

from typing import Any, NamedTuple

import numpy as np

from fastml.core.memory import Array, check_fits, read_only
from fastml.rl.name_index import Names

LARGEST_REWARD = 1e100
_SUM_TOLERANCE = 1e-6  # Room for probabilities that were once float32.


class MdpOutcomes(NamedTuple):
    """What may follow an action, one outcome an entry, in any order. Only the positions are known to be valid."""

    pairs: Array  # state * n_actions + action
    next_states: Array
    probabilities: Array
    rewards: Array
    ended: Array


class TransitionTable(NamedTuple):
    """CSR twice over: a state has a run of open (state, action) pairs, and a pair has a run of outcomes.

    Two outcomes may lead to one state, since their rewards or their endings may differ.
    """

    first_pair: Array  # uint64, by state. A terminal state has an empty run.
    pairs: Array  # int64: state * n_actions + action, rising.
    expected: Array  # Each pair's mean reward.
    first_outcome: Array  # uint64, by pair.
    targets: Array  # uint32: the next state, or n_states if the episode ends. Values have a last 0 for that.
    probabilities: Array
    n_states: int
    n_actions: int

    def matrix(self) -> Any:
        """Pairs by targets, as a SciPy matrix that shares the table's memory."""
        from scipy.sparse import csr_array

        arrays = self.probabilities, self.targets.view(np.int32), self.first_outcome.view(np.int64)
        return csr_array(arrays, (len(self.pairs), self.n_states + 1))

    def is_terminal(self) -> Array:
        return self.first_pair[:-1] == self.first_pair[1:]

    def by_action(self, of_pairs: Array, closed: Any) -> Array:
        """Something known of each open pair, spread over states by actions."""
        check_table_fits(self.n_states, self.n_actions, of_pairs.itemsize)
        table = np.full((self.n_states, self.n_actions), closed, of_pairs.dtype)
        table.reshape(-1)[self.pairs] = of_pairs
        return table

    def by_state_and_action(self, next_states: Array) -> Any:
        """A new CSR matrix with a row for every pair, open or not. Only a terminal state's column holds endings."""
        from scipy.sparse import csr_array

        check_table_fits(self.n_states, self.n_actions, 8)
        is_kept = (self.targets < self.n_states) | self.is_terminal()[next_states]
        rows = np.repeat(self.pairs, np.diff(self.first_outcome).astype(np.intp))
        entries = self.probabilities[is_kept], (rows[is_kept], next_states[is_kept])
        return csr_array(entries, (self.n_states * self.n_actions, self.n_states))

    def paying(self, expected: Array) -> "TransitionTable":
        return self._replace(expected=read_only(expected))


def check_table_fits(n_states: int, n_actions: int, cell_bytes: int) -> None:
    what = f"A table of {n_states:,} states by {n_actions:,} actions"
    check_fits(n_states * n_actions * cell_bytes, what, "If their numbers are ids, pass them as strings.")


def checked_table(outcomes: MdpOutcomes, states: Names, actions: Names) -> tuple[TransitionTable, Array, Array]:
    """The table, and the next state and the reward of each of its outcomes. It may keep the arrays of `outcomes`."""
    n_states, n_actions = len(states), len(actions)
    check_fits(32 * n_states, f"{n_states:,} states", "If their numbers are ids, pass them as strings.")
    if not len(outcomes.pairs):
        raise ValueError("No action is open in any state, so there is nothing to decide.")
    if (outcomes.pairs[1:] < outcomes.pairs[:-1]).any():
        outcomes = _taken(outcomes, np.argsort(outcomes.pairs, kind="stable"))
    _check_numbers(outcomes, states, actions)
    if not outcomes.probabilities.all():
        outcomes = _taken(outcomes, outcomes.probabilities > 0)

    starts = _run_starts(outcomes.pairs)
    pairs, first_outcome = outcomes.pairs[starts].astype(np.int64), np.append(starts, len(outcomes.pairs))
    probabilities = np.repeat(np.add.reduceat(outcomes.probabilities, starts), np.diff(first_outcome))
    np.divide(outcomes.probabilities, probabilities, out=probabilities)
    first_pair = np.searchsorted(pairs, np.arange(n_states + 1) * n_actions)
    next_states = outcomes.next_states.astype(np.uint32)
    ends = outcomes.ended | (np.diff(first_pair) == 0)[next_states]
    arrays = (
        first_pair.astype(np.uint64),
        pairs,
        np.add.reduceat(probabilities * outcomes.rewards, starts),
        first_outcome.astype(np.uint64),
        np.where(ends, np.uint32(n_states), next_states),
        probabilities,
    )
    table = TransitionTable._make([*map(read_only, arrays), n_states, n_actions])
    return table, read_only(next_states), read_only(np.ascontiguousarray(outcomes.rewards))


def pair_name(pair: int, states: Names, actions: Names) -> str:
    state, action = divmod(int(pair), len(actions))
    return f"action {actions.values[action]!r:.60} in state {states.values[state]!r:.60}"


def real_numbers(values: Any, name: str) -> Array:
    """A float64 array, which may be the caller's own."""
    try:
        numbers = np.asarray(values)
        if numbers.dtype.kind in "biufO":
            return numbers.astype(np.float64, copy=False)
    except (TypeError, ValueError):
        pass
    raise ValueError(f"{name} must be real numbers, in rows of one length, not {values!r:.60}.")


def are_distributions(totals: Array) -> Array:
    return np.abs(totals - 1) <= _SUM_TOLERANCE


def _check_numbers(outcomes: MdpOutcomes, states: Names, actions: Names) -> None:
    pairs, _, probabilities, rewards, _ = outcomes
    for name, numbers, low, high in (
        ("probability", probabilities, 0, 1 + _SUM_TOLERANCE),
        ("reward", rewards, -LARGEST_REWARD, LARGEST_REWARD),
    ):
        if not low <= numbers.min() <= numbers.max() <= high:
            bad = np.argmin((low <= numbers) & (numbers <= high))
            where = pair_name(pairs[bad], states, actions)
            raise ValueError(f"A {name} of {where} is {numbers[bad]}. It must be from {low:.3g} to {high:.3g}.")
    starts = _run_starts(pairs)
    totals = np.add.reduceat(probabilities, starts)
    if not (is_valid := are_distributions(totals)).all():
        bad = is_valid.argmin()
        where = pair_name(pairs[starts[bad]], states, actions)
        raise ValueError(f"The probabilities of {where} sum to {totals[bad]:.8g}. They must sum to 1.")


def _run_starts(pairs: Array) -> Array:
    return np.flatnonzero(np.append(True, pairs[1:] != pairs[:-1]))


def _taken(outcomes: MdpOutcomes, members: Array) -> MdpOutcomes:
    return MdpOutcomes._make(column[members] for column in outcomes)
