"""Distance metrics, written so that one sparse product serves them all.

Σⱼ term(xⱼ - yⱼ) = norm(x) + norm(y) - 2·product(x, y). For L2, `norm` and `dist` are squared and `product` is the inner
product. For L1, it sums min(|xⱼ|, |yⱼ|) where the signs agree. Either way, only shared columns contribute.
"""

from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from fastml.core.parameters import FUNCTION, one_of
from fastml.runtime.arrays import Array
from fastml.runtime.jit import generic
from fastml.runtime.simd import add_intersection, add_scaled

term, add_product, reduced_distance = generic("term"), generic("add_product"), generic("reduced_distance")

_COSINE_ZERO_TOLERANCE = 1e-28  # Parallel unit rows may be this far apart, squared, from float64 rounding alone.


class L2Terms(NamedTuple):
    def term(self, difference: float) -> float:
        return difference * difference

    def add_product(self, total: Any, x: float, vector: Any) -> Any:
        return add_scaled(total, x, vector)


class L1Terms(NamedTuple):
    def term(self, difference: float) -> float:
        return abs(difference)

    def add_product(self, total: Any, x: float, vector: Any) -> Any:
        return add_intersection(total, x, vector)


class Unnormalized(NamedTuple):
    def reduced_distance(self, dist: float, norm_sum: float) -> float:
        return dist


class JaccardRatio(NamedTuple):
    def reduced_distance(self, dist: float, norm_sum: float) -> float:
        return (dist + dist) / np.maximum(norm_sum + dist, np.float32(1))  # Two empty sets are equal.


Terms: TypeAlias = L2Terms | L1Terms
Normalizer: TypeAlias = Unnormalized | JaccardRatio


class DistanceMetric(NamedTuple):
    """Searches compare reduced distances, as in scikit-learn: cheaper values that sort as the distances do."""

    preprocessing: Literal["none", "center", "normalize", "binarize"]  # Centring only serves to reduce cancellation.
    terms: Terms = L2Terms()
    normalizer: Normalizer = Unnormalized()
    takes_root: bool = False

    def to_distances(self, reduced: Array) -> Array:
        """Convert reduced distances, in place."""
        if self.preprocessing == "normalize":
            reduced *= 0.5 * (reduced > _COSINE_ZERO_TOLERANCE).astype(reduced.dtype)
            np.minimum(reduced, 2, out=reduced)
        return np.sqrt(reduced, out=reduced) if self.takes_root else reduced

    def to_reduced(self, distance: Any) -> Any:
        return distance * (distance if self.takes_root else 2 if self.preprocessing == "normalize" else 1)


PRODUCT = DistanceMetric("none")
SQUARED_EUCLIDEAN = DistanceMetric("center")
EUCLIDEAN = DistanceMetric("center", takes_root=True)
MANHATTAN = DistanceMetric("center", L1Terms())
COSINE = DistanceMetric("normalize")
METRICS = {
    "euclidean": EUCLIDEAN,
    "cosine": COSINE,
    "manhattan": MANHATTAN,
    "jaccard": DistanceMetric("binarize", normalizer=JaccardRatio()),
    "symmetric_difference": DistanceMetric("binarize"),
    "sqeuclidean": SQUARED_EUCLIDEAN,
    "l2": EUCLIDEAN,
    "l1": MANHATTAN,
    "cityblock": MANHATTAN,
}
METRIC = one_of(*METRICS) | FUNCTION
