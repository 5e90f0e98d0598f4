"""The two rules of Q-learning, for a table and for weights alike: how to choose an action, and how to learn from it.

A pair is `state * n_actions + action`. A closed action has a Q of -inf. Weights look pairs up in `features`, where a
table takes None, or the flags of the actions that one state offers just now.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from fastml.core.bits import ONE
from fastml.core.draws import random_bits
from fastml.core.jit import generic, inlined, kernel
from fastml.core.lanes import high_product
from fastml.core.memory import Array

_LOWEST = float(np.finfo(np.float64).min)


class AgentSchedule(NamedTuple):
    """A number that goes from `first` to `last`: in a line as steps pass or, given patience, as visits add up."""

    first: float
    last: float
    per_step: float
    patience: float


class AgentRules(NamedTuple):
    discount: float
    gain_discount: float  # For values above 0. It is at most `discount`.
    epsilon: AgentSchedule
    rate: AgentSchedule
    seed: int
    n_actions: int
    keeps_to_tried: bool


class PairFeatures(NamedTuple):
    """φ(s, a) as CSR rows, one for each pair."""

    indptr: Array  # uint64
    indices: Array  # uint32
    data: Array
    is_open: Array


class QCells(NamedTuple):
    """One number for each pair.

    `q` steers. If it is learnt with a lower discount for gains, `leaks` learns what that costs on the greedy way on:
    L(s, a) = γ L(s', a') + (γ - γ_gain) max(Q(s', a'), 0). So Q + L is the value at the true discount.
    """

    q: Array
    visits: Array
    leaks: Array | None

    def q_value(self, features: Array | None, pair: uint64) -> float:
        if features is None:
            return self.q[pair]
        return self.q[pair] if features[pair % uint64(len(features))] else -np.inf

    def n_visits(self, features: Any, pair: uint64) -> float:
        return self.visits[pair]

    def nudge(self, features: Any, pair: uint64, reward: float, future: float, rate: AgentSchedule, step: int) -> None:
        self.q[pair] += scheduled(rate, step, self.visits[pair]) * (reward + future - self.q[pair])
        self.visits[pair] += 1

    def tried_share(self, features: Any, pair: uint64) -> float:
        return min(self.visits[pair], 1.0)

    def leak_of(self, leaks: Array, features: Any, pair: uint64) -> float:
        return leaks[pair]

    def move_leak(
        self, leaks: Array, features: Any, pair: uint64, error: float, rate: AgentSchedule, step: int
    ) -> None:
        leaks[pair] += scheduled(rate, step, self.visits[pair]) * error


class QWeights(NamedTuple):
    """Q(s, a) = offset + w·φ(s, a). `leaks` are the weights of the L of `QCells`.

    Q + L takes the steps that Q would at the true discount. The automatic rate falls too fast for the difference of a
    thousandth to make it blow up where Q does not.
    """

    weights: Array
    visits: Array  # By feature.
    peaks: Array  # The largest sizes of a reward and of a Q so far, which tell divergence.
    offset: float
    leaks: Array | None

    def q_value(self, features: PairFeatures, pair: uint64) -> float:
        return self.offset + _product(self.weights, features, pair) if features.is_open[pair] else -np.inf

    def n_visits(self, features: PairFeatures, pair: uint64) -> float:
        """Those of the pair's rarest feature."""
        fewest = np.inf
        for p in range(features.indptr[pair], features.indptr[pair + ONE]):
            fewest = min(fewest, self.visits[features.indices[p]])
        return fewest

    def nudge(
        self, features: PairFeatures, pair: uint64, reward: float, future: float, rate: AgentSchedule, step: int
    ) -> None:
        start, stop = features.indptr[pair], features.indptr[pair + ONE]
        value = self.offset + _product(self.weights, features, pair)
        self.peaks[0], self.peaks[1] = max(self.peaks[0], abs(reward)), max(self.peaks[1], abs(value))
        error = reward + future - value
        error = _normalised(error, features, pair, rate)
        for p in range(start, stop):
            j = features.indices[p]
            self.weights[j] += scheduled(rate, step, self.visits[j]) * (error * features.data[p])
            self.visits[j] += 1

    def tried_share(self, features: PairFeatures, pair: uint64) -> float:
        """The share of the pair's features that have been learnt from. Without any, there is nothing to learn."""
        start, stop, n_tried = features.indptr[pair], features.indptr[pair + ONE], 0
        for p in range(start, stop):
            n_tried += self.visits[features.indices[p]] > 0
        return n_tried / np.int64(stop - start) if stop > start else 1.0

    def leak_of(self, leaks: Array, features: PairFeatures, pair: uint64) -> float:
        return _product(leaks, features, pair)

    def move_leak(
        self, leaks: Array, features: PairFeatures, pair: uint64, error: float, rate: AgentSchedule, step: int
    ) -> None:
        error = _normalised(error, features, pair, rate)
        for p in range(features.indptr[pair], features.indptr[pair + ONE]):
            j = features.indices[p]
            leaks[j] += scheduled(rate, step, self.visits[j]) * (error * features.data[p])


