"""Radial basis function networks: linear weights on the kernel's values at a few centres."""

from typing import Any

import numpy as np

from fastml.core.parameters import POSITIVE, draw_seed, integer, parameter
from fastml.models.cluster.kmeans import KMeans
from fastml.models.kernel_machines import least_squares
from fastml.models.kernel_machines.basis import Basis, RowBasis, subsample
from fastml.models.kernel_machines.streaming_moments import check_covariance_fits
from fastml.runtime.arrays import Array
from fastml.runtime.blas import single_threaded_blas

_MIN_SAMPLE, _MAX_ITER = 2000, 10  # For k-medoids, whose cost is quadratic in the sample. Heuristics.
_ROUNDING = 1e-12  # A relative ridge that keeps the normal equations solvable.


class RBFNetwork(least_squares.LeastSquaresMachine):
    n_centers: int = parameter(100, integer(1))
    alpha: float = parameter(1e-3, POSITIVE)

    @property
    def centers_(self) -> Any:
        """A copy of the centres. For a precomputed kernel, their positions among the training items."""
        return self.support_vectors_

    def _fit(self, X: Any, basis: Basis, targets: least_squares.TargetTable) -> None:
        check_covariance_fits(min(self.n_centers, len(basis)), "n_centers")
        centers = self._centers(basis, draw_seed(self.random_state))
        equations = self._equations(centers, basis, targets, "n_centers")
        ridge = np.diag(self.alpha + _ROUNDING * np.abs(equations.gram.diagonal()))
        with single_threaded_blas():
            weights = np.linalg.solve(equations.gram + ridge, equations.products)
        self._set_model(X, centers, weights.T, equations.intercepts(slice(None), weights))

    def _centers(self, basis: Basis, seed: int) -> Basis:
        if self.n_centers >= len(basis):
            return basis.take(np.arange(len(basis)))
        if isinstance(basis, RowBasis):
            means = KMeans(n_clusters=self.n_centers, n_init=1, random_state=seed, n_jobs=self.n_jobs).fit(basis.items)
            return basis.at(means.cluster_centers_)
        rng = np.random.default_rng(seed)
        sample = subsample(len(basis), max(_MIN_SAMPLE, 2 * self.n_centers), rng)
        return basis.take(sample[medoids(basis.take(sample).gram(self._n_threads), self.n_centers, rng)])


def medoids(gram: Array, size: int, rng: np.random.Generator) -> Array:
    """k-medoids under the kernel's own distance. Returns fewer than `size` if fewer items are distinct."""
    distances = np.maximum(gram.diagonal()[:, None] + gram.diagonal() - 2 * gram, 0, dtype=np.float64)  # Squared.
    seeds = [int(rng.integers(len(gram)))]
    nearest = distances[seeds[0]]
    while len(seeds) < size and nearest.any():  # As in k-means++.
        seeds.append(int(rng.choice(len(gram), p=nearest / nearest.sum())))
        nearest = np.minimum(nearest, distances[seeds[-1]])
    centers = np.sort(seeds)
    for _ in range(_MAX_ITER):
        labels = distances[centers].argmin(axis=0)
        clusters = (np.flatnonzero(labels == label) for label in np.unique(labels))
        updated = np.sort([indices[distances[np.ix_(indices, indices)].sum(axis=1).argmin()] for indices in clusters])
        if np.array_equal(updated, centers):
            break
        centers = updated
    return centers


class RBFNetworkClassifier(RBFNetwork, least_squares.LeastSquaresClassifier):
    """Ridge regression on the kernel's values at the centres that k-means finds.

    The kernel's parameters are those of `SVC`. Where items cannot be averaged, as with texts, a function or a
    precomputed kernel, each centre is the medoid of its cluster.

    Args:
        n_centers: The maximum number of centres.
        alpha: The penalty on the coefficients, as in `Ridge`.
        random_state: Seeds the centres.

    >>> X, y = [[0], [1], [10], [11], [20], [21]], ["end", "end", "middle", "middle", "end", "end"]
    >>> RBFNetworkClassifier(n_centers=3).fit(X, y).predict([[2], [9], [19]]).tolist()
    ['end', 'middle', 'end']
    """


class RBFNetworkRegressor(RBFNetwork, least_squares.LeastSquaresRegressor):
    """`RBFNetworkClassifier` for a numeric target, with the same parameters.

    >>> X = np.linspace(0, 6, 200).reshape(-1, 1)
    >>> RBFNetworkRegressor(n_centers=10).fit(X, np.sin(X[:, 0])).predict([[np.pi / 2]]).round(1)
    array([1.])
    """
