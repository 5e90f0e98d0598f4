"""Q-learning kernels, generic over tabular and linear Q-functions: ε-greedy selection and the TD update.

A pair is `state * n_actions + action`. A closed action has a Q of -inf. `features` is a `PairFeatures` for a linear
Q-function. For a table it is None, or the current action mask of one state.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from fastml.runtime.arrays import Array
from fastml.runtime.jit import ONE, generic, inlined, kernel
from fastml.runtime.rng import random_bits
from fastml.runtime.simd import multiply_high

_LOWEST = float(np.finfo(np.float64).min)
_MIN_FALL = 1e-9  # Relative to the value. Far above rounding error.


class AgentSchedule(NamedTuple):
    """Decay from `first` to `last`: linear in steps, or as half_life / (half_life + visits) if half_life > 0."""

    first: float
    last: float
    per_step: float
    half_life: float


class AgentConfig(NamedTuple):
    discount: float
    positive_discount: float  # The discount for values above 0, once one has fallen. It is at most `discount`.
    epsilon: AgentSchedule
    rate: AgentSchedule
    seed: int
    n_actions: int
    batch_constrained: bool


class PairFeatures(NamedTuple):
    """φ(s, a) as CSR rows, one for each pair."""

    indptr: Array  # uint64
    indices: Array  # uint32
    data: Array
    is_open: Array


class TabularQParams(NamedTuple):
    """The Q-table and its visit counts, by pair.

    With γ near 1, a zero-reward cycle keeps any overestimate. There is none while positive values only rise. Once one
    has fallen, they get a lower discount γ⁺, and `corrections` learns the shortfall under the greedy policy,
    C(s, a) = γ C(s', a') + (γ - γ⁺) max(Q(s', a'), 0). Q + C is then the value at γ.
    """

    q: Array
    visits: Array
    corrections: Array | None
    has_fallen: Array  # One flag.

    def q_value(self, features: Array | None, pair: uint64) -> float:
        if features is None:
            return self.q[pair]
        return self.q[pair] if features[pair % uint64(len(features))] else -np.inf

    def n_visits(self, features: Any, pair: uint64) -> float:
        return self.visits[pair]

    def td_update(
        self, features: Any, pair: uint64, reward: float, bootstrap: float, rate: AgentSchedule, step: int
    ) -> None:
        self.q[pair] += schedule_value(rate, step, self.visits[pair]) * (reward + bootstrap - self.q[pair])
        self.visits[pair] += 1

    def support(self, features: Any, pair: uint64) -> float:
        return min(self.visits[pair], 1.0)

    def correction_value(self, corrections: Array, features: Any, pair: uint64) -> float:
        return corrections[pair]

    def add_correction(
        self, corrections: Array, features: Any, pair: uint64, error: float, rate: AgentSchedule, step: int
    ) -> None:
        corrections[pair] += schedule_value(rate, step, self.visits[pair]) * error


class LinearQParams(NamedTuple):
    """Q(s, a) = offset + w·φ(s, a). `corrections` holds the weights of the C of `TabularQParams`.

    Q + C takes the steps that Q would take at γ. The "auto" rate decays too fast for a difference of 0.001 in the
    discount to make it diverge where Q does not.
    """

    weights: Array
    visits: Array  # By feature.
    max_abs: Array  # The largest |reward| and |Q| so far, to detect divergence.
    offset: float
    corrections: Array | None
    has_fallen: Array  # One flag.

    def q_value(self, features: PairFeatures, pair: uint64) -> float:
        return self.offset + _dot(self.weights, features, pair) if features.is_open[pair] else -np.inf

    def n_visits(self, features: PairFeatures, pair: uint64) -> float:
        """The visit count of the pair's rarest feature."""
        min_visits = np.inf
        for p in range(features.indptr[pair], features.indptr[pair + ONE]):
            min_visits = min(min_visits, self.visits[features.indices[p]])
        return min_visits

    def td_update(
        self, features: PairFeatures, pair: uint64, reward: float, bootstrap: float, rate: AgentSchedule, step: int
    ) -> None:
        start, stop = features.indptr[pair], features.indptr[pair + ONE]
        value = self.offset + _dot(self.weights, features, pair)
        self.max_abs[0], self.max_abs[1] = max(self.max_abs[0], abs(reward)), max(self.max_abs[1], abs(value))
        error = _normalize_error(reward + bootstrap - value, features, pair, rate)
        for p in range(start, stop):
            j = features.indices[p]
            self.weights[j] += schedule_value(rate, step, self.visits[j]) * (error * features.data[p])
            self.visits[j] += 1

    def support(self, features: PairFeatures, pair: uint64) -> float:
        """The fraction of the pair's features that have been updated, or 1 if it has none."""
        start, stop, n_tried = features.indptr[pair], features.indptr[pair + ONE], 0
        for p in range(start, stop):
            n_tried += self.visits[features.indices[p]] > 0
        return n_tried / np.int64(stop - start) if stop > start else 1.0

    def correction_value(self, corrections: Array, features: PairFeatures, pair: uint64) -> float:
        return _dot(corrections, features, pair)

    def add_correction(
        self, corrections: Array, features: PairFeatures, pair: uint64, error: float, rate: AgentSchedule, step: int
    ) -> None:
        error = _normalize_error(error, features, pair, rate)
        for p in range(features.indptr[pair], features.indptr[pair + ONE]):
            j = features.indices[p]
            corrections[j] += schedule_value(rate, step, self.visits[j]) * (error * features.data[p])


