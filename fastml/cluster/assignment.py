"""Rows against centres: the E step.

The gap ‖x - c‖² is ‖x‖² + ‖c‖² - 2·x·c, from one product in the centres' precision. That cancels far from zero, so
wherever rounding could matter, the gap is summed again directly and in float64.
"""

import math
from collections.abc import Callable
from contextlib import nullcontext
from typing import NamedTuple, TypeVar

import numpy as np
from numpy import float64, int32, uint64

from fastml.cluster.centers import Centres
from fastml.core.blas import single_threaded_blas
from fastml.core.checks import checked_norms
from fastml.core.jit import inlined, kernel
from fastml.core.lanes import prefetch
from fastml.core.memory import Array, aligned_empty
from fastml.core.rows import BLOCK_ENTRIES, Csr, Dense, Rows, column, row_blocks, span, with_data
from fastml.core.threads import cut, parallel_map
from fastml.core.tiles import AsStored, Tile, score_row, upcoming
from fastml.pairwise.stable_distances import Doubt, doubt_for, is_in_doubt

R = TypeVar("R")

_DRIFT = 2.0**-42  # The relative error of a centre's size, which is kept up to date by differences.
_WORTH_GATHERING = 0.75
_CACHE_LINE, _CACHED_VALUES = 64, 2**18


class Points(NamedTuple):
    """Rows as they are clustered, and their squared lengths."""

    rows: Rows
    norms: Array


def points_of(rows: Rows, dtype: np.dtype, n_threads: int, *, spherical: bool) -> Points:
    """For products in `dtype`. Spherical points have length 1, or 0."""
    norms = checked_norms(rows, n_threads, dtype)
    if not spherical:
        return Points(rows, norms)
    data = aligned_empty(len(rows.data), rows.data.dtype)
    parallel_map(lambda block: _normalise(rows, block.start, block.stop, norms, data), row_blocks(rows), n_threads)
    return Points(with_data(rows, data), norms)


class _Targets(NamedTuple):
    table: Array
    scales: Array
    sizes: Array
    error: float  # The product gives a gap to within this share of the two squared lengths.
    doubt: Doubt


class Scan:
    """Points against centres, which must stay where they are meanwhile."""

    def __init__(self, points: Points, centres: Centres) -> None:
        self._points, self._tile, self._n_centres = points, centres.tile(), len(centres)
        rows, doubt = points.rows, doubt_for(centres.table.dtype)
        longest = int(np.diff(rows.indptr).max()) if isinstance(rows, Csr) else rows.n_columns
        error = float(doubt.epsilon) * (8 + math.sqrt(longest)) + _DRIFT
        self._targets = _Targets(self._tile.values, centres.scales(), centres.sizes(), error, doubt)

    def map(self, work: Callable[[Array], R], n_threads: int) -> list[R]:
        """`work` for the numbers of each block of rows. The blocks do not depend on the threads."""
        rows, width = self._points.rows, self._tile.values.shape[1]
        n_passes = 1 if isinstance(rows, Dense) else width // len(self._tile.lanes)
        blocks = cut(rows.work() * uint64(n_passes) + np.arange(rows.n_rows + 1, dtype=uint64) * width, BLOCK_ENTRIES)
        with single_threaded_blas() if isinstance(rows, Dense) else nullcontext():
            return parallel_map(lambda block: work(np.arange(block.start, block.stop)), blocks, n_threads)

    def gaps(self, members: Array) -> Array:
        """The squared distances from some rows to every centre."""
        out = np.empty((len(members), self._n_centres))
        _fill_gaps(self._points, members, self._products(members), self._targets, out)
        return out

    def label(self, members: Array, labels: Array, gaps: Array | None = None, margins: Array | None = None) -> None:
        """Write each member's nearest centre and, if there is room for them, its gap and its margins."""
        room = np.empty((2, self._n_centres))
        gaps = np.empty(0) if gaps is None else gaps  # None would be one more compilation.
        margins = np.empty((0, 0), self._tile.values.dtype) if margins is None else margins
        _label(self._points, members, self._products(members), self._targets, room, labels, gaps, margins)

    def labels(self, n_threads: int) -> Array:
        """Each row's nearest centre, the first of equals."""
        labels = np.empty(len(self._points.norms), int32)
        self.map(lambda members: self.label(members, labels), n_threads)
        return labels

    def nearest(self, n_threads: int) -> tuple[Array, Array]:
        """The labels, and the gaps to those centres."""
        labels, gaps = np.empty(len(self._points.norms), int32), np.empty(len(self._points.norms))
        self.map(lambda members: self.label(members, labels, gaps), n_threads)
        return labels, gaps

    def _products(self, members: Array) -> Array:
        rows, table = self._points.rows, self._tile.values
        if isinstance(rows, Csr):
            products = np.empty((len(members), table.shape[1]), table.dtype)
            _multiply(rows, members, self._tile, products)
            return products
        run = rows.table()[members[0] : members[-1] + 1]
        if len(members) < _WORTH_GATHERING * len(run):
            return rows.table()[members].astype(table.dtype, copy=False) @ table
        products = run.astype(table.dtype, copy=False) @ table
        return products if len(members) == len(run) else products[members - members[0]]


