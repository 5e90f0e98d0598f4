"""Parameter estimation for a Bayesian network: by counting for fully observed families, and otherwise by EM."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastml.features.category_codes import MISSING
from fastml.models.bayes.counting import count_cells, normalized
from fastml.models.bayes.elimination import VariableElimination
from fastml.models.bayes.elimination_plan import PRUNED
from fastml.models.bayes.graph import Graph
from fastml.models.bayes.joint import ever_missing, log_tables, prune_barren
from fastml.models.bayes.states import threads_for_columns
from fastml.runtime.arrays import Array
from fastml.runtime.threads import parallel_map

# Soft iterations before hard EM, which from a random start would leave some states empty for good. A heuristic.
_SOFT_WARMUP_ITER = 10


class ParameterEstimate(NamedTuple):
    tables: list[Array]
    objectives: list[float]  # After each iteration.
    has_converged: bool


class ParameterEstimator:
    """Maximises Σ weight × ln P(row) + smoothing × Σ ln θ. Hard EM replaces each row by its MAP assignment.

    Soft EM skips a variable in the rows where it is barren. Such a row carries no information about its table, and the
    expected counts would only hold the table near its random start. `codes` is overwritten.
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
        tables = [normalized(counts, self._smoothing) for counts in self._observed]
        return ParameterEstimate(tables, [self._log_score(self._observed, log_tables(tables))], True)

    def fit_em(self, start: list[Array] | np.random.Generator, max_iter: int, tol: float | None) -> ParameterEstimate:
        """Run EM from the given tables, or from random ones."""
        tables = start if isinstance(start, list) else self._random_start(start, tol)
        return self._run_em(tables, self._hard, max_iter, tol)

    def _random_start(self, rng: np.random.Generator, tol: float | None) -> list[Array]:
        """The observed counts plus Exp(1) noise, which breaks the symmetry between the states of a hidden variable.

        A table without parents gets exactly 1 instead, so that no state starts out rare by chance.
        """
        noise = [rng.exponential(size=counts.shape) if counts.ndim > 1 else 1 for counts in self._observed]
        tables = [normalized(counts + extra, 0) for counts, extra in zip(self._observed, noise, strict=True)]
        return self._run_em(tables, False, _SOFT_WARMUP_ITER, tol).tables if self._hard else tables

    def _run_em(self, tables: list[Array], hard: bool, max_iter: int, tol: float | None) -> ParameterEstimate:
        counts, previous = self._e_step(tables, hard)
        objectives = []
        for _ in range(max_iter):
            tables = [normalized(table, self._smoothing) for table in counts]
            counts, objective = self._e_step(tables, hard)
            objectives.append(objective)
            if tol is not None and objective - previous <= tol * self._total_weight:
                return ParameterEstimate(tables, objectives, True)
            previous = objective
        return ParameterEstimate(tables, objectives, tol is None)

    def _e_step(self, tables: list[Array], hard: bool) -> tuple[list[Array], float]:
        """The expected counts and the objective under `tables`."""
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
        """Σ (count + smoothing) × ln θ, where 0 × ln 0 is 0."""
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
    """The indices and summed weights of the rows that differ in the variables of `sizes`.

    Duplicates are merged only if a row fits in an int64 as a mixed-radix number.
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
