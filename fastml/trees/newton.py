"""The search for boosting: the cut, among those of a histogram, whose Newton steps gain most.

Rows whose slopes add up to -G and whose curvatures to H take the step G / (H + λ), which lowers the loss by about half
of G² / (H + λ). Of two children, only the smaller is summed. The other's histogram is the rest of their parent's.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy import uint64

from fastml.core.bits import ONE
from fastml.core.jit import inlined
from fastml.core.memory import Array
from fastml.trees.growth import NO_CUT, TreeGrowth, TreeLimits, newest
from fastml.trees.histograms import COUNT, CURVATURE, PULL, SLOT_COST, HistogramStore, fill, subtract
from fastml.trees.keys import signed

_NEARLY, _TINY = 1 - 1e-12, 1e-300
_NOBODY = -1
_Sums: TypeAlias = tuple[float, float, float]


class NewtonSearch(NamedTuple):
    """It serves one tree after another. A node's weight is H, and its value the step."""

    histograms: HistogramStore
    penalty: float  # λ
    holders: Array  # The node that each histogram belongs to.
    chosen: Array  # The newest nodes' histograms, and which of the two inherited its parent's.
    n_parts: int

    def set_terms(self, slopes: Array, curvatures: Array) -> None:
        np.negative(slopes, out=self.histograms.terms[:, PULL])
        self.histograms.terms[:, CURVATURE] = curvatures

    def plan(self, growth: TreeGrowth) -> int:
        first, last = newest(growth)
        histograms, nodes = self.histograms, growth.nodes
        n_rows = nodes[last - 1].stop - nodes[first].start
        _weigh_newest(self, growth)
        if not (nodes[first].is_open or nodes[last - 1].is_open):
            return n_rows // SLOT_COST
        heir, n_slots = _choose_histograms(self, growth), histograms.sums.shape[1]
        if heir != _NOBODY:
            n_rows, n_slots = n_rows - (nodes[first + heir].stop - nodes[first + heir].start), 0
            for count in histograms.n_live_slots[self.chosen[heir]]:
                n_slots += count
        return n_rows * len(histograms.parts.slots) // len(histograms.terms) + SLOT_COST * n_slots

    def find_cuts(self, growth: TreeGrowth, part: int) -> None:
        first, last = newest(growth)
        nodes, heir, ranges = growth.nodes[first:last], self.chosen[2], growth.table.ranges
        growth.found[part, 0].gain = growth.found[part, 1].gain = NO_CUT
        if not (nodes[0].is_open or nodes[-1].is_open):
            return
        parent = _NOBODY if heir == _NOBODY else self.chosen[heir]
        for side in range(len(nodes)):
            if side != heir:
                members = growth.order[nodes[side].start : nodes[side].stop]
                fill(self.histograms, self.chosen[side], parent, part, ranges, members)
        if heir != _NOBODY:
            subtract(self.histograms, parent, self.chosen[1 - heir], part, ranges)
        for side in range(len(nodes)):
            if nodes[side].is_open:
                _scan(self, growth, nodes[side], self.chosen[side], part, growth.found[part, side])


def newton_search(histograms: HistogramStore, penalty: float) -> NewtonSearch:
    holders, chosen = np.empty(len(histograms.sums), np.int64), np.zeros(3, np.int64)
    return NewtonSearch(histograms, float(penalty), holders, chosen, len(histograms.parts.indptr))


@inlined
def _weigh_newest(search: NewtonSearch, growth: TreeGrowth) -> None:
    """Set their weights and values, and close those whose rows all have the same terms."""
    first, last = newest(growth)
    terms, nodes, larger = search.histograms.terms, growth.nodes, _larger_side(growth)
    pull = curvature = 0.0
    for turn in range(last - first):
        node = nodes[first + (larger if turn else 1 - larger)] if first else nodes[0]
        members = growth.order[node.start : node.stop]
        if turn:
            parent = nodes[growth.progress[0].last_split]
            pull, curvature = parent.value * (parent.weight + search.penalty) - pull, parent.weight - curvature
        else:
            for row in members:
                pull, curvature = pull + terms[row, PULL], curvature + terms[row, CURVATURE]
        node.weight, node.value = curvature, pull / max(curvature + search.penalty, _TINY)
        node.is_open &= _have_different_terms(terms, members)


@inlined
def _have_different_terms(terms: Array, members: Array) -> bool:
    pull, curvature, i = terms[members[0], PULL], terms[members[0], CURVATURE], 1
    while i < len(members) and terms[members[i], PULL] == pull and terms[members[i], CURVATURE] == curvature:
        i += 1
    return i < len(members)


@inlined
def _larger_side(growth: TreeGrowth) -> int:
    first, last = newest(growth)
    left, right = growth.nodes[first], growth.nodes[last - 1]
    return signed(left.stop - left.start < right.stop - right.start)


