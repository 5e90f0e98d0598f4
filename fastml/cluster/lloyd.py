"""The course of k-means: seeding, rounds, stopping and refilling. An `Engine` does the arithmetic."""

import math
from collections.abc import Callable, Iterable
from functools import cache
from typing import NamedTuple

import numpy as np

from fastml.cluster.assignment import Points, Scan
from fastml.cluster.backend import Engine
from fastml.cluster.center_sums import Moves
from fastml.cluster.centers import Centres
from fastml.core.memory import Array
from fastml.core.rows import Rows


class Clustering(NamedTuple):
    centres: Centres
    labels: Array
    inertia: float
    n_rounds: int


class Stopping(NamedTuple):
    most_rounds: int
    is_still: Callable[[float], bool]  # From the sum of the centres' squared shifts in a round.


def greedy_seeds(engine: Engine, weights: Array, n_clusters: int, rng: np.random.Generator) -> Array:
    """k-means++ (Arthur and Vassilvitskii 2007): each seed is the best of a few rows, drawn by their gaps so far."""
    seed, gaps = engine.best_seed(_draw(weights, 1, rng), np.full(len(weights), np.inf))
    seeds, n_trials = [seed], 2 + int(math.log(n_clusters))
    while len(seeds) < n_clusters and (odds := weights * gaps).any():
        seed, gaps = engine.best_seed(_draw(odds, n_trials, rng), gaps)
        seeds.append(seed)
    return np.resize(seeds, n_clusters)  # They repeat if there are too few distinct rows.


def random_seeds(engine: Engine, weights: Array, n_clusters: int, rng: np.random.Generator) -> Array:
    odds = weights / weights.sum()
    size = min(n_clusters, int(np.count_nonzero(odds)))
    return np.resize(rng.choice(len(weights), size, replace=False, p=odds), n_clusters)


def _draw(odds: Array, size: int, rng: np.random.Generator) -> Array:
    totals = np.cumsum(odds)
    return np.searchsorted(totals, (1 - rng.random(size)) * totals[-1])


def best_run(engine: Engine, weights: Array, starts: Iterable[Rows], stopping: Stopping) -> Clustering:
    return min((_run(engine, weights, start, stopping) for start in starts), key=lambda run: run.inertia)


def _run(engine: Engine, weights: Array, start: Rows, stopping: Stopping) -> Clustering:
    """Lloyd's rounds. Neither step can raise the inertia, Σ weight·‖x - centre‖², and nor can a refill."""
    engine.start(start)
    previous, inertia_at_refill = None, math.inf
    for n_rounds in range(1, stopping.most_rounds + 1):
        labels = engine.assign()
        if not np.bincount(labels, weights, start.n_rows).all():
            labels, gaps = engine.measure()
            # With too few distinct rows, rounding alone would keep clusters emptying each other.
            if (inertia := _inertia(gaps, weights)) < inertia_at_refill:
                inertia_at_refill = inertia
                refill(labels, gaps, weights, np.zeros(start.n_rows))
        is_settled = previous is not None and np.array_equal(labels, previous)
        if is_settled or n_rounds == stopping.most_rounds or stopping.is_still(engine.update(labels, is_last=False)):
            break
        previous = labels
    engine.update(labels, is_last=True)
    labels, gaps = engine.measure()
    return Clustering(engine.centres(), labels, _inertia(gaps, weights), n_rounds)


def refill(labels: Array, gaps: Array, weights: Array, earlier_weights: Array) -> None:
    """Relabel the rows that are farthest from their centres, one for each cluster that has no row."""
    counts = np.bincount(labels[weights > 0], minlength=len(earlier_weights)) + (earlier_weights > 0)
    if not (empty := np.flatnonzero(counts == 0).tolist()):
        return
    movable = np.flatnonzero((gaps > 0) & (weights > 0))
    for i in movable[np.argsort(-gaps[movable], kind="stable")[: len(counts)]]:
        if empty and counts[labels[i]] > 1:
            counts[labels[i]] -= 1
            labels[i] = empty.pop(0)


def add_batch(centres: Centres, points: Points, weights: Array, n_threads: int) -> Clustering:
    """One step of mini-batch k-means (Sculley 2010): a centre is the mean of all rows that it was ever given."""
    labels, gaps = Scan(points, centres).nearest(n_threads)
    refill(labels, gaps, weights, centres.weights)
    members, totals = np.flatnonzero(weights), centres.weights + np.bincount(labels, weights, len(centres))
    centres.move(points.rows, Moves(members, labels[members], weights[members]), totals, n_threads)
    labels, gaps = Scan(points, centres).nearest(n_threads)
    return Clustering(centres, labels, _inertia(gaps, weights), 1)


def stillness(points: Points, tol: float, n_threads: int) -> Callable[[float], bool]:
    """Whether a sum of squared shifts is within `tol` times the columns' mean variance."""
    rows = points.rows

    @cache
    def limit() -> float:
        mean = Centres(1, rows.n_columns, rows.data.dtype, spherical=False)
        return tol * add_batch(mean, points, np.ones(rows.n_rows), n_threads).inertia / rows.n_rows / rows.n_columns

    # The mean square is no smaller and costs nothing, and many runs end before they come under it.
    ceiling = tol * float(points.norms.mean()) / rows.n_columns
    return lambda shift: shift <= ceiling and shift <= limit()


def _inertia(gaps: Array, weights: Array) -> float:
    return float(np.sum(gaps * weights))
