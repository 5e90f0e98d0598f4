"""The exchange algorithm (Kneser and Ney 1993): move each word to its best class, to correct early greedy merges.

With f(x) = x ln x and class bigram counts n, no move lowers Σ f(n(a, b)) - Σ f(n(a, ·)) - Σ f(n(·, b)).
"""

from typing import NamedTuple

import numpy as np
from numpy import int64, uint64

from fastml.models.sequence.bigrams import BigramGraph, x_log_x_table
from fastml.models.sequence.bigrams import x_log_x as f
from fastml.runtime.arrays import Array
from fastml.runtime.jit import inlined, kernel
from fastml.runtime.threads import check_cancelled, split_by_cost

_WORK_PER_CALL = 2**26
_MIN_GAIN = 1e-6  # A smaller gain may be rounding error, and could make words cycle.


class ExchangeState(NamedTuple):
    """Side 0 counts the bigrams that a class or word begins, and side 1 those that it ends."""

    bigrams: Array  # By side, own class and other class.
    totals: Array  # By side and class.
    sizes: Array  # The number of words in each class.
    word_bigrams: Array  # The current word's bigrams with other words, by side and by their class.
    gains: Array
    table: Array  # Of x ln x.


def exchange_words(graph: BigramGraph, classes: Array, bigrams: Array, max_iter: int) -> int:
    """Improve `classes`, whose counts are `bigrams`, in place. Returns the number of passes."""
    both, size = np.array([bigrams, bigrams.T], order="C"), len(bigrams)
    word_bigrams, gains = np.zeros((2, size), np.int64), np.zeros(size)
    state = ExchangeState(both, both.sum(axis=2), np.bincount(classes), word_bigrams, gains, x_log_x_table())
    runs = split_by_cost((graph.indptr[::2] + 8 * np.arange(len(classes) + 1)) * size, _WORK_PER_CALL)
    for n_iter in range(1, max_iter + 1):
        n_moves = 0
        for run in runs:
            check_cancelled()
            n_moves += _move_words(graph, run.start, run.stop, classes, state)
        if not n_moves:
            return n_iter
    return max_iter


@kernel
def _move_words(graph: BigramGraph, first: int, last: int, classes: Array, state: ExchangeState) -> int:
    n_moves = 0
    for word in range(first, last):
        cluster, self_count = classes[word], int64(0)
        if state.sizes[cluster] == 1:
            continue
        for side in range(2):
            for other in range(len(state.sizes)):
                state.word_bigrams[side, other] = 0
            for p in range(graph.indptr[2 * word + side], graph.indptr[2 * word + side + 1]):
                if graph.indices[p] == word:
                    self_count = graph.data[p]
                else:
                    state.word_bigrams[side, classes[graph.indices[p]]] += graph.data[p]
        _update_counts(state, cluster, self_count, int64(-1))
        _compute_gains(state, self_count)
        state.gains[cluster] += _MIN_GAIN
        for other in range(len(state.sizes)):
            if state.gains[other] > state.gains[classes[word]]:
                classes[word] = other
        _update_counts(state, classes[word], self_count, int64(1))
        n_moves += classes[word] != cluster
    return n_moves


@inlined
def _update_counts(state: ExchangeState, cluster: int, self_count: int64, sign: int64) -> None:
    """Add the current word to a class, or remove it. `self_count` is how often it follows itself."""
    state.sizes[cluster] += sign
    for side in range(2):
        state.bigrams[side, cluster, cluster] += sign * self_count
        state.totals[side, cluster] += sign * self_count
        for other in range(len(state.sizes)):
            amount = sign * state.word_bigrams[side, other]
            if amount:
                state.bigrams[side, cluster, other] += amount
                state.bigrams[1 - side, other, cluster] += amount
                state.totals[side, cluster] += amount


@inlined
def _compute_gains(state: ExchangeState, self_count: int64) -> None:
    """The gain in the objective from adding the current word to each class."""
    gains, word_bigrams, table = state.gains, state.word_bigrams, state.table
    for k in range(len(gains)):
        # n(k, k) grows from both sides at once, so correct the sums below, which treat the sides separately.
        inner, after, before = state.bigrams[0, k, k], word_bigrams[0, k], word_bigrams[1, k]
        gains[k] = 0
        if self_count or (after and before):
            gains[k] = f(inner + after + before + self_count, table) + f(inner, table)
            gains[k] -= f(inner + after, table) + f(inner + before, table)
    for side in range(2):
        total = self_count
        for other in range(len(gains)):
            amount, cells = word_bigrams[side, other], state.bigrams[1 - side, other]
            total += amount
            for k in range(uint64(len(gains) if amount else 0)):
                gains[k] += f(cells[k] + amount, table) - f(cells[k], table)
        for k in range(uint64(len(gains))):
            gains[k] -= f(state.totals[side, k] + total, table) - f(state.totals[side, k], table)
