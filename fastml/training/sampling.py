"""A bounded random sample of rows that arrive in batches."""

from collections.abc import Iterable

import numpy as np
from numpy import uint64

from fastml.runtime.arrays import Array
from fastml.training.examples import Examples, concatenate
from fastml.training.folds import MAX_VALIDATION_ROWS, group_draws

_SHARE_AFTER_EVICTION = 0.8  # Of the limit, so that the next batch does not exceed it at once.


class Reservoir:
    """A `share` of the rows, or less to stay within the limits. With `group_seed`, each group is in or out whole.

    Every row draws a random number, and those below a bound are kept. The bound falls whenever a limit is exceeded.
    """

    def __init__(self, n_rows: int, n_bytes: float, group_seed: int | None, share: float = 1) -> None:
        self._n_rows, self._n_bytes, self._group_seed = min(n_rows, MAX_VALIDATION_ROWS), n_bytes, group_seed
        self._rng, self._bound = np.random.default_rng(0), uint64(share * 2**62)
        self._parts: list[Examples] = []
        self._draws: list[Array] = []

    def add(self, part: Examples) -> list[Examples]:
        """Return the rows that are not sampled, with any earlier ones that were evicted."""
        if self._group_seed is None:
            draws = self._rng.integers(2**62, size=part.n_rows, dtype=uint64)
        else:
            draws = group_draws(part.groups, uint64(self._group_seed))
        others = [self._keep_below_bound(part, draws)]
        n_rows, n_bytes = sum(own.n_rows for own in self._parts), sum(own.footprint for own in self._parts)
        if (excess := max(n_rows / self._n_rows, n_bytes / self._n_bytes)) > 1:
            draws = np.concatenate(self._draws)
            ordered, self._draws = np.sort(draws), []
            self._bound = max(ordered[int(_SHARE_AFTER_EVICTION * len(ordered) / excess)], ordered[0] + uint64(1))
            others.append(self._keep_below_bound(concatenate(self._parts), draws))
        return others

    def finish(self) -> Examples:
        return concatenate(self._parts)

    def _keep_below_bound(self, examples: Examples, draws: Array) -> Examples:
        is_kept = draws < self._bound
        self._parts.append(examples.take(np.flatnonzero(is_kept)))
        self._draws.append(draws[is_kept])
        return examples.take(np.flatnonzero(~is_kept))


def sample_of(parts: Iterable[Examples], n_rows: int, n_bytes: float, by_group: bool) -> Examples:
    """All the rows of `parts`, or as many random rows or groups as the limits allow."""
    reservoir = Reservoir(n_rows, n_bytes, 1 if by_group else None)
    for part in parts:
        reservoir.add(part)
    return reservoir.finish()
