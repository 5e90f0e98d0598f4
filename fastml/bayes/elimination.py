"""Variable elimination on many rows: a plan that is made once, and the threads and memory that run it."""

import math
from collections.abc import Collection, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from fastml.bayes.buckets import AXIS, FACTOR, Buckets, EliminationPlan, empty_buckets
from fastml.bayes.graph import Graph, cell_bytes
from fastml.bayes.ordering import elimination_order
from fastml.bayes.passes import EliminatedRows, FactorCells, advance
from fastml.core.memory import Array, check_fits, read_only
from fastml.core.threads import checkpoint, parallel_stream

_AXES_PER_BLOCK, _MOST_BLOCKS = 2**17, 16
_FIRST_SHARES = 2**12
_BYTES_PER_SHARE = 16  # Its own, and those of the message's logarithm and belief, which serve two shares or more.


class EliminationResult(NamedTuple):
    log_probabilities: Array  # For each row: of what it observes or, with `maximise`, of its best completion.
    counts: dict[int, Array]  # For each table, flat: the expected counts or, with `maximise`, the best completions'.
    posteriors: Array  # For each row: the joint distribution of the targets, flat.


class Elimination:
    """The product of the tables of some `variables`, in rows where only those in `unobserved` may lack a state.

    The `targets` get a factor of ones, whose expected counts in a row are their posterior.
    """

    def __init__(
        self,
        graph: Graph,
        sizes: Sequence[int],
        variables: Sequence[int],
        unobserved: Collection[int],
        targets: Sequence[int] = (),
    ) -> None:
        self._names = graph.names
        self._n_posteriors = math.prod(sizes[target] for target in targets) if targets else 0
        scopes = [graph.families[variable] for variable in variables]
        tables = [graph.table_of[variable] for variable in variables]
        lengths = {table: math.prod([sizes[v] for v in scope]) for table, scope in zip(tables, scopes, strict=True)}
        ends = list(accumulate(lengths.values(), initial=self._n_posteriors))
        self._spans = {table: slice(*span) for table, span in zip(lengths, pairwise(ends), strict=True)}
        bases = [self._spans[table].start for table in tables]
        if targets:
            scopes, bases = [*scopes, tuple(targets)], [*bases, 0]
        order = elimination_order(([v for v in scope if v in unobserved] for scope in scopes), sizes)
        self._plan = _plan(scopes, bases, order, sizes, ends[-1])

    def run(
        self,
        logs: Sequence[Array],
        codes: Array,
        n_threads: int = 1,
        *,
        weights: Array | None = None,
        maximise: bool = False,
        best_codes: Array | None = None,
    ) -> EliminationResult:
        """`logs` has the logarithms of every table, flat. Counts are made only if there are `weights`."""
        n_rows = codes.shape[1]
        go_back = weights is not None or best_codes is not None or self._n_posteriors > 0
        rows = EliminatedRows(
            read_only(codes),
            read_only(np.ones(n_rows) if weights is None else weights),
            np.empty(n_rows),
            np.empty((n_rows, self._n_posteriors)),
            np.empty((0, 0), np.int32) if best_codes is None else best_codes,
        )
        factors = np.concatenate([np.zeros(self._n_posteriors), *(logs[table] for table in self._spans)])
        # Each block counts for itself, and the sums are added in order, so that threads do not change the result.
        n_blocks = min(n_rows, _MOST_BLOCKS, 1 + n_rows * len(self._plan.axes) // (_AXES_PER_BLOCK + len(factors)))
        spans = pairwise(n_rows * block // n_blocks for block in range(n_blocks + 1))
        n_threads = min(n_threads, n_blocks)

        def count(span: tuple[int, int]) -> Array:
            (row, stop), n_done, buckets = span, 0, empty_buckets(self._plan)
            cells = _cells(factors, np.zeros(len(factors)), _FIRST_SHARES)
            while row < stop:
                checkpoint()
                row, n_done, n_steps, n_shares = advance(
                    self._plan, rows, buckets, cells, (row, stop), n_done, maximise, go_back
                )
                if n_shares:
                    self._check_room(buckets, n_steps, n_shares * n_threads)
                    cells = _cells(factors, cells.beliefs[: len(factors)], int(n_shares))
            return cells.beliefs[: len(factors)].copy()

        counts: Any = sum(parallel_stream(count, spans, n_threads))
        by_table = {} if weights is None else {table: counts[span] for table, span in self._spans.items()}
        return EliminationResult(rows.log_probabilities, by_table, rows.posteriors)

    def _check_room(self, buckets: Buckets, n_steps: int, n_shares: float) -> None:
        steps = buckets.steps[:n_steps]
        messages = buckets.factors[steps["message"]]
        widths = messages["last"] - messages["first"]
        name = self._names[self._plan.variables[steps["variable"][widths.argmax()]]]
        size, n_bytes = cell_bytes(n_shares, _BYTES_PER_SHARE)
        check_fits(
            n_bytes,
            f"Eliminating {name!r} joins {widths.max() + 1} unobserved variables. Tables of {size} or more",
            "Observe more of the variables, or use a graph with fewer edges.",
        )


def _plan(
    scopes: list[tuple[int, ...]], bases: list[int], order: list[int], sizes: Sequence[int], n_cells: int
) -> EliminationPlan:
    place = {variable: number for number, variable in enumerate(order)}
    factors, axes = [], []
    for scope, base in zip(scopes, bases, strict=True):
        own, stride = [], 1
        for variable in reversed(scope):
            own.append((place.setdefault(variable, len(place)), stride))
            stride *= sizes[variable]
        factors.append((base, len(axes), len(axes) + len(own), 0))
        axes += sorted(own)
    return EliminationPlan(
        np.array(list(place), uint64),
        np.array([sizes[variable] for variable in place], uint64),
        np.array(factors, FACTOR),
        np.array(axes, AXIS),
        n_cells,
    )


def _cells(logs: Array, beliefs: Array, n_shares: int) -> FactorCells:
    """The factors' cells, with room after them for the messages."""
    cells = FactorCells(np.empty(len(logs) + n_shares // 2), np.empty(len(logs) + n_shares // 2), np.empty(n_shares))
    cells.logs[: len(logs)], cells.beliefs[: len(logs)] = logs, beliefs
    return cells
