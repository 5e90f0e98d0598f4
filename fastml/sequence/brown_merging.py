"""Brown's greedy merging of word classes, in a window that takes in the words from the commonest to the rarest.

With n(a, b) the pairs of class a before class b, m(a) the pairs that a takes part in, n(a) the occurrences of a, and
f(x) = x ln x, the information that neighbours share is, up to terms that no merge changes,

    Σ f(n(a, b)) - Σ m(a) ln n(a).

With g(x, y) = f(x + y) - f(x) - f(y), merging a and b adds to the first sum

    Σ over c of g(n(a, c), n(b, c)) + g(n(c, a), n(c, b)),

apart from a correction for the four cells among a and b. That sum is kept for all pairs of classes. A change to one
cell alters it only for the pairs with that cell's row or column, so a word costs time in proportion to the classes
that it touches, and most words are rare.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import uint64

from fastml.core.jit import inlined, kernel
from fastml.core.memory import Array, check_fits
from fastml.core.threads import checkpoint
from fastml.sequence.bigrams import WordGraph, x_log_x_table
from fastml.sequence.bigrams import x_log_x as f

_WORK_PER_CALL = 2**29


class ClassWindow(NamedTuple):
    """One slot more than there are classes. A free slot has the size 0."""

    pairs: Array  # n(a, b), and its transpose.
    gains: Array  # The sum of g for a and b is gains[a, b] + gains[b, a].
    corners: Array  # The correction.
    savings: Array  # Those three added up, below the diagonal, where the search reads them in order.
    is_stale: Array  # The classes whose savings are out of date.
    pooled: Array  # ln(n(a) + n(b))
    sizes: Array  # n(a)
    masses: Array  # m(a)
    own_terms: Array  # m(a) ln n(a)
    leaders: Array  # A word of each slot.
    parents: Array  # For each word, another of its class that is nearer to the leader. A leader has -1 - its slot.
    fresh: Array  # The pairs of the word that is coming in, by slot.
    table: Array


def greedy_classes(graph: WordGraph, frequencies: Array, n_classes: int) -> Array:
    """The number of each word's class."""
    classes, _ = _merged(graph, frequencies, n_classes, len(frequencies))
    while (is_led := classes >= 0).any():
        classes[is_led] = classes[classes[is_led]]
    return np.unique(classes, return_inverse=True)[1]


def tree_paths(graph: WordGraph, frequencies: Array) -> list[str]:
    """Merge all classes of a graph into one, and give the way from the root to each. The larger branch is 0."""
    n_classes = len(frequencies)
    _, history = _merged(graph, frequencies, n_classes, 2 * n_classes - 1)
    paths = [""] * n_classes
    for kept, absorbed in history[n_classes:][::-1].tolist():
        paths[kept], paths[absorbed] = paths[kept] + "0", paths[kept] + "1"
    return paths


def _merged(graph: WordGraph, frequencies: Array, n_classes: int, n_steps: int) -> tuple[Array, Array]:
    """The words' parents after some steps, and the slots that were kept and absorbed in each step."""
    n_slots = n_classes + 1
    check_fits(80 * n_slots**2, f"The tables of {n_classes:,} clusters", "Lower n_clusters.")
    window = ClassWindow(
        pairs=np.zeros((2, n_slots, n_slots), np.int64),
        gains=np.zeros((n_slots, n_slots)),
        corners=np.zeros((n_slots, n_slots)),
        savings=np.zeros((n_slots, n_slots)),
        is_stale=np.zeros(n_slots, np.bool_),
        pooled=np.zeros((n_slots, n_slots)),
        sizes=np.zeros(n_slots),
        masses=np.zeros(n_slots),
        own_terms=np.zeros(n_slots),
        leaders=np.zeros(n_slots, np.int64),
        parents=np.zeros(len(frequencies), np.int64),
        fresh=np.zeros((2, n_slots), np.int64),
        table=x_log_x_table(),
    )
    history, size = np.zeros((n_steps, 2), np.int64), _WORK_PER_CALL // (24 * n_slots**2) + 1
    for first in range(0, n_steps, size):
        checkpoint()
        _run(window, graph, frequencies, first, min(first + size, n_steps), history)
    return window.parents, history


@kernel
def _run(window: ClassWindow, graph: WordGraph, frequencies: Array, first: int, last: int, history: Array) -> None:
    """In each step a word comes in, while there are any, and two classes merge, once the window has been full."""
    n_classes = len(window.sizes) - 1
    for step in range(first, last):
        if step < len(frequencies):
            slot = step if step <= n_classes else history[step - 1, 1]
            window.sizes[slot], window.leaders[slot], window.parents[step] = frequencies[step], step, -1 - slot
            _take_in(window, graph, step, slot)
        if step >= n_classes:
            kept, absorbed = _cheapest(window)
            _merge(window, kept, absorbed)
            history[step, 0], history[step, 1] = kept, absorbed


