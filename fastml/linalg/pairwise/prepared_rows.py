"""The right-hand side of pairwise comparisons, prepared once, and the parallel loop over blocks of queries."""

import os
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy import uint32

from fastml.core.checks import checked_squared_norms
from fastml.core.lazy import lazy
from fastml.core.rows import BLOCK_ENTRIES, Csr, Dense, Rows, column, csr_rows, row_blocks, span, with_data
from fastml.linalg.pairwise.blocked_product import BlasProduct, InvertedIndex, ProductTile
from fastml.linalg.pairwise.distance_metrics import DistanceMetric, L2Terms, Terms, term
from fastml.linalg.pairwise.stable_distances import NormedRows, fill_direct_distances, pair_context
from fastml.runtime.arrays import Array, aligned_empty, read_only
from fastml.runtime.blas import single_threaded_blas
from fastml.runtime.jit import kernel
from fastml.runtime.threads import check_cancelled, parallel_map, parallel_stream, split_by_cost

R = TypeVar("R")

MAX_ROWS = 2**31 - 1
_ORIGIN_SAMPLE = 255
_TARGET_BLOCKS, _MAX_BLOCK_ROWS = 32, 2**14


class PreparedRows:
    """Rows, which must not change, with their norms. The product's index is built on first use, and never saved."""

    def __init__(self, rows: Rows, metric: DistanceMetric, n_threads: int) -> None:
        if rows.n_rows > MAX_ROWS:
            raise ValueError(f"There are {rows.n_rows:,} rows to compare with, and the limit is {MAX_ROWS:,}.")
        self.rows, self.metric, self._n_threads = rows, metric, n_threads
        self.dtype = rows.data.dtype
        self._sq_norms = checked_squared_norms(rows, n_threads)
        self._used_columns = _used_columns(rows)
        self._origin = _origin(rows) if metric.preprocessing == "center" else None
        self.normed = self.with_norms(rows, self._sq_norms, n_threads)
        self._product: BlasProduct | InvertedIndex | None = None
        self._locks: dict[int, threading.Lock] = {}  # By process: a fork may copy a lock that is held.

    def __reduce__(self) -> tuple[Any, ...]:
        return PreparedRows, (self.rows, self.metric, self._n_threads)

    def matching_layout(self, left: Rows) -> "PreparedRows":
        """Sparse queries are never densified: they are compared with a sparse copy of dense rows."""
        return self._sparse_copy if isinstance(left, Csr) and isinstance(self.rows, Dense) else self

    def map(self, left: Rows, work: Callable[["QueryBlock"], R], n_threads: int) -> Generator[R, None, None]:
        """Yield `work` for each block of queries, in order. The results do not depend on the number of threads."""
        prepared = self.matching_layout(left)
        sq_norms = self._sq_norms if left is self.rows else checked_squared_norms(left, n_threads, self.dtype)

        def run(members: range) -> R:
            rows = left.between(members.start, members.stop)
            normed = prepared.with_norms(rows, sq_norms[members.start : members.stop], 1)
            return work(QueryBlock(prepared, members, normed))

        blocks = prepared._blocks(left, n_threads)
        with single_threaded_blas() if prepared._uses_blas else nullcontext():
            yield from parallel_stream(run, blocks, min(n_threads, len(blocks)))

    def with_norms(self, rows: Rows, sq_norms: Array, n_threads: int) -> NormedRows:
        rows = _compact_columns(rows.sparse(), self._used_columns) if isinstance(self.rows, Csr) else rows
        is_binary = self.metric.preprocessing == "binarize"
        rows = with_data(rows, (rows.data != 0).astype(self.dtype) if is_binary else rows.data)
        scales, norms = np.ones((2, rows.n_rows))
        if self.metric.preprocessing == "normalize":
            scales = np.divide(1, np.sqrt(sq_norms), out=np.zeros(len(sq_norms)), where=sq_norms > 0)
        else:
            fill = partial(_fill_norms, rows, self._origin, self.metric.terms, norms)
            parallel_map(lambda block: fill(block.start, block.stop), row_blocks(rows), n_threads)
        return NormedRows(rows, scales, norms.astype(self.dtype, copy=False), norms)

    def transformed(self, normed: NormedRows, n_threads: int) -> Rows:
        """Rows as they enter the product: normalised or centred, and in its dtype."""
        rows = normed.rows
        if self._origin is None and self.metric.preprocessing != "normalize" and rows.data.dtype == self.dtype:
            return rows
        data = aligned_empty(len(rows.data), self.dtype)
        fill = partial(_fill_transformed, rows, self._origin, normed.scales, data)
        parallel_map(lambda block: fill(block.start, block.stop), row_blocks(rows), n_threads)
        return with_data(rows, data)

    @property
    def product(self) -> BlasProduct | InvertedIndex:
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            if self._product is None:
                terms, n_threads = self.metric.terms, self._n_threads
                rows = self.transformed(self.normed, n_threads)
                self._product = BlasProduct(rows) if self._uses_blas else InvertedIndex(rows.sparse(), terms, n_threads)
            return self._product

    @property
    def _uses_blas(self) -> bool:
        return isinstance(self.rows, Dense) and isinstance(self.metric.terms, L2Terms)

    @lazy
    def _sparse_copy(self) -> "PreparedRows":
        return PreparedRows(self.rows.sparse(), self.metric, self._n_threads)

    def _blocks(self, left: Rows, n_threads: int) -> list[range]:
        """Each block fills a tile, unless that leaves too few blocks for the threads, or too many entries in one."""
        kind = BlasProduct if self._uses_blas else InvertedIndex
        tile_rows = min(kind.block_rows * kind.width // min(self.rows.n_rows, kind.width), _MAX_BLOCK_ROWS)
        # BLAS's rounding depends on the block's shape, so only the inverted index may adapt it to the threads.
        min_rows = tile_rows // 8 if self._uses_blas else min(kind.block_rows, max(-(-left.n_rows // n_threads), 32))
        n_rows = min(max(left.n_rows // _TARGET_BLOCKS + 1, min_rows), tile_rows)
        row_work = len(left.data) // left.n_rows + 1
        max_entries = BLOCK_ENTRIES * (8 if self._uses_blas else 1)
        work = left.work() + np.arange(left.n_rows + 1, dtype=np.uint64) * np.uint64(4 * row_work)
        return split_by_cost(work, 5 * min(n_rows * row_work, max_entries))


class QueryBlock:
    """Consecutive query rows, for one thread."""

    def __init__(self, prepared: PreparedRows, members: range, left: NormedRows) -> None:
        self.prepared, self.members = prepared, members
        self.context = pair_context(left, prepared.normed, prepared.metric)

    def all_direct(self, members: Array) -> "QueryBlock":
        """A block of some of these rows, whose bound makes every distance be computed directly."""
        block = QueryBlock(self.prepared, range(len(members)), self.context.left.take(members))
        block.context = block.context._replace(bound=self.context.bound._replace(relative=self.prepared.dtype.type(4)))
        return block

    def tiles(self, stop: int | None = None) -> Iterator[ProductTile]:
        """The products with all rows on the right, or with those before `stop`."""
        prepared = self.prepared
        return prepared.product.tiles(prepared.transformed(self.context.left, 1), stop or prepared.rows.n_rows)

    def direct_distances(self, lefts: Array, rights: Array) -> Array:
        """Reduced distances in float64, for some pairs. `lefts` count from the block's first row."""
        right = self.context.right.rows
        reduced, step = np.empty(len(lefts)), 64 * BLOCK_ENTRIES * right.n_rows // (len(right.data) + right.n_rows) + 1
        lefts, rights = np.ascontiguousarray(lefts, np.intp), np.ascontiguousarray(rights, np.intp)
        for first in range(0, len(reduced), step):
            check_cancelled()
            fill_direct_distances(self.context, *(array[first : first + step] for array in (lefts, rights, reduced)))
        return reduced


def _used_columns(rows: Rows) -> Array | None:
    """The non-empty columns and a sentinel, if the matrix is too wide for arrays indexed by column."""
    is_wide = isinstance(rows, Csr) and rows.n_columns > 2**16 + 8 * len(rows.data)
    return np.append(np.unique(rows.sparse().indices), uint32(rows.n_columns)) if is_wide else None


def _compact_columns(rows: Csr, used: Array | None) -> Csr:
    """Renumber the columns. Unused ones all map to the sentinel, which no row on the right holds."""
    if used is None:
        return rows
    columns = np.searchsorted(used, rows.indices)
    columns[used[columns] != rows.indices] = len(used) - 1
    return csr_rows(rows.indptr, columns.astype(uint32), rows.data, len(used))


def _origin(rows: Rows) -> Array | None:
    """The column medians of a sample, if dense rows lie far from zero. Lower medians keep integer data exact."""
    if not isinstance(rows, Dense):
        return None
    sample = rows.table()[:: rows.n_rows // _ORIGIN_SAMPLE + 1].astype(np.float64)
    origin = np.quantile(sample, 0.5, axis=0, method="lower")
    return read_only(origin) if 8 * np.median(((sample - origin) ** 2).sum(axis=1)) < origin @ origin else None


@kernel
def _fill_transformed(rows: Rows, origin: Array | None, scales: Array, out: Array, first: int, last: int) -> None:
    for i in range(first, last):
        start, stop = span(rows, i)
        for p in range(start, stop):
            out[p] = scales[i] * rows.data[p] if origin is None else rows.data[p] - origin[column(rows, p, start)]


@kernel
def _fill_norms(rows: Rows, origin: Array | None, terms: Terms, out: Array, first: int, last: int) -> None:
    for i in range(first, last):
        start, stop = span(rows, i)
        total = 0.0
        for p in range(start, stop):
            total += term(terms, rows.data[p] - (0.0 if origin is None else origin[column(rows, p, start)]))
        out[i] = total