class BatchConstrainedQ(NamedTuple):
    """A view that closes pairs with too little support in a log, as in batch-constrained Q (Fujimoto et al. 2019)."""

    params: Any
    min_support: float

    def q_value(self, features: Any, pair: uint64) -> float:
        if self.min_support and support(self.params, features, pair) < self.min_support:
            return -np.inf
        return q_value(self.params, features, pair)

    def correction_value(self, corrections: Array, features: Any, pair: uint64) -> float:
        return correction_value(self.params, corrections, features, pair)


q_value, n_visits, td_update = generic("q_value"), generic("n_visits"), generic("td_update")
support, correction_value, add_correction = generic("support"), generic("correction_value"), generic("add_correction")


@inlined
def _constrain_to_batch(
    params: Any, features: Any, state: Any, n_actions: int, batch_constrained: bool
) -> BatchConstrainedQ:
    """An untried pair's Q is only its initial value. So require half the state's best support (a heuristic share)."""
    first, max_support = uint64(state) * uint64(n_actions), 0.0
    if batch_constrained:
        for pair in range(first, first + uint64(n_actions)):
            if q_value(params, features, pair) > -np.inf:
                max_support = max(max_support, support(params, features, pair))
    return BatchConstrainedQ(params, max_support / 2)


@inlined
def _normalize_error(error: float, features: PairFeatures, pair: uint64, rate: AgentSchedule) -> float:
    """Normalised LMS: after dividing by ‖φ‖², an "auto" rate of 1 lands on the target at any feature scale."""
    if rate.half_life == 0:
        return error
    squared_norm = 0.0
    for p in range(features.indptr[pair], features.indptr[pair + ONE]):
        squared_norm += features.data[p] * features.data[p]
    return error / squared_norm if squared_norm > 0 else 0.0


@inlined
def _dot(weights: Array, features: PairFeatures, pair: uint64) -> float:
    total = 0.0
    for p in range(features.indptr[pair], features.indptr[pair + ONE]):
        total += weights[features.indices[p]] * features.data[p]
    return total


@inlined
def schedule_value(schedule: AgentSchedule, step: int, visits: float) -> float:
    half_life = schedule.half_life
    remaining = half_life / (half_life + visits) if half_life > 0 else max(0.0, 1.0 - step * schedule.per_step)
    return schedule.last + (schedule.first - schedule.last) * remaining


@inlined
def to_uniform(bits: uint64) -> float:
    """Uniform from 0 to just under 1."""
    return np.int64(bits >> uint64(11)) * 2.0**-53


@inlined
def epsilon_greedy(params: Any, features: Any, config: AgentConfig, state: Any, step: int) -> uint64:
    """With probability ε a uniformly random open pair of the state, and otherwise a greedy one, ties at random."""
    first = uint64(state) * uint64(config.n_actions)
    last = first + uint64(config.n_actions)
    best, choice, n_best, n_open = -np.inf, first, 0, 0
    for pair in range(first, last):
        value = q_value(params, features, pair)
        n_open += value > -np.inf
        n_best = 1 if value > best else n_best + (value == best)
        choice = uint64(pair) if value > best else choice
        best = max(best, value)
    bits = random_bits(config.seed, step)
    explores = to_uniform(bits) < schedule_value(config.epsilon, step, n_visits(params, features, choice))
    if explores or n_best > 1:
        floor, n_allowed = (_LOWEST, n_open) if explores else (best, n_best)
        n_skipped = np.int64(multiply_high(random_bits(bits, 1), uint64(n_allowed)))
        for pair in range(first, last):
            is_allowed = q_value(params, features, pair) >= floor
            choice = uint64(pair) if is_allowed & (n_skipped == 0) else choice
            n_skipped -= is_allowed
    return choice


