"""Distances as a sum over columns, and so as a product.

The gap between two rows is Σⱼ term(xⱼ - yⱼ). It equals size(x) + size(y) - 2·Σⱼ overlap(xⱼ, yⱼ), where a row's size is
its gap from zero. An overlap is 0 unless both rows hold the column, so one sparse product serves every metric.
"""

from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from fastml.core.jit import generic
from fastml.core.lanes import add_scaled, add_shared
from fastml.core.memory import Array
from fastml.core.parameters import FUNCTION, one_of

term, add_overlap, rank = generic("term"), generic("add_overlap"), generic("rank")

_ROUNDING_OF_A_UNIT_ROW = 1e-28


class Squares(NamedTuple):
    def term(self, difference: float) -> float:
        return difference * difference

    def add_overlap(self, total: Any, x: float, lanes: Any) -> Any:
        return add_scaled(total, x, lanes)


class Absolutes(NamedTuple):
    def term(self, difference: float) -> float:
        return abs(difference)

    def add_overlap(self, total: Any, x: float, lanes: Any) -> Any:
        return add_shared(total, x, lanes)


class WholeGap(NamedTuple):
    def rank(self, gap: float, sizes: float) -> float:
        return gap


class ShareOfUnion(NamedTuple):
    def rank(self, gap: float, sizes: float) -> float:
        return (gap + gap) / np.maximum(sizes + gap, np.float32(1))  # Two empty sets are equal.


Terms: TypeAlias = Squares | Absolutes
Ranking: TypeAlias = WholeGap | ShareOfUnion


class Metric(NamedTuple):
    """Searches compare ranks, which rise with the distance and cost less."""

    form: Literal["plain", "movable", "unit", "binary"]  # Movable rows may be shifted together, to save digits.
    terms: Terms = Squares()
    ranking: Ranking = WholeGap()
    is_root: bool = False

    def to_distances(self, ranks: Array) -> Array:
        """In place."""
        if self.form == "unit":
            ranks *= 0.5 * (ranks > _ROUNDING_OF_A_UNIT_ROW).astype(ranks.dtype)
            np.minimum(ranks, 2, out=ranks)
        return np.sqrt(ranks, out=ranks) if self.is_root else ranks

    def to_rank(self, distance: Any) -> Any:
        return distance * (distance if self.is_root else 2 if self.form == "unit" else 1)


PRODUCT = Metric("plain")
SQUARED_EUCLIDEAN = Metric("movable")
EUCLIDEAN = Metric("movable", is_root=True)
MANHATTAN = Metric("movable", Absolutes())
COSINE = Metric("unit")
METRICS = {
    "euclidean": EUCLIDEAN,
    "cosine": COSINE,
    "manhattan": MANHATTAN,
    "jaccard": Metric("binary", ranking=ShareOfUnion()),
    "symmetric_difference": Metric("binary"),
    "sqeuclidean": SQUARED_EUCLIDEAN,
    "l2": EUCLIDEAN,
    "l1": MANHATTAN,
    "cityblock": MANHATTAN,
}
METRIC = one_of(*METRICS) | FUNCTION
