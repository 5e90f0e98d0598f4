"""Greedy agglomerative merging (Brown et al. 1992), in a window that admits words in order of falling frequency.

Let n(a, b) count the bigrams of class a then class b, m(a) the bigrams that a is part of, n(a) the occurrences of a,
and f(x) = x ln x. Up to terms that no merge changes, the mutual information between adjacent classes is

    Σ f(n(a, b)) - Σ m(a) ln n(a).

With g(x, y) = f(x + y) - f(x) - f(y), merging a and b adds to the first sum

    Σ over c of g(n(a, c), n(b, c)) + g(n(c, a), n(c, b)),

plus a correction for the four counts among a and b. That sum is cached for all pairs of classes. Changing one count
affects only the pairs with its row or column, so a word costs time in proportion to the classes that it is adjacent to,
which are few for most words.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import uint64

from fastml.models.sequence.bigrams import BigramGraph, x_log_x_table
from fastml.models.sequence.bigrams import x_log_x as f
from fastml.runtime.arrays import Array, check_fits
from fastml.runtime.jit import inlined, kernel
from fastml.runtime.threads import check_cancelled

_WORK_PER_CALL = 2**29


class MergeWindow(NamedTuple):
    """The active classes, with one spare slot. A free slot has the size 0."""

    bigrams: Array  # n(a, b), and its transpose.
    gains: Array  # The sum of g for a and b is gains[a, b] + gains[b, a].
    corrections: Array  # For the four counts among a and b.
    net_gains: Array  # The sum of those three, in the lower triangle, which the search reads in order.
    is_stale: Array  # The classes whose `net_gains` are out of date.
    log_sizes: Array  # ln(n(a) + n(b))
    sizes: Array  # n(a)
    degrees: Array  # m(a)
    own_terms: Array  # m(a) ln n(a)
    roots: Array  # The root word of each slot.
    parents: Array  # A union-find forest over the words. A root has -1 - its slot.
    incoming: Array  # The bigram counts of the word being added, by side and slot.
    table: Array  # Of x ln x.


def greedy_classes(graph: BigramGraph, frequencies: Array, n_classes: int) -> Array:
    """The class index of each word."""
    classes, _ = _run_merges(graph, frequencies, n_classes, len(frequencies))
    while (has_parent := classes >= 0).any():
        classes[has_parent] = classes[classes[has_parent]]
    return np.unique(classes, return_inverse=True)[1]


def tree_paths(graph: BigramGraph, frequencies: Array) -> list[str]:
    """Merge all classes into one tree, and return each class's bit string. The more frequent branch is 0."""
    n_classes = len(frequencies)
    _, history = _run_merges(graph, frequencies, n_classes, 2 * n_classes - 1)
    paths = [""] * n_classes
    for kept, absorbed in history[n_classes:][::-1].tolist():
        paths[kept], paths[absorbed] = paths[kept] + "0", paths[kept] + "1"
    return paths


def _run_merges(graph: BigramGraph, frequencies: Array, n_classes: int, n_steps: int) -> tuple[Array, Array]:
    """The union-find forest after `n_steps`, and the slots that were kept and absorbed in each step."""
    n_slots = n_classes + 1
    check_fits(80 * n_slots**2, f"The tables of {n_classes:,} clusters", "Lower n_clusters.")
    window = MergeWindow(
        bigrams=np.zeros((2, n_slots, n_slots), np.int64),
        gains=np.zeros((n_slots, n_slots)),
        corrections=np.zeros((n_slots, n_slots)),
        net_gains=np.zeros((n_slots, n_slots)),
        is_stale=np.zeros(n_slots, np.bool_),
        log_sizes=np.zeros((n_slots, n_slots)),
        sizes=np.zeros(n_slots),
        degrees=np.zeros(n_slots),
        own_terms=np.zeros(n_slots),
        roots=np.zeros(n_slots, np.int64),
        parents=np.zeros(len(frequencies), np.int64),
        incoming=np.zeros((2, n_slots), np.int64),
        table=x_log_x_table(),
    )
    history, size = np.zeros((n_steps, 2), np.int64), _WORK_PER_CALL // (24 * n_slots**2) + 1
    for first in range(0, n_steps, size):
        check_cancelled()
        _advance(window, graph, frequencies, first, min(first + size, n_steps), history)
    return window.parents, history


@kernel
def _advance(
    window: MergeWindow, graph: BigramGraph, frequencies: Array, first: int, last: int, history: Array
) -> None:
    """Each step adds a word, while any remain, and merges two classes, once the window has filled."""
    n_classes = len(window.sizes) - 1
    for step in range(first, last):
        if step < len(frequencies):
            slot = step if step <= n_classes else history[step - 1, 1]
            window.sizes[slot], window.roots[slot], window.parents[step] = frequencies[step], step, -1 - slot
            _add_word(window, graph, step, slot)
        if step >= n_classes:
            kept, absorbed = _best_merge(window)
            _merge(window, kept, absorbed)
            history[step, 0], history[step, 1] = kept, absorbed


