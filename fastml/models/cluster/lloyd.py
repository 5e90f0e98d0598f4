"""Lloyd's algorithm for k-means, which minimises the inertia Σ weight·‖x - nearest centre‖², and its seeding."""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from fastml.core.rows import Rows
from fastml.models.cluster.assignment import Assigner, Points
from fastml.models.cluster.backend import KMeansBackend
from fastml.models.cluster.centers import Centers, RowMoves
from fastml.runtime.arrays import Array


class KMeansResult(NamedTuple):
    centers: Centers
    labels: Array
    inertia: float
    n_iter: int


def kmeans_plusplus(backend: KMeansBackend, weights: Array, n_clusters: int, rng: np.random.Generator) -> Array:
    """Greedy k-means++ (Arthur and Vassilvitskii 2007): each seed is the best of a few rows from D² sampling."""
    seed, sq_dists = backend.best_seed(_draw(weights, 1, rng), np.full(len(weights), np.inf))
    seeds, n_trials = [seed], 2 + int(math.log(n_clusters))  # As in scikit-learn.
    while len(seeds) < n_clusters and (masses := weights * sq_dists).any():
        seed, sq_dists = backend.best_seed(_draw(masses, n_trials, rng), sq_dists)
        seeds.append(seed)
    return np.resize(seeds, n_clusters)  # They repeat if there are too few distinct rows.


def random_seeds(backend: KMeansBackend, weights: Array, n_clusters: int, rng: np.random.Generator) -> Array:
    masses = weights / weights.sum()
    size = min(n_clusters, int(np.count_nonzero(masses)))
    return np.resize(rng.choice(len(weights), size, replace=False, p=masses), n_clusters)


# Each `init` with its number of runs under n_init="auto", as in scikit-learn.
INITS = {"k-means++": (kmeans_plusplus, 1), "random": (random_seeds, 10)}


def _draw(masses: Array, size: int, rng: np.random.Generator) -> Array:
    totals = np.cumsum(masses)
    return np.searchsorted(totals, (1 - rng.random(size)) * totals[-1])


def lloyd(
    backend: KMeansBackend, weights: Array, start: Rows, max_iter: int, has_converged: Callable[[float], bool]
) -> KMeansResult:
    """One run. `has_converged` gets an iteration's summed squared shifts. No step can raise the inertia."""
    backend.start(start)
    previous, inertia_at_relocation = None, math.inf
    for n_iter in range(1, max_iter + 1):
        labels = backend.assign()
        if not np.bincount(labels, weights, start.n_rows).all():
            labels, sq_dists = backend.assign_with_sq_dists()
            # With too few distinct rows, rounding alone would keep clusters emptying each other.
            if (inertia := _inertia(sq_dists, weights)) < inertia_at_relocation:
                inertia_at_relocation = inertia
                relocate_empty(labels, sq_dists, weights, np.zeros(start.n_rows))
        is_unchanged = previous is not None and np.array_equal(labels, previous)
        if is_unchanged or n_iter == max_iter or has_converged(backend.update(labels, is_last=False)):
            break
        previous = labels
    backend.update(labels, is_last=True)
    labels, sq_dists = backend.assign_with_sq_dists()
    return KMeansResult(backend.centers(), labels, _inertia(sq_dists, weights), n_iter)


def relocate_empty(labels: Array, sq_dists: Array, weights: Array, earlier_weights: Array) -> None:
    """Give each empty cluster one of the rows that are farthest from their centres."""
    counts = np.bincount(labels[weights > 0], minlength=len(earlier_weights)) + (earlier_weights > 0)
    if not (empty := np.flatnonzero(counts == 0).tolist()):
        return
    movable = np.flatnonzero((sq_dists > 0) & (weights > 0))
    for i in movable[np.argsort(-sq_dists[movable], kind="stable")[: len(counts)]]:
        if empty and counts[labels[i]] > 1:
            counts[labels[i]] -= 1
            labels[i] = empty.pop(0)


def minibatch_step(centers: Centers, points: Points, weights: Array, n_threads: int) -> KMeansResult:
    """One step of mini-batch k-means (Sculley 2010): a centre is the mean of all rows that it was ever given."""
    labels, sq_dists = Assigner(points, centers).nearest(n_threads)
    relocate_empty(labels, sq_dists, weights, centers.weights)
    members, totals = np.flatnonzero(weights), centers.weights + np.bincount(labels, weights, len(centers))
    centers.move(points.rows, RowMoves(members, labels[members], weights[members]), totals, n_threads)
    labels, sq_dists = Assigner(points, centers).nearest(n_threads)
    return KMeansResult(centers, labels, _inertia(sq_dists, weights), 1)


def convergence_test(points: Points, tol: float, n_threads: int) -> Callable[[float], bool]:
    """A test of whether the summed squared shifts are within `tol` times the columns' mean variance."""
    rows = points.rows

    @cache
    def limit() -> float:
        mean = Centers(1, rows.n_columns, rows.data.dtype, spherical=False)
        inertia = minibatch_step(mean, points, np.ones(rows.n_rows), n_threads).inertia
        return tol * inertia / rows.n_rows / rows.n_columns

    # The mean square bounds the variance from above and is free, so many runs never compute the variance.
    ceiling = tol * float(points.sq_norms.mean()) / rows.n_columns
    return lambda shift: shift <= ceiling and shift <= limit()


def _inertia(sq_dists: Array, weights: Array) -> float:
    return float(np.sum(sq_dists * weights))
