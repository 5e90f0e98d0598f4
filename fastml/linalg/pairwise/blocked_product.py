"""The blocked product X·Yᵀ, tile by tile: by BLAS if both sides are dense, and else through an inverted index.

In an inverted index, a column costs one scattered addition for each pair of rows that share it. In text, a few hundred
common columns make up nine tenths of that. Those are stored densely, in panels that fill the SIMD registers, and only
the rare columns get posting lists.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy import uint32, uint64

from fastml.core.rows import BLOCK_ENTRIES, CHUNK, Csr, Rows, row_blocks, span
from fastml.linalg.pairwise.distance_metrics import Terms, add_product
from fastml.runtime.arrays import Array, aligned_empty, aligned_zeros, offsets_of
from fastml.runtime.jit import inlined, kernel
from fastml.runtime.simd import load, prefetch, store, zeros
from fastml.runtime.threads import check_cancelled, even_slices, parallel_map

_PANEL_BYTES, _CACHE_LINE = 256, 64
_DENSE_COLUMN_SHARE = 0.08  # A column in a larger share of the rows is cheaper in the panels. A heuristic.
_RARE, _IN_PANELS = uint32(2**32 - 1), uint64(2**63)
_SCALAR, _UNROLL, _LOOKAHEAD, _MAX_PREFETCH_LINES = (0,), uint64(8), uint64(8), uint64(32)
_MAX_PARTS = 16


class ProductTile(NamedTuple):
    """`values[i, j - first]` is the product of block row i and indexed row j. The buffer is padded and reused."""

    values: Array
    first: int
    last: int


class BlasProduct:
    block_rows, width = 1024, 2048

    def __init__(self, rows: Rows) -> None:
        self._matrix = rows.data.reshape(rows.n_rows, rows.n_columns)
        self.width = max(min(self.width, 2**24 // rows.n_columns), 64)  # Keep BLAS calls short, for Ctrl-C.

    def tiles(self, block: Rows, stop: int) -> Iterator[ProductTile]:
        left = block.data.reshape(block.n_rows, block.n_columns)
        buffer = aligned_empty(block.n_rows * min(self.width, stop), left.dtype)
        for first in range(0, stop, self.width):
            check_cancelled()
            right = self._matrix[first : min(first + self.width, stop)]
            tile = buffer[: len(left) * len(right)].reshape(len(left), -1)
            yield ProductTile(np.matmul(left, right.T, out=tile), first, first + len(right))


class Postings(NamedTuple):
    """The posting list of each column: the rows that hold it, ascending, and their values."""

    starts: Array
    rows: Array
    values: Array


class _Panels(NamedTuple):
    values: Array  # Flattened from the shape (panels, common columns, rows of a panel).
    offsets: Array  # Each column's offset within a panel, or _RARE.
    size: int
    simd_shape: tuple[int, ...]


class _SplitBlock(NamedTuple):
    """A block's entries, split into common and rare. A rare one keeps its posting cursor from tile to tile."""

    common_starts: Array
    common_offsets: Array
    common_values: Array
    rare_starts: Array
    rare_cursors: Array
    rare_ends: Array
    rare_values: Array


