"""Acting and learning in an MDP, without leaving compiled code."""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from fastml.core.bits import ONE
from fastml.core.draws import drawn, random_bits
from fastml.core.jit import inlined, kernel
from fastml.core.lanes import high_product
from fastml.core.memory import Array, offsets_of, read_only
from fastml.rl.td_updates import AgentRules, as_share, choose, future_leak, future_value, nudge, nudge_leak
from fastml.rl.transition_table import TransitionTable

# Over a longer horizon, the luck of draws adds up until the luckiest action looks best. So planning then takes a mean.
_HIGHEST_SAMPLED_DISCOUNT, _MOST_AVERAGED = 0.99, uint64(16)


class MdpSampler(NamedTuple):
    """What it takes to draw starts and outcomes. See `TransitionTable`."""

    pairs: Array  # The open ones.
    first_outcome: Array  # Of every pair, open or not, so that each step waits for one look-up less.
    totals: Array  # The running total of each pair's probabilities.
    targets: Array
    rewards: Array
    starts: Array
    start_totals: Array
    n_states: int


class OpenEpisode(NamedTuple):
    """An episode under way. The state -1 means that there is none."""

    state: int = -1
    n_steps: int = 0
    earned: float = 0.0


def sampler_of(table: TransitionTable, rewards: Array, start: Array) -> MdpSampler:
    totals, starts = table.probabilities.copy(), np.flatnonzero(start)
    _accumulate(read_only(table.first_outcome), totals)
    first_outcome = offsets_of(table.by_action(np.diff(table.first_outcome), 0).ravel())
    arrays = table.pairs, first_outcome, totals, table.targets, rewards, starts, start[starts].cumsum()
    return MdpSampler._make([*map(read_only, arrays), table.n_states])


@kernel
def _accumulate(first_outcome: Array, totals: Array) -> None:
    for pair in range(len(first_outcome) - 1):
        for p in range(first_outcome[pair] + ONE, first_outcome[pair + 1]):
            totals[p] += totals[p - ONE]


@inlined
def _future(memory: Any, features: Any, rules: AgentRules, world: MdpSampler, outcome: Any) -> tuple[float, float]:
    """The value and the leak that lie beyond an outcome."""
    target = world.targets[outcome]
    if target >= world.n_states:
        return 0.0, 0.0
    return future_value(memory, features, rules, target), future_leak(memory.leaks, memory, features, rules, target)


@inlined
def _try(
    memory: Any, features: Any, rules: AgentRules, world: MdpSampler, pair: uint64, bits: uint64, step: int
) -> Any:
    """Draw an outcome of an open pair, and learn from it. Returns the outcome's place."""
    outcome = drawn(world.totals, world.first_outcome[pair], world.first_outcome[pair + ONE], as_share(bits))
    future, leak = _future(memory, features, rules, world, outcome)
    nudge_leak(memory.leaks, memory, features, pair, leak, rules.rate, step)
    nudge(memory, features, pair, world.rewards[outcome], future, rules.rate, step)
    return outcome


@inlined
def _plan(
    memory: Any, features: Any, rules: AgentRules, world: MdpSampler, pair: uint64, bits: uint64, step: int
) -> None:
    """Learn from one outcome of an open pair, or from the mean of all."""
    first, last = world.first_outcome[pair], world.first_outcome[pair + ONE]
    if rules.discount <= _HIGHEST_SAMPLED_DISCOUNT or last - first > _MOST_AVERAGED:
        _try(memory, features, rules, world, pair, bits, step)
        return
    reward = future = leak = total = 0.0
    for outcome in range(first, last):
        chance, total = world.totals[outcome] - total, world.totals[outcome]
        own_future, own_leak = _future(memory, features, rules, world, outcome)
        reward += chance * world.rewards[outcome]
        future += chance * own_future
        leak += chance * own_leak
    nudge_leak(memory.leaks, memory, features, pair, leak, rules.rate, step)
    nudge(memory, features, pair, reward, future, rules.rate, step)


@kernel
def simulate(
    memory: Any,
    features: Any,
    rules: AgentRules,
    world: MdpSampler,
    episode: OpenEpisode,
    steps: tuple[int, int],
    n_planned: int,
    limit: int,
    returns: Array,
) -> tuple[int, int, int, int, float]:
    """Take a range of steps, or stop when `returns` is full. After each, learn from `n_planned` random pairs too.

    Returns the number of the next step, the number of returns, and the fields of the open episode.
    """
    state, length, earned = episode
    step, n_returns = steps[0], 0
    while step < steps[1] and n_returns < len(returns):
        bits = random_bits(~rules.seed, step)
        if state < 0:
            state = world.starts[drawn(world.start_totals, 0, len(world.starts), as_share(random_bits(bits, 1)))]
        outcome = _try(memory, features, rules, world, choose(memory, features, rules, state, step), bits, step)
        state, length, earned = np.int64(world.targets[outcome]), length + 1, earned + world.rewards[outcome]  # type: ignore[assignment]
        if state == world.n_states or length >= limit:  # A cut is no ending: the update has counted what lies beyond.
            returns[n_returns] = earned
            state, length, earned, n_returns = -1, 0, 0.0, n_returns + 1
        for k in range(1, n_planned + 1):
            pair = uint64(world.pairs[high_product(random_bits(bits, 2 * k), uint64(len(world.pairs)))])
            _plan(memory, features, rules, world, pair, random_bits(bits, 2 * k + 1), step)
        step += 1
    return step, n_returns, state, length, earned
