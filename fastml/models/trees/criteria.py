"""The impurity criteria (squared error, Gini, entropy), and the scan for the best threshold of one column.

Weights are normalised to sum to 1 in a node, whose class totals are T. A split that moves the weight W, with the totals
S, to one side lowers the impurity by Σ (S_k - W·T_k)² / (W·(1 - W)). For Gini, a row adds its weight to its class's
total. For squared error there is one total, of weight × (y - mean). The numerator is updated in the form ΣS² - 2W·ΣS·T
+ W²·ΣT², so that moving a row costs the same for any number of classes.

Zeros are never visited: an ascending scan covers the negative values, and a descending scan the positive ones.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from fastml.models.trees.builder import NO_SPLIT, TreeLimits
from fastml.models.trees.radix_sort import key_bin, key_row
from fastml.runtime.arrays import Array
from fastml.runtime.jit import inlined
from fastml.runtime.simd import prefetch

SQUARED_ERROR, GINI, ENTROPY = range(3)
GAIN_TOL = 1e-13  # Gains this close differ only by rounding.
_MIN_COMPLEMENT = 1e-8  # 1 - W is too inexact to divide by when it is smaller.
_TINY, _NO_BIN = 1e-300, uint64(2**32)
_CACHED_ROWS, _PREFETCH_ROWS = 2**18, 32  # With more rows than fit the cache, a scan prefetches a block ahead.
_ROW = np.dtype([("weight", float), ("target", float)], align=True)


class SplitCriterion(NamedTuple):
    """The targets and weights of all rows, and buffers for one node's class totals."""

    kind: int
    scale: float  # Of the gains.
    rows: Array  # _ROW
    codes: Array  # The class indices, as uint32.
    totals: Array  # T
    moved: Array  # S, which is zero between scans.


class NodeStats(NamedTuple):
    n_rows: int
    min_samples_leaf: int
    min_fraction: float
    mean: float
    inv_weight: float  # These two scale the weights and y - mean to about 1, against overflow and underflow.
    inv_range: float
    total_squares: float  # ΣT²
    gain_scale: float  # Converts a gain back to the original units.


class ColumnSplit(NamedTuple):
    gain: float
    low: uint64  # The bins on either side of the threshold.
    high: uint64
    missing_left: bool


class _ScanPath(NamedTuple):
    first: int
    step: int
    n_keys: int
    min_count: int  # The rows that must have moved for a split to be valid.
    last_bin: uint64  # The bin that follows the last key.


def split_criterion(kind: int, targets: Array, weights: Array, n_classes: int) -> SplitCriterion:
    # The Gini impurity of two classes is twice the variance of their 0/1 codes, which is much faster to scan.
    kind, scale = (SQUARED_ERROR, 2.0) if kind == GINI and n_classes <= 2 else (kind, 1.0)
    codes = np.zeros(len(targets), np.uint32) if kind == SQUARED_ERROR else targets.astype(np.uint32)
    rows = np.empty(len(targets), _ROW)
    rows["weight"], rows["target"] = weights, targets
    return SplitCriterion(kind, scale, rows, codes, np.zeros(n_classes), np.zeros(n_classes))


@inlined
def init_node(criterion: SplitCriterion, samples: Array, node: Any, limits: TreeLimits) -> NodeStats:
    """Set the node's weight, mean target and class totals. A pure node becomes a leaf."""
    first, weight, offset, y_range = criterion.rows[samples[0]].target, 0.0, 0.0, 0.0
    for row in samples:
        sample = criterion.rows[row]
        weight += sample.weight
        offset += sample.weight * (sample.target - first)
        y_range = max(y_range, abs(sample.target - first))
    node.weight, node.value = weight, first + offset / weight
    node.can_split &= y_range > 0

    inv_weight, inv_range, squares = 1 / max(weight, _TINY), 1 / max(y_range, _TINY), 0.0
    if node.can_split and criterion.kind != SQUARED_ERROR:
        for row in samples:
            w = criterion.rows[row].weight * inv_weight
            squares += w * (2 * criterion.totals[criterion.codes[row]] + w)
            criterion.totals[criterion.codes[row]] += w
    gain_scale = weight * (criterion.scale * y_range * y_range if criterion.kind == SQUARED_ERROR else 1.0)
    min_fraction = limits.min_weight_leaf * inv_weight - GAIN_TOL
    n_rows, min_leaf = len(samples), limits.min_samples_leaf
    return NodeStats(n_rows, min_leaf, min_fraction, node.value, inv_weight, inv_range, squares, gain_scale)


@inlined
def clear_node(criterion: SplitCriterion, samples: Array) -> None:
    if criterion.kind != SQUARED_ERROR:
        for row in samples:
            criterion.totals[criterion.codes[row]] = 0.0


