"""All that a trained text classifier needs to score a text."""

from typing import Any, NamedTuple

from fastml.core.memory import Array
from fastml.core.tiles import multiply, reading_tile
from fastml.features.counting import Counts, TokenRules, count_ngrams
from fastml.features.vocabulary import Vocabulary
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
        rows = self.counts(block)
        self.weigh(rows)
        margins = multiply(rows.rows(len(self.weights)), reading_tile(self.weights))
        return self.calibration.logits(margins + self.intercepts)
