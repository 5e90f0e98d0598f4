"""The course of k-means: seeding, rounds, stopping and refilling. An `Engine` does the arithmetic."""

import math
from collections.abc import Callable, Iterable
from functools import cache
from typing import NamedTuple

import numpy as np

from fastml.cluster.assignment import Assigner, Points
from fastml.cluster.backend import KMeansBackend
from fastml.cluster.center_sums import RowMoves
from fastml.cluster.centers import Centers
from fastml.core.memory import Array
from fastml.core.rows import Rows


class KMeansResult(NamedTuple):
    centers: Centers
    labels: Array
    inertia: float
    n_iter: int


class LloydStopping(NamedTuple):
    max_iter: int
    has_converged: Callable[[float], bool]  # From the sum of the centres' squared shifts in a round.


def kmeans_plusplus(backend: KMeansBackend, weights: Array, n_clusters: int, rng: np.random.Generator) -> Array:
    """k-means++ (Arthur and Vassilvitskii 2007): each seed is the best of a few rows, drawn by their gaps so far."""
    seed, sq_dists = backend.best_seed(_draw(weights, 1, rng), np.full(len(weights), np.inf))
    seeds, n_trials = [seed], 2 + int(math.log(n_clusters))
    while len(seeds) < n_clusters and (masses := weights * sq_dists).any():
        seed, sq_dists = backend.best_seed(_draw(masses, n_trials, rng), sq_dists)
        seeds.append(seed)
    return np.resize(seeds, n_clusters)  # They repeat if there are too few distinct rows.


def random_seeds(backend: KMeansBackend, weights: Array, n_clusters: int, rng: np.random.Generator) -> Array:
    masses = weights / weights.sum()
    size = min(n_clusters, int(np.count_nonzero(masses)))
    return np.resize(rng.choice(len(weights), size, replace=False, p=masses), n_clusters)


def _draw(masses: Array, size: int, rng: np.random.Generator) -> Array:
    totals = np.cumsum(masses)
    return np.searchsorted(totals, (1 - rng.random(size)) * totals[-1])


def best_run(backend: KMeansBackend, weights: Array, starts: Iterable[Rows], stopping: LloydStopping) -> KMeansResult:
    return min((_run(backend, weights, start, stopping) for start in starts), key=lambda run: run.inertia)


def _run(backend: KMeansBackend, weights: Array, start: Rows, stopping: LloydStopping) -> KMeansResult:
    """Lloyd's rounds. Neither step can raise the inertia, Σ weight·‖x - centre‖², and nor can a refill."""
    backend.start(start)
    previous, inertia_at_relocation = None, math.inf
    for n_iter in range(1, stopping.max_iter + 1):
        labels = backend.assign()
        if not np.bincount(labels, weights, start.n_rows).all():
            labels, sq_dists = backend.assign_with_sq_dists()
            # With too few distinct rows, rounding alone would keep clusters emptying each other.
            if (inertia := _inertia(sq_dists, weights)) < inertia_at_relocation:
                inertia_at_relocation = inertia
                relocate_empty(labels, sq_dists, weights, np.zeros(start.n_rows))
        is_unchanged = previous is not None and np.array_equal(labels, previous)
        if is_unchanged or n_iter == stopping.max_iter or stopping.has_converged(backend.update(labels, is_last=False)):
            break
        previous = labels
    backend.update(labels, is_last=True)
    labels, sq_dists = backend.assign_with_sq_dists()
    return KMeansResult(backend.centers(), labels, _inertia(sq_dists, weights), n_iter)


def relocate_empty(labels: Array, sq_dists: Array, weights: Array, earlier_weights: Array) -> None:
    """Relabel the rows that are farthest from their centres, one for each cluster that has no row."""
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
    """Whether a sum of squared shifts is within `tol` times the columns' mean variance."""
    rows = points.rows

    @cache
    def limit() -> float:
        mean = Centers(1, rows.n_columns, rows.data.dtype, spherical=False)
        return (
            tol * minibatch_step(mean, points, np.ones(rows.n_rows), n_threads).inertia / rows.n_rows / rows.n_columns
        )

    # The mean square is no smaller and costs nothing, and many runs end before they come under it.
    ceiling = tol * float(points.sq_norms.mean()) / rows.n_columns
    return lambda shift: shift <= ceiling and shift <= limit()


def _inertia(sq_dists: Array, weights: Array) -> float:
    return float(np.sum(sq_dists * weights))
