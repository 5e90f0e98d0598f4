"""The joint distribution of a Bayesian network: likelihoods, posteriors, MAP assignments and samples.

`codes` are state indices of the shape (variables, rows), and negative where unobserved.
"""

import math
from collections.abc import Collection, Iterable, Sequence

import numpy as np
from numpy import uint64

from fastml.core.errors import listed
from fastml.core.lazy import lazy
from fastml.models.bayes.counting import logs
from fastml.models.bayes.elimination import EliminationResult, VariableElimination
from fastml.models.bayes.elimination_plan import PRUNED
from fastml.models.bayes.graph import Graph, cell_bytes
from fastml.models.bayes.states import States
from fastml.runtime.arrays import Array, check_fits
from fastml.runtime.jit import kernel
from fastml.runtime.rng import sample_index

_BYTES_PER_ANSWER = 200  # A dict item with a tuple for its key.
_PLANNING_COST = 300  # Planning for one variable takes about as long as computing this many cells.
_ROWS_PER_CALL = 2**20


def log_tables(tables: Sequence[Array]) -> list[Array]:
    return [logs(table).ravel() for table in tables]


class JointDistribution:
    """P(row) = Π P(variable | parents)"""

    def __init__(self, graph: Graph, states: list[States], tables: list[Array]) -> None:
        self.graph, self.states, self.tables = graph, states, tables
        self.sizes = list(map(len, states))
        self._budget = _PLANNING_COST * len(states)
        self._logs = log_tables(tables)
        self._has_zero = [not table.all() for table in tables]

    def table(self, variable: int) -> Array:
        return self.tables[self.graph.table_of[variable]]

    def log_probabilities(self, codes: Array, n_threads: int) -> Array:
        """The log probability of each row's evidence. `codes` is overwritten."""
        elimination = self._plan(codes, prune_barren(self.graph, codes))
        return elimination.run(self._logs, codes, n_threads).log_probabilities

    def posteriors(self, codes: Array, targets: Sequence[int], n_threads: int) -> EliminationResult:
        """The joint posterior of `targets` for each row with possible evidence. `codes` is overwritten."""
        n_answers, n_rows = math.prod(self.sizes[target] for target in targets), codes.shape[1]
        size, n_bytes = cell_bytes(n_answers * n_rows, _BYTES_PER_ANSWER if n_rows == 1 else 8)
        names = listed(self.graph.names[target] for target in targets)
        check_fits(n_bytes, f"The answer for {names}, with {size},", "Ask for less at a time.")
        needed = prune_barren(self.graph, codes, targets)
        if not (elimination := self._cached_plan(codes, n_answers if len(targets) > 1 else 1)):
            unobserved = ever_missing(codes)
            # Factors that the evidence separates from the targets only scale the answer. That matters if the scale
            # is zero, which needs an observed variable with a zero in its table.
            may_be_zero = (v for v in _ever_observed(codes) if self._has_zero[self.graph.table_of[v]])
            variables = _connected_factors(self.graph, needed, unobserved, targets, may_be_zero)
            elimination = VariableElimination(self.graph, self.sizes, variables, unobserved, targets)
        result = elimination.run(self._logs, codes, n_threads, targets=targets)
        result.posteriors[:] /= result.posteriors.sum(axis=1, keepdims=True)
        return result

    def map_assignment(self, codes: Array, n_threads: int) -> EliminationResult:
        """Fill in each row's unobserved variables, in place, with their most probable joint assignment."""
        elimination = self._plan(codes, range(len(codes)))
        return elimination.run(self._logs, codes.copy(), n_threads, maximize=True, best_codes=codes)

    def sample(self, n_rows: int, rng: np.random.Generator) -> Array:
        """Ancestral sampling: each variable is drawn given its parents, in topological order."""
        codes = np.empty((len(self.sizes), n_rows), np.int32)
        for variable in self.graph.order:
            cdf = self.table(variable).cumsum(axis=-1)
            cdf /= cdf[..., -1:].copy()  # Each row then ends at exactly 1, which no uniform number reaches.
            family, sizes = np.array(self.graph.families[variable], uint64), np.array(cdf.shape, uint64)
            for first in range(0, n_rows, _ROWS_PER_CALL):
                uniforms = rng.random(min(_ROWS_PER_CALL, n_rows - first))
                _draw(cdf.ravel(), sizes, codes, family, uint64(first), uniforms)
        return codes

    @lazy
    def _full_plan(self) -> VariableElimination:
        variables = range(len(self.sizes))
        unobserved = {v for v in variables if self.sizes[v] > 1}
        return VariableElimination(self.graph, self.sizes, variables, unobserved, limit=self._budget)

    def _cached_plan(self, codes: Array, cost_factor: int = 1) -> VariableElimination | None:
        """The plan that serves any evidence, if running it on a single row costs less than making a better one."""
        is_cheap = codes.shape[1] == 1 and self._full_plan.n_cells * cost_factor <= self._budget
        return self._full_plan if is_cheap else None

    def _plan(self, codes: Array, variables: Sequence[int]) -> VariableElimination:
        return self._cached_plan(codes) or VariableElimination(self.graph, self.sizes, variables, ever_missing(codes))


def ever_missing(codes: Array) -> set[int]:
    """The variables that some row leaves unobserved."""
    return set(np.flatnonzero(codes.min(axis=1) < 0).tolist())


def _ever_observed(codes: Array) -> list[int]:
    return np.flatnonzero(codes.max(axis=1) >= 0).tolist()


def prune_barren(graph: Graph, codes: Array, targets: Collection[int] = ()) -> list[int]:
    """Mark each row's barren variables as `PRUNED`, and return the variables that some row needs.

    A variable is barren unless it or a descendant is observed or a target. Its table then sums to 1 and drops out.
    """
    needed = graph.ancestors([*_ever_observed(codes), *targets])
    codes[[variable for variable in range(len(codes)) if variable not in needed]] = PRUNED
    if codes.shape[1] > 1:
        is_needed = {v: (codes[v] >= 0) | (v in targets) for v in ever_missing(codes) & needed}
        for variable in filter(needed.__contains__, reversed(graph.order)):
            for parent in filter(is_needed.__contains__, graph.families[variable][:-1]):
                is_needed[parent] |= is_needed.get(variable, True)
            if variable in is_needed:
                codes[variable, ~is_needed[variable]] = PRUNED
    return sorted(needed)


def _connected_factors(
    graph: Graph, variables: Iterable[int], unobserved: set[int], targets: Iterable[int], kept: Iterable[int]
) -> list[int]:
    """The `variables` whose factors are connected, through unobserved variables, to a target or to one of `kept`."""
    factors_of: dict[int, list[int]] = {}
    for variable in variables:
        for v in unobserved.intersection(graph.families[variable]):
            factors_of.setdefault(v, []).append(variable)
    queue = [*kept, *(factor for target in targets for factor in factors_of.pop(target, ()))]
    for variable in queue:
        for v in graph.families[variable]:
            queue += factors_of.pop(v, ())
    return sorted(set(queue))


@kernel
def _draw(cdf: Array, sizes: Array, codes: Array, family: Array, first: uint64, uniforms: Array) -> None:
    """Inverse transform sampling: the state is the first whose cumulative probability exceeds the uniform number."""
    for i in range(uint64(len(uniforms))):
        start = uint64(0)
        for axis in range(len(family) - 1):
            start = (start + uint64(codes[family[axis], first + i])) * sizes[axis + 1]
        codes[family[-1], first + i] = sample_index(cdf, start, start + sizes[-1], uniforms[i]) - start
