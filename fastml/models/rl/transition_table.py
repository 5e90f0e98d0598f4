"""The sparse transition table that all kernels read, and its validation."""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from fastml.models.rl.name_index import NameIndex
from fastml.runtime.arrays import Array, check_fits, read_only

MAX_REWARD = 1e100  # Leaves sums of rewards far from overflow.
_SUM_TOLERANCE = 1e-6  # Room for probabilities that were once float32.


class MdpOutcomes(NamedTuple):
    """Transitions in coordinate form, in any order. Only the indices are known to be valid."""

    pairs: Array  # state * n_actions + action
    next_states: Array
    probabilities: Array
    rewards: Array
    terminated: Array


class TransitionTable(NamedTuple):
    """Nested CSR: each state has a slice of open (state, action) pairs, and each pair a slice of outcomes.

    Two outcomes may share a next state, since they may differ in reward or termination.
    """

    pair_indptr: Array  # uint64, by state. A terminal state has an empty slice.
    pairs: Array  # int64: state * n_actions + action, sorted.
    mean_rewards: Array  # By pair.
    outcome_indptr: Array  # uint64, by pair.
    successors: Array  # uint32: the next state, or n_states on termination. Value arrays have a trailing 0 for that.
    probabilities: Array
    n_states: int
    n_actions: int

    def matrix(self) -> Any:
        """A SciPy matrix of shape (open pairs, states + 1) that shares the table's memory."""
        arrays = self.probabilities, self.successors.view(np.int32), self.outcome_indptr.view(np.int64)
        return csr_array(arrays, (len(self.pairs), self.n_states + 1))

    def is_terminal(self) -> Array:
        return self.pair_indptr[:-1] == self.pair_indptr[1:]

    def to_dense(self, pair_values: Array, fill_value: Any) -> Array:
        """Scatter one value per open pair into a (states, actions) array."""
        check_table_fits(self.n_states, self.n_actions, pair_values.itemsize)
        table = np.full((self.n_states, self.n_actions), fill_value, pair_values.dtype)
        table.reshape(-1)[self.pairs] = pair_values
        return table

    def to_csr(self, next_states: Array) -> Any:
        """A new CSR matrix with a row for every pair. It omits terminations in non-terminal states."""
        check_table_fits(self.n_states, self.n_actions, 8)
        is_kept = (self.successors < self.n_states) | self.is_terminal()[next_states]
        rows = np.repeat(self.pairs, np.diff(self.outcome_indptr).astype(np.intp))
        entries = self.probabilities[is_kept], (rows[is_kept], next_states[is_kept])
        return csr_array(entries, (self.n_states * self.n_actions, self.n_states))

    def with_rewards(self, mean_rewards: Array) -> "TransitionTable":
        return self._replace(mean_rewards=read_only(mean_rewards))


def check_table_fits(n_states: int, n_actions: int, cell_bytes: int) -> None:
    what = f"A table of {n_states:,} states by {n_actions:,} actions"
    check_fits(n_states * n_actions * cell_bytes, what, "If their numbers are ids, pass them as strings.")


def build_table(outcomes: MdpOutcomes, states: NameIndex, actions: NameIndex) -> tuple[TransitionTable, Array, Array]:
    """The table, and the next state and the reward of each of its outcomes. It may keep the arrays of `outcomes`."""
    n_states, n_actions = len(states), len(actions)
    check_fits(32 * n_states, f"{n_states:,} states", "If their numbers are ids, pass them as strings.")
    if not len(outcomes.pairs):
        raise ValueError("No action is open in any state, so there is nothing to decide.")
    if (outcomes.pairs[1:] < outcomes.pairs[:-1]).any():
        outcomes = _take(outcomes, np.argsort(outcomes.pairs, kind="stable"))
    _check_numbers(outcomes, states, actions)
    if not outcomes.probabilities.all():
        outcomes = _take(outcomes, outcomes.probabilities > 0)

    starts = _run_starts(outcomes.pairs)
    pairs, outcome_indptr = outcomes.pairs[starts].astype(np.int64), np.append(starts, len(outcomes.pairs))
    probabilities = np.repeat(np.add.reduceat(outcomes.probabilities, starts), np.diff(outcome_indptr))
    np.divide(outcomes.probabilities, probabilities, out=probabilities)
    pair_indptr = np.searchsorted(pairs, np.arange(n_states + 1) * n_actions)
    next_states = outcomes.next_states.astype(np.uint32)
    terminates = outcomes.terminated | (np.diff(pair_indptr) == 0)[next_states]
    arrays = (
        pair_indptr.astype(np.uint64),
        pairs,
        np.add.reduceat(probabilities * outcomes.rewards, starts),
        outcome_indptr.astype(np.uint64),
        np.where(terminates, np.uint32(n_states), next_states),
        probabilities,
    )
    table = TransitionTable._make([*map(read_only, arrays), n_states, n_actions])
    return table, read_only(next_states), read_only(np.ascontiguousarray(outcomes.rewards))


def describe_pair(pair: int, states: NameIndex, actions: NameIndex) -> str:
    state, action = divmod(int(pair), len(actions))
    return f"action {actions.values[action]!r:.60} in state {states.values[state]!r:.60}"


def as_float_array(values: Any, name: str) -> Array:
    """A float64 array, which may be the caller's own."""
    try:
        numbers = np.asarray(values)
        if numbers.dtype.kind in "biufO":
            return numbers.astype(np.float64, copy=False)
    except (TypeError, ValueError):
        pass
    raise ValueError(f"{name} must be real numbers, in rows of one length, not {values!r:.60}.")


def sums_to_one(totals: Array) -> Array:
    return np.abs(totals - 1) <= _SUM_TOLERANCE


def _check_numbers(outcomes: MdpOutcomes, states: NameIndex, actions: NameIndex) -> None:
    pairs, _, probabilities, rewards, _ = outcomes
    for name, numbers, low, high in (
        ("probability", probabilities, 0, 1 + _SUM_TOLERANCE),
        ("reward", rewards, -MAX_REWARD, MAX_REWARD),
    ):
        if not low <= numbers.min() <= numbers.max() <= high:
            bad = np.argmin((low <= numbers) & (numbers <= high))
            where = describe_pair(pairs[bad], states, actions)
            raise ValueError(f"A {name} of {where} is {numbers[bad]}. It must be from {low:.3g} to {high:.3g}.")
    starts = _run_starts(pairs)
    totals = np.add.reduceat(probabilities, starts)
    if not (is_valid := sums_to_one(totals)).all():
        bad = is_valid.argmin()
        where = describe_pair(pairs[starts[bad]], states, actions)
        raise ValueError(f"The probabilities of {where} sum to {totals[bad]:.8g}. They must sum to 1.")


def _run_starts(pairs: Array) -> Array:
    return np.flatnonzero(np.append(True, pairs[1:] != pairs[:-1]))


def _take(outcomes: MdpOutcomes, selection: Array) -> MdpOutcomes:
    return MdpOutcomes._make(column[selection] for column in outcomes)
