"""All that a trained text classifier needs to score a text."""

from typing import Any, NamedTuple

import numpy as np

from fastml.core.jit import kernel
from fastml.core.memory import Array
from fastml.core.rows import Csr
from fastml.core.tiles import AsStored, Tile, reading_lanes, score_row
from fastml.features.counting import Counts, TokenRules, count_ngrams
from fastml.features.vocabulary import Vocabulary, look_up_keys
from fastml.features.weighting import dampen, weigh
from fastml.text.calibration import Calibration


class Scorer(NamedTuple):
    rules: TokenRules
    vocabulary: Vocabulary
    column_weights: Array
    weights: Array  # Columns by classes. Two classes share one output.
    intercepts: Array
    calibration: Calibration

    def counts(self, block: Any) -> Counts:
        """How often each text of a block holds each n-gram of the vocabulary."""
        return self.vocabulary.look_up(count_ngrams(block, self.rules))

    def weigh(self, counts: Counts) -> None:
        """Turn counts into the rows that the weights apply to, in place."""
        dampen(counts.data)
        weigh(*counts, self.column_weights, 2, counts.data)

    def logits(self, block: Any) -> Array:
        """Texts by classes. Their softmax gives the probabilities."""
        counts, n_outputs = count_ngrams(block, self.rules), len(self.intercepts)
        dampen(counts.data)
        lanes, margins = reading_lanes(n_outputs), np.empty((len(block), n_outputs), np.float32)
        _score(*counts, self.vocabulary.table, self.column_weights, self.weights, lanes, np.arange(len(block)), margins)
        return self.calibration.logits(margins + self.intercepts)


@kernel
def _score(
    indptr: Array,
    indices: Array,
    data: Array,
    table: Array,
    column_weights: Array,
    weights: Array,
    lanes: tuple[int, ...],
    order: Array,
    margins: Array,
) -> None:
    """Three stages in one call with plain arguments: for a single text, the calls cost more than the work."""
    look_up_keys(table, indptr, indices, data)
    weigh(indptr, indices, data, column_weights, 2, data)
    rows = Csr(indptr, indices, data, len(order), len(weights))
    for i in range(len(order)):
        score_row(rows, order, i, Tile(weights, lanes), AsStored(), margins[i])
