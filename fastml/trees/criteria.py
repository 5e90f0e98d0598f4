"""The best cut of one column, from a node's non-zeros in it.

Weights are shares of the node's, and each row adds an amount to the total of its class. A cut moves the share W, with
the totals S, away from the rest, and lowers the squared error by Σ (S_k - W·T_k)² / (W·(1 - W)), where T are the node's
totals. With a row's share as its amount, that is the Gini impurity. In regression there is one class, and the amount is
the share times the target's distance from the mean. The sum is kept up as ΣS² - 2W·ΣS·T + W²·ΣT², so that moving a row
costs the same for any number of classes.

Zeros are never moved: one sweep rises through the negative values, and another falls through the positive ones.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from fastml.core.jit import inlined
from fastml.core.lanes import prefetch
from fastml.core.memory import Array
from fastml.trees.growth import NO_CUT, TreeLimits
from fastml.trees.keys import row_of, slot_of

SQUARED_ERROR, GINI, ENTROPY = range(3)
TIE = 1e-13  # Gains this close differ only by rounding.
_LEAST_REST = 1e-8  # 1 - W is too inexact to divide by when it is smaller.
_TINY, _NO_SLOT = 1e-300, uint64(2**32)
_CACHED_ROWS, _RUN = 2**18, 32  # More rows miss the cache, so a sweep fetches them a run ahead.
_ROW = np.dtype([("weight", float), ("target", float)], align=True)


class NodeTally(NamedTuple):
    """The targets and weights of all rows, and room for one node's totals."""

    criterion: int
    scale: float  # Of the gains.
    rows: Array  # _ROW
    codes: Array  # The targets again as uint32, if they are classes.
    totals: Array  # T
    moved: Array  # S, which is zero between sweeps.


class NodeFacts(NamedTuple):
    n_rows: int
    least_in_leaf: int
    least_share: float
    mean: float
    per_weight: float  # These two bring weights, and distances from the mean, to about 1.
    per_spread: float
    total_squares: float  # ΣT²
    unit: float  # What a gain of 1 is in the units of weights and targets.


class ColumnCut(NamedTuple):
    gain: float
    low: uint64  # The slots on either side.
    high: uint64
    missing_left: bool


class _SweepPath(NamedTuple):
    first: int
    step: int
    n_keys: int
    least: int  # To move before a cut counts.
    last_slot: uint64  # The one that follows the last key.


def new_tally(criterion: int, targets: Array, weights: Array, n_classes: int) -> NodeTally:
    # The Gini impurity of two classes is twice the variance of their codes, whose sweep is much quicker.
    criterion, scale = (SQUARED_ERROR, 2.0) if criterion == GINI and n_classes <= 2 else (criterion, 1.0)
    codes = np.zeros(len(targets), np.uint32) if criterion == SQUARED_ERROR else targets.astype(np.uint32)
    rows = np.empty(len(targets), _ROW)
    rows["weight"], rows["target"] = weights, targets
    return NodeTally(criterion, scale, rows, codes, np.zeros(n_classes), np.zeros(n_classes))


@inlined
def count_node(tally: NodeTally, members: Array, node: Any, limits: TreeLimits) -> NodeFacts:
    """Set the node's weight and mean target, and close it if all its targets are equal."""
    first, weight, offset, spread = tally.rows[members[0]].target, 0.0, 0.0, 0.0
    for row in members:
        own = tally.rows[row]
        weight += own.weight
        offset += own.weight * (own.target - first)
        spread = max(spread, abs(own.target - first))
    node.weight, node.value = weight, first + offset / weight
    node.is_open &= spread > 0

    per_weight, per_spread, squares = 1 / max(weight, _TINY), 1 / max(spread, _TINY), 0.0
    if node.is_open and tally.criterion != SQUARED_ERROR:
        for row in members:
            share = tally.rows[row].weight * per_weight
            squares += share * (2 * tally.totals[tally.codes[row]] + share)
            tally.totals[tally.codes[row]] += share
    unit = weight * (tally.scale * spread * spread if tally.criterion == SQUARED_ERROR else 1.0)
    least_share = limits.least_weight * per_weight - TIE
    return NodeFacts(len(members), limits.least_in_leaf, least_share, node.value, per_weight, per_spread, squares, unit)


@inlined
def clear_node(tally: NodeTally, members: Array) -> None:
    if tally.criterion != SQUARED_ERROR:
        for row in members:
            tally.totals[tally.codes[row]] = 0.0


