"""Exact policy evaluation, and policy iteration for γ = 1, the total-reward criterion (Puterman 1994, chapter 7)."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import splu

from fastml.models.rl.bellman import BACKUP_ROUNDING, Sweeper, improvement_sweep
from fastml.models.rl.name_index import NameIndex
from fastml.models.rl.transition_table import TransitionTable
from fastml.runtime.arrays import Array, offsets_of, read_only

# LU cannot be interrupted, so it is limited to about a second. Larger systems are solved iteratively.
_MAX_LU_STATES, _MAX_LU_WORK = 500_000, 5e9
_MIN_IMPROVEMENT = 1e-12  # Relative to the largest value. A smaller gain may be rounding error.
_SWEEPS_PER_ROUND = 32  # A heuristic: sweeps are cheaper than the exact evaluations that they save.


class MarkovRewardProcess:
    """An MDP under a fixed policy, for which V = R + γ T V is a linear system.

    An extra last state stands for termination. A state with no action has value 0.
    """

    def __init__(self, table: TransitionTable, pairs: Array, probabilities: Array | None = None) -> None:
        """The policy takes each of `pairs` with the given probability, by default 1."""
        probabilities = np.ones(len(pairs)) if probabilities is None else probabilities
        coords = table.pairs[pairs] // table.n_actions, pairs
        weights = sparse.csr_array((probabilities, coords), (table.n_states + 1, len(table.pairs)))
        self.matrix, self.rewards = weights @ table.matrix(), weights @ table.mean_rewards

    def is_recurrent(self) -> Array:
        """Whether each state is in a closed class of non-terminal states, so that its episodes never end."""
        _, components = csgraph.connected_components(self.matrix, connection="strong")
        sources, targets = self.matrix.tocoo().coords
        is_transient = np.zeros(len(components), bool)
        is_transient[components[sources][components[sources] != components[targets]]] = True
        return ~is_transient[components] & (np.diff(self.matrix.indptr) > 0)

    def drop_zero_reward_cycles(self, states: NameIndex) -> None:
        """Without a discount, a recurrent class with no rewards is equivalent to termination. Any other is an error."""
        is_recurrent = self.is_recurrent()
        if (is_rewarded := is_recurrent & (self.rewards != 0)).any():
            raise _unbounded_error(states, is_rewarded, "this policy never ends its episode, and rewards keep coming")
        self.matrix = sparse.diags_array(1.0 - is_recurrent).tocsr() @ self.matrix

    def is_cheap_to_factorize(self) -> bool:
        """Estimate the work of LU from the bandwidths after a reverse Cuthill-McKee ordering."""
        graph = self.matrix[:-1, :-1]
        if graph.shape[0] > _MAX_LU_STATES or graph.shape[0] ** 3 <= _MAX_LU_WORK:
            return graph.shape[0] <= _MAX_LU_STATES
        graph = (graph + graph.T + sparse.eye_array(graph.shape[0])).tocsr()
        rank = np.argsort(csgraph.reverse_cuthill_mckee(graph, symmetric_mode=True))
        bandwidths = rank - np.minimum.reduceat(rank[graph.indices], graph.indptr[:-1])
        return bool(np.square(bandwidths, dtype=np.float64).sum() <= _MAX_LU_WORK)

    def values(self, discount: float, rewards: Array | None = None) -> Array:
        """Each state's value, and a trailing 0. Without a discount, every state must reach termination."""
        rewards = self.rewards if rewards is None else rewards
        values = np.zeros(len(rewards))
        if self.is_cheap_to_factorize():
            system = sparse.eye_array(len(rewards) - 1) - discount * self.matrix[:-1, :-1]
            values[:-1] = _lu_solve(system, rewards[:-1])
        else:
            Sweeper(self._as_table(rewards), discount).converge(values, tol=0)
        return values

    def _as_table(self, rewards: Array) -> TransitionTable:
        """The process as an MDP with one action."""
        n_states, matrix = len(rewards) - 1, self.matrix
        is_active = np.diff(matrix.indptr) > 0
        [active] = is_active.nonzero()
        arrays = (
            offsets_of(is_active[:-1]),
            active,
            rewards[active],
            np.append(matrix.indptr[active], matrix.nnz).astype(np.uint64),
            np.where(is_active[matrix.indices], matrix.indices, n_states).astype(np.uint32),
            matrix.data,
        )
        return TransitionTable._make([*map(read_only, arrays), n_states, 1])


def _lu_solve(system: Any, rewards: Array) -> Array:
    try:
        # The system is diagonally dominant, so diagonal pivots are stable, and they limit fill-in.
        return splu(system.tocsc(), diag_pivot_thresh=0).solve(rewards) + 0.0  # The sum turns -0 into 0.
    except RuntimeError:
        raise ValueError("Episodes end too rarely to compute their values. Use a discount below 1.") from None


def _unbounded_error(states: NameIndex, is_unbounded: Array, reason: str) -> ValueError:
    state = states.values[int(is_unbounded.argmax())]
    return ValueError(
        f"With discount=1 the values grow without bound or never settle: from the state {state!r:.60}, {reason}. "
        "Use a discount below 1."
    )


def solve_undiscounted(sweeper: Sweeper, states: NameIndex) -> tuple[Array, Array, float]:
    """The values, each state's optimal pair, and a bound on the rounding error accumulated along that policy.

    Without a discount, a small residual bounds nothing, and a greedy policy may cycle among equal values. So start from
    a proper policy, and alternate exact evaluation with sweeps that accept only strict improvements. Such a change can
    create a cycle only if the cycle gains reward, which proves the values unbounded.
    """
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
                raise _unbounded_error(states, is_recurrent, "a policy can collect rewards for ever")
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
        raise _unbounded_error(states, np.isinf(distances), "no policy ends the episode, and rewards keep coming")
    progress = np.add.reduceat(table.probabilities * (distances[table.successors] < distances[sources]), starts[:-1])
    return np.where(is_goal, -1, Sweeper(table.with_rewards(progress), 0.0).greedy(np.zeros(len(distances)))[1])
