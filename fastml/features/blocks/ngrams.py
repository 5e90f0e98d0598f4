"""The block of word n-grams, character n-grams, or both."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fastml.features.blocks.base import Block
from fastml.features.counting import Counts, TokenRules, count_ngrams
from fastml.features.long_numbers import long_number_ngrams
from fastml.features.texts import text_blocks
from fastml.features.weighting import apply_sublinear_tf
from fastml.runtime.arrays import Array


@dataclass(frozen=True)
class NgramBlock(Block):
    """The n-grams that `rules` selects, with sublinear term frequencies.

    Words and characters in one block are counted in one pass and share a norm, as saved models require. In two blocks
    on the same column, each has its own norm and scale.
    """

    rules: TokenRules

    def encode(self, cells: Any) -> Any:
        return cells  # The readers of files give valid Arrow strings, and `split` validates all else.

    def split(self, cells: Any, n_threads: int, cost_factor: int) -> list[Any]:
        return text_blocks(cells, n_threads, cost_factor)

    def count(self, chunk: Any) -> Counts:
        return count_ngrams(chunk, self.rules)

    def identifiers(self, chunk: Any) -> Counts:
        return long_number_ngrams(chunk, self.rules)

    def transform(self, counts: Array) -> None:
        apply_sublinear_tf(counts)


def token_rules(word_sizes: Sequence[int], character_sizes: Sequence[int] | None, word_shapes: bool) -> TokenRules:
    """In the exact types that the kernel is compiled for. Character n-grams stay within words."""
    characters = (int(character_sizes[0]), int(character_sizes[1]), True) if character_sizes else None
    return TokenRules((int(word_sizes[0]), int(word_sizes[1])), characters, bool(word_shapes))
