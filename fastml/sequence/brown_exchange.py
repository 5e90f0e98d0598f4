"""Moving each word to the class that suits it best, which mends the early choices of greedy merging.

With f(x) = x ln x, no move lowers the mutual information, Σ f(n(a, b)) - Σ f(n(a, ·)) - Σ f(n(·, b)).
"""

from typing import NamedTuple

import numpy as np
from numpy import int64, uint64

from fastml.core.jit import inlined, kernel
from fastml.core.memory import Array
from fastml.core.threads import checkpoint, cut
from fastml.sequence.bigrams import WordGraph, x_log_x_table
from fastml.sequence.bigrams import x_log_x as f

_WORK_PER_CALL = 2**26
_ROUNDING = 1e-6  # A move must gain more than this.


class ClassCounts(NamedTuple):
    """Side 0 is for pairs that a class or word begins, and side 1 for those that it ends."""

    pairs: Array  # By side, own class and other class.
    totals: Array  # By side and class.
    members: Array
    own: Array  # The pairs of the word in hand with other words, by side and their class.
    gains: Array
    table: Array


def exchange(graph: WordGraph, classes: Array, pairs: Array, max_iter: int) -> int:
    """Improve `classes`, whose counts are `pairs`, in place. Return the number of passes."""
    both, size = np.array([pairs, pairs.T], order="C"), len(pairs)
    counts = ClassCounts(
        both, both.sum(axis=2), np.bincount(classes), np.zeros((2, size), np.int64), np.zeros(size), x_log_x_table()
    )
    runs = cut((graph.indptr[::2] + 8 * np.arange(len(classes) + 1)) * size, _WORK_PER_CALL)
    for n_passes in range(1, max_iter + 1):
        n_moves = 0
        for run in runs:
            checkpoint()
            n_moves += _move_words(graph, run.start, run.stop, classes, counts)
        if not n_moves:
            return n_passes
    return max_iter


@kernel
def _move_words(graph: WordGraph, first: int, last: int, classes: Array, counts: ClassCounts) -> int:
    n_moves = 0
    for word in range(first, last):
        home, repeats = classes[word], int64(0)
        if counts.members[home] == 1:
            continue
        for side in range(2):
            for other in range(len(counts.members)):
                counts.own[side, other] = 0
            for p in range(graph.indptr[2 * word + side], graph.indptr[2 * word + side + 1]):
                if graph.indices[p] == word:
                    repeats = graph.data[p]
                else:
                    counts.own[side, classes[graph.indices[p]]] += graph.data[p]
        _shift(counts, home, repeats, int64(-1))
        _weigh(counts, repeats)
        counts.gains[home] += _ROUNDING
        for other in range(len(counts.members)):
            if counts.gains[other] > counts.gains[classes[word]]:
                classes[word] = other
        _shift(counts, classes[word], repeats, int64(1))
        n_moves += classes[word] != home
    return n_moves


@inlined
def _shift(counts: ClassCounts, home: int, repeats: int64, sign: int64) -> None:
    """Add the word in hand to a class, or take it out. `repeats` is how often it follows itself."""
    counts.members[home] += sign
    for side in range(2):
        counts.pairs[side, home, home] += sign * repeats
        counts.totals[side, home] += sign * repeats
        for other in range(len(counts.members)):
            amount = sign * counts.own[side, other]
            if amount:
                counts.pairs[side, home, other] += amount
                counts.pairs[1 - side, other, home] += amount
                counts.totals[side, home] += amount


@inlined
def _weigh(counts: ClassCounts, repeats: int64) -> None:
    """What adding the word in hand to each class would gain."""
    gains, own, table = counts.gains, counts.own, counts.table
    for k in range(len(gains)):
        # A class's pairs with itself grow from both sides at once, and the sums below count each side apart.
        inner, after, before = counts.pairs[0, k, k], own[0, k], own[1, k]
        gains[k] = 0
        if repeats or (after and before):
            gains[k] = f(inner + after + before + repeats, table) + f(inner, table)
            gains[k] -= f(inner + after, table) + f(inner + before, table)
    for side in range(2):
        total = repeats
        for other in range(len(gains)):
            amount, cells = own[side, other], counts.pairs[1 - side, other]
            total += amount
            for k in range(uint64(len(gains) if amount else 0)):
                gains[k] += f(cells[k] + amount, table) - f(cells[k], table)
        for k in range(uint64(len(gains))):
            gains[k] -= f(counts.totals[side, k] + total, table) - f(counts.totals[side, k], table)
