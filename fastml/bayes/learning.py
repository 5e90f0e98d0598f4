"""Learning a network's tables: by counting where a row observes a whole family, and by EM where it does not."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastml.bayes.counting import count_cells, normalised
from fastml.bayes.elimination import Elimination
from fastml.bayes.graph import Graph
from fastml.bayes.joint import logarithms, with_gaps
from fastml.core.memory import Array
from fastml.core.threads import parallel_map

_CELLS_FOR_THREADS = 2**20
_SOFT_ROUNDS_BEFORE_HARD = 10


class LearntTables(NamedTuple):
    tables: list[Array]
    objectives: list[float]  # After each round.
    has_converged: bool


class TableLearner:
    """Maximises Σ weight × ln P(row) + smoothing × Σ ln(cell). In hard EM a row stands for its best completion."""

    def __init__(
        self, graph: Graph, sizes: Sequence[int], codes: Array, weights: Array | None, smoothing: float, n_threads: int
    ) -> None:
        self._graph, self._smoothing, self._n_threads = graph, smoothing, n_threads
        self._shapes, self._unobserved = graph.shapes(sizes), with_gaps(codes)
        self._total_weight = codes.shape[1] if weights is None else float(weights.sum())
        self._observed = self._count(codes, weights, graph.users)
        self.needs_em = bool(self._unobserved)
        if self.needs_em:
            is_whole = [self._unobserved.isdisjoint(family) for family in graph.families]
            self._settled = self._count(codes, weights, [[v for v in users if is_whole[v]] for users in graph.users])
            variables = [variable for variable, whole in enumerate(is_whole) if not whole]
            self._elimination = Elimination(graph, sizes, variables, self._unobserved)
            members = {member for variable in variables for member in graph.families[variable]}
            self._rows, self._weights = _distinct_rows(codes, weights, {member: sizes[member] for member in members})
            self._codes = codes if len(self._rows) == codes.shape[1] else codes.take(self._rows, axis=1)

    def by_counting(self) -> LearntTables:
        tables = [normalised(counts, self._smoothing) for counts in self._observed]
        return LearntTables(tables, [self._log_score(self._observed, logarithms(tables))], True)

    def random_start(self, rng: np.random.Generator, hard: bool) -> list[Array]:
        """What was observed, plus random counts of about 1, which tell the states of a hidden variable apart."""
        tables = [
            normalised(counts + (rng.exponential(size=counts.shape) if counts.ndim > 1 else 1), self._smoothing)
            for counts in self._observed
        ]
        # From random tables hard EM would give some states no row, and never use them again.
        return self.by_em(tables, False, _SOFT_ROUNDS_BEFORE_HARD, None).tables if hard else tables

    def by_em(self, tables: list[Array], hard: bool, max_iter: int, tol: float | None) -> LearntTables:
        counts, previous = self._expect(tables, hard)
        objectives = []
        for _ in range(max_iter):
            tables = [normalised(table, self._smoothing) for table in counts]
            counts, objective = self._expect(tables, hard)
            objectives.append(objective)
            if tol is not None and objective - previous <= tol * self._total_weight:
                return LearntTables(tables, objectives, True)
            previous = objective
        return LearntTables(tables, objectives, tol is None)

    def _expect(self, tables: list[Array], hard: bool) -> tuple[list[Array], float]:
        """The counts under some tables, and the tables' objective."""
        logs = logarithms(tables)
        result = self._elimination.run(logs, self._codes, self._n_threads, weights=self._weights, maximise=hard)
        if result.log_probabilities.min() == -math.inf:
            row = self._rows[result.log_probabilities.argmin()]
            raise ValueError(f"Row {row} has probability zero under the starting tables. Set warm_start=False.")
        counts = list(self._settled)
        for table, expected in result.counts.items():
            counts[table] = counts[table] + expected.reshape(self._shapes[table])
        return counts, float(np.sum(self._weights * result.log_probabilities)) + self._log_score(self._settled, logs)

    def _log_score(self, counts: list[Array], logs: list[Array]) -> float:
        """Σ (count + smoothing) × ln(cell), where 0 × ln 0 is 0."""
        factors = np.concatenate([table.ravel() for table in counts]) + self._smoothing
        return float(np.sum(factors * np.where(factors > 0, np.concatenate(logs), 0)))

    def _count(self, codes: Array, weights: Array | None, users: list[list[int]]) -> list[Array]:
        def count(table: int) -> Array:
            counts = np.zeros(self._shapes[table])
            for variable in users[table]:
                count_cells(codes, self._graph.families[variable], weights, counts)
            return counts

        return parallel_map(count, range(len(users)), self._n_threads if codes.size >= _CELLS_FOR_THREADS else 1)


def _distinct_rows(codes: Array, weights: Array | None, sizes: dict[int, int]) -> tuple[Array, Array]:
    """The rows that EM must visit, in order, and their weights.

    Rows that agree in the variables of `sizes` are one, if those are few enough to be read as the digits of a number.
    """
    n_rows = codes.shape[1]
    weights = np.ones(n_rows) if weights is None else weights
    bases = {variable: size + 1 for variable, size in sizes.items() if codes[variable].max() >= 0}
    if math.prod(bases.values()) < 2**63:
        keys = np.zeros(n_rows, np.int64)
        for variable, base in bases.items():
            keys = keys * base + (codes[variable] + 1)
        _, firsts, kinds = np.unique(keys, return_index=True, return_inverse=True)
        weights = np.bincount(firsts[kinds], weights, n_rows)
    rows = np.flatnonzero(weights)
    return rows, weights[rows]
