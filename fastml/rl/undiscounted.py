"""The best policy without a discount.

Small changes between sweeps then prove nothing, and a greedy policy may circle for ever among equal values. So this
starts from a policy that ends its episodes, and alternates its exact value with sweeps that change an action only for
a strictly better one. Such a change can close a loop only if the loop gains reward, which proves the values unbounded.
"""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from fastml.core.memory import Array
from fastml.rl.bellman import sweep_gains
from fastml.rl.modified_policy_iteration import ROUNDING, Sweeper
from fastml.rl.name_index import Names
from fastml.rl.policy_evaluation import Chain, unbounded
from fastml.rl.transition_table import TransitionTable

_MARGIN = 1e-12  # A gain below this share of the largest value may be rounding.
_SWEEPS_PER_ROUND = 32


def solve_undiscounted(sweeper: Sweeper, states: Names) -> tuple[Array, Array, float]:
    """The values, each state's best pair, and the error that rounding may add up to along that policy."""
    table = sweeper.table
    idle = _idle_pairs(table)
    chosen = _towards_an_end(table, (idle >= 0) | table.is_terminal(), states)  # -1 stands for idling.
    chain = Chain(table, chosen[chosen >= 0])
    values = chain.values(1.0)
    while True:
        better, raised, margin = chosen.copy(), values.copy(), _MARGIN * np.abs(values).max()
        for _ in range(_SWEEPS_PER_ROUND):
            if not sum(sweep_gains(table, margin, raised, better, run) for run in sweeper.next_runs()):
                break
        while (is_endless := (trial := Chain(table, better[better >= 0])).is_endless()).any():
            if (trial.rewards[is_endless] > 0).any():
                raise unbounded(states, is_endless, "a policy can collect rewards for ever")
            better[is_endless[:-1]] = chosen[is_endless[:-1]]  # Rounding closed a loop that gains nothing.
        if np.array_equal(better, chosen) or not ((raised := trial.values(1.0)) - values).sum() > 0:
            break
        chosen, chain, values = better, trial, raised

    residual = np.abs(sweeper.greedy(values)[0] - values[:-1]).max() + ROUNDING * np.abs(values).max()
    n_steps = chain.values(1.0, np.append(chosen >= 0, False).astype(np.float64)).max()
    return values, np.where(chosen < 0, idle, chosen), float(residual * max(1, n_steps))


def _idle_pairs(table: TransitionTable) -> Array:
    """For each state, a pair from which one can go on earning nothing, or -1."""
    sweeper = Sweeper(table.paying(np.where(table.expected == 0, 0, -np.inf)), 1.0)
    values, n_busy = np.zeros(table.n_states + 1), -1
    while n_busy < np.count_nonzero(values):  # A value falls to -inf once its state is known to be unable to idle.
        n_busy = int(np.count_nonzero(values))
        sweeper.sweep(values, values)
    return sweeper.chosen


def _towards_an_end(table: TransitionTable, may_rest: Array, states: Names) -> Array:
    """For each state that may not rest, the pair that is likeliest to come closer to an ending or a rest."""
    starts = table.first_outcome.view(np.int64)
    sources = np.repeat(table.pairs // table.n_actions, np.diff(starts)).astype(np.int32)
    backwards = sparse.csr_array((table.probabilities, (table.targets.view(np.int32), sources)), [len(states) + 1] * 2)
    goals = np.flatnonzero(np.append(may_rest, True))
    distances = csgraph.dijkstra(backwards, indices=goals, unweighted=True, min_only=True)
    if np.isinf(distances).any():
        raise unbounded(states, np.isinf(distances), "no policy ends the episode, and rewards keep coming")
    progress = np.add.reduceat(table.probabilities * (distances[table.targets] < distances[sources]), starts[:-1])
    return np.where(may_rest, -1, Sweeper(table.paying(progress), 0.0).greedy(np.zeros(len(distances)))[1])