@kernel
def _add_pairs(window: ClassWindow, left: int, right: int, amount: int) -> None:
    """n(left, right) += amount"""
    old, table = window.pairs[0, left, right], window.table
    new = old + amount
    alone = f(new, table) - f(old, table)
    for side in range(2):
        own, context = (right, left) if side else (left, right)
        others, gains = window.pairs[1 - side, context], window.gains[own]
        for other in range(uint64(len(others))):
            gains[other] += f(new + others[other], table) - f(old + others[other], table) - alone
        window.masses[own] += amount
        window.is_stale[own] = True
    window.pairs[0, left, right] = window.pairs[1, right, left] = new


@kernel
def _refresh(window: ClassWindow, a: int) -> None:
    """The terms that depend only on the class a and one other."""
    pairs, table, window.is_stale[a] = window.pairs, window.table, True
    for b in range(len(window.sizes)):
        aa, ab, ba, bb = pairs[0, a, a], pairs[0, a, b], pairs[1, a, b], pairs[0, b, b]
        corner = f(aa + ab + ba + bb, table) + f(aa, table) + f(ab, table) + f(ba, table) + f(bb, table)
        corner -= f(aa + ab, table) + f(aa + ba, table) + f(bb + ab, table) + f(bb + ba, table)
        window.corners[a, b] = window.corners[b, a] = corner
        window.pooled[a, b] = window.pooled[b, a] = math.log(max(window.sizes[a] + window.sizes[b], 1))


@inlined
def _slot_of(word: int, parents: Array) -> int:
    while word >= 0:
        word = parents[word]
    return -1 - word


@inlined
def _take_in(window: ClassWindow, graph: WordGraph, word: int, slot: int) -> None:
    for side in range(2):
        for p in range(graph.indptr[2 * word + side], graph.indptr[2 * word + side + 1]):
            if graph.indices[p] <= word - side:  # A word beside itself counts once.
                window.fresh[side, _slot_of(graph.indices[p], window.parents)] += graph.data[p]
    for side in range(2):
        for other in range(len(window.sizes)):
            amount = window.fresh[side, other]
            if amount:
                _add_pairs(window, other if side else slot, slot if side else other, amount)
                window.fresh[side, other] = 0
    _refresh(window, slot)


@inlined
def _loss(window: ClassWindow, a: uint64, b: uint64) -> float:
    together = (window.masses[a] + window.masses[b]) * window.pooled[a, b]
    return together - window.own_terms[a] - window.own_terms[b] - window.savings[a, b]


@inlined
def _cheapest(window: ClassWindow) -> tuple[int, int]:
    """The two classes whose merge loses least, with the larger first."""
    sizes, masses, own_terms = window.sizes, window.masses, window.own_terms
    for a in range(len(sizes)):
        own_terms[a] = masses[a] * math.log(sizes[a]) if sizes[a] else -np.inf
        for b in range(len(sizes) if window.is_stale[a] else 0):
            window.savings[max(a, b), min(a, b)] = window.gains[a, b] + window.gains[b, a] + window.corners[a, b]
        window.is_stale[a] = False
    least, first, second = np.inf, 0, 0
    for a in range(len(sizes)):
        has_less = False
        for b in range(uint64(a)):  # This loop vectorises, and most rows need no other.
            has_less |= _loss(window, uint64(a), uint64(b)) < least
        for b in range(a if has_less else 0):
            loss = _loss(window, uint64(a), uint64(b))
            if loss < least:
                least, first, second = loss, b, a
    return (first, second) if sizes[first] >= sizes[second] else (second, first)


@inlined
def _merge(window: ClassWindow, kept: int, absorbed: int) -> None:
    for side in range(2):
        for other in range(len(window.sizes)):
            amount = window.pairs[side, absorbed, other]
            if amount:
                target = kept if other == absorbed else other
                _add_pairs(window, other if side else absorbed, absorbed if side else other, -amount)
                _add_pairs(window, target if side else kept, kept if side else target, amount)
    for other in range(len(window.sizes)):
        window.gains[absorbed, other] = window.gains[other, absorbed] = 0  # Only rounding was left.
    window.sizes[kept] += window.sizes[absorbed]
    window.sizes[absorbed] = 0
    window.parents[window.leaders[absorbed]] = window.leaders[kept]
    _refresh(window, kept)
