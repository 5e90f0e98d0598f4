"""Q-learning in a simulated MDP, with the whole loop in one kernel."""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from fastml.models.rl.td_updates import (
    AgentConfig,
    bootstrap_correction,
    bootstrap_value,
    epsilon_greedy,
    positive_discount,
    td_update,
    to_uniform,
    update_correction,
)
from fastml.models.rl.transition_table import TransitionTable
from fastml.runtime.arrays import Array, offsets_of, read_only
from fastml.runtime.jit import ONE, inlined, kernel
from fastml.runtime.rng import random_bits, sample_index
from fastml.runtime.simd import multiply_high

# Over long horizons, sampling noise builds up into maximisation bias, so planning switches to expected updates (Sutton
# and Barto 2018, section 8.5). Both limits are heuristics: an expected update costs one backup per outcome.
_MAX_SAMPLE_UPDATE_DISCOUNT, _MAX_EXPECTED_OUTCOMES = 0.99, uint64(16)


class MdpSampler(NamedTuple):
    """A `TransitionTable` in the form for inverse-CDF sampling of initial states and outcomes."""

    pairs: Array  # The open ones.
    outcome_indptr: Array  # Over all pairs, open or not, which saves a dependent load per step.
    cdf: Array  # Cumulative probabilities within each pair.
    successors: Array
    rewards: Array
    starts: Array
    start_cdf: Array
    n_states: int


class EpisodeState(NamedTuple):
    """The episode in progress. The state -1 means that there is none."""

    state: int = -1
    n_steps: int = 0
    total_reward: float = 0.0


def make_sampler(table: TransitionTable, rewards: Array, start: Array) -> MdpSampler:
    cdf, starts = table.probabilities.copy(), np.flatnonzero(start)
    _accumulate(read_only(table.outcome_indptr), cdf)
    outcome_indptr = offsets_of(table.to_dense(np.diff(table.outcome_indptr), 0).ravel())
    arrays = table.pairs, outcome_indptr, cdf, table.successors, rewards, starts, start[starts].cumsum()
    return MdpSampler._make([*map(read_only, arrays), table.n_states])


@kernel
def _accumulate(outcome_indptr: Array, cdf: Array) -> None:
    for pair in range(len(outcome_indptr) - 1):
        for p in range(outcome_indptr[pair] + ONE, outcome_indptr[pair + 1]):
            cdf[p] += cdf[p - ONE]


@inlined
def _bootstrap(params: Any, features: Any, config: AgentConfig, successor: Any, n_states: int) -> tuple[float, float]:
    """The bootstrapped parts of the targets for Q and its correction. Both are 0 after termination."""
    if successor >= n_states:
        return 0.0, 0.0
    positive = positive_discount(params.corrections, params.has_fallen, config)
    value = bootstrap_value(params, features, config, positive, successor)
    return value, bootstrap_correction(params.corrections, params, features, config, positive, successor)


@inlined
def _sample_outcome(sampler: MdpSampler, pair: uint64, bits: uint64) -> Any:
    first, last = sampler.outcome_indptr[pair], sampler.outcome_indptr[pair + ONE]
    return sample_index(sampler.cdf, first, last, to_uniform(bits))


@inlined
def _sample_update(
    params: Any, features: Any, config: AgentConfig, sampler: MdpSampler, pair: uint64, outcome: Any, step: int
) -> None:
    bootstrap, correction = _bootstrap(params, features, config, sampler.successors[outcome], sampler.n_states)
    reward = sampler.rewards[outcome]
    update_correction(params.corrections, params, features, pair, (reward + bootstrap, correction), config.rate, step)
    td_update(params, features, pair, reward, bootstrap, config.rate, step)


@inlined
def _step_update(
    corrections: Array | None,
    params: Any,
    features: Any,
    config: AgentConfig,
    sampler: MdpSampler,
    pair: uint64,
    bits: uint64,
    step: int,
    plans: bool,
) -> Any:
    """Take a step and update from it. Returns the outcome's index.

    An agent that plans avoids all sampling noise where that would make a value fall, and so bring in γ⁺.
    """
    outcome = _sample_outcome(sampler, pair, bits)
    if corrections is not None and plans:
        _planning_update(params, features, config, sampler, pair, bits, step)
    else:
        _sample_update(params, features, config, sampler, pair, outcome, step)
    return outcome


@inlined
def _planning_update(
    params: Any, features: Any, config: AgentConfig, sampler: MdpSampler, pair: uint64, bits: uint64, step: int
) -> None:
    """A sample update or an expected update of an open pair."""
    first, last = sampler.outcome_indptr[pair], sampler.outcome_indptr[pair + ONE]
    if config.discount <= _MAX_SAMPLE_UPDATE_DISCOUNT or last - first > _MAX_EXPECTED_OUTCOMES:
        _sample_update(params, features, config, sampler, pair, _sample_outcome(sampler, pair, bits), step)
        return
    reward = bootstrap = correction = total = 0.0
    for outcome in range(first, last):
        probability, total = sampler.cdf[outcome] - total, sampler.cdf[outcome]
        value, next_correction = _bootstrap(params, features, config, sampler.successors[outcome], sampler.n_states)
        reward += probability * sampler.rewards[outcome]
        bootstrap += probability * value
        correction += probability * next_correction
    update_correction(params.corrections, params, features, pair, (reward + bootstrap, correction), config.rate, step)
    td_update(params, features, pair, reward, bootstrap, config.rate, step)


@kernel
def simulate(
    params: Any,
    features: Any,
    config: AgentConfig,
    sampler: MdpSampler,
    episode: EpisodeState,
    steps: tuple[int, int],
    n_planning: int,
    time_limit: int,
    returns: Array,
) -> tuple[int, int, int, int, float]:
    """Take the steps in `range(*steps)`, or until `returns` is full, each followed by `n_planning` planning updates.

    Returns the next step number, the number of returns, and the fields of the `EpisodeState`.
    """
    state, length, total_reward = episode
    step, n_returns = steps[0], 0
    while step < steps[1] and n_returns < len(returns):
        bits = random_bits(~config.seed, step)
        if state < 0:
            start = sample_index(sampler.start_cdf, 0, len(sampler.starts), to_uniform(random_bits(bits, 1)))
            state = sampler.starts[start]
        pair = epsilon_greedy(params, features, config, state, step)
        outcome = _step_update(params.corrections, params, features, config, sampler, pair, bits, step, n_planning > 0)
        state = np.int64(sampler.successors[outcome])  # type: ignore[assignment]
        length, total_reward = length + 1, total_reward + sampler.rewards[outcome]
        if state == sampler.n_states or length >= time_limit:  # On truncation, the update has still bootstrapped.
            returns[n_returns] = total_reward
            state, length, total_reward, n_returns = -1, 0, 0.0, n_returns + 1
        for k in range(1, n_planning + 1):
            pair = uint64(sampler.pairs[multiply_high(random_bits(bits, 2 * k), uint64(len(sampler.pairs)))])
            _planning_update(params, features, config, sampler, pair, random_bits(bits, 2 * k + 1), step)
        step += 1
    return step, n_returns, state, length, total_reward