@inlined
def positive_discount(corrections: Array | None, has_fallen: Array, config: AgentConfig) -> float:
    """γ⁺. `corrections` is a separate argument, here and below, so that None compiles away."""
    if corrections is None:
        return config.discount
    return config.positive_discount if has_fallen[0] else config.discount


@inlined
def bootstrap_value(params: Any, features: Any, config: AgentConfig, positive: float, state: Any) -> float:
    """γ V(s'), where V is the largest Q among the open actions, or 0 if there are none."""
    first, best = uint64(state) * uint64(config.n_actions), -np.inf
    for pair in range(first, first + uint64(config.n_actions)):
        best = max(best, q_value(params, features, pair))
    return min(config.discount * best, positive * best) if best > -np.inf else 0.0


@inlined
def bootstrap_correction(
    corrections: Array | None, params: Any, features: Any, config: AgentConfig, positive: float, state: Any
) -> float:
    """The TD target for C on a step to `state`."""
    if corrections is None:
        return 0.0
    first, best, correction = uint64(state) * uint64(config.n_actions), -np.inf, 0.0
    for pair in range(first, first + uint64(config.n_actions)):
        value = q_value(params, features, pair)
        correction = correction_value(params, corrections, features, pair) if value > best else correction
        best = max(best, value)
    return config.discount * correction + (config.discount - positive) * max(best, 0.0)


@inlined
def update_correction(
    corrections: Array | None, params: Any, features: Any, pair: uint64, targets: Any, rate: AgentSchedule, step: int
) -> None:
    """`targets` are those of Q, which is about to be updated, and of C."""
    if corrections is not None:
        value = q_value(params, features, pair)
        params.has_fallen[0] |= value > 0 and targets[0] < (1 - _MIN_FALL) * value
        error = targets[1] - correction_value(params, corrections, features, pair)
        add_correction(params, corrections, features, pair, error, rate, step)


@kernel
def choose_action(params: Any, features: Any, config: AgentConfig, state: int, step: int) -> int:
    return np.int64(epsilon_greedy(params, features, config, state, step)) - state * config.n_actions  # type: ignore[return-value]


@kernel
def q_learning_step(
    params: Any, features: Any, config: AgentConfig, pair: int, reward: float, next_phi: Any, next_s: int, step: int
) -> None:
    """Q(s, a) ← Q(s, a) + η [r + γ V(s') - Q(s, a)]. s' has the features `next_phi`, and is -1 after termination."""
    bootstrap = correction = 0.0
    if next_s >= 0:
        constrained = _constrain_to_batch(params, next_phi, next_s, config.n_actions, config.batch_constrained)
        positive = positive_discount(params.corrections, params.has_fallen, config)
        bootstrap = bootstrap_value(constrained, next_phi, config, positive, next_s)
        correction = bootstrap_correction(params.corrections, constrained, next_phi, config, positive, next_s)
    targets = reward + bootstrap, correction
    update_correction(params.corrections, params, features, uint64(pair), targets, config.rate, step)
    td_update(params, features, uint64(pair), reward, bootstrap, config.rate, step)


@kernel
def q_learning_steps(
    params: Any, features: Any, config: AgentConfig, batch: tuple[Array, Array, Array], step: int, increment: int
) -> None:
    """One update per transition. Each advances the schedules by `increment` steps."""
    pairs, rewards, next_states = batch
    for i in range(len(pairs)):
        q_learning_step(params, features, config, pairs[i], rewards[i], features, next_states[i], step + i * increment)


@kernel
def fill_q_values(params: Any, features: Any, states: Array, batch_constrained: bool, out: Array) -> None:
    n_states, n_actions = out.shape
    for i in range(n_states):
        constrained = _constrain_to_batch(params, features, states[i], n_actions, batch_constrained)
        for action in range(n_actions):
            out[i, action] = q_value(constrained, features, uint64(states[i] * n_actions + action))
