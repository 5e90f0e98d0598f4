"""The overlaps of a block of rows with many others, tile by tile: by BLAS if both are dense, and else by an index.

An inverted index pays for a column with the product of its frequencies on the two sides, at one scattered addition
each. In text, a few hundred columns make up nine tenths of that. Those are stored densely, in panels as wide as the
CPU's vector registers together, and only the rare ones get lists of postings.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy import uint32, uint64

from fastml.core.jit import inlined, kernel
from fastml.core.lanes import load, prefetch, store, zeros
from fastml.core.memory import Array, aligned_empty, aligned_zeros, offsets_of
from fastml.core.rows import BLOCK_ENTRIES, Csr, Rows, row_blocks, span
from fastml.core.threads import checkpoint, parallel_map
from fastml.pairwise.metrics import Terms, add_overlap

_PANEL_BYTES, _CACHE_LINE = 256, 64
_COMMON_SHARE = 0.08  # A column of more rows than this is cheaper in the panels.
_RARE = uint32(2**32 - 1)
_ONE, _LOOKAHEAD, _MOST_LINES_AHEAD = (0,), uint64(8), uint64(32)
_MOST_PARTS = 16


class Overlaps(NamedTuple):
    """`values[i, j - first]` is for row i of a block and row j of the others. It may be padded, and is reused."""

    values: Array
    first: int
    last: int


class BlasProduct:
    block_rows, width = 1024, 2048

    def __init__(self, rows: Rows) -> None:
        self._table = rows.data.reshape(rows.n_rows, rows.n_columns)
        self.width = max(min(self.width, 2**24 // rows.n_columns), 64)  # No call may be too long for Ctrl-C.

    def tiles(self, block: Rows, start: int = 0) -> Iterator[Overlaps]:
        n_rows, left = len(self._table), block.data.reshape(block.n_rows, block.n_columns)
        buffer = aligned_empty(block.n_rows * min(self.width, n_rows), left.dtype)
        for first in range(start, n_rows, self.width):
            checkpoint()
            right = self._table[first : first + self.width]
            tile = buffer[: len(left) * len(right)].reshape(len(left), -1)
            yield Overlaps(np.matmul(left, right.T, out=tile), first, first + len(right))


class Postings(NamedTuple):
    """For each column, the rows that hold it, in rising order."""

    starts: Array
    rows: Array
    values: Array


class _Panels(NamedTuple):
    values: Array  # Flat: panels, by common columns, by `len(lanes)` rows.
    places: Array  # Each column's offset within a panel, or _RARE.
    size: int
    lanes: tuple[int, ...]


class _Split(NamedTuple):
    """A block's entries. A rare one keeps its place in the postings from tile to tile."""

    common_starts: Array
    common_places: Array
    common_values: Array
    rare_starts: Array
    rare_cursors: Array
    rare_ends: Array
    rare_values: Array


