"""One round of gradient boosting: build a tree for each output, and update the training scores."""

import numpy as np

from fastml.core.memory import check_fits
from fastml.core.rows import Rows
from fastml.models.ensemble.objectives import Objective
from fastml.models.trees.binning import BinnedMatrix
from fastml.models.trees.builder import build_tree
from fastml.models.trees.builder_state import TreeLimits
from fastml.models.trees.histogram_splitter import histogram_splitter
from fastml.models.trees.histograms import histogram_pool, partition_columns
from fastml.models.trees.packed_forest import PackedForest
from fastml.models.trees.tree import Tree
from fastml.runtime.arrays import Array
from fastml.runtime.jit import kernel
from fastml.runtime.threads import parallel_map
from fastml.runtime.worker_pool import WorkerPool

_BYTES_PER_SCORE = 64  # Including the gradients, the Hessians and NumPy's temporaries.
_MIN_PARALLEL_ENTRIES = 2**14


class Booster:
    """The raw scores of the training rows, and the splitters. It is a context manager, which stops its threads.

    With one output, threads divide the columns of each large node. With more, they divide the round's trees.
    """

    def __init__(
        self, rows: Rows, binned: BinnedMatrix, objective: Objective, limits: TreeLimits, l2: float, n_threads: int
    ) -> None:
        n_outputs = objective.n_outputs
        what = f"The scores of {n_outputs:,} classes"
        check_fits(_BYTES_PER_SCORE * rows.n_rows * n_outputs, what, "Check that y holds classes, or use a forest.")
        self.scores = np.zeros((rows.n_rows, n_outputs))
        self._rows, self._binned, self._objective, self._limits = rows, binned, objective, limits
        self._n_threads = n_threads if len(binned.entries) >= _MIN_PARALLEL_ENTRIES else 1
        parts = partition_columns(binned, n_threads if n_outputs == 1 else 1)
        pools = (histogram_pool(binned, parts, limits.max_leaf_nodes) for _ in range(min(self._n_threads, n_outputs)))
        self._splitters = [histogram_splitter(pool, l2) for pool in pools]
        self._crew = WorkerPool(len(parts.indptr))

    def __enter__(self) -> "Booster":
        return self

    def __exit__(self, *_: object) -> None:
        self._crew.__exit__()

    def add_round(self, gradients: Array, hessians: Array, weights: Array, learning_rate: float) -> list[Tree]:
        """Build a tree for each output on the rows with a positive weight, and update the scores of all rows."""
        samples, oob_rows = np.flatnonzero(weights > 0), np.flatnonzero(weights == 0)
        n_outputs, n_workers = self._objective.n_outputs, len(self._splitters)

        def build_trees(worker: int) -> dict[int, Tree]:
            splitter, trees = self._splitters[worker], {}
            for output in range(worker, n_outputs, n_workers):
                splitter.set_gradients(gradients[output], hessians[output])
                grown = build_tree(self._binned, samples, splitter, self._limits, self._crew)
                values = self._objective.leaf_values(grown, self.scores, weights, learning_rate)
                _add_leaf_values(grown.samples, grown.starts, values, self.scores, output)
                trees[output] = grown.tree.with_leaf_values(values, output, n_outputs)
            return trees

        by_worker = parallel_map(build_trees, range(n_workers), n_workers)
        trees = [by_worker[output % n_workers][output] for output in range(n_outputs)]
        if len(oob_rows):
            self.scores[oob_rows] += PackedForest(trees).predict_sum(self._rows, self._n_threads, oob_rows)
        return trees


@kernel
def _add_leaf_values(samples: Array, starts: Array, values: Array, scores: Array, output: int) -> None:
    for leaf, value in enumerate(values):
        for row in samples[starts[leaf] : starts[leaf + 1]]:
            scores[row, output] += value
