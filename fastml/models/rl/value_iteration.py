"""Value iteration, accelerated by modified policy iteration and exact policy evaluation (Puterman 1994, chapter 6)."""

import numpy as np

from fastml.core.errors import ConvergenceWarning, warn
from fastml.core.lazy import lazy
from fastml.core.parameters import FRACTION, NONE, POSITIVE
from fastml.models.rl.bellman import Sweeper
from fastml.models.rl.mdp import DEFAULT_DISCOUNT, MDP
from fastml.models.rl.policy_iteration import MarkovRewardProcess, solve_undiscounted
from fastml.models.rl.solution import Solution, with_terminal_zeros
from fastml.runtime.arrays import Array

_DEFAULT_TOL = 1e-8  # Far below any reward that matters, and well above the rounding error of float64.
_SWEEPS_PER_EXACT_EVALUATION = 200  # A heuristic: only slow convergence repays an LU factorisation.


class OptimalSolution(Solution):
    """The optimal values and policy of an MDP.

    Attributes:
        error_bound: A bound on the absolute error of `values` and `q`.
        n_iter: The number of sweeps over all states and actions.
    """

    def __init__(self, mdp: MDP, sweeper: Sweeper, values: Array, best_pairs: Array | None, error_bound: float) -> None:
        best, greedy = sweeper.greedy(values)
        best_pairs = greedy if best_pairs is None else best_pairs
        policy = np.where(best_pairs >= 0, mdp._table.pairs[best_pairs] % mdp.n_actions, -1)
        super().__init__(best, policy, mdp._states, mdp._actions, mdp._grid)
        self.error_bound, self.n_iter = error_bound, sweeper.n_sweeps
        self._table, self._discount, self._next_values = mdp._table, sweeper.discount, values

    @lazy
    def q(self) -> Array:
        """Q-values of shape (states, actions): -inf for a closed action, and 0 throughout a terminal state."""
        pair_q = Sweeper(self._table, self._discount).pair_q(self._next_values)
        return with_terminal_zeros(self._table.to_dense(pair_q, -np.inf))


def value_iteration(mdp: MDP, discount: float = DEFAULT_DISCOUNT, *, tol: float | None = None) -> OptimalSolution:
    """The optimal policy of an MDP, and its values.

    Args:
        mdp: The problem. Its time limit is ignored.
        discount: The discount factor γ, from 0 to 1.
        tol: Stop once the error of every value is provably below this. None is 1e-8, scaled down if all rewards are
            below 1, or as near as rounding allows.

    Returns:
        An object with `values`, `q`, `policy`, `error_bound` and `n_iter`, that prints and plots.

    >>> from fastml import gridworld
    >>> value_iteration(gridworld([[0, 0, 8]]), discount=0.5).values
    array([4., 8., 0.])
    """
    if not isinstance(mdp, MDP):
        raise TypeError(f"value_iteration needs an MDP, not {mdp!r:.60}. MDP.from_gymnasium reads an environment.")
    FRACTION.check("discount", discount)
    (NONE | POSITIVE).check("tol", tol)
    sweeper = Sweeper(mdp._table, float(discount))
    if discount == 1:
        values, policy, error_bound = solve_undiscounted(sweeper, mdp._states)
    else:
        values, error_bound = _solve(sweeper, tol or _DEFAULT_TOL * min(1, np.abs(mdp._table.mean_rewards).max()))
        policy = None
    if tol is not None and error_bound > tol:
        warn(ConvergenceWarning, f"Rounding keeps the error bound at {error_bound:.2g}, above tol={tol:g}. Raise tol.")
    return OptimalSolution(mdp, sweeper, values, policy, error_bound)


def _solve(sweeper: Sweeper, tol: float) -> tuple[Array, float]:
    table, discount = sweeper.table, sweeper.discount
    # Start from a lower bound: an increase can cross many states in one sweep, but an overestimate only decays by γ.
    values = np.zeros(table.n_states + 1)
    if table.mean_rewards.min() < 0:
        worst_reward = min(0, sweeper.greedy(values)[0].min())
        values[:-1] = np.where(table.is_terminal(), 0, worst_reward / (1 - discount))
    can_factorize = True
    while not (result := sweeper.converge(values, tol, _SWEEPS_PER_EXACT_EVALUATION)).converged:
        if can_factorize:  # With γ near 1, the policy is right long before its values are.
            process = MarkovRewardProcess(table, sweeper.policy[sweeper.policy >= 0])
            if can_factorize := process.is_cheap_to_factorize():
                values = process.values(discount)
    return values, result.error_bound
