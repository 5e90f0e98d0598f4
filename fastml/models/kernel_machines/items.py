"""The items that a kernel compares: numeric rows, or any objects behind the same few methods."""

from collections.abc import Iterable, Mapping, Set
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastml.core.rows import Rows
from fastml.features.texts import text_blocks
from fastml.runtime.arrays import Array


class Objects(NamedTuple):
    values: Array

    @property
    def n_rows(self) -> int:
        return len(self.values)

    def between(self, first: int, last: int) -> "Objects":
        return Objects(self.values[first:last])

    def take(self, indices: Array) -> "Objects":
        return Objects(self.values[indices])

    def matrix(self) -> list[Any]:
        """A copy for users' code."""
        return self.values.tolist()


Items: TypeAlias = Rows | Objects


def check_objects(X: Any) -> Objects:
    if isinstance(X, str | bytes | Mapping | Set) or not isinstance(X, Iterable):
        raise ValueError(f"X must be a list of the items that the kernel compares, not a {type(X).__name__}.")
    values = np.fromiter(X.to_pylist() if hasattr(X, "to_pylist") else X, object)
    if not len(values):
        raise ValueError("X has no items, while a minimum of 1 is required.")
    return Objects(values)


def check_texts(X: Any) -> Objects:
    blocks = (block if isinstance(block, list) else block.to_pylist() for block in text_blocks(X, 1))
    return check_objects(text for block in blocks for text in block)


def subsample(n_items: int, size: int, rng: np.random.Generator) -> Array:
    """The positions of all items or, if there are over `size`, of that many at random."""
    return np.sort(rng.choice(n_items, min(size, n_items), replace=False))
