"""What a page keeps of the rows that stream past. None of it grows with their number."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numpy as np

from fastml.core.columns import as_python
from fastml.core.targets import is_missing
from fastml.runtime.arrays import Array

T = TypeVar("T")

N_BINS = 10_000


class Claims:
    """Claims made with a probability, in narrow bins of it: their number, the true ones, and their probabilities."""

    def __init__(self) -> None:
        self.counts, self.hits, self.sums = np.zeros((3, N_BINS))

    def add(self, probabilities: Array, of_true_claims: Array) -> None:
        bins = _bins(probabilities.ravel())
        self.counts += np.bincount(bins, minlength=N_BINS)
        self.sums += np.bincount(bins, probabilities.ravel(), N_BINS)
        self.hits += np.bincount(_bins(of_true_claims), minlength=N_BINS)

    def from_the_top(self) -> tuple[Array, Array]:
        """The claims and the true ones that reach a threshold, as it falls past each bin that holds any."""
        is_used = self.counts > 0
        return self.counts[is_used][::-1].cumsum(), self.hits[is_used][::-1].cumsum()

    def reaching(self, threshold: float) -> tuple[int, int]:
        first = round(threshold * N_BINS)
        return int(self.counts[first:].sum()), int(self.hits[first:].sum())

    def in_tenths(self) -> Array:
        return np.array([self.counts, self.hits, self.sums]).reshape(3, 10, -1).sum(axis=2)


class Shortlist(Generic[T]):
    """The items of the highest priority so far, the highest first. Of equal ones the earlier wins."""

    def __init__(self, size: int) -> None:
        self._size, self._priorities = size, np.empty(0)
        self.items: list[T] = []

    def offer(self, priorities: Array, item_at: Callable[[int], T]) -> None:
        """Only the items that get a place are made."""
        n_held = len(self.items)
        places = np.flatnonzero(priorities > (self._priorities[-1] if n_held == self._size else -np.inf))
        merged = np.concatenate([self._priorities, priorities[places]])
        order = np.argsort(-merged, kind="stable")[: self._size]
        self._priorities = merged[order]
        self.items = [self.items[i] if i < n_held else item_at(int(places[i - n_held])) for i in order.tolist()]


def cells_of(X: Any, row: int, most: int) -> tuple[str, ...]:
    """The first characters of each cell in one row of a run. Numeric rows have no cells."""
    cells = (column[row] for column in X.values()) if isinstance(X, dict) else ()
    values = map(as_python, cells)
    return tuple("" if is_missing(value) else str(value)[:most] for value in values)


def _bins(probabilities: Array) -> Array:
    return np.minimum((probabilities * N_BINS).astype(np.intp), N_BINS - 1)
