"""From columns of texts and categories to rows of keys."""

from bisect import bisect_right
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from fastml.core.columns import Columns
from fastml.core.memory import Array
from fastml.features.counting import Counts, TokenRules, count_ngrams
from fastml.features.fields import category_counts, category_keys, salt, side_by_side_fields
from fastml.features.texts import text_blocks
from fastml.features.weighting import dampen
from fastml.text.frames import inputs_of
from fastml.training.examples import fingerprints

_CATEGORIES_IN_A_BLOCK = 2**16


class TextReader(NamedTuple):
    """A block holds one piece of each input column, the texts first."""

    rules: TokenRules
    columns: Columns | None

    @property
    def n_texts(self) -> int:
        return len(self.columns.text) if self.columns else 1

    @property
    def _is_one_text(self) -> bool:
        return self.columns is None or (len(self.columns.text) == 1 and not self.columns.category)

    def blocks(self, X: Any, n_threads: int, effort: int = 1) -> list[tuple[Any, int]]:
        if type(X) is list and len(X) == 1 and type(X[0]) is str and self._is_one_text:
            return [([X], 1)]
        inputs = inputs_of(X, self.columns)
        if self._is_one_text:
            return [([block], len(block)) for block in text_blocks(inputs[0], n_threads, effort)]
        assert self.columns
        fields = []
        for field, (name, column) in enumerate(zip(self.columns.inputs, inputs, strict=True)):
            try:
                fields.append(text_blocks(column, n_threads, effort) if field < self.n_texts else _cut(column, effort))
            except ValueError as error:
                raise ValueError(f"The column {name!r}: {error}") from None
        return _aligned(fields)

    def checked(self, inputs: list[Any]) -> list[Any]:
        """The block for a file's columns of strings."""
        return [*inputs[: self.n_texts], *map(category_keys, inputs[self.n_texts :])]

    def field_counts(self, piece: Any, field: int) -> Counts:
        """How often each key of one column occurs in each row."""
        return salt(count_ngrams(piece, self.rules) if field < self.n_texts else category_counts(piece), field)

    def counts(self, block: list[Any]) -> Counts:
        fields = []
        for field, piece in enumerate(block):
            fields.append(self.field_counts(piece, field))
            dampen(fields[-1].data)
        return fields[0] if len(fields) == 1 else side_by_side_fields(fields)

    def groups(self, counts: Counts) -> Array:
        return fingerprints(counts, None if self.n_texts else np.ones(len(counts.indptr) - 1, bool))


def _cut(categories: Any, effort: int) -> list[Array]:
    keys, size = category_keys(categories), max(_CATEGORIES_IN_A_BLOCK // effort, 1)
    return [keys[start : start + size] for start in range(0, max(len(keys), 1), size)]


def _aligned(fields: list[list[Any]]) -> list[tuple[Any, int]]:
    """Each column comes in blocks of its own. Cut all of them wherever one is cut."""
    starts = [list(accumulate(map(len, blocks), initial=0)) for blocks in fields]
    if len({own[-1] for own in starts}) > 1:
        raise ValueError(f"The columns differ in length: {', '.join(str(own[-1]) for own in starts)}.")

    def piece(field: int, start: int, stop: int) -> Any:
        number = bisect_right(starts[field], start, hi=len(fields[field])) - 1
        return fields[field][number][start - starts[field][number] : stop - starts[field][number]]

    spans = list(pairwise(sorted(set().union(*starts)))) or [(0, 0)]
    return [([piece(field, *span) for field in range(len(fields))], span[1] - span[0]) for span in spans]
