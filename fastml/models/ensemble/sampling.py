"""Row sampling for ensembles. A sample is the number of times that each row is drawn."""

import numpy as np

from fastml.core.parameters import Seed, draw_seed
from fastml.runtime.arrays import Array

MAX_ESTIMATORS = 10**6


def member_seeds(random_state: Seed, n_estimators: int) -> list[int]:
    """A seed for each member. The first k seeds depend on neither `n_estimators` nor the threads."""
    return np.random.default_rng(draw_seed(random_state)).integers(2**31, size=n_estimators).tolist()


def bootstrap_counts(weights: Array, size: int, rng: np.random.Generator) -> Array:
    """`size` draws with replacement, with probabilities proportional to `weights`."""
    if weights.min() == weights.max():
        return np.bincount(rng.integers(len(weights), size=size), minlength=len(weights))
    samples, counts = np.flatnonzero(weights), np.zeros(len(weights), np.intp)
    counts[samples] = rng.multinomial(size, weights[samples] / weights.sum())
    return counts


def subset_counts(weights: Array, size: int, rng: np.random.Generator) -> Array:
    """`size` uniform draws without replacement from the rows with a positive weight."""
    samples, counts = np.flatnonzero(weights), np.zeros(len(weights), np.intp)
    counts[rng.choice(samples, min(size, len(samples)), replace=False, shuffle=False)] = 1
    return counts


def with_two_classes(counts: Array, codes: Array, weights: Array) -> Array:
    """Many estimators refuse a single class, so add the heaviest row of another class to such a sample."""
    is_other = codes != codes[counts.argmax()]
    if not counts[is_other].any() and weights[is_other].any():
        counts[np.argmax(weights * is_other)] = 1
    return counts
