"""Variable elimination (Koller and Friedman 2009, chapter 9) for many rows: plans it once, and runs it on threads."""

import math
from collections.abc import Collection, Sequence
from itertools import accumulate, chain, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from fastml.models.bayes.elimination_order import MAX_COST, elimination_order
from fastml.models.bayes.elimination_plan import AXIS, FACTOR, EliminationPlan, RowBuckets, empty_buckets
from fastml.models.bayes.graph import Graph, cell_bytes
from fastml.models.bayes.sum_product import EliminationRows, FactorBuffers, eliminate_rows
from fastml.runtime.arrays import Array, check_fits, read_only
from fastml.runtime.threads import check_cancelled, even_slices, parallel_stream

_WORK_PER_BLOCK, _MAX_BLOCKS = 2**17, 16
_INITIAL_CELLS = 2**12
_BYTES_PER_CELL = 16  # 8 for a conditional, and 16 for each message cell, which sums over at least two.


class EliminationResult(NamedTuple):
    log_probabilities: Array  # For each row: of the evidence or, with `maximize`, of its MAP assignment.
    counts: dict[int, Array]  # For each table, flat: the expected counts, or those of the MAP assignments.
    posteriors: Array  # For each row: the joint posterior of the targets, flat.


class VariableElimination:
    """Inference on the product of the tables of `variables`, for rows in which only `unobserved` ones may be missing.

    The elimination order suits a query about `targets`. `n_cells` bounds the total size of a row's intermediate
    factors. It is infinite above `limit`, where the order is no longer optimised.
    """

    def __init__(
        self,
        graph: Graph,
        sizes: Sequence[int],
        variables: Sequence[int],
        unobserved: Collection[int],
        targets: Sequence[int] = (),
        limit: int = MAX_COST,
    ) -> None:
        self._names, self._sizes = graph.names, sizes
        scopes = [graph.families[variable] for variable in variables]
        tables = [graph.table_of[variable] for variable in variables]
        lengths = {table: math.prod([sizes[v] for v in scope]) for table, scope in zip(tables, scopes, strict=True)}
        ends = list(accumulate(lengths.values(), initial=0))
        self._spans = {table: slice(*span) for table, span in zip(lengths, pairwise(ends), strict=True)}
        reduced_scopes = [[v for v in scope if v in unobserved] for scope in [*scopes, targets]]
        self.n_cells, order = elimination_order(reduced_scopes, sizes, limit)
        self._position = {variable: i for i, variable in enumerate(dict.fromkeys(chain(order, targets, *scopes)))}
        # The last factor is that of the targets, which each run sets.
        bases = [self._spans[table].start for table in tables] + ends[-1:]
        axes = pairwise(accumulate(map(len, [*scopes, ()]), initial=0))
        self._plan = EliminationPlan(
            np.array(list(self._position), uint64),
            np.array([sizes[variable] for variable in self._position], uint64),
            np.array([(base, *span, 0) for base, span in zip(bases, axes, strict=True)], FACTOR),
            np.array([axis for scope in scopes for axis in self._axes(scope)], AXIS),
            ends[-1],
        )

    def run(
        self,
        logs: Sequence[Array],
        codes: Array,
        n_threads: int,
        *,
        targets: Sequence[int] = (),
        weights: Array | None = None,
        maximize: bool = False,
        best_codes: Array | None = None,
    ) -> EliminationResult:
        """`logs` has every table's log probabilities, flat. Counts are collected only if `weights` is given."""
        plan, n_rows = self._with_targets(targets), codes.shape[1]
        n_posteriors = plan.n_cells - self._plan.n_cells if targets else 0
        backward = weights is not None or best_codes is not None or n_posteriors > 0
        rows = EliminationRows(
            read_only(codes),
            read_only(np.ones(n_rows) if weights is None else weights),
            np.empty(n_rows),
            np.empty((n_rows, n_posteriors)),
            np.empty((0, 0), np.int32) if best_codes is None else best_codes,
        )
        factors = np.concatenate([*map(logs.__getitem__, self._spans), np.zeros(plan.n_cells - self._plan.n_cells)])
        # Each block keeps its own counts, which are summed in order, so that threads do not change the result.
        work = n_rows * (len(plan.axes) + int(min(self.n_cells, _WORK_PER_BLOCK)))
        n_blocks = min(n_rows, _MAX_BLOCKS, 1 + work // (_WORK_PER_BLOCK + len(factors)))
        n_threads = min(n_threads, n_blocks)

        def run_block(block: slice) -> Array:
            row, stop, n_done, buckets = block.start, block.stop, 0, empty_buckets(plan)
            buffers = _allocate(factors, 0.0, _INITIAL_CELLS)
            while row < stop:
                check_cancelled()
                row, n_done, n_steps, n_needed = eliminate_rows(
                    plan, rows, buckets, buffers, (row, stop), n_done, maximize, backward
                )
                if n_needed:
                    self._check_memory(buckets, n_steps, n_needed, n_threads)
                    buffers = _allocate(factors, buffers.beliefs[: len(factors)], int(n_needed))
            return buffers.beliefs[: len(factors)].copy()

        counts: Any = sum(parallel_stream(run_block, even_slices(n_rows, n_blocks), n_threads))
        by_table = {} if weights is None else {table: counts[span] for table, span in self._spans.items()}
        return EliminationResult(rows.log_probabilities, by_table, rows.posteriors)

    def _axes(self, scope: Sequence[int]) -> list[tuple[int, int]]:
        axes, stride = [], 1
        for variable in reversed(scope):
            axes.append((self._position[variable], stride))
            stride *= self._sizes[variable]
        return sorted(axes)

    def _with_targets(self, targets: Sequence[int]) -> EliminationPlan:
        """The targets get a factor of ones, whose expected counts in a row are their posterior."""
        variables, sizes, factors, axes, n_cells = self._plan
        factors, extended = factors.copy(), np.empty(len(axes) + len(targets), AXIS)
        extended[: len(axes)], extended[len(axes) :], factors["last"][-1] = axes, self._axes(targets), len(extended)
        n_cells += math.prod(self._sizes[v] for v in targets)
        return EliminationPlan(variables, sizes, factors, extended, n_cells)

    def _check_memory(self, buckets: RowBuckets, n_steps: int, n_cells: float, n_threads: int) -> None:
        steps = buckets.steps[:n_steps]
        messages = buckets.factors[steps["message"]]
        widths = messages["last"] - messages["first"]
        name = self._names[self._plan.variables[steps["variable"][widths.argmax()]]]
        size, n_bytes = cell_bytes(n_cells, _BYTES_PER_CELL * n_threads)
        check_fits(
            n_bytes,
            f"Eliminating {name!r} joins {widths.max() + 1} unobserved variables. "
            f"Tables of at least {size}{f' on each of {n_threads} threads' * (n_threads > 1)}",
            f"Observe more variables, or use fewer edges{' or a lower n_jobs' * (n_threads > 1)}.",
        )


def _allocate(logs: Array, beliefs: Array | float, n_cells: int) -> FactorBuffers:
    """Buffers that hold the initial factors, followed by room for the messages."""
    buffers = FactorBuffers(np.empty(len(logs) + n_cells // 2), np.empty(len(logs) + n_cells // 2), np.empty(n_cells))
    buffers.logs[: len(logs)], buffers.beliefs[: len(logs)] = logs, beliefs
    return buffers
