"""Expectation maximisation for a hidden Markov model.

No round lowers the objective: ln p(symbols) + smoothing × Σ ln θ, over all cells θ of the tables.
Hard EM has the probability of the symbols with their best paths in place of p(symbols).
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from fastml.bayes.counting import count, logs, normalised
from fastml.core.lanes import add_scaled, load, store
from fastml.core.memory import Array, aligned_zeros
from fastml.core.threads import parallel_stream
from fastml.sequence.hmm_tables import HmmTables, Observations, path_counts
from fastml.sequence.trellis import SIMD, SIMD_WIDTH, Trellis

_MIN_BLOCKS_PER_TASK, _MIN_TOKENS_PER_SYMBOL = 4, 2  # In a task, which has a table of counts to clear and to add up.
_INIT_BIAS = 4  # The odds of staying in a state, against a random step.


class ExpectedEmissions(NamedTuple):
    """Events in which token t adds its posteriors to the row of its symbol, in a padded table of symbols by states."""

    symbols: Array
    posteriors: Array

    def add_events(self, t: uint64, weight: float, counts: Array) -> None:
        width = uint64(self.posteriors.shape[1])
        if self.symbols[t] >= 0:
            for first in range(uint64(0), width, SIMD_WIDTH):
                index = uint64(self.symbols[t]) * width + uint64(first)
                probabilities = load(self.posteriors, t * width + uint64(first), SIMD)
                store(counts, index, add_scaled(load(counts, index, SIMD), weight, probabilities))


@dataclass(frozen=True)
class EmResult:
    tables: HmmTables
    objectives: list[float]  # Before each round.
    has_converged: bool = True


@dataclass(frozen=True)
class EmProblem:
    states: list[Any]
    symbols: list[Any]
    trellis: Trellis
    codes: Array
    smoothing: float
    is_hard: bool
    n_threads: int

    def run(self, transitions: Array, emissions: Array, max_iter: int, tol: float | None) -> EmResult:
        """Start from these probabilities. `tol` is the least gain for each token that is worth another round."""
        objectives: list[float] = []
        for _ in range(max_iter):
            observations = Observations(self.trellis, self.codes, transitions, emissions.T)
            log_likelihood, transition_counts, emission_counts = (
                _viterbi_e_step if self.is_hard else _forward_backward_e_step
            )(observations, self.n_threads)
            prior = self.smoothing * float(logs(transitions).sum() + logs(emissions).sum()) if self.smoothing else 0
            objectives.append(log_likelihood + prior)
            tables = HmmTables(self.states, self.symbols, transition_counts, emission_counts, self.smoothing)
            transitions, emissions = tables.transitions, tables.emissions
            if tol is not None and len(objectives) > 1 and objectives[-1] - objectives[-2] <= tol * len(self.codes):
                return EmResult(tables, objectives)
        return EmResult(tables, objectives, has_converged=tol is None)

    def random_init(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """Each state has the symbols' frequencies, disturbed so that the states can grow apart.

        Even steps are a saddle that EM is slow to leave. So where symbols repeat more often than by chance, which
        is the mark of lasting regimes, states start with a liking for themselves. Elsewhere they lean to the others,
        but only slightly if those are many, since that evens the steps out.
        """
        n_states, seen = len(self.states), self.codes[self.codes >= 0]
        probabilities = np.bincount(seen, minlength=len(self.symbols)) / len(seen)
        transitions = normalised(rng.exponential(size=(n_states + 1, n_states)), 1)
        is_sticky = np.count_nonzero(seen[1:] == seen[:-1]) > np.sum(probabilities**2) * len(seen)
        bias = np.eye(n_states) if is_sticky else (1 - np.eye(n_states)) / max(n_states - 1, 1) ** 2
        transitions[:-1] = normalised(transitions[:-1] + _INIT_BIAS * bias, 0)
        return transitions, normalised(probabilities * rng.exponential(size=(n_states, len(probabilities))), 0)


def _viterbi_e_step(observations: Observations, n_threads: int) -> tuple[float, Array, Array]:
    states, log_scales = observations.viterbi(n_threads)
    return float(log_scales.sum()), *path_counts(
        observations.trellis, states, observations.symbols, len(observations.emissions)
    )


def _forward_backward_e_step(observations: Observations, n_threads: int) -> tuple[float, Array, Array]:
    trellis, passes, n_symbols = observations.trellis, observations.forward_backward(), len(observations.emissions)
    shapes = (trellis.n_states + 1, trellis.width), (n_symbols, trellis.width)

    def expect(blocks: list[range]) -> list[Array]:
        transition_counts, emission_counts = (aligned_zeros(shape, np.float64) for shape in shapes)
        for block in blocks:
            for chunk, posteriors in passes.posteriors(block, transition_counts):
                count(
                    ExpectedEmissions(observations.symbols[chunk], posteriors),
                    range(len(posteriors)),
                    None,
                    emission_counts,
                )
        return [transition_counts, emission_counts]

    blocks = trellis.blocks()
    size = max(_MIN_BLOCKS_PER_TASK, _MIN_TOKENS_PER_SYMBOL * n_symbols * len(blocks) // trellis.n_tokens)
    tasks = [blocks[first : first + size] for first in range(0, len(blocks), size)]
    parts = parallel_stream(expect, tasks, min(n_threads, len(tasks)), n_ahead=n_threads)
    transition_counts, emission_counts = next(parts)
    for more_transitions, more_emissions in parts:
        transition_counts += more_transitions
        emission_counts += more_emissions
    observations.check_possible(passes.log_scales)
    return (
        float(passes.log_scales.sum()),
        transition_counts[:, : trellis.n_states],
        emission_counts[:, : trellis.n_states].T,
    )
