"""Policy iteration for γ = 1, the total-reward criterion (Puterman 1994, chapter 7).

Without a discount, a small residual bounds nothing, and a greedy policy may cycle among equal values. So start from a
proper policy, and alternate exact evaluation with sweeps that accept only strict improvements. Such a change can create
a cycle only if the cycle gains reward, which proves the values unbounded.
"""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from fastml.models.rl.bellman import improvement_sweep
from fastml.models.rl.modified_policy_iteration import BACKUP_ROUNDING, Sweeper
from fastml.models.rl.name_index import NameIndex
from fastml.models.rl.policy_evaluation import MarkovRewardProcess, unbounded_error
from fastml.models.rl.transition_table import TransitionTable
from fastml.runtime.arrays import Array

_MIN_IMPROVEMENT = 1e-12  # Relative to the largest value. A smaller gain may be rounding error.
_SWEEPS_PER_ROUND = 32  # A heuristic: sweeps are cheaper than the exact evaluations that they save.


def solve_undiscounted(sweeper: Sweeper, states: NameIndex) -> tuple[Array, Array, float]:
    """The values, each state's optimal pair, and a bound on the rounding error accumulated along that policy."""
    table = sweeper.table
    zero_pairs = _zero_reward_pairs(table)
    policy = _proper_policy(table, (zero_pairs >= 0) | table.is_terminal(), states)  # -1 stands for `zero_pairs`.
    process = MarkovRewardProcess(table, policy[policy >= 0])
    values = process.values(1.0)
    while True:
        improved, new_values, margin = policy.copy(), values.copy(), _MIN_IMPROVEMENT * np.abs(values).max()
        for _ in range(_SWEEPS_PER_ROUND):
            if not sum(improvement_sweep(table, margin, new_values, improved, r) for r in sweeper.next_ranges()):
                break
        while (is_recurrent := (candidate := MarkovRewardProcess(table, improved[improved >= 0])).is_recurrent()).any():
            if (candidate.rewards[is_recurrent] > 0).any():
                raise unbounded_error(states, is_recurrent, "a policy can collect rewards for ever")
            improved[is_recurrent[:-1]] = policy[is_recurrent[:-1]]  # Rounding made a zero-reward cycle.
        if np.array_equal(improved, policy) or not ((new_values := candidate.values(1.0)) - values).sum() > 0:
            break
        policy, process, values = improved, candidate, new_values

    residual = np.abs(sweeper.greedy(values)[0] - values[:-1]).max() + BACKUP_ROUNDING * np.abs(values).max()
    n_steps = process.values(1.0, np.append(policy >= 0, False).astype(np.float64)).max()
    return values, np.where(policy < 0, zero_pairs, policy), float(residual * max(1, n_steps))


def _zero_reward_pairs(table: TransitionTable) -> Array:
    """For each state, a pair from which every later reward can be kept at 0, or -1."""
    sweeper = Sweeper(table.with_rewards(np.where(table.mean_rewards == 0, 0, -np.inf)), 1.0)
    values, n_excluded = np.zeros(table.n_states + 1), -1
    while n_excluded < np.count_nonzero(values):  # A state's value drops to -inf once it is known to have none.
        n_excluded = int(np.count_nonzero(values))
        sweeper.sweep(values, values)
    return sweeper.policy


def _proper_policy(table: TransitionTable, is_goal: Array, states: NameIndex) -> Array:
    """For each state that is not a goal, the pair most likely to move closer to a goal or to termination."""
    starts = table.outcome_indptr.view(np.int64)
    sources = np.repeat(table.pairs // table.n_actions, np.diff(starts)).astype(np.int32)
    edges = table.successors.view(np.int32), sources
    backwards = sparse.csr_array((table.probabilities, edges), [len(states) + 1] * 2)
    goals = np.flatnonzero(np.append(is_goal, True))
    distances = csgraph.dijkstra(backwards, indices=goals, unweighted=True, min_only=True)
    if np.isinf(distances).any():
        raise unbounded_error(states, np.isinf(distances), "no policy ends the episode, and rewards keep coming")
    progress = np.add.reduceat(table.probabilities * (distances[table.successors] < distances[sources]), starts[:-1])
    return np.where(is_goal, -1, Sweeper(table.with_rewards(progress), 0.0).greedy(np.zeros(len(distances)))[1])
