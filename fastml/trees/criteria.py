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
from fastml.core.memory import Array
from fastml.trees.growth import NO_CUT
from fastml.trees.keys import row_of, slot_of

SQUARED_ERROR, GINI, ENTROPY = range(3)
TIE = 1e-13  # Gains this close differ only by rounding.
_LEAST_REST = 1e-8  # 1 - W is too inexact to divide by when it is smaller.
_TINY, _NO_SLOT = 1e-300, uint64(2**32)
_ROW = np.dtype([("share", float), ("amount", float), ("code", np.uint32)], align=True)


class NodeTally(NamedTuple):
    """The targets and weights of all rows, and what `count_node` makes of them for one node."""

    criterion: int
    targets: Array  # Numbers, or the codes of classes.
    weights: Array
    rows: Array  # _ROW
    totals: Array  # T
    moved: Array  # S, which is zero between sweeps.


class NodeFacts(NamedTuple):
    n_rows: int
    least_in_leaf: int
    least_share: float
    total_squares: float  # ΣT²
    unit: float  # What a gain of 1 is in the units of weights and targets.


def new_tally(criterion: int, targets: Array, weights: Array, n_classes: int) -> NodeTally:
    rows = np.zeros(len(targets), _ROW)
    if criterion != SQUARED_ERROR:
        rows["code"] = targets
    return NodeTally(criterion, targets, weights, rows, np.zeros(n_classes), np.zeros(n_classes))


@inlined
def weigh_node(tally: NodeTally, members: Array, node: Any) -> float:
    """Set the node's weight and mean target, and return how far its targets stray from the first."""
    first, weight, offset, spread = tally.targets[members[0]], 0.0, 0.0, 0.0
    for row in members:
        weight += tally.weights[row]
        offset += tally.weights[row] * (tally.targets[row] - first)
        spread = max(spread, abs(tally.targets[row] - first))
    node.weight, node.value = weight, first + offset / weight
    return spread


@inlined
def count_node(tally: NodeTally, members: Array, node: Any, spread: float, limits: Any) -> NodeFacts:
    weight, mean, squares = node.weight, node.value, 0.0
    for row in members:
        own, share = tally.rows[row], tally.weights[row] / weight
        own.share = own.amount = share
        if tally.criterion == SQUARED_ERROR:
            own.amount = share * (tally.targets[row] - mean) / spread
        else:
            squares += share * (2 * tally.totals[own.code] + share)
            tally.totals[own.code] += share
    unit = weight * spread * spread if tally.criterion == SQUARED_ERROR else weight
    return NodeFacts(len(members), limits.least_in_leaf, limits.least_weight / weight - TIE, squares, unit)


@inlined
def clear_node(tally: NodeTally, members: Array) -> None:
    for row in members:
        tally.totals[tally.rows[row].code] = 0.0


@inlined
def best_cut(tally: NodeTally, facts: NodeFacts, keys: Array, slots: Any) -> tuple[float, uint64, uint64, bool]:
    """The gain, the slots on either side, and whether missing values go left. `keys` are sorted."""
    n_keys = n_present = len(keys)
    while n_present and slot_of(keys[n_present - 1]) >= slots.missing:
        n_present -= 1
    n_negative = 0
    while n_negative < n_present and slot_of(keys[n_negative]) < slots.zero:
        n_negative += 1

    best = NO_CUT, uint64(0), uint64(0), False
    for way in range(4 if n_present < n_keys else 2):
        # Missing values stay with the rest, or are moved first. They end `keys`, so rising wraps around after them.
        is_rising, moves_missing = way % 2 == 0, way >= 2
        end = n_keys if moves_missing else n_present
        if is_rising and not n_negative:
            continue
        if is_rising:
            first, step, n_moved, beyond = (
                n_present if moves_missing else 0,
                1,
                n_negative + end - n_present,
                n_negative,
            )
        else:
            first, step, n_moved, beyond = end - 1, -1, end - n_negative, n_negative - 1
        if n_keys < facts.n_rows:
            last_slot = uint64(slots.zero)
        elif 0 <= beyond < n_present:
            last_slot = slot_of(keys[beyond])
        else:
            last_slot = _NO_SLOT
        skipped = n_keys - n_present if is_rising and moves_missing else 0  # The falling sweep parts these from all.
        gain, count, slot, next_slot = _sweep(tally, facts, keys, first, step, n_moved, skipped, last_slot)
        if gain > best[0] + TIE:
            n_left = count if is_rising else facts.n_rows - count
            missing_left = is_rising == moves_missing if n_present < n_keys else 2 * n_left > facts.n_rows
            best = gain, min(slot, next_slot), max(slot, next_slot), missing_left
    return best


@inlined
def _sweep(
    tally: NodeTally,
    facts: NodeFacts,
    keys: Array,
    first: int,
    step: int,
    n_moved: int,
    skipped: int,
    last_slot: uint64,
) -> tuple[float, int, uint64, uint64]:
    """Move keys one by one, and return the best gain, the number moved by then, and the slots before and after."""
    best_gain, best_count, best_slot, best_next = NO_CUT, 0, uint64(0), uint64(0)
    least, most = max(facts.least_in_leaf, skipped + 1), facts.n_rows - facts.least_in_leaf
    share, squares, products, mixing, p = 0.0, 0.0, 0.0, 0.0, first
    n_steps = min(n_moved, most)
    for count in range(1, n_steps + 1):
        key = keys[uint64(p)]
        p = p + step if p + step < len(keys) else 0
        row = tally.rows[row_of(key)]
        before, total = tally.moved[row.code], tally.totals[row.code]
        tally.moved[row.code] = before + row.amount
        share += row.share
        squares += row.amount * (2 * before + row.amount)
        products += row.amount * total
        if tally.criterion == ENTROPY:
            mixing += _parted(before + row.amount, total) - _parted(before, total)
        next_slot = slot_of(keys[uint64(p)]) if count < n_moved else last_slot
        if next_slot == slot_of(key) or count < least:
            continue
        if tally.criterion == ENTROPY:
            gain = mixing - _parted(share, 1.0)
        else:
            excess = squares - share * (2 * products - share * facts.total_squares)
            gain = excess / max(share * max(1 - share, _LEAST_REST), _TINY)
        if gain > best_gain + TIE and next_slot != _NO_SLOT and min(share, 1 - share) >= facts.least_share:
            best_gain, best_count, best_slot, best_next = max(gain, 0.0), count, slot_of(key), next_slot

    if len(tally.moved) <= len(keys):
        for code in range(uint64(len(tally.moved))):
            tally.moved[code] = 0.0
    else:
        for key in keys:
            tally.moved[tally.rows[row_of(key)].code] = 0.0
    return best_gain, best_count, best_slot, best_next


@inlined
def _parted(part: float, whole: float) -> float:
    """Σ x·log₂(x) over a part and its rest."""
    rest = whole - part
    return part * math.log2(max(part, _TINY)) + rest * math.log2(max(abs(rest), _TINY))