@kernel
def _add_bigrams(window: MergeWindow, left: int, right: int, amount: int) -> None:
    """n(left, right) += amount"""
    old, table = window.bigrams[0, left, right], window.table
    new = old + amount
    own_change = f(new, table) - f(old, table)
    for side in range(2):
        own, context = (right, left) if side else (left, right)
        others, gains = window.bigrams[1 - side, context], window.gains[own]
        for other in range(uint64(len(others))):
            gains[other] += f(new + others[other], table) - f(old + others[other], table) - own_change
        window.degrees[own] += amount
        window.is_stale[own] = True
    window.bigrams[0, left, right] = window.bigrams[1, right, left] = new


@kernel
def _refresh(window: MergeWindow, a: int) -> None:
    """Recompute the terms that depend only on the class a and one other."""
    bigrams, table, window.is_stale[a] = window.bigrams, window.table, True
    for b in range(len(window.sizes)):
        aa, ab, ba, bb = bigrams[0, a, a], bigrams[0, a, b], bigrams[1, a, b], bigrams[0, b, b]
        correction = f(aa + ab + ba + bb, table) + f(aa, table) + f(ab, table) + f(ba, table) + f(bb, table)
        correction -= f(aa + ab, table) + f(aa + ba, table) + f(bb + ab, table) + f(bb + ba, table)
        window.corrections[a, b] = window.corrections[b, a] = correction
        window.log_sizes[a, b] = window.log_sizes[b, a] = math.log(max(window.sizes[a] + window.sizes[b], 1))


@inlined
def _slot_of(word: int, parents: Array) -> int:
    while word >= 0:
        word = parents[word]
    return -1 - word


@inlined
def _add_word(window: MergeWindow, graph: BigramGraph, word: int, slot: int) -> None:
    for side in range(2):
        for p in range(graph.indptr[2 * word + side], graph.indptr[2 * word + side + 1]):
            if graph.indices[p] <= word - side:  # A bigram of a word with itself counts once.
                window.incoming[side, _slot_of(graph.indices[p], window.parents)] += graph.data[p]
    for side in range(2):
        for other in range(len(window.sizes)):
            amount = window.incoming[side, other]
            if amount:
                _add_bigrams(window, other if side else slot, slot if side else other, amount)
                window.incoming[side, other] = 0
    _refresh(window, slot)


@inlined
def _loss(window: MergeWindow, a: uint64, b: uint64) -> float:
    merged_term = (window.degrees[a] + window.degrees[b]) * window.log_sizes[a, b]
    return merged_term - window.own_terms[a] - window.own_terms[b] - window.net_gains[a, b]


@inlined
def _best_merge(window: MergeWindow) -> tuple[int, int]:
    """The two classes whose merge loses the least mutual information, with the more frequent first."""
    sizes, degrees, own_terms = window.sizes, window.degrees, window.own_terms
    for a in range(len(sizes)):
        own_terms[a] = degrees[a] * math.log(sizes[a]) if sizes[a] else -np.inf
        for b in range(len(sizes) if window.is_stale[a] else 0):
            window.net_gains[max(a, b), min(a, b)] = window.gains[a, b] + window.gains[b, a] + window.corrections[a, b]
        window.is_stale[a] = False
    min_loss, first, second = np.inf, 0, 0
    for a in range(len(sizes)):
        has_lower = False
        for b in range(uint64(a)):  # This loop vectorises, and lets most rows skip the next.
            has_lower |= _loss(window, uint64(a), uint64(b)) < min_loss
        for b in range(a if has_lower else 0):
            loss = _loss(window, uint64(a), uint64(b))
            if loss < min_loss:
                min_loss, first, second = loss, b, a
    return (first, second) if sizes[first] >= sizes[second] else (second, first)


@inlined
def _merge(window: MergeWindow, kept: int, absorbed: int) -> None:
    for side in range(2):
        for other in range(len(window.sizes)):
            amount = window.bigrams[side, absorbed, other]
            if amount:
                target = kept if other == absorbed else other
                _add_bigrams(window, other if side else absorbed, absorbed if side else other, -amount)
                _add_bigrams(window, target if side else kept, kept if side else target, amount)
    for other in range(len(window.sizes)):
        window.gains[absorbed, other] = window.gains[other, absorbed] = 0  # Only rounding error was left.
    window.sizes[kept] += window.sizes[absorbed]
    window.sizes[absorbed] = 0
    window.parents[window.roots[absorbed]] = window.roots[kept]
    _refresh(window, kept)
