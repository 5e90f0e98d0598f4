"""Time and peak memory of value iteration and Q-learning: at one size, and at ten times that."""

import math

import numpy as np
import scipy.sparse

import fastml


def maze(side: int) -> fastml.MDP:
    """A slippery board with 10% walls, 2% pits, and a reward in the far corner."""
    board = np.random.default_rng(0).choice([np.nan, 0, -1], (side, side), p=[0.1, 0.88, 0.02])
    board[:2, :2] = board[-2:, -2:] = 0
    board[-1, -1] = 10
    return fastml.gridworld(board, slip=0.2)


def random_mdp(n_states: int) -> fastml.MDP:
    """Four actions, each with three successors. No episode ends."""
    rng, n_pairs = np.random.default_rng(0), 4 * n_states
    arrays = rng.dirichlet(np.ones(3), n_pairs).ravel(), rng.integers(n_states, size=3 * n_pairs)
    transitions = scipy.sparse.csr_array((*arrays, 3 * np.arange(n_pairs + 1)), (n_pairs, n_states))
    return fastml.MDP(transitions, rng.random((n_states, 4)))


WORLDS = {"maze": lambda n_states: maze(math.isqrt(n_states)), "random": random_mdp}
JOBS = {
    "value_iteration": fastml.value_iteration,
    "evaluate": lambda mdp: mdp.evaluate(np.zeros(mdp.n_states, int)),
    "QLearning": lambda mdp: fastml.QLearning().fit(mdp, 100 * mdp.n_states),
    "LinearQLearning": lambda mdp: fastml.LinearQLearning().fit(mdp, 100 * mdp.n_states),
}


class Acting:
    params, param_names = (tuple(JOBS), tuple(WORLDS), (10_000, 100_000)), ("job", "world", "states")
    rounds, repeat, number, warmup_time, timeout = 1, 3, 1, 0, 600

    def setup_cache(self) -> None:
        """Fill the compile cache in another process, so that compiling does not count towards a peak."""
        for job in JOBS:
            self.setup(job, "random", 100)

    def setup(self, job: str, world: str, n_states: int) -> None:
        JOBS[job](WORLDS[world](2500))
        self.mdp = WORLDS[world](n_states)

    def time_job(self, job: str, world: str, n_states: int) -> None:
        JOBS[job](self.mdp)

    def peakmem_job(self, job: str, world: str, n_states: int) -> None:
        JOBS[job](self.mdp)