class TriedPairs(NamedTuple):
    """A lens on a memory that closes the pairs whose `tried_share` is below `least_share`."""

    memory: Any
    least_share: float

    def q_value(self, features: Any, pair: uint64) -> float:
        if self.least_share and tried_share(self.memory, features, pair) < self.least_share:
            return -np.inf
        return q_value(self.memory, features, pair)

    def leak_of(self, leaks: Array, features: Any, pair: uint64) -> float:
        return leak_of(self.memory, leaks, features, pair)


q_value, n_visits, nudge = generic("q_value"), generic("n_visits"), generic("nudge")
tried_share, leak_of, move_leak = generic("tried_share"), generic("leak_of"), generic("move_leak")


@inlined
def _as_seen_from(memory: Any, features: Any, state: Any, n_actions: int, keeps_to_tried: bool) -> TriedPairs:
    """An untried pair's Q is only where it started. So a pair must be half as well tried as its state's best tried."""
    first, most = uint64(state) * uint64(n_actions), 0.0
    if keeps_to_tried:
        for pair in range(first, first + uint64(n_actions)):
            if q_value(memory, features, pair) > -np.inf:
                most = max(most, tried_share(memory, features, pair))
    return TriedPairs(memory, most / 2)


@inlined
def _normalised(error: float, features: PairFeatures, pair: uint64, rate: AgentSchedule) -> float:
    """Dividing by |φ|² makes an automatic rate of 1 land on the target, whatever the features' scale."""
    if rate.patience == 0:
        return error
    squared_norm = 0.0
    for p in range(features.indptr[pair], features.indptr[pair + ONE]):
        squared_norm += features.data[p] * features.data[p]
    return error / squared_norm if squared_norm > 0 else 0.0


@inlined
def _product(weights: Array, features: PairFeatures, pair: uint64) -> float:
    total = 0.0
    for p in range(features.indptr[pair], features.indptr[pair + ONE]):
        total += weights[features.indices[p]] * features.data[p]
    return total


@inlined
def scheduled(schedule: AgentSchedule, step: int, visits: float) -> float:
    patience = schedule.patience
    left = patience / (patience + visits) if patience > 0 else max(0.0, 1.0 - step * schedule.per_step)
    return schedule.last + (schedule.first - schedule.last) * left


@inlined
def as_share(bits: uint64) -> float:
    """Uniform from 0 to just under 1."""
    return np.int64(bits >> uint64(11)) * 2.0**-53


