"""The best policy without a discount.

Small changes between sweeps then prove nothing, and a greedy policy may circle for ever among equal values. So this
starts from a policy that ends its episodes, and alternates its exact value with sweeps that change an action only for
a strictly better one. Such a change can close a loop only if the loop gains reward, which proves the values unbounded.
"""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from fastml.core.memory import Array
from fastml.rl.bellman import improvement_sweep
from fastml.rl.modified_policy_iteration import BACKUP_ROUNDING, Sweeper
from fastml.rl.name_index import NameIndex
from fastml.rl.policy_evaluation import MarkovRewardProcess, unbounded_error
from fastml.rl.transition_table import TransitionTable

_MIN_IMPROVEMENT = 1e-12  # A gain below this share of the largest value may be rounding.
_SWEEPS_PER_ROUND = 32


def solve_undiscounted(sweeper: Sweeper, states: NameIndex) -> tuple[Array, Array, float]:
    """The values, each state's best pair, and the error that rounding may add up to along that policy."""
    table = sweeper.table
    idle = _zero_reward_pairs(table)
    policy = _proper_policy(table, (idle >= 0) | table.is_terminal(), states)  # -1 stands for idling.
    process = MarkovRewardProcess(table, policy[policy >= 0])
    values = process.values(1.0)
    while True:
        improved, new_values, margin = policy.copy(), values.copy(), _MIN_IMPROVEMENT * np.abs(values).max()
        for _ in range(_SWEEPS_PER_ROUND):
            if not sum(
                improvement_sweep(table, margin, new_values, improved, block) for block in sweeper.next_ranges()
            ):
                break
        while (is_recurrent := (candidate := MarkovRewardProcess(table, improved[improved >= 0])).is_recurrent()).any():
            if (candidate.rewards[is_recurrent] > 0).any():
                raise unbounded_error(states, is_recurrent, "a policy can collect rewards for ever")
            improved[is_recurrent[:-1]] = policy[is_recurrent[:-1]]  # Rounding closed a loop that gains nothing.
        if np.array_equal(improved, policy) or not ((new_values := candidate.values(1.0)) - values).sum() > 0:
            break
        policy, process, values = improved, candidate, new_values

    residual = np.abs(sweeper.greedy(values)[0] - values[:-1]).max() + BACKUP_ROUNDING * np.abs(values).max()
    n_steps = process.values(1.0, np.append(policy >= 0, False).astype(np.float64)).max()
    return values, np.where(policy < 0, idle, policy), float(residual * max(1, n_steps))


def _zero_reward_pairs(table: TransitionTable) -> Array:
    """For each state, a pair from which one can go on earning nothing, or -1."""
    sweeper = Sweeper(table.with_rewards(np.where(table.mean_rewards == 0, 0, -np.inf)), 1.0)
    values, n_busy = np.zeros(table.n_states + 1), -1
    while n_busy < np.count_nonzero(values):  # A value falls to -inf once its state is known to be unable to idle.
        n_busy = int(np.count_nonzero(values))
        sweeper.sweep(values, values)
    return sweeper.policy


def _proper_policy(table: TransitionTable, is_goal: Array, states: NameIndex) -> Array:
    """For each state that may not rest, the pair that is likeliest to come closer to an ending or a rest."""
    starts = table.outcome_indptr.view(np.int64)
    sources = np.repeat(table.pairs // table.n_actions, np.diff(starts)).astype(np.int32)
    backwards = sparse.csr_array(
        (table.probabilities, (table.successors.view(np.int32), sources)), [len(states) + 1] * 2
    )
    goals = np.flatnonzero(np.append(is_goal, True))
    distances = csgraph.dijkstra(backwards, indices=goals, unweighted=True, min_only=True)
    if np.isinf(distances).any():
        raise unbounded_error(states, np.isinf(distances), "no policy ends the episode, and rewards keep coming")
    progress = np.add.reduceat(table.probabilities * (distances[table.successors] < distances[sources]), starts[:-1])
    return np.where(is_goal, -1, Sweeper(table.with_rewards(progress), 0.0).greedy(np.zeros(len(distances)))[1])
