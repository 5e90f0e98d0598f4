"""From featurized rows to shortlists of labels, through a label tree."""

from typing import Any, NamedTuple

import numpy as np

from fastml.core.model_file import State
from fastml.core.parameters import NON_NEGATIVE
from fastml.features.counting import Counts
from fastml.features.vocabulary import Vocabulary
from fastml.features.weighting import weigh_rows
from fastml.runtime.arrays import Array
from fastml.solvers.label_tree.beam_search import MAX_LISTED, shortlists
from fastml.solvers.label_tree.packed_tree import PackedTree

# The saved name and the type of each field of a `PackedTree`.
_ARRAYS = {
    "child_starts": np.uint64,
    "children": np.int32,
    "intercepts": np.float32,
    "bucket_starts": np.uint64,
    "weight_starts": np.uint32,
    "weights": np.uint32,
}


class TreeScorer(NamedTuple):
    """Its margins are a table of `SHORTLIST`."""

    vocabulary: Vocabulary
    tree: PackedTree
    column_weights: Array  # These three are as in `FeatureWeights`.
    min_norm: float
    dense_means: Array | None

    @property
    def n_outputs(self) -> int:
        return min(self.tree.n_labels, MAX_LISTED)

    def _weighted(self, rows: Counts) -> Counts:
        weigh_rows(*rows, self.column_weights, self.min_norm, self.dense_means, rows.data)
        return rows

    def margins(self, counts: Counts) -> Array:
        rows = self._weighted(self.vocabulary.look_up(counts)).rows(len(self.vocabulary))
        return shortlists(self.tree, rows, self.n_outputs)

    def contributions(self, row: Counts, direction: Array) -> Array:
        """To the margins of all SVMs on the paths to the labels."""
        weights = (
            direction[code] * self.tree.path_weights(int(code), row.indices) for code in np.flatnonzero(direction)
        )
        return self._weighted(row).data * sum(weights, np.zeros(len(row.data)))

    def state(self) -> dict[str, Any]:
        state = {"keys": self.vocabulary.keys, "column_weights": self.column_weights, "min_norm": self.min_norm}
        dense = {} if self.dense_means is None else {"dense_means": self.dense_means}
        return state | dense | {"tree": dict(zip(_ARRAYS, self.tree, strict=True))}

    @classmethod
    def restore(cls, state: State, n_labels: int) -> "TreeScorer":
        saved, vocabulary = State(state.value("tree", dict)), Vocabulary(state.array("keys", (None,), np.uint32))
        tree = PackedTree._make(saved.array(name, (None,), dtype) for name, dtype in _ARRAYS.items())
        tree.check(n_labels, len(vocabulary))
        NON_NEGATIVE.check("min_norm", state["min_norm"])
        dense_means = state.array("dense_means", (None,), np.float32) if "dense_means" in state else None
        column_weights = state.array("column_weights", (len(vocabulary),), np.float32)
        return cls(vocabulary, tree, column_weights, float(state["min_norm"]), dense_means)
