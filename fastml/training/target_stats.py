"""Statistics of the training targets and sample weights. They add up over partitions, and have a fixed size."""

from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

import numpy as np

from fastml.core.labels import entry_rows
from fastml.runtime.arrays import Array
from fastml.training.examples import Examples


class TargetStats(NamedTuple):
    """Only the ratios of weights matter, and their plain sum might overflow. So sums are in units of `max_weight`."""

    n_rows: int = 0
    max_weight: float = 0.0
    total_weight: float = 0.0
    label_counts: Array = np.zeros(0, int)  # By code, up to the highest that occurs.
    label_weights: Array = np.zeros(0)
    set_sizes: frozenset[int] = frozenset()  # The numbers of labels in the rows that have a list of them.
    mean: float = 0.0  # Of numeric targets.
    variance: float = 0.0

    @property
    def mean_weight(self) -> float:
        return self.max_weight * (self.total_weight / self.n_rows)

    def by_label(self, n_labels: int) -> tuple[Array, Array]:
        """Each label's number of rows, and their weight in units of the mean weight."""
        counts, weights = (np.pad(sums, (0, n_labels - len(sums))) for sums in (self.label_counts, self.label_weights))
        return counts, weights * (self.n_rows / self.total_weight if self.n_rows else 0)


def target_stats(parts: Iterable[Examples]) -> TargetStats:
    return merge_stats(_stats_of(part) for part in parts if part.n_rows)


def merge_stats(parts: Iterable[TargetStats]) -> TargetStats:
    return reduce(_add, (part for part in parts if part.n_rows), TargetStats())


def _stats_of(examples: Examples) -> TargetStats:
    targets, weights = examples.targets[:], examples.weights[:]
    max_weight = float(weights.max())
    weights = weights / max_weight
    stats = TargetStats(examples.n_rows, max_weight, float(weights.sum()))
    if targets.dtype.kind == "f":
        shares = weights / stats.total_weight
        mean = float(np.sum(shares * targets))
        return stats._replace(mean=mean, variance=float(np.sum(shares * (targets - mean) ** 2)))
    if examples.offsets is not None:
        offsets = examples.offsets[:]
        stats = stats._replace(set_sizes=frozenset(np.unique(np.diff(offsets)).tolist()))
        weights = weights[entry_rows(offsets)]
    return stats._replace(label_counts=np.bincount(targets), label_weights=np.bincount(targets, weights))


def _add(first: TargetStats, second: TargetStats) -> TargetStats:
    unit, n_labels = max(first.max_weight, second.max_weight), max(len(first.label_counts), len(second.label_counts))
    counts, weights = np.zeros(n_labels, int), np.zeros(n_labels)
    for part in first, second:
        counts[: len(part.label_counts)] += part.label_counts
        weights[: len(part.label_weights)] += part.label_weights * (part.max_weight / unit)
    earlier, later = (part.total_weight * (part.max_weight / unit) for part in (first, second))
    share, step = later / (earlier + later), second.mean - first.mean
    variance = (1 - share) * first.variance + share * second.variance + share * (1 - share) * step**2
    n_rows, set_sizes = first.n_rows + second.n_rows, first.set_sizes | second.set_sizes
    return TargetStats(n_rows, unit, earlier + later, counts, weights, set_sizes, first.mean + share * step, variance)