@inlined
def _choose_histograms(search: NewtonSearch, growth: TreeGrowth) -> int:
    """Fill `chosen`. If too few are free, the leaf that gains least loses its own, and both its children are summed."""
    first, last = newest(growth)
    nodes, holders, heir = growth.nodes, search.holders, _NOBODY
    for own in range(len(holders)):
        if first == 0:
            holders[own] = _NOBODY
        elif holders[own] == growth.progress[0].last_split:
            heir = _larger_side(growth)
            holders[own], search.chosen[heir] = first + heir, own
    for side in range(last - first):
        if side == heir:
            continue
        cheapest, least_worth = 0, np.inf
        for own, holder in enumerate(holders):
            if holder < first:
                worth = NO_CUT if holder == _NOBODY or nodes[holder].left else growth.cuts[holder].gain
                if worth < least_worth:
                    cheapest, least_worth = own, worth
        holders[cheapest], search.chosen[side] = first + side, cheapest
    search.chosen[2] = heir
    return heir


@inlined
def _scan(search: NewtonSearch, growth: TreeGrowth, node: Any, own: int, part: int, cut: Any) -> None:
    """Put the best cut of a part's live columns into `cut`, and drop those that are no longer live."""
    histograms, limits = search.histograms, growth.limits
    sums, live = histograms.sums[own], histograms.live[own, histograms.parts.bounds[part] :]
    total = node.value * (node.weight + search.penalty), node.weight, float(node.stop - node.start)
    unsplit = total[PULL] * node.value
    n_live, n_live_slots = 0, 0
    for column in live[: histograms.n_live[own, part]]:
        slots = growth.table.ranges[column]
        if total[COUNT] - _fill_zero_slot(sums, slots, total) < limits.least_in_leaf:
            continue
        live[n_live], n_live, n_live_slots = column, n_live + 1, n_live_slots + signed(slots.end - slots.first)
        has_missing = slots.missing < slots.end and sums[slots.missing, COUNT] > 0
        for missing_left in range(1 + has_missing):
            # The bar only saves work. Gains alone decide, as they do between parts, so threads change nothing.
            bar = (unsplit + max(cut.gain, 0.0)) * _NEARLY - _TINY
            worth, low, n_left = _best_slot(sums, slots, total, missing_left, search.penalty, limits, bar)
            if n_left and max(worth - unsplit, 0.0) > cut.gain:
                cut.gain, cut.column, cut.low = max(worth - unsplit, 0.0), column, low
                cut.missing_left = missing_left if has_missing else 2 * n_left > total[COUNT]
                cut.high = low + ONE
                while sums[cut.high, COUNT] == 0:
                    cut.high += 1
    histograms.n_live[own, part], histograms.n_live_slots[own, part] = n_live, n_live_slots


@inlined
def _fill_zero_slot(sums: Array, slots: Any, total: _Sums) -> float:
    """Zeros have what the other slots leave of the node's total. Returns their number."""
    pull, curvature, count = total
    for slot in range(slots.first, slots.end):
        pull, curvature, count = pull - sums[slot, PULL], curvature - sums[slot, CURVATURE], count - sums[slot, COUNT]
    sums[slots.zero, PULL] += pull
    sums[slots.zero, CURVATURE] += curvature
    sums[slots.zero, COUNT] += count
    return sums[slots.zero, COUNT]


@inlined
def _best_slot(
    sums: Array, slots: Any, total: _Sums, missing_left: int, penalty: float, limits: TreeLimits, bar: float
) -> tuple[float, uint64, float]:
    """The greatest Σ G² / (H + λ) over two sides, the left one's last slot, and its size, or 0 if not over `bar`."""
    pull = curvature = count = 0.0
    if missing_left:
        pull, curvature, count = sums[slots.missing, PULL], sums[slots.missing, CURVATURE], sums[slots.missing, COUNT]
    best, best_slot, best_count = bar, uint64(0), 0.0
    for slot in range(slots.first, slots.missing):
        pull, curvature, count = pull + sums[slot, PULL], curvature + sums[slot, CURVATURE], count + sums[slot, COUNT]
        rest, rest_curvature = total[PULL] - pull, total[CURVATURE] - curvature
        left, right = curvature + penalty, rest_curvature + penalty
        worth = pull * pull * right + rest * rest * left  # Over left * right.
        is_large = min(count, total[COUNT] - count) >= limits.least_in_leaf
        if not (is_large & (worth > _NEARLY * best * left * right)):
            continue
        worth /= left * right
        if worth > best and sums[slot, COUNT] and min(curvature, rest_curvature) >= limits.least_weight:
            best, best_slot, best_count = worth, uint64(slot), count
    return best, best_slot, best_count