@inlined
def best_cut(tally: NodeTally, facts: NodeFacts, keys: Array, slots: Any, bar: float) -> ColumnCut:
    """The first of the best cuts that gain more than `bar`, if any. `keys` are sorted."""
    n_keys = n_present = len(keys)
    while n_present and slot_of(keys[n_present - 1]) >= slots.missing:
        n_present -= 1
    n_negative = 0
    while n_negative < n_present and slot_of(keys[n_negative]) < slots.zero:
        n_negative += 1

    best = ColumnCut(NO_CUT, uint64(0), uint64(0), False)
    for way in range(4 if n_present < n_keys else 2):
        # Missing values stay with the rest, or are moved first. They end `keys`, so rising wraps around after them.
        is_rising, n_missing = way % 2 == 0, n_keys - n_present if way >= 2 else 0
        if is_rising and not n_negative:
            continue
        if is_rising:
            first, n_moved, beyond = n_present if n_missing else 0, n_negative + n_missing, n_negative
        else:
            first, n_moved, beyond = n_present + n_missing - 1, n_present - n_negative + n_missing, n_negative - 1
        last_slot = slot_of(keys[beyond]) if 0 <= beyond < n_present else _NO_SLOT
        last_slot = uint64(slots.zero) if n_keys < facts.n_rows else last_slot
        least = max(facts.least_in_leaf, n_missing + 1 if is_rising else 0)  # Falling parts the missing from all.
        path = _SweepPath(first, 1 if is_rising else -1, n_moved, least, last_slot)
        if tally.criterion == SQUARED_ERROR:  # As a constant, the criterion gets a loop of its own.
            gain, count, slot, next_slot = _sweep(tally, facts, keys, path, bar, SQUARED_ERROR)
        elif tally.criterion == GINI:
            gain, count, slot, next_slot = _sweep(tally, facts, keys, path, bar, GINI)
        else:
            gain, count, slot, next_slot = _sweep(tally, facts, keys, path, bar, ENTROPY)
        if count:
            n_left = count if is_rising else facts.n_rows - count
            missing_left = is_rising == (n_missing > 0) if n_present < n_keys else 2 * n_left > facts.n_rows
            best, bar = ColumnCut(gain, min(slot, next_slot), max(slot, next_slot), missing_left), gain + TIE
    return best


@inlined
def _sweep(
    tally: NodeTally, facts: NodeFacts, keys: Array, path: _SweepPath, bar: float, criterion: int
) -> tuple[float, int, uint64, uint64]:
    """Move keys one by one, and return the best gain, the number moved by then, and the slots before and after."""
    best = NO_CUT, 0, uint64(0), uint64(0)
    share, amount, squares, products, mixing, p = 0.0, 0.0, 0.0, 0.0, 0.0, path.first
    n_moved = min(path.n_keys, facts.n_rows - facts.least_in_leaf)
    run = _RUN if len(tally.rows) > _CACHED_ROWS else _CACHED_ROWS
    for done in range(0, n_moved, run):
        for ahead in range(run, min(2 * run, n_moved - done)):
            prefetch(tally.rows, row_of(keys[min(uint64(p + ahead * path.step), uint64(len(keys) - 1))]))
        for count in range(done + 1, min(done + run, n_moved) + 1):
            key = keys[uint64(p)]
            p = p + path.step if uint64(p + path.step) < uint64(len(keys)) else 0
            row = tally.rows[row_of(key)]
            own_share = row.weight * facts.per_weight
            share += own_share
            divisor = max(share * max(1 - share, _LEAST_REST), _TINY)
            if criterion == SQUARED_ERROR:
                amount += own_share * (row.target - facts.mean) * facts.per_spread
                excess = amount * amount
            else:
                code = tally.codes[row_of(key)]
                before, total = tally.moved[code], tally.totals[code]
                tally.moved[code] = after = before + own_share
                if criterion == GINI:
                    squares, products = squares + own_share * (before + after), products + own_share * total
                    excess = squares - share * (2 * products - share * facts.total_squares)
                else:
                    mixing += _parted(after, total) - _parted(before, total)
                    excess, divisor = mixing - _parted(share, 1.0), 1.0
            next_slot = slot_of(keys[uint64(p)]) if count < path.n_keys else path.last_slot
            is_better = (excess > bar * divisor) & (next_slot != slot_of(key))  # Seldom true.
            if (
                is_better
                and next_slot != _NO_SLOT
                and count >= path.least
                and min(share, 1 - share) >= facts.least_share
            ):
                best = max(excess / divisor, 0.0), count, slot_of(key), next_slot
                bar = best[0] + TIE

    if criterion != SQUARED_ERROR:
        for key in keys:
            tally.moved[tally.codes[row_of(key)]] = 0.0
    return best


@inlined
def _parted(part: float, whole: float) -> float:
    """Σ x·log₂(x) over a part and its rest."""
    rest = whole - part
    return part * math.log2(max(part, _TINY)) + rest * math.log2(max(abs(rest), _TINY))
