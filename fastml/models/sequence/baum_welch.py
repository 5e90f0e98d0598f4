"""EM for a hidden Markov model: Baum-Welch (Rabiner 1989), or Viterbi training for hard EM.

No iteration lowers the MAP objective, ln p(symbols) + smoothing × Σ ln θ, where θ runs over all entries of the tables.
Hard EM has the joint probability of the symbols and their Viterbi paths in place of p(symbols).
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from fastml.models.bayes.counting import count, logs, normalized
from fastml.models.sequence.hmm_tables import HmmTables, Observations, path_counts
from fastml.models.sequence.trellis import SIMD, SIMD_WIDTH, Trellis
from fastml.runtime.arrays import Array, aligned_zeros
from fastml.runtime.simd import add_scaled, load, store
from fastml.runtime.threads import parallel_stream

_MIN_BLOCKS_PER_TASK, _MIN_TOKENS_PER_SYMBOL = 4, 2  # To amortise clearing and summing the counts of a task.
_INIT_BIAS = 4  # The initial odds of a self-transition against a random one. A heuristic: see `random_init`.


class ExpectedEmissions(NamedTuple):
    """Events for `count`: token t adds its posteriors to its symbol's row of a padded (symbols, states) table."""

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
    objectives: list[float]  # Before each iteration.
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
        """Run EM from these probabilities, until an iteration gains at most `tol` per token."""
        objectives: list[float] = []
        for _ in range(max_iter):
            observations = Observations(self.trellis, self.codes, transitions, emissions.T)
            e_step = _viterbi_e_step if self.is_hard else _forward_backward_e_step
            log_likelihood, counts = e_step(observations, self.n_threads)
            prior = self.smoothing * float(logs(transitions).sum() + logs(emissions).sum()) if self.smoothing else 0
            objectives.append(log_likelihood + prior)
            tables = HmmTables(self.states, self.symbols, *counts, self.smoothing)
            transitions, emissions = tables.transitions, tables.emissions
            if tol is not None and len(objectives) > 1 and objectives[-1] - objectives[-2] <= tol * len(self.codes):
                return EmResult(tables, objectives)
        return EmResult(tables, objectives, has_converged=tol is None)

    def random_init(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """Random transitions, and emissions that are the symbol frequencies with noise to break the symmetry.

        Uniform transitions are a saddle point that EM is slow to leave. So if symbols repeat more often than by chance,
        which suggests persistent states, favour self-transitions. Otherwise favour the other states, but only slightly
        if there are many, since that makes the transitions more uniform.
        """
        n_states, seen = len(self.states), self.codes[self.codes >= 0]
        probabilities = np.bincount(seen, minlength=len(self.symbols)) / len(seen)
        transitions = normalized(rng.exponential(size=(n_states + 1, n_states)), 1)
        is_sticky = np.count_nonzero(seen[1:] == seen[:-1]) > np.sum(probabilities**2) * len(seen)
        bias = np.eye(n_states) if is_sticky else (1 - np.eye(n_states)) / max(n_states - 1, 1) ** 2
        transitions[:-1] = normalized(transitions[:-1] + _INIT_BIAS * bias, 0)
        return transitions, normalized(probabilities * rng.exponential(size=(n_states, len(probabilities))), 0)


def _viterbi_e_step(observations: Observations, n_threads: int) -> tuple[float, tuple[Array, Array]]:
    states, log_scales = observations.viterbi(n_threads)
    counts = path_counts(observations.trellis, states, observations.symbols, len(observations.emissions))
    return float(log_scales.sum()), counts


def _forward_backward_e_step(observations: Observations, n_threads: int) -> tuple[float, tuple[Array, Array]]:
    trellis, passes, n_symbols = observations.trellis, observations.forward_backward(), len(observations.emissions)
    shapes = (trellis.n_states + 1, trellis.width), (n_symbols, trellis.width)

    def expect(blocks: list[range]) -> list[Array]:
        transition_counts, emission_counts = (aligned_zeros(shape, np.float64) for shape in shapes)
        for block in blocks:
            for chunk, posteriors in passes.posteriors(block, transition_counts):
                events = ExpectedEmissions(observations.symbols[chunk], posteriors)
                count(events, range(len(posteriors)), None, emission_counts)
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
    counts = transition_counts[:, : trellis.n_states], emission_counts[:, : trellis.n_states].T
    return float(passes.log_scales.sum()), counts