@kernel
def _normalise(rows: Rows, first: int, last: int, norms: Array, out: Array) -> None:
    """`norms` become those of the result, as it was rounded."""
    for i in range(first, last):
        (start, stop), scale, total = span(rows, i), 1 / np.sqrt(norms[i]) if norms[i] else 0.0, 0.0
        for p in range(start, stop):
            out[p] = scale * rows.data[p]
            total += float64(out[p]) * float64(out[p])
        norms[i] = total


@kernel
def _multiply(rows: Csr, members: Array, tile: Tile, out: Array) -> None:
    """Rare columns miss the cache, so they are fetched a row ahead. With many centres, that gains nothing."""
    width = uint64(tile.values.shape[1])
    is_waiting = width == len(tile.lanes) and tile.values.size > _CACHED_VALUES
    for t in range(len(members)):
        if is_waiting:
            start, stop = span(rows, upcoming(members, t, 1))
            for p in range(start, stop):
                first = uint64(rows.indices[p]) * width
                for lane in range(uint64(0), uint64(len(tile.lanes)), uint64(_CACHE_LINE // out.itemsize)):
                    prefetch(tile.values, first + uint64(lane))
                prefetch(tile.values, first + width - uint64(1))
        score_row(rows, members, t, tile, AsStored(), out[t])


@inlined
def _direct_gap(points: Points, i: int, targets: _Targets, c: uint64) -> float:
    rows, scale, size = points.rows, targets.scales[c], targets.sizes[c]
    if points.norms[i] == 0:  # So that spherical centres tie exactly.
        return size
    start, stop = span(rows, i)
    gap = covered = 0.0
    for p in range(start, stop):
        value = scale * targets.table[column(rows, p, start), c]
        gap, covered = gap + (rows.data[p] - value) ** 2, covered + value * value
    has_rest = stop - start < uint64(rows.n_columns) and size - covered > _DRIFT * size  # In the row's absent columns.
    return gap + (size - covered) if has_rest else gap


@kernel
def _fill_gaps(points: Points, members: Array, products: Array, targets: _Targets, out: Array) -> None:
    for t, i in enumerate(members):
        for c in range(uint64(len(targets.sizes))):
            sizes = points.norms[i] + targets.sizes[c]
            gap = sizes - 2 * targets.scales[c] * products[t, c]
            out[t, c] = _direct_gap(points, i, targets, uint64(c)) if is_in_doubt(targets.doubt, gap, sizes) else gap


@kernel
def _label(
    points: Points,
    members: Array,
    products: Array,
    targets: _Targets,
    room: Array,
    labels: Array,
    gaps: Array,
    margins: Array,
) -> None:
    """Centre c is in group c mod G. A margin is at most how much farther a group's other centres are than the best."""
    lows, highs, n_centres = room[0], room[1], uint64(len(targets.sizes))
    for t, i in enumerate(members):
        norm, row = points.norms[i], products[t]
        for c in range(n_centres):
            gap = norm + targets.sizes[c] - 2 * targets.scales[c] * row[c]
            error = targets.error * (norm + targets.sizes[c]) + targets.doubt.floor
            lows[c], highs[c] = gap - error, gap + error
        best, n_rivals = _lowest(highs), 0
        high = highs[best]
        for c in range(n_centres):
            n_rivals += lows[c] <= high
        if n_rivals > 1:
            for c in range(n_centres):
                if lows[c] <= high:
                    lows[c] = highs[c] = _direct_gap(points, i, targets, uint64(c))
            best = _lowest(highs)
        labels[i] = best
        if len(gaps):
            gap = (lows[best] + highs[best]) / 2
            is_doubtful = is_in_doubt(targets.doubt, gap, norm + targets.sizes[best])
            gaps[i] = _direct_gap(points, i, targets, best) if is_doubtful else gap
        if len(margins):
            lows[best] = np.inf
            _fill_margins(lows, np.sqrt(max(highs[best], 0.0)), margins[i])


@inlined
def _lowest(values: Array) -> uint64:
    best, lowest = uint64(0), values[0]
    for c in range(uint64(len(values))):
        if values[c] < lowest:
            best, lowest = uint64(c), values[c]
    return best


@inlined
def _fill_margins(lows: Array, distance: float, out: Array) -> None:
    n_groups, n_centres = uint64(len(out)), uint64(len(lows))
    for first in range(n_groups, n_centres, n_groups):
        others = lows[first : uint64(first) + n_groups]
        for g in range(uint64(len(others))):
            lows[g] = min(lows[g], others[g])
    for g in range(n_groups):
        out[g] = np.sqrt(max(lows[g], 0.0)) - distance
