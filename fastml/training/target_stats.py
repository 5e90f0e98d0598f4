"""All that a task must know of the training rows' targets and weights, as sums that do not grow with the rows."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple, TypeAlias

import numpy as np

from fastml.core.labels import owners
from fastml.core.memory import Array
from fastml.training.examples import Examples


class TargetStats(NamedTuple):
    """Only the ratios of weights matter, and their plain sum might overflow. So sums are in units of `largest`."""

    n_rows: int = 0
    largest: float = 0.0
    weight: float = 0.0
    sizes: Array = np.zeros(0, int)  # The rows of each label's code, up to the highest that occurs.
    totals: Array = np.zeros(0)  # And their weight.
    set_sizes: frozenset[int] = frozenset()  # How many labels the rows with lists have.
    mean: float = 0.0  # Of targets that are numbers.
    variance: float = 0.0

    @property
    def mean_weight(self) -> float:
        return self.largest * (self.weight / self.n_rows)

    def by_code(self, n_codes: int) -> tuple[Array, Array]:
        """Each label's rows, and their weight in units of the mean weight."""
        sizes, totals = (np.pad(sums, (0, n_codes - len(sums))) for sums in (self.sizes, self.totals))
        return sizes, totals * (self.n_rows / self.weight if self.n_rows else 0)


Counted: TypeAlias = Sequence[Examples | TargetStats]


def target_stats(parts: Counted) -> TargetStats:
    """The sum over some rows, of which some may have been counted already."""
    counted = (part if isinstance(part, TargetStats) else _count(part) for part in parts if part.n_rows)
    return reduce(_add, counted, TargetStats())


def _count(examples: Examples) -> TargetStats:
    targets, weights = examples.targets[:], examples.weights[:]
    largest = float(weights.max())
    weights = weights / largest
    census = TargetStats(examples.n_rows, largest, float(weights.sum()))
    if targets.dtype.kind == "f":
        mean = float(np.sum(weights / census.weight * targets))
        return census._replace(mean=mean, variance=float(np.sum(weights / census.weight * (targets - mean) ** 2)))
    if examples.offsets is not None:
        offsets = examples.offsets[:]
        census = census._replace(set_sizes=frozenset(np.unique(np.diff(offsets)).tolist()))
        weights = weights[owners(offsets)]
    return census._replace(sizes=np.bincount(targets), totals=np.bincount(targets, weights))


def _add(first: TargetStats, second: TargetStats) -> TargetStats:
    largest, n_codes = max(first.largest, second.largest), max(len(first.sizes), len(second.sizes))
    sizes, totals = np.zeros(n_codes, int), np.zeros(n_codes)
    for part in first, second:
        sizes[: len(part.sizes)] += part.sizes
        totals[: len(part.totals)] += part.totals * (part.largest / largest)
    earlier, later = (part.weight * (part.largest / largest) for part in (first, second))
    share, step = later / (earlier + later), second.mean - first.mean
    variance = (1 - share) * first.variance + share * second.variance + share * (1 - share) * step**2
    n_rows, set_sizes = first.n_rows + second.n_rows, first.set_sizes | second.set_sizes
    return TargetStats(n_rows, largest, earlier + later, sizes, totals, set_sizes, first.mean + share * step, variance)
