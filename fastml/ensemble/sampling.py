"""Random samples of the rows, as the number of times that each is drawn."""

import numpy as np

from fastml.core.memory import Array
from fastml.core.parameters import Seed, draw_seed

MAX_ESTIMATORS = 10**6


def member_seeds(random_state: Seed, n_estimators: int) -> list[int]:
    """A seed for each member of an ensemble. A member's depends neither on the threads nor on how many follow."""
    return np.random.default_rng(draw_seed(random_state)).integers(2**31, size=n_estimators).tolist()


def bootstrap_counts(weights: Array, size: int, rng: np.random.Generator) -> Array:
    """`size` draws with replacement, in which a row's chance is in proportion to its weight."""
    if weights.min() == weights.max():
        return np.bincount(rng.integers(len(weights), size=size), minlength=len(weights))
    samples, counts = np.flatnonzero(weights), np.zeros(len(weights), np.intp)
    counts[samples] = rng.multinomial(size, weights[samples] / weights.sum())
    return counts


def subset_counts(weights: Array, size: int, rng: np.random.Generator) -> Array:
    """`size` different rows, with equal chances for all that have any weight."""
    samples, counts = np.flatnonzero(weights), np.zeros(len(weights), np.intp)
    counts[rng.choice(samples, min(size, len(samples)), replace=False, shuffle=False)] = 1
    return counts


def with_two_classes(counts: Array, codes: Array, weights: Array) -> Array:
    """Many learners refuse a single class, so such a sample gains the heaviest row of another."""
    is_other = codes != codes[counts.argmax()]
    if not counts[is_other].any() and weights[is_other].any():
        counts[np.argmax(weights * is_other)] = 1
    return counts


def drawn_rows(counts: Array, rng: np.random.Generator) -> Array:
    """Each row as often as it was drawn, in random order."""
    return rng.permutation(np.repeat(np.arange(len(counts)), counts))