@inlined
def best_split(criterion: SplitCriterion, stats: NodeStats, keys: Array, bins: Any, to_beat: float) -> ColumnSplit:
    """The first best split of a column that gains more than `to_beat`, if any. `keys` are sorted."""
    n_keys = n_present = len(keys)
    while n_present and key_bin(keys[n_present - 1]) >= bins.missing:
        n_present -= 1
    n_negative = 0
    while n_negative < n_present and key_bin(keys[n_negative]) < bins.zero:
        n_negative += 1

    best = ColumnSplit(NO_SPLIT, uint64(0), uint64(0), False)
    for scan in range(4 if n_present < n_keys else 2):
        # Missing values stay behind (scans 0, 1) or move first (2, 3). They end `keys`, so scan 2 wraps around.
        ascending, n_missing = scan % 2 == 0, n_keys - n_present if scan >= 2 else 0
        if ascending and not n_negative:
            continue
        if ascending:
            first, n_moved, beyond = n_present if n_missing else 0, n_negative + n_missing, n_negative
        else:
            first, n_moved, beyond = n_present + n_missing - 1, n_present - n_negative + n_missing, n_negative - 1
        last_bin = key_bin(keys[beyond]) if 0 <= beyond < n_present else _NO_BIN
        last_bin = uint64(bins.zero) if n_keys < stats.n_rows else last_bin
        # The descending scan already tries the split of missing from present values.
        min_count = max(stats.min_samples_leaf, n_missing + 1 if ascending else 0)
        path = _ScanPath(first, 1 if ascending else -1, n_moved, min_count, last_bin)
        if criterion.kind == SQUARED_ERROR:  # A constant argument compiles to a specialised loop.
            gain, count, bin_id, next_bin = _scan(criterion, stats, keys, path, to_beat, SQUARED_ERROR)
        elif criterion.kind == GINI:
            gain, count, bin_id, next_bin = _scan(criterion, stats, keys, path, to_beat, GINI)
        else:
            gain, count, bin_id, next_bin = _scan(criterion, stats, keys, path, to_beat, ENTROPY)
        if count:
            n_left = count if ascending else stats.n_rows - count
            missing_left = ascending == (n_missing > 0) if n_present < n_keys else 2 * n_left > stats.n_rows
            best = ColumnSplit(gain, min(bin_id, next_bin), max(bin_id, next_bin), missing_left)
            to_beat = gain + GAIN_TOL
    return best


@inlined
def _scan(
    criterion: SplitCriterion, stats: NodeStats, keys: Array, path: _ScanPath, to_beat: float, kind: int
) -> tuple[float, int, uint64, uint64]:
    """Move the rows across one by one. Returns the best gain, the rows moved by then, and the two adjacent bins."""
    best = NO_SPLIT, 0, uint64(0), uint64(0)
    w, total_y, squares, products, entropy, p = 0.0, 0.0, 0.0, 0.0, 0.0, path.first
    n_moved = min(path.n_keys, stats.n_rows - stats.min_samples_leaf)
    block = _PREFETCH_ROWS if len(criterion.rows) > _CACHED_ROWS else _CACHED_ROWS
    for done in range(0, n_moved, block):
        for ahead in range(block, min(2 * block, n_moved - done)):
            prefetch(criterion.rows, key_row(keys[min(uint64(p + ahead * path.step), uint64(len(keys) - 1))]))
        for count in range(done + 1, min(done + block, n_moved) + 1):
            key = keys[uint64(p)]
            p = p + path.step if uint64(p + path.step) < uint64(len(keys)) else 0
            row = criterion.rows[key_row(key)]
            w_row = row.weight * stats.inv_weight
            w += w_row
            divisor = max(w * max(1 - w, _MIN_COMPLEMENT), _TINY)
            if kind == SQUARED_ERROR:
                total_y += w_row * (row.target - stats.mean) * stats.inv_range
                numerator = total_y * total_y
            else:
                code = criterion.codes[key_row(key)]
                before, total = criterion.moved[code], criterion.totals[code]
                criterion.moved[code] = after = before + w_row
                if kind == GINI:
                    squares, products = squares + w_row * (before + after), products + w_row * total
                    numerator = squares - w * (2 * products - w * stats.total_squares)
                else:
                    entropy += _xlogx_pair(after, total) - _xlogx_pair(before, total)
                    numerator, divisor = entropy - _xlogx_pair(w, 1.0), 1.0
            next_bin = key_bin(keys[uint64(p)]) if count < path.n_keys else path.last_bin
            is_better = (numerator > to_beat * divisor) & (next_bin != key_bin(key))  # Seldom true.
            if is_better and next_bin != _NO_BIN and count >= path.min_count and min(w, 1 - w) >= stats.min_fraction:
                best = max(numerator / divisor, 0.0), count, key_bin(key), next_bin
                to_beat = best[0] + GAIN_TOL

    if kind != SQUARED_ERROR:
        for key in keys:
            criterion.moved[criterion.codes[key_row(key)]] = 0.0
    return best


@inlined
def _xlogx_pair(part: float, whole: float) -> float:
    """x·log₂(x), summed over `part` and `whole - part`."""
    rest = whole - part
    return part * math.log2(max(part, _TINY)) + rest * math.log2(max(abs(rest), _TINY))
