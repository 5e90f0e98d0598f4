"""Drawing a bounded random sample from rows that arrive in parts."""

from collections.abc import Iterable

import numpy as np
from numpy import uint64

from fastml.core.labels import owners
from fastml.core.memory import Array
from fastml.training.examples import Examples, join
from fastml.training.folds import MAX_VALIDATION_ROWS, lots

_SHARE_KEPT = 0.8  # Of the limit, so that the next rows do not pass it at once.
_RESERVED_SHARE, _FEWEST_RESERVED = 0.2, 50
_MOST_COPIES, _MOST_COPIED_SHARE = 10, 0.01  # A text that is commoner than both must be learnt.


class Sample:
    """A `share` of the rows, or less to stay within the limits. With a seed for the groups, each is in or out whole."""

    def __init__(self, n_rows: int, n_bytes: int, group_seed: int | None, share: float = 1) -> None:
        self._n_rows, self._n_bytes, self._group_seed = min(n_rows, MAX_VALIDATION_ROWS), n_bytes, group_seed
        self._rng, self._bound = np.random.default_rng(0), uint64(share * 2**62)
        self._parts: list[Examples] = []
        self._lots: list[Array] = []

    def add(self, part: Examples) -> list[Examples]:
        """Return the rows that are turned away, with any earlier ones that had to make room."""
        if self._group_seed is None:
            own_lots = self._rng.integers(2**62, size=part.n_rows, dtype=uint64)
        else:
            own_lots = lots(part.groups, uint64(self._group_seed))
        others = [self._keep_drawn(part, own_lots)]
        n_rows, n_bytes = sum(own.n_rows for own in self._parts), sum(own.footprint for own in self._parts)
        if (excess := max(n_rows / self._n_rows, n_bytes / self._n_bytes)) > 1:
            all_lots = np.concatenate(self._lots)
            ordered, self._lots = np.sort(all_lots), []
            self._bound = max(ordered[int(_SHARE_KEPT * len(ordered) / excess)], ordered[0] + uint64(1))
            others.append(self._keep_drawn(join(self._parts), all_lots))
        return others

    def finish(self) -> Examples:
        return join(self._parts)

    def _keep_drawn(self, examples: Examples, own_lots: Array) -> Examples:
        is_drawn = own_lots < self._bound
        self._parts.append(examples.take(np.flatnonzero(is_drawn)))
        self._lots.append(own_lots[is_drawn])
        return examples.take(np.flatnonzero(~is_drawn))


def sample_of(parts: Iterable[Examples], n_rows: int, n_bytes: int, *, keeps_groups: bool) -> Examples:
    """All the rows of `parts`, or as many random rows or groups as the limits allow."""
    sample = Sample(n_rows, n_bytes, 1 if keeps_groups else None)
    for part in parts:
        sample.add(part)
    return sample.finish()


class Reserve(Sample):
    """Labelled rows that training never gets to see, nor any copy of them."""

    def __init__(self, n_bytes: int, seed: int) -> None:
        super().__init__(MAX_VALIDATION_ROWS, n_bytes, seed ^ 1, _RESERVED_SHARE)

    def settle(self, training: list[Examples]) -> tuple[Examples, Examples]:
        """The reserved rows, and those to learn after all: a handful, a very common text, or a label's only rows."""
        rows = self.finish()
        is_lacking = np.ones(len(rows.targets), bool)
        for part in training:
            is_lacking &= ~np.isin(rows.targets, part.targets[:])
        is_needed = np.isin(rows.groups, rows.groups[owners(rows.target_offsets())[is_lacking]])
        _, kinds, copies = np.unique(rows.groups, return_inverse=True, return_counts=True)
        is_needed |= copies[kinds] > max(_MOST_COPIES, rows.n_rows * _MOST_COPIED_SHARE)
        is_needed |= rows.n_rows < _FEWEST_RESERVED
        return rows.take(np.flatnonzero(~is_needed)), rows.take(np.flatnonzero(is_needed))