@inlined
def choose(memory: Any, features: Any, rules: AgentRules, state: Any, step: int) -> uint64:
    """With probability ε any open pair of the state, and otherwise any of its best, all with equal chances."""
    first = uint64(state) * uint64(rules.n_actions)
    last = first + uint64(rules.n_actions)
    best, choice, n_best, n_open = -np.inf, first, 0, 0
    for pair in range(first, last):
        value = q_value(memory, features, pair)
        n_open += value > -np.inf
        n_best = 1 if value > best else n_best + (value == best)
        choice = uint64(pair) if value > best else choice
        best = max(best, value)
    bits = random_bits(rules.seed, step)
    explores = as_share(bits) < scheduled(rules.epsilon, step, n_visits(memory, features, choice))
    if explores or n_best > 1:
        floor, n_allowed = (_LOWEST, n_open) if explores else (best, n_best)
        n_skipped = np.int64(high_product(random_bits(bits, 1), uint64(n_allowed)))
        for pair in range(first, last):
            is_allowed = q_value(memory, features, pair) >= floor
            choice = uint64(pair) if is_allowed & (n_skipped == 0) else choice
            n_skipped -= is_allowed
    return choice


@inlined
def future_value(memory: Any, features: Any, rules: AgentRules, state: Any) -> float:
    """γ V(s'), where V is the largest Q among the open actions, or 0 if there are none."""
    first, best = uint64(state) * uint64(rules.n_actions), -np.inf
    for pair in range(first, first + uint64(rules.n_actions)):
        best = max(best, q_value(memory, features, pair))
    return min(rules.discount * best, rules.gain_discount * best) if best > -np.inf else 0.0


@inlined
def future_leak(leaks: Array | None, memory: Any, features: Any, rules: AgentRules, state: Any) -> float:
    """The target for L in a step to `state`. `leaks` is an argument of its own, so that None compiles to nothing."""
    if leaks is None:
        return 0.0
    first, best, leak = uint64(state) * uint64(rules.n_actions), -np.inf, 0.0
    for pair in range(first, first + uint64(rules.n_actions)):
        value = q_value(memory, features, pair)
        best, leak = max(best, value), leak_of(memory, leaks, features, pair) if value > best else leak
    return rules.discount * leak + (rules.discount - rules.gain_discount) * max(best, 0.0)


@inlined
def nudge_leak(
    leaks: Array | None, memory: Any, features: Any, pair: uint64, future: float, rate: AgentSchedule, step: int
) -> None:
    if leaks is not None:
        move_leak(memory, leaks, features, pair, future - leak_of(memory, leaks, features, pair), rate, step)


@kernel
def choose_action(memory: Any, features: Any, rules: AgentRules, state: int, step: int) -> int:
    return np.int64(choose(memory, features, rules, state, step)) - state * rules.n_actions  # type: ignore[return-value]


@kernel
def learn_step(
    memory: Any, features: Any, rules: AgentRules, pair: int, reward: float, next_features: Any, after: int, step: int
) -> None:
    """Q(s, a) ← Q(s, a) - η [Q(s, a) - (r + γ V(s'))]. `after` is s', or -1 if the episode has ended."""
    future = leak = 0.0
    if after >= 0:
        beyond = _as_seen_from(memory, next_features, after, rules.n_actions, rules.keeps_to_tried)
        future = future_value(beyond, next_features, rules, after)
        leak = future_leak(memory.leaks, beyond, next_features, rules, after)
    nudge_leak(memory.leaks, memory, features, uint64(pair), leak, rules.rate, step)
    nudge(memory, features, uint64(pair), reward, future, rules.rate, step)


@kernel
def learn_steps(
    memory: Any, features: Any, rules: AgentRules, pairs: Array, rewards: Array, afters: Array, step: int, pace: int
) -> None:
    """Each row counts as `pace` steps of the schedules."""
    for i in range(len(pairs)):
        learn_step(memory, features, rules, pairs[i], rewards[i], features, afters[i], step + i * pace)


@kernel
def fill_values(memory: Any, features: Any, states: Array, keeps_to_tried: bool, out: Array) -> None:
    n_states, n_actions = out.shape
    for i in range(n_states):
        seen = _as_seen_from(memory, features, states[i], n_actions, keeps_to_tried)
        for action in range(n_actions):
            out[i, action] = q_value(seen, features, uint64(states[i] * n_actions + action))
