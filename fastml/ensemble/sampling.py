"""Random samples of the rows, as the number of times that each is drawn."""

import math

import numpy as np

from fastml.core.memory import Array
from fastml.core.parameters import Seed, draw_seed

MAX_MEMBERS = 10**6


def member_seeds(random_state: Seed, n_members: int) -> list[int]:
    """A seed for each member of an ensemble. A member's depends neither on the threads nor on how many follow."""
    return np.random.default_rng(draw_seed(random_state)).integers(2**31, size=n_members).tolist()


def bootstrap_counts(weights: Array, size: int, rng: np.random.Generator) -> Array:
    """`size` draws with replacement, in which a row's chance is in proportion to its weight."""
    if weights.min() == weights.max():
        return np.bincount(rng.integers(len(weights), size=size), minlength=len(weights))
    members, counts = np.flatnonzero(weights), np.zeros(len(weights), np.intp)
    counts[members] = rng.multinomial(size, weights[members] / weights.sum())
    return counts


def subset_counts(weights: Array, size: int, rng: np.random.Generator) -> Array:
    """`size` different rows, with equal chances for all that have any weight."""
    members, counts = np.flatnonzero(weights), np.zeros(len(weights), np.intp)
    counts[rng.choice(members, min(size, len(members)), replace=False, shuffle=False)] = 1
    return counts


def held_out(weights: Array, strata: Array, share: float, rng: np.random.Generator) -> Array:
    """A mask of about `share` of each stratum's rows that have weight. It never takes a stratum's last row."""
    members = rng.permutation(np.flatnonzero(weights))
    members = members[np.argsort(strata[members], kind="stable")]
    candidates = members[1:][np.diff(strata[members]) == 0]
    if not len(candidates):
        raise ValueError("There are too few rows to hold any out for early stopping. Set n_iter_no_change=None.")
    size = min(math.ceil(share * len(members)), len(candidates))
    is_held = np.zeros(len(weights), bool)
    is_held[candidates[((np.arange(size) + 0.5) * len(candidates) / size).astype(np.intp)]] = True
    return is_held
