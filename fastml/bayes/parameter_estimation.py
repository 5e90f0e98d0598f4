"""Learning a network's tables: by counting where a row observes a whole family, and by EM where it does not."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastml.bayes.counting import count_cells, normalised
from fastml.bayes.elimination import VariableElimination
from fastml.bayes.elimination_plan import PRUNED
from fastml.bayes.graph import Graph
from fastml.bayes.joint import log_tables
from fastml.bayes.pruning import ever_missing, prune_barren
from fastml.bayes.states import threads_for_columns
from fastml.core.memory import Array
from fastml.core.threads import parallel_map
from fastml.features.categories import MISSING

_SOFT_WARMUP_ITER = 10


class ParameterEstimate(NamedTuple):
    tables: list[Array]
    objectives: list[float]  # After each round.
    has_converged: bool


class ParameterEstimator:
    """Maximises Σ weight × ln P(row) + smoothing × Σ ln(cell). In `hard` EM a row stands for its best completion.

    Soft EM does not count a variable in a row that observes neither it nor a descendant. The row says nothing about
    its table, and the counts would only hold that table near its random start. `codes` is overwritten.
    """

    def __init__(
        self,
        graph: Graph,
        sizes: Sequence[int],
        codes: Array,
        weights: Array | None,
        smoothing: float,
        hard: bool,
        n_threads: int,
    ) -> None:
        self._graph, self._smoothing, self._hard, self._n_threads = graph, float(smoothing), hard, n_threads
        self._shapes, missing = graph.shapes(sizes), ever_missing(codes)
        self._total_weight = codes.shape[1] if weights is None else float(weights.sum())
        self._observed = self._count(codes, weights, graph.tied)
        needed = prune_barren(graph, codes) if missing and not hard else range(len(codes))
        unobserved = {variable for variable in missing if MISSING in codes[variable]}
        self.needs_em, self.has_hidden = bool(unobserved), any(codes[variable].max() < 0 for variable in unobserved)
        if self.needs_em:
            is_complete = [unobserved.isdisjoint(family) for family in graph.families]
            complete = [[v for v in tied if is_complete[v]] for tied in graph.tied]
            self._fixed_counts = self._count(codes, weights, complete)
            variables = [variable for variable in needed if not is_complete[variable]]
            self._elimination = VariableElimination(graph, sizes, variables, unobserved)
            scope = {v for variable in variables for v in graph.families[variable]}
            self._rows, self._weights = _distinct_rows(codes, weights, {v: sizes[v] for v in scope})
            self._codes = codes if len(self._rows) == codes.shape[1] else codes.take(self._rows, axis=1)

    def fit_complete(self) -> ParameterEstimate:
        tables = [normalised(counts, self._smoothing) for counts in self._observed]
        return ParameterEstimate(tables, [self._log_score(self._observed, log_tables(tables))], True)

    def fit_em(self, start: list[Array] | np.random.Generator, max_iter: int, tol: float | None) -> ParameterEstimate:
        """From some tables, or from random ones."""
        tables = start if isinstance(start, list) else self._random_start(start, tol)
        return self._run_em(tables, self._hard, max_iter, tol)

    def _random_start(self, rng: np.random.Generator, tol: float | None) -> list[Array]:
        """What was observed, plus random counts of about 1, which tell the states of a hidden variable apart.

        A table without parents gets exactly 1, so that no state starts out rare by chance.
        """
        noise = [rng.exponential(size=counts.shape) if counts.ndim > 1 else 1 for counts in self._observed]
        tables = [normalised(counts + extra, 0) for counts, extra in zip(self._observed, noise, strict=True)]
        # From random tables hard EM would give some states no row, and never use them again.
        return self._run_em(tables, False, _SOFT_WARMUP_ITER, tol).tables if self._hard else tables

    def _run_em(self, tables: list[Array], hard: bool, max_iter: int, tol: float | None) -> ParameterEstimate:
        counts, previous = self._e_step(tables, hard)
        objectives = []
        for _ in range(max_iter):
            tables = [normalised(table, self._smoothing) for table in counts]
            counts, objective = self._e_step(tables, hard)
            objectives.append(objective)
            if tol is not None and objective - previous <= tol * self._total_weight:
                return ParameterEstimate(tables, objectives, True)
            previous = objective
        return ParameterEstimate(tables, objectives, tol is None)

    def _e_step(self, tables: list[Array], hard: bool) -> tuple[list[Array], float]:
        """The counts under some tables, and the tables' objective."""
        logs = log_tables(tables)
        result = self._elimination.run(logs, self._codes, self._n_threads, weights=self._weights, maximize=hard)
        if result.log_probabilities.min() == -math.inf:
            row = self._rows[result.log_probabilities.argmin()]
            raise ValueError(f"Row {row} has probability zero under the starting tables. Set warm_start=False.")
        counts = list(self._fixed_counts)
        for table, expected in result.counts.items():
            counts[table] = counts[table] + expected.reshape(self._shapes[table])
        log_likelihood = float(np.sum(self._weights * result.log_probabilities))
        return counts, log_likelihood + self._log_score(self._fixed_counts, logs)

    def _log_score(self, counts: list[Array], logs: list[Array]) -> float:
        """Σ (count + smoothing) × ln(cell), where 0 × ln 0 is 0."""
        factors = np.concatenate([table.ravel() for table in counts]) + self._smoothing
        return float(np.sum(factors * np.where(factors > 0, np.concatenate(logs), 0)))

    def _count(self, codes: Array, weights: Array | None, tied: list[list[int]]) -> list[Array]:
        def count(table: int) -> Array:
            counts = np.zeros(self._shapes[table])
            for variable in tied[table]:
                count_cells(codes, self._graph.families[variable], weights, counts)
            return counts

        return parallel_map(count, range(len(tied)), threads_for_columns(codes.shape[1], self._n_threads))


def _distinct_rows(codes: Array, weights: Array | None, sizes: dict[int, int]) -> tuple[Array, Array]:
    """The rows that EM must visit, in order, and their weights.

    Rows that agree in the variables of `sizes` are one, if those are few enough to be read as the digits of a number.
    """
    n_rows = codes.shape[1]
    weights = np.ones(n_rows) if weights is None else weights
    bases = {variable: size - PRUNED for variable, size in sizes.items() if codes[variable].max() >= 0}
    if sum(map(math.log2, bases.values())) < 62:
        keys = np.zeros(n_rows, np.int64)
        for variable, base in bases.items():
            keys = keys * base + (codes[variable] - PRUNED)
        _, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
        weights = np.bincount(firsts[inverse], weights, n_rows)
    rows = np.flatnonzero(weights)
    return rows, weights[rows]
