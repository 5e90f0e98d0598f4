"""Expectation maximisation for a hidden Markov model.

No round lowers the objective: ln p(symbols) + Σ (smoothing + tagged count) × ln θ, over all cells θ of the tables.
Hard EM has the probability of the symbols with their best paths in place of p(symbols).
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy import uint64

from fastml.bayes.counting import count, normalised
from fastml.core.lanes import add_scaled, load, store
from fastml.core.memory import Array, aligned_zeros
from fastml.core.threads import parallel_stream
from fastml.sequence.log_space import logs
from fastml.sequence.tables import Evidence, MarkovTables, path_counts
from fastml.sequence.trellis import LANES, N_LANES, Trellis

_FEWEST_BLOCKS, _TOKENS_FOR_EACH_SYMBOL = 4, 2  # In a task, which has a table of counts to clear and to add up.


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


@dataclass(frozen=True)
class EmProblem:
    tagged: MarkovTables  # The counts that are certain, which may all be zero.
    trellis: Trellis  # Of the sequences without tags.
    symbols: Array
    is_hard: bool
    n_threads: int

    def climb(self, steps: Array, emissions: Array, max_iter: int, tol: float | None) -> Climb:
        """Start from these probabilities. `tol` is the least gain for each token that is worth another round."""
        tables, tagged, objectives = self.tagged, self.tagged, list[float]()
        for _ in range(max_iter):
            evidence = Evidence(self.trellis, self.symbols, steps, emissions.T)
            fit, step_counts, symbol_counts = (_hard if self.is_hard else _soft)(evidence, self.n_threads)
            pairs = (tagged.step_counts, steps), (tagged.symbol_counts, emissions)
            objectives.append(fit + sum(_log_prior(counts + tagged.smoothing, table) for counts, table in pairs))
            step_counts, symbol_counts = tagged.step_counts + step_counts, tagged.symbol_counts + symbol_counts
            tables = replace(tagged, step_counts=step_counts, symbol_counts=symbol_counts)
            steps, emissions = tables.steps, tables.emissions
            if tol is not None and len(objectives) > 1 and objectives[-1] - objectives[-2] <= tol * len(self.symbols):
                break
        return Climb(tables, objectives)

    def random_start(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """Each state has the symbols' frequencies, disturbed so that the states can grow apart."""
        n_states, n_symbols = self.tagged.symbol_counts.shape
        frequencies = np.bincount(self.symbols + 1, minlength=n_symbols + 1)[1:]
        steps = normalised(rng.exponential(size=(n_states + 1, n_states)), 1)
        return steps, normalised(frequencies * rng.exponential(size=(n_states, n_symbols)), 0)


def _log_prior(counts: Array, table: Array) -> float:
    return float(np.sum(counts * logs(table if table.all() else np.where(counts > 0, table, 1))))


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
