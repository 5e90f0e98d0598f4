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
from fastml.sequence.hmm_tables import Evidence, MarkovTables, path_counts
from fastml.sequence.trellis import LANES, N_LANES, Trellis

_FEWEST_BLOCKS, _TOKENS_FOR_EACH_SYMBOL = 4, 2  # In a task, which has a table of counts to clear and to add up.
_LIKING = 4  # The odds of staying in a state, against a random step.


class SoftEmissions(NamedTuple):
    """Events in which token t adds its posteriors to the row of its symbol, in a padded table of symbols by states."""

    symbols: Array
    posteriors: Array

    def add_events(self, t: uint64, weight: float, counts: Array) -> None:
        width = uint64(self.posteriors.shape[1])
        if self.symbols[t] >= 0:
            for first in range(uint64(0), width, N_LANES):
                place = uint64(self.symbols[t]) * width + uint64(first)
                shares = load(self.posteriors, t * width + uint64(first), LANES)
                store(counts, place, add_scaled(load(counts, place, LANES), weight, shares))


@dataclass(frozen=True)
class Climb:
    tables: MarkovTables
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

    def climb(self, steps: Array, emissions: Array, max_iter: int, tol: float | None) -> Climb:
        """Start from these probabilities. `tol` is the least gain for each token that is worth another round."""
        objectives: list[float] = []
        for _ in range(max_iter):
            evidence = Evidence(self.trellis, self.codes, steps, emissions.T)
            fit, step_counts, symbol_counts = (_hard if self.is_hard else _soft)(evidence, self.n_threads)
            prior = self.smoothing * float(logs(steps).sum() + logs(emissions).sum()) if self.smoothing else 0
            objectives.append(fit + prior)
            tables = MarkovTables(self.states, self.symbols, step_counts, symbol_counts, self.smoothing)
            steps, emissions = tables.steps, tables.emissions
            if tol is not None and len(objectives) > 1 and objectives[-1] - objectives[-2] <= tol * len(self.codes):
                return Climb(tables, objectives)
        return Climb(tables, objectives, has_converged=tol is None)

    def random_start(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """Each state has the symbols' frequencies, disturbed so that the states can grow apart.

        Even steps are a saddle that EM is slow to leave. So where symbols repeat more often than by chance, which
        is the mark of lasting regimes, states start with a liking for themselves. Elsewhere they lean to the others,
        but only slightly if those are many, since that evens the steps out.
        """
        n_states, seen = len(self.states), self.codes[self.codes >= 0]
        shares = np.bincount(seen, minlength=len(self.symbols)) / len(seen)
        steps = normalised(rng.exponential(size=(n_states + 1, n_states)), 1)
        is_lasting = np.count_nonzero(seen[1:] == seen[:-1]) > np.sum(shares**2) * len(seen)
        liked = np.eye(n_states) if is_lasting else (1 - np.eye(n_states)) / max(n_states - 1, 1) ** 2
        steps[:-1] = normalised(steps[:-1] + _LIKING * liked, 0)
        return steps, normalised(shares * rng.exponential(size=(n_states, len(shares))), 0)


def _hard(evidence: Evidence, n_threads: int) -> tuple[float, Array, Array]:
    states, gains = evidence.best_paths(n_threads)
    return float(gains.sum()), *path_counts(evidence.trellis, states, evidence.symbols, len(evidence.emissions))


def _soft(evidence: Evidence, n_threads: int) -> tuple[float, Array, Array]:
    trellis, sums, n_symbols = evidence.trellis, evidence.path_sums(), len(evidence.emissions)
    shapes = (trellis.n_states + 1, trellis.width), (n_symbols, trellis.width)

    def expect(blocks: list[range]) -> list[Array]:
        step_counts, symbol_counts = (aligned_zeros(shape, np.float64) for shape in shapes)
        for block in blocks:
            for piece, posteriors in sums.posteriors(block, step_counts):
                count(SoftEmissions(evidence.symbols[piece], posteriors), range(len(posteriors)), None, symbol_counts)
        return [step_counts, symbol_counts]

    blocks = trellis.blocks()
    size = max(_FEWEST_BLOCKS, _TOKENS_FOR_EACH_SYMBOL * n_symbols * len(blocks) // trellis.n_tokens)
    tasks = [blocks[first : first + size] for first in range(0, len(blocks), size)]
    parts = parallel_stream(expect, tasks, min(n_threads, len(tasks)), n_ahead=n_threads)
    step_counts, symbol_counts = next(parts)
    for more_steps, more_symbols in parts:
        step_counts += more_steps
        symbol_counts += more_symbols
    evidence.check_possible(sums.gains)
    return float(sums.gains.sum()), step_counts[:, : trellis.n_states], symbol_counts[:, : trellis.n_states].T
