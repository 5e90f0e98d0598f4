"""The two rules of Q-learning, for a table and for weights alike: how to choose an action, and how to learn from it.

A pair is `state * n_actions + action`. A closed action has a Q of -inf. Weights look pairs up in `features`, where a
table takes None, or the flags of the actions that one state offers just now.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from fastml.core.draws import random_bits
from fastml.core.jit import generic, inlined, kernel
from fastml.core.lanes import high_product
from fastml.core.memory import Array

_ONE, _LOWEST = uint64(1), float(np.finfo(np.float64).min)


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


class QWeights(NamedTuple):
    """Q(s, a) = offset + w·φ(s, a)"""

    weights: Array
    visits: Array  # By feature.
    peaks: Array  # The largest sizes of a reward and of a Q so far, which tell divergence.
    offset: float
    leaks: None = None  # Without a discount, a second set of weights could diverge where the first does not.

    def q_value(self, features: PairFeatures, pair: uint64) -> float:
        return self.offset + _product(self.weights, features, pair) if features.is_open[pair] else -np.inf

    def n_visits(self, features: PairFeatures, pair: uint64) -> float:
        """Those of the pair's rarest feature."""
        fewest = np.inf
        for p in range(features.indptr[pair], features.indptr[pair + _ONE]):
            fewest = min(fewest, self.visits[features.indices[p]])
        return fewest

    def nudge(
        self, features: PairFeatures, pair: uint64, reward: float, future: float, rate: AgentSchedule, step: int
    ) -> None:
        start, stop = features.indptr[pair], features.indptr[pair + _ONE]
        value = self.offset + _product(self.weights, features, pair)
        self.peaks[0], self.peaks[1] = max(self.peaks[0], abs(reward)), max(self.peaks[1], abs(value))
        error = reward + future - value
        if rate.patience > 0:  # Dividing by |φ|² makes a rate of 1 land on the target, whatever the features' scale.
            squared_norm = 0.0
            for p in range(start, stop):
                squared_norm += features.data[p] * features.data[p]
            error = error / squared_norm if squared_norm > 0 else 0.0
        for p in range(start, stop):
            j = features.indices[p]
            self.weights[j] += scheduled(rate, step, self.visits[j]) * (error * features.data[p])
            self.visits[j] += 1


q_value, n_visits, nudge = generic("q_value"), generic("n_visits"), generic("nudge")


@inlined
def _product(weights: Array, features: PairFeatures, pair: uint64) -> float:
    total = 0.0
    for p in range(features.indptr[pair], features.indptr[pair + _ONE]):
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
        best, leak = max(best, value), leaks[pair] if value > best else leak
    return rules.discount * leak + (rules.discount - rules.gain_discount) * max(best, 0.0)


@inlined
def nudge_leak(leaks: Array | None, memory: Any, pair: uint64, future: float, rate: AgentSchedule, step: int) -> None:
    if leaks is not None:
        leaks[pair] += scheduled(rate, step, memory.visits[pair]) * (future - leaks[pair])


@kernel
def choose_action(memory: Any, features: Any, rules: AgentRules, state: int, step: int) -> int:
    return np.int64(choose(memory, features, rules, state, step)) - state * rules.n_actions  # type: ignore[return-value]


@kernel
def learn_step(
    memory: Any, features: Any, rules: AgentRules, pair: int, reward: float, next_features: Any, after: int, step: int
) -> None:
    """Q(s, a) ← Q(s, a) - η [Q(s, a) - (r + γ V(s'))]. `after` is s', or -1 if the episode has ended."""
    future = future_value(memory, next_features, rules, after) if after >= 0 else 0.0
    leak = future_leak(memory.leaks, memory, next_features, rules, after) if after >= 0 else 0.0
    nudge_leak(memory.leaks, memory, uint64(pair), leak, rules.rate, step)
    nudge(memory, features, uint64(pair), reward, future, rules.rate, step)


@kernel
def learn_steps(
    memory: Any, features: Any, rules: AgentRules, pairs: Array, rewards: Array, afters: Array, step: int, pace: int
) -> None:
    """Each row counts as `pace` steps of the schedules."""
    for i in range(len(pairs)):
        learn_step(memory, features, rules, pairs[i], rewards[i], features, afters[i], step + i * pace)


@kernel
def fill_values(memory: Any, features: Any, states: Array, out: Array) -> None:
    n_states, n_actions = out.shape
    for i in range(n_states):
        for action in range(n_actions):
            out[i, action] = q_value(memory, features, uint64(states[i] * n_actions + action))