class InvertedIndex:
    block_rows, width = 128, 32768

    def __init__(self, rows: Csr, terms: Terms, n_threads: int, dense_share: float = _DENSE_COLUMN_SHARE) -> None:
        self._terms, dtype = terms, rows.data.dtype
        parts = _parts(rows, n_threads)
        counts = parallel_map(lambda part: column_counts(rows, part), parts, n_threads)
        frequencies = sum(counts[1:], counts[0].copy())

        panel_width = _PANEL_BYTES // dtype.itemsize
        n_padded = rows.n_rows + -rows.n_rows % panel_width
        common = np.flatnonzero(frequencies > int(dense_share * n_padded))
        common = common[np.argsort(~frequencies[common], kind="stable")][: _RARE // panel_width]
        offsets = np.full(rows.n_columns, _RARE)
        offsets[common], frequencies[common] = panel_width * np.arange(len(common)), 0
        panel_values = aligned_zeros((n_padded * len(common),), dtype)
        self._panels = _Panels(panel_values, offsets, panel_width * len(common), (0,) * panel_width)

        starts = offsets_of(frequencies)
        self.postings = Postings(starts, aligned_empty(int(starts[-1]), uint32), aligned_empty(int(starts[-1]), dtype))

        def insert(k: int) -> None:
            cursors = sum(counts[:k], starts[:-1].copy())  # After the entries of the earlier parts.
            cursors[common] = _IN_PANELS | offsets[common]
            for block in parts[k]:
                check_cancelled()
                _insert(rows, block.start, block.stop, cursors, self._panels, self.postings)

        parallel_map(insert, range(len(parts)), n_threads)

    def tiles(self, block: Rows, stop: int) -> Iterator[ProductTile]:
        rows, panel_width = block.sparse(), len(self._panels.simd_shape)
        n, dtype = len(rows.data), rows.data.dtype
        common = np.zeros(rows.n_rows + 1, uint64), np.empty(n, uint32), np.empty(n, dtype)
        cursors, ends = np.zeros(n + int(_LOOKAHEAD), uint64), np.empty(n, uint64)
        split = _SplitBlock(*common, np.zeros(rows.n_rows + 1, uint64), cursors, ends, np.empty(n, dtype))
        _split(rows, self._panels.offsets, self.postings, split)
        # An odd number of panels keeps the tile's rows out of each other's cache sets.
        stride = panel_width * (-(-min(self.width, stop) // panel_width) | 1)
        tile = aligned_empty(rows.n_rows * stride, dtype).reshape(rows.n_rows, stride)
        for first in range(0, stop, self.width):
            check_cancelled()
            products = ProductTile(tile, first, min(first + self.width, stop))
            _write_common_products(split, self._panels, self._terms, products)
            _add_rare_products(split, self.postings, self._terms, products)
            yield products


def _parts(rows: Csr, n_threads: int) -> list[list[range]]:
    """Each part needs its own array of column counts, so few entries a column make few parts."""
    blocks = row_blocks(rows, BLOCK_ENTRIES // 2)
    n_parts = min(n_threads, len(blocks), _MAX_PARTS, len(rows.data) // (2 * rows.n_columns) + 1)
    return [blocks[part] for part in even_slices(len(blocks), n_parts)]


def column_counts(rows: Csr, blocks: list[range]) -> Array:
    counts = np.zeros(rows.n_columns, uint32)
    for block in blocks:
        check_cancelled()
        _count(rows.indices[rows.indptr[block.start] : rows.indptr[block.stop]], counts)
    return counts


@kernel
def _count(indices: Array, counts: Array) -> None:
    for p in range(uint64(len(indices))):
        counts[indices[p]] += 1


@kernel
def _insert(rows: Csr, first: int, last: int, cursors: Array, panels: _Panels, postings: Postings) -> None:
    """A cursor is a column's next posting or, flagged, its offset in a panel. So an entry costs one cache miss."""
    panel_width, final = uint64(len(panels.simd_shape)), uint64(len(rows.indices)) - uint64(1)
    for i in range(uint64(first), uint64(last)):
        row_offset = uint64(i) // panel_width * uint64(panels.size) + uint64(i) % panel_width
        start, stop = span(rows, i)
        for p in range(start, stop):
            prefetch(cursors, rows.indices[min(p + uint64(4) * _LOOKAHEAD, final)])
            upcoming = cursors[rows.indices[min(p + uint64(2) * _LOOKAHEAD, final)]] & ~_IN_PANELS
            prefetch(postings.rows, upcoming)
            prefetch(postings.values, upcoming)
            position = cursors[rows.indices[p]]
            if position >= _IN_PANELS:
                panels.values[row_offset + position - _IN_PANELS] = rows.data[p]
            else:
                postings.rows[position], postings.values[position] = i, rows.data[p]
                cursors[rows.indices[p]] = position + uint64(1)


@kernel
def _split(rows: Csr, offsets: Array, postings: Postings, out: _SplitBlock) -> None:
    n_common, n_rare, final = uint64(0), uint64(0), uint64(len(rows.indices)) - uint64(1)
    for i in range(rows.n_rows):
        start, stop = span(rows, i)
        for p in range(start, stop):
            upcoming = rows.indices[min(p + uint64(2) * _LOOKAHEAD, final)]
            prefetch(postings.starts, upcoming)
            prefetch(offsets, upcoming)
            j = uint64(rows.indices[p])
            cursor, end = postings.starts[j], postings.starts[j + uint64(1)]
            out.common_offsets[n_common], out.common_values[n_common] = offsets[j], rows.data[p]
            out.rare_cursors[n_rare], out.rare_ends[n_rare], out.rare_values[n_rare] = cursor, end, rows.data[p]
            n_common, n_rare = n_common + uint64(offsets[j] != _RARE), n_rare + uint64(cursor < end)
        out.common_starts[i + 1], out.rare_starts[i + 1] = n_common, n_rare


@kernel
def _write_common_products(block: _SplitBlock, panels: _Panels, terms: Terms, out: ProductTile) -> None:
    """A panel stays in the cache for all rows of the block, while the next one is prefetched in pieces."""
    n_rows, stride = uint64(out.values.shape[0]), uint64(out.values.shape[1])
    panel_width, size = uint64(len(panels.simd_shape)), uint64(panels.size)
    line = panel_width // uint64(_PANEL_BYTES // _CACHE_LINE)
    n_ahead = min(size // line // n_rows + uint64(1), _MAX_PREFETCH_LINES) * line
    for row in range(uint64(out.first), uint64(out.last), panel_width):
        panel = uint64(row) // panel_width * size
        for i in range(n_rows):
            for ahead in range(i * n_ahead, (i + uint64(1)) * n_ahead, line):
                prefetch(panels.values, panel + size + uint64(ahead))
            total = zeros(panels.values, panels.simd_shape)
            for p in range(block.common_starts[i], block.common_starts[i + uint64(1)]):
                vector = load(panels.values, panel + uint64(block.common_offsets[p]), panels.simd_shape)
                total = add_product(terms, total, block.common_values[p], vector)
            store(out.values, i * stride + uint64(row) - uint64(out.first), total)


@inlined
def _prefetch_postings(postings: Postings, p: uint64) -> None:
    prefetch(postings.rows, p)
    prefetch(postings.values, p)


@inlined
def _add_posting(tile: Array, origin: uint64, terms: Terms, x: float, postings: Postings, p: uint64) -> None:
    position = origin + uint64(postings.rows[p])
    store(tile, position, add_product(terms, load(tile, position, _SCALAR), x, load(postings.values, p, _SCALAR)))


@kernel
def _add_rare_products(block: _SplitBlock, postings: Postings, terms: Terms, out: ProductTile) -> None:
    """Bound by memory latency, so it prefetches the next lists, the rest of a long list and the next tile row."""
    tile, last, stride = out.values, uint32(out.last), uint64(out.values.shape[1])
    n_entries = block.rare_starts[len(tile)]
    for i in range(uint64(len(tile))):
        origin = i * stride - uint64(out.first)  # It may wrap around, and a posting's row wraps it back.
        ahead, limit = (i + uint64(1)) * stride, (i + uint64(2)) * stride
        for entry in range(block.rare_starts[i], block.rare_starts[i + uint64(1)]):
            _prefetch_postings(postings, block.rare_cursors[entry + _LOOKAHEAD])
            soon = min(entry + uint64(3), n_entries - uint64(1))
            for line in CHUNK, CHUNK + CHUNK:  # Stop at the list's end: most are short, and prefetches are not free.
                _prefetch_postings(postings, min(block.rare_cursors[soon] + line, block.rare_ends[soon] - uint64(1)))
            p, end, x = block.rare_cursors[entry], block.rare_ends[entry], block.rare_values[entry]
            while p + _UNROLL <= end and postings.rows[p + _UNROLL - uint64(1)] < last:
                _prefetch_postings(postings, p + _LOOKAHEAD * CHUNK)
                prefetch(tile, ahead)
                for step in range(_UNROLL):
                    _add_posting(tile, origin, terms, x, postings, p + step)
                p, ahead = p + _UNROLL, min(ahead + CHUNK, limit)
            while p < end and postings.rows[p] < last:
                _add_posting(tile, origin, terms, x, postings, p)
                p += uint64(1)
            block.rare_cursors[entry] = p
