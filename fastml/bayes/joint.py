"""The joint distribution that a network's tables define, and the questions that it answers, all in codes."""

import math
from collections.abc import Sequence

import numpy as np

from fastml.bayes.counting import logs
from fastml.bayes.elimination import Elimination, EliminationResult
from fastml.bayes.graph import Graph, cell_bytes
from fastml.bayes.pruning import ever_observed, linked, prune, with_gaps
from fastml.bayes.sampling import draw
from fastml.bayes.states import States
from fastml.core.display import listed
from fastml.core.lazy import lazy
from fastml.core.memory import Array, check_fits

_BYTES_PER_ANSWER = 200  # As an item of a dict, under a tuple.
_SHARES_PER_PLANNED_VARIABLE = 300  # Planning for one variable takes about as long as computing this many cells.


def logarithms(tables: Sequence[Array]) -> list[Array]:
    return [logs(table).ravel() for table in tables]


class Joint:
    """P(row) = Π P(variable | parents). `codes` are variables by rows, with `MISSING` for what is unobserved."""

    def __init__(self, graph: Graph, states: list[States], tables: list[Array]) -> None:
        self.graph, self.states, self.tables = graph, states, tables
        self.sizes = list(map(len, states))
        self._budget = _SHARES_PER_PLANNED_VARIABLE * len(states)
        self._logs = logarithms(tables)
        self._has_zero = [not table.all() for table in tables]

    def table(self, variable: int) -> Array:
        return self.tables[self.graph.table_of[variable]]

    def log_probabilities(self, codes: Array, n_threads: int) -> Array:
        """Of what each row observes. `codes` is overwritten."""
        needed = prune(self.graph, codes)
        elimination = self._ready_for(codes) or Elimination(self.graph, self.sizes, needed, with_gaps(codes))
        return elimination.run(self._logs, codes, n_threads).log_probabilities

    def posteriors(self, codes: Array, targets: Sequence[int], n_threads: int) -> EliminationResult:
        """The joint distribution of some variables in each row, unless it is impossible. `codes` is overwritten."""
        n_answers, n_rows = math.prod(self.sizes[target] for target in targets), codes.shape[1]
        size, n_bytes = cell_bytes(n_answers * n_rows, _BYTES_PER_ANSWER if n_rows == 1 else 8)
        names = listed(self.graph.names[target] for target in targets)
        check_fits(n_bytes, f"The answer for {names}, with {size},", "Ask for less at a time.")
        needed = prune(self.graph, codes, targets)
        if not (elimination := self._ready_for(codes, n_answers if len(targets) > 1 else 1)):
            unobserved = with_gaps(codes)
            # Tables that are cut off from the targets only scale the answer. That matters if they scale it to zero,
            # which takes an observed variable with a zero in its table.
            doubtful = (variable for variable in ever_observed(codes) if self._has_zero[self.graph.table_of[variable]])
            variables = linked(self.graph, needed, unobserved, targets, doubtful)
            elimination = Elimination(self.graph, self.sizes, variables, unobserved, targets)
        result = elimination.run(self._logs, codes, n_threads, targets=targets)
        result.posteriors[:] /= result.posteriors.sum(axis=1, keepdims=True)
        return result

    def complete(self, codes: Array, n_threads: int) -> EliminationResult:
        """Fill each row's gaps, in place, with their most probable assignment."""
        elimination = self._ready_for(codes) or Elimination(self.graph, self.sizes, range(len(codes)), with_gaps(codes))
        return elimination.run(self._logs, codes.copy(), n_threads, maximise=True, best_codes=codes)

    def sample(self, n_rows: int, rng: np.random.Generator) -> Array:
        codes = np.empty((len(self.sizes), n_rows), np.int32)
        for variable in self.graph.order:
            draw(self.table(variable), codes, self.graph.families[variable], rng)
        return codes

    @lazy
    def _whole(self) -> Elimination:
        variables = range(len(self.sizes))
        return Elimination(
            self.graph, self.sizes, variables, {v for v in variables if self.sizes[v] > 1}, limit=self._budget
        )

    def _ready_for(self, codes: Array, widening: int = 1) -> Elimination | None:
        """The plan that serves any evidence, if running it costs less than making a better one for a single row."""
        return self._whole if codes.shape[1] == 1 and self._whole.n_shares * widening <= self._budget else None
