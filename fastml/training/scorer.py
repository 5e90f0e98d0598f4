"""From the keys of rows to their margins."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from fastml.core.jit import kernel
from fastml.core.memory import Array
from fastml.core.model_file import State
from fastml.core.rows import Csr
from fastml.core.tiles import AsStored, Tile, reading_lanes, score_row
from fastml.features.counting import Counts
from fastml.features.vocabulary import Vocabulary, look_up_keys
from fastml.features.weighting import weigh
from fastml.linear.base import finite_scores
from fastml.training.quantization import is_packed, packed, unpacked
from fastml.training.weights import (
    SparseWeights,
    WeightCollector,
    Weights,
    add_products,
    along,
    restore_weights,
    weights_state,
)


class Scorer(Protocol):
    @property
    def vocabulary(self) -> Vocabulary: ...

    @property
    def n_outputs(self) -> int: ...

    def margins(self, counts: Counts) -> Array:
        """Rows by outputs. `counts` is used up."""

    def effects(self, row: Counts, factors: Array) -> Array:
        """What each entry of one row, which was looked up, adds to `margins @ factors`. `row` is used up."""

    def state(self) -> dict[str, Any]: ...


class LinearScorer(NamedTuple):
    """A linear model."""

    vocabulary: Vocabulary
    column_weights: Array | None  # Texts are weighted by these, and then scaled to length 1.
    weights: Weights
    intercepts: Array
    is_packed: bool = False  # Its weights are rounded, and saved as one byte each.

    @classmethod
    def collected(
        cls, column_weights: Array | None, collector: WeightCollector, vocabulary: Vocabulary, n_threads: int
    ) -> "LinearScorer":
        return cls(vocabulary, column_weights, collector.weights(n_threads), collector.intercepts)

    @property
    def n_outputs(self) -> int:
        return len(self.intercepts)

    def weigh(self, rows: Counts) -> Counts:
        """Turn rows that were looked up into those that the weights apply to, in place."""
        if self.column_weights is not None:
            weigh(*rows, self.column_weights, 2, rows.data)
        return rows

    def margins(self, counts: Counts) -> Array:
        n_rows, n_outputs = len(counts.indptr) - 1, self.n_outputs
        margins = np.zeros((n_rows, n_outputs), np.float32)
        if isinstance(self.weights, SparseWeights):
            add_products(*self.weigh(self.vocabulary.look_up(counts)), self.weights, margins)
        else:
            table, lanes = self.vocabulary.table, reading_lanes(n_outputs)
            _score(*counts, table, self.column_weights, self.weights, lanes, np.arange(n_rows), margins)
        return finite_scores(margins + self.intercepts)

    def effects(self, row: Counts, factors: Array) -> Array:
        return self.weigh(row).data * along(self.weights, row.indices, factors)

    def state(self) -> dict[str, Any]:
        arrays = {"keys": self.vocabulary.keys, "column_weights": self.column_weights, "intercepts": self.intercepts}
        arrays |= weights_state(self.weights)
        return packed(arrays) if self.is_packed else arrays

    @classmethod
    def restore(cls, state: State, n_outputs: int) -> "LinearScorer":
        if was_packed := is_packed(state):
            state = unpacked(state, n_outputs)
        vocabulary, column_weights = Vocabulary(state.array("keys", (None,), np.uint32)), None
        if state["column_weights"] is not None:
            column_weights = state.array("column_weights", (len(vocabulary),), np.float32)
        weights = restore_weights(state, len(vocabulary), n_outputs)
        return cls(vocabulary, column_weights, weights, state.array("intercepts", (n_outputs,), np.float64), was_packed)


@kernel
def _score(
    indptr: Array,
    indices: Array,
    data: Array,
    table: Array,
    column_weights: Array | None,
    weights: Array,
    lanes: tuple[int, ...],
    order: Array,
    margins: Array,
) -> None:
    """Three stages in one call with plain arguments: for a single text, the calls cost more than the work."""
    look_up_keys(table, indptr, indices, data)
    if column_weights is not None:
        weigh(indptr, indices, data, column_weights, 2, data)
    rows = Csr(indptr, indices, data, len(order), len(weights))
    for i in range(len(order)):
        score_row(rows, order, i, Tile(weights, lanes), AsStored(), margins[i])
