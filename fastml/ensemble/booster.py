"""The rounds of gradient boosting."""

import numpy as np

from fastml.core.crew import Crew
from fastml.core.jit import kernel
from fastml.core.memory import Array, check_fits
from fastml.core.rows import Rows
from fastml.core.threads import parallel_map
from fastml.ensemble.objectives import Objective
from fastml.trees.builder import grow
from fastml.trees.grove import Grove
from fastml.trees.growth import TreeLimits
from fastml.trees.histograms import column_parts, histogram_store
from fastml.trees.newton import newton_search
from fastml.trees.slots import SlotTable
from fastml.trees.tree import Tree

_BYTES_PER_SCORE = 64  # With the slopes, the curvatures and NumPy's steps towards them.
_LEAST_ENTRIES_FOR_THREADS = 2**14


class Booster:
    """The scores of all rows, and what it takes to improve them. Use it in a `with` block, which ends its threads.

    With one output, threads share the columns of each large node. With more, each grows some of the round's trees.
    """

    def __init__(
        self, rows: Rows, table: SlotTable, objective: Objective, limits: TreeLimits, penalty: float, n_threads: int
    ) -> None:
        n_outputs = objective.n_outputs
        what = f"The scores of {n_outputs:,} classes"
        check_fits(_BYTES_PER_SCORE * rows.n_rows * n_outputs, what, "Check that y holds classes, or use a forest.")
        self.scores = np.zeros((rows.n_rows, n_outputs))
        self._rows, self._table, self._objective, self._limits = rows, table, objective, limits
        self._n_threads = n_threads if len(table.entries) >= _LEAST_ENTRIES_FOR_THREADS else 1
        parts = column_parts(table, n_threads if n_outputs == 1 else 1)
        stores = (histogram_store(table, parts, limits.max_leaves) for _ in range(min(self._n_threads, n_outputs)))
        self._searches = [newton_search(store, penalty) for store in stores]
        self._crew = Crew(len(parts.indptr))

    def __enter__(self) -> "Booster":
        return self

    def __exit__(self, *_: object) -> None:
        self._crew.__exit__()

    def add_round(self, slopes: Array, curvatures: Array, weights: Array, learning_rate: float) -> list[Tree]:
        """Grow a tree for each output, on the rows that have weight, and add the trees to the scores of all rows."""
        members, unseen = np.flatnonzero(weights > 0), np.flatnonzero(weights == 0)
        n_outputs, n_workers = self._objective.n_outputs, len(self._searches)

        def grow_some(worker: int) -> dict[int, Tree]:
            search, trees = self._searches[worker], {}
            for output in range(worker, n_outputs, n_workers):
                search.set_terms(slopes[output], curvatures[output])
                grown = grow(self._table, members, search, self._limits, self._crew)
                steps = self._objective.steps(grown, self.scores, weights, learning_rate)
                _add_steps(grown.members, grown.starts, steps, self.scores, output)
                trees[output] = grown.tree.holding(steps, output, n_outputs)
            return trees

        shares = parallel_map(grow_some, range(n_workers), n_workers)
        trees = [shares[output % n_workers][output] for output in range(n_outputs)]
        if len(unseen):
            self.scores[unseen] += Grove(trees).sums(self._rows, self._n_threads, unseen)
        return trees


@kernel
def _add_steps(members: Array, starts: Array, steps: Array, scores: Array, output: int) -> None:
    for leaf, step in enumerate(steps):
        for row in members[starts[leaf] : starts[leaf + 1]]:
            scores[row, output] += step