class InvertedIndex:
    block_rows, width = 256, 16384

    def __init__(self, rows: Csr, terms: Terms, n_threads: int, common_share: float = _COMMON_SHARE) -> None:
        self._n_rows, self._terms, dtype = rows.n_rows, terms, rows.data.dtype
        parts = _parts(rows, n_threads)
        counts = np.stack(parallel_map(lambda part: column_counts(rows, part), parts, n_threads))
        frequencies = counts.sum(axis=0, dtype=np.int64)

        n_lanes = _PANEL_BYTES // dtype.itemsize
        n_padded = rows.n_rows + -rows.n_rows % n_lanes
        common = np.flatnonzero(frequencies > common_share * n_padded)
        common = common[np.argsort(-frequencies[common], kind="stable")][: _RARE // n_lanes]
        places = np.full(rows.n_columns, _RARE)
        places[common], frequencies[common] = n_lanes * np.arange(len(common)), 0
        panel_values = aligned_zeros((n_padded * len(common),), dtype)
        self._panels = _Panels(panel_values, places, n_lanes * len(common), (0,) * n_lanes)

        starts = offsets_of(frequencies)
        self.postings = Postings(starts, aligned_empty(int(starts[-1]), uint32), aligned_empty(int(starts[-1]), dtype))
        filled = np.cumsum(counts, axis=0, dtype=uint32) - counts  # By the parts before each.

        def enter(k: int) -> None:
            for block in parts[k]:
                checkpoint()
                _enter(rows, block.start, block.stop, filled[k], self._panels, self.postings)

        parallel_map(enter, range(len(parts)), n_threads)

    def tiles(self, block: Rows, start: int = 0) -> Iterator[Overlaps]:
        """From the panel that holds row `start`."""
        rows, n_lanes = block.sparse(), len(self._panels.lanes)
        start -= start % n_lanes
        n, dtype = len(rows.data), rows.data.dtype
        split = _Split(
            *(np.zeros(rows.n_rows + 1, uint64), np.empty(n, uint32), np.empty(n, dtype)),
            *(np.zeros(rows.n_rows + 1, uint64), np.zeros(n + int(_LOOKAHEAD), uint64), np.empty(n, uint64)),
            np.empty(n, dtype),
        )
        _split(rows, self._panels.places, self.postings, start, split)
        # An odd number of panels keeps the tile's rows out of each other's cache sets.
        stride = n_lanes * (-(-min(self.width, self._n_rows - start) // n_lanes) | 1)
        tile = aligned_empty(rows.n_rows * stride, dtype).reshape(rows.n_rows, stride)
        for first in range(start, self._n_rows, self.width):
            checkpoint()
            overlaps = Overlaps(tile, first, min(first + self.width, self._n_rows))
            _write_common(split, self._panels, self._terms, overlaps)
            _add_rare(split, self.postings, self._terms, overlaps)
            yield overlaps


def _parts(rows: Csr, n_threads: int) -> list[list[range]]:
    """Each part counts the columns for itself, so there are only as many as the entries repay."""
    blocks = row_blocks(rows, BLOCK_ENTRIES // 2)
    n_parts = min(n_threads, len(blocks), _MOST_PARTS, len(rows.data) // (4 * rows.n_columns) + 1)
    return [blocks[first:last] for first, last in pairwise(k * len(blocks) // n_parts for k in range(n_parts + 1))]


def column_counts(rows: Csr, blocks: list[range]) -> Array:
    counts = np.zeros(rows.n_columns, uint32)
    for block in blocks:
        checkpoint()
        _count(rows.indices[rows.indptr[block.start] : rows.indptr[block.stop]], counts)
    return counts


@kernel
def _count(indices: Array, counts: Array) -> None:
    for p in range(uint64(len(indices))):
        counts[indices[p]] += 1


@kernel
def _enter(rows: Csr, first: int, last: int, filled: Array, panels: _Panels, postings: Postings) -> None:
    n_lanes = uint64(len(panels.lanes))
    for i in range(uint64(first), uint64(last)):
        lane = uint64(i) // n_lanes * uint64(panels.size) + uint64(i) % n_lanes
        start, stop = span(rows, i)
        for p in range(start, stop):
            j = rows.indices[p]
            if panels.places[j] != _RARE:
                panels.values[lane + uint64(panels.places[j])] = rows.data[p]
            else:
                place = postings.starts[j] + uint64(filled[j])
                postings.rows[place], postings.values[place] = i, rows.data[p]
                filled[j] += 1


@inlined
def _first_from(rows: Array, low: uint64, high: uint64, wanted: int) -> uint64:
    while low < high:
        middle = (low + high) >> uint64(1)
        low, high = (middle + uint64(1), high) if rows[middle] < wanted else (low, middle)
    return low


@kernel
def _split(rows: Csr, places: Array, postings: Postings, first_row: int, out: _Split) -> None:
    n_common = n_rare = uint64(0)
    for i in range(rows.n_rows):
        start, stop = span(rows, i)
        for p in range(start, stop):
            j = uint64(rows.indices[p])
            cursor, end = postings.starts[j], postings.starts[j + uint64(1)]
            if first_row:
                cursor = _first_from(postings.rows, cursor, end, first_row)
            out.common_places[n_common], out.common_values[n_common] = places[j], rows.data[p]
            out.rare_cursors[n_rare], out.rare_ends[n_rare], out.rare_values[n_rare] = cursor, end, rows.data[p]
            n_common, n_rare = n_common + uint64(places[j] != _RARE), n_rare + uint64(cursor < end)
        out.common_starts[i + 1], out.rare_starts[i + 1] = n_common, n_rare


@kernel
def _write_common(block: _Split, panels: _Panels, terms: Terms, out: Overlaps) -> None:
    """A panel stays in the cache while every row of the block meets it, and the next is fetched bit by bit."""
    n_rows, stride = uint64(out.values.shape[0]), uint64(out.values.shape[1])
    n_lanes, size = uint64(len(panels.lanes)), uint64(panels.size)
    line = n_lanes // uint64(_PANEL_BYTES // _CACHE_LINE)
    n_ahead = min(size // line // n_rows + uint64(1), _MOST_LINES_AHEAD) * line
    for row in range(uint64(out.first), uint64(out.last), n_lanes):
        panel = uint64(row) // n_lanes * size
        for i in range(n_rows):
            for ahead in range(i * n_ahead, (i + uint64(1)) * n_ahead, line):
                prefetch(panels.values, panel + size + uint64(ahead))
            total = zeros(panels.values, panels.lanes)
            for p in range(block.common_starts[i], block.common_starts[i + uint64(1)]):
                lanes = load(panels.values, panel + uint64(block.common_places[p]), panels.lanes)
                total = add_overlap(terms, total, block.common_values[p], lanes)
            store(out.values, i * stride + uint64(row) - uint64(out.first), total)


@kernel
def _add_rare(block: _Split, postings: Postings, terms: Terms, out: Overlaps) -> None:
    tile, last = out.values, uint32(out.last)
    for i in range(uint64(len(tile))):
        origin = i * uint64(tile.shape[1]) - uint64(out.first)  # It may wrap around, and the sum below wraps back.
        for entry in range(block.rare_starts[i], block.rare_starts[i + uint64(1)]):
            prefetch(postings.rows, block.rare_cursors[entry + _LOOKAHEAD])
            prefetch(postings.values, block.rare_cursors[entry + _LOOKAHEAD])
            p, end, x = block.rare_cursors[entry], block.rare_ends[entry], block.rare_values[entry]
            while p < end and postings.rows[p] < last:
                place = origin + uint64(postings.rows[p])
                store(tile, place, add_overlap(terms, load(tile, place, _ONE), x, load(postings.values, p, _ONE)))
                p += uint64(1)
            block.rare_cursors[entry] = p
