"""Rows made ready for others to be compared with them, block by block and on every core."""

import os
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy import uint32

from fastml.core.blas import single_threaded_blas
from fastml.core.checks import checked_norms
from fastml.core.jit import kernel
from fastml.core.lazy import lazy
from fastml.core.memory import Array, aligned_empty, read_only
from fastml.core.rows import BLOCK_ENTRIES, Csr, Dense, Rows, column, csr_rows, row_blocks, span, with_data
from fastml.core.threads import checkpoint, cut, parallel_map, parallel_stream
from fastml.pairwise.metrics import Metric, Squares, Terms, term
from fastml.pairwise.products import BlasProduct, InvertedIndex, Overlaps
from fastml.pairwise.stable_distances import Measured, Pairing, doubt_for, fill_direct_ranks, summer_for

R = TypeVar("R")

MAX_ROWS = 2**31 - 1
_ORIGIN_SAMPLE = 255
_ENOUGH_BLOCKS, _MOST_BLOCK_ROWS = 32, 2**14


class Reference:
    """The product runs in the precision of `rows`, which must not change. It is built on first use, and never saved."""

    def __init__(self, rows: Rows, metric: Metric, n_threads: int) -> None:
        if rows.n_rows > MAX_ROWS:
            raise ValueError(f"There are {rows.n_rows:,} rows to compare with, and the limit is {MAX_ROWS:,}.")
        self.rows, self.metric, self._n_threads = rows, metric, n_threads
        self.dtype = rows.data.dtype
        self._norms = checked_norms(rows, n_threads)
        self._used_columns = _used_columns(rows)
        self._origin = _origin(rows) if metric.form == "movable" else None
        self.measured = self.measure(rows, self._norms, n_threads)
        self._product: BlasProduct | InvertedIndex | None = None
        self._building: dict[int, threading.Lock] = {}  # By process: a fork may copy a lock that is held.

    def __reduce__(self) -> tuple[Any, ...]:
        return Reference, (self.rows, self.metric, self._n_threads)

    def facing(self, left: Rows) -> "Reference":
        """Sparse rows are never made dense, so they meet a sparse copy."""
        return self._sparse_twin if isinstance(left, Csr) and isinstance(self.rows, Dense) else self

    def map(self, left: Rows, work: Callable[["Block"], R], n_threads: int) -> Generator[R, None, None]:
        """`work` for each block of the rows on the left, in order. No tile's values depend on the threads."""
        own = self.facing(left)
        norms = self._norms if left is self.rows else checked_norms(left, n_threads, self.dtype)

        def run(members: range) -> R:
            rows = left.between(members.start, members.stop)
            return work(Block(own, members, own.measure(rows, norms[members.start : members.stop], 1)))

        blocks = own._blocks(left, n_threads)
        with single_threaded_blas() if own._uses_blas else nullcontext():
            yield from parallel_stream(run, blocks, min(n_threads, len(blocks)))

    def measure(self, rows: Rows, norms: Array, n_threads: int) -> Measured:
        rows = _narrowed(rows.sparse(), self._used_columns) if isinstance(self.rows, Csr) else rows
        rows = with_data(rows, (rows.data != 0).astype(self.dtype) if self.metric.form == "binary" else rows.data)
        scales, sizes = np.ones((2, rows.n_rows))
        if self.metric.form == "unit":
            scales = np.divide(1, np.sqrt(norms), out=np.zeros(len(norms)), where=norms > 0)
        else:
            fill = partial(_fill_sizes, rows, self._origin, self.metric.terms, sizes)
            parallel_map(lambda block: fill(block.start, block.stop), row_blocks(rows), n_threads)
        return Measured(rows, scales, sizes.astype(self.dtype, copy=False), sizes)

    def scanned(self, measured: Measured, n_threads: int) -> Rows:
        """Rows as they enter the product: scaled, moved, and in its precision."""
        rows = measured.rows
        if self._origin is None and self.metric.form != "unit" and rows.data.dtype == self.dtype:
            return rows
        data = aligned_empty(len(rows.data), self.dtype)
        fill = partial(_fill_scanned, rows, self._origin, measured.scales, data)
        parallel_map(lambda block: fill(block.start, block.stop), row_blocks(rows), n_threads)
        return with_data(rows, data)

    @property
    def product(self) -> BlasProduct | InvertedIndex:
        with self._building.setdefault(os.getpid(), threading.Lock()):
            if self._product is None:
                rows, terms = self.scanned(self.measured, self._n_threads), self.metric.terms
                uses_blas = self._uses_blas
                self._product = BlasProduct(rows) if uses_blas else InvertedIndex(rows.sparse(), terms, self._n_threads)
            return self._product

    @property
    def _uses_blas(self) -> bool:
        return isinstance(self.rows, Dense) and isinstance(self.metric.terms, Squares)

    @lazy
    def _sparse_twin(self) -> "Reference":
        return Reference(self.rows.sparse(), self.metric, self._n_threads)

    def _blocks(self, left: Rows, n_threads: int) -> list[range]:
        """Blocks fill a tile, unless that leaves too few for the threads, or gives them too many entries."""
        kind = BlasProduct if self._uses_blas else InvertedIndex
        in_a_tile = min(kind.block_rows * kind.width // min(self.rows.n_rows, kind.width), _MOST_BLOCK_ROWS)
        # BLAS rounds by the shape of its blocks. The index does not, and reads all its panels for each block.
        fewest = in_a_tile // 8 if self._uses_blas else min(kind.block_rows, max(-(-left.n_rows // n_threads), 32))
        n_rows = min(max(left.n_rows // _ENOUGH_BLOCKS + 1, fewest), in_a_tile)
        row_work = len(left.data) // left.n_rows + 1
        most_entries = BLOCK_ENTRIES * (8 if self._uses_blas else 1)
        work = left.work() + np.arange(left.n_rows + 1, dtype=np.uint64) * np.uint64(4 * row_work)
        return cut(work, 5 * min(n_rows * row_work, most_entries))


class Block:
    """Some neighbouring rows on the left. It belongs to one thread."""

    def __init__(self, reference: Reference, members: range, left: Measured) -> None:
        self.reference, self.members, metric = reference, members, reference.metric
        doubt = doubt_for(reference.dtype)
        self.pairing = Pairing(left, reference.measured, metric.terms, metric.ranking, doubt, summer_for(left.rows))

    def in_full_precision(self, members: Array) -> "Block":
        """Some of these rows, with every gap in doubt."""
        block, doubt = Block(self.reference, range(len(members)), self.pairing.left.take(members)), self.pairing.doubt
        block.pairing = block.pairing._replace(doubt=doubt._replace(share=self.reference.dtype.type(4)))
        return block

    def tiles(self, stop: int | None = None) -> Iterator[Overlaps]:
        """The overlaps with all rows on the right, or with those before `stop`."""
        reference = self.reference
        return reference.product.tiles(reference.scanned(self.pairing.left, 1), stop or reference.rows.n_rows)

    def direct_ranks(self, lefts: Array, rights: Array) -> Array:
        """In float64, for some pairs. `lefts` count from the block's first row."""
        right = self.pairing.right.rows
        ranks, step = np.empty(len(lefts)), 64 * BLOCK_ENTRIES * right.n_rows // (len(right.data) + right.n_rows) + 1
        lefts, rights = np.ascontiguousarray(lefts, np.intp), np.ascontiguousarray(rights, np.intp)
        for first in range(0, len(ranks), step):
            checkpoint()
            fill_direct_ranks(self.pairing, *(array[first : first + step] for array in (lefts, rights, ranks)))
        return ranks


def _used_columns(rows: Rows) -> Array | None:
    """The columns that hold something, if there are so many others that a table by column would be wasteful."""
    is_wide = isinstance(rows, Csr) and rows.n_columns > 2**16 + 8 * len(rows.data)
    return np.append(np.unique(rows.sparse().indices), uint32(rows.n_columns)) if is_wide else None


def _narrowed(rows: Csr, used: Array | None) -> Csr:
    """Columns that are not used all become the last one, which no row on the right holds."""
    if used is None:
        return rows
    places = np.searchsorted(used, rows.indices)
    places[used[places] != rows.indices] = len(used) - 1
    return csr_rows(rows.indptr, places.astype(uint32), rows.data, len(used))


def _origin(rows: Rows) -> Array | None:
    """A point amid dense rows that lie far from zero. It is made of their own values, so whole numbers stay whole."""
    if not isinstance(rows, Dense):
        return None
    sample = rows.table()[:: rows.n_rows // _ORIGIN_SAMPLE + 1].astype(np.float64)
    origin = np.quantile(sample, 0.5, axis=0, method="lower")
    return read_only(origin) if 8 * np.median(((sample - origin) ** 2).sum(axis=1)) < origin @ origin else None


@kernel
def _fill_scanned(rows: Rows, origin: Array | None, scales: Array, out: Array, first: int, last: int) -> None:
    for i in range(first, last):
        start, stop = span(rows, i)
        for p in range(start, stop):
            out[p] = scales[i] * rows.data[p] if origin is None else rows.data[p] - origin[column(rows, p, start)]


@kernel
def _fill_sizes(rows: Rows, origin: Array | None, terms: Terms, out: Array, first: int, last: int) -> None:
    for i in range(first, last):
        start, stop = span(rows, i)
        total = 0.0
        for p in range(start, stop):
            total += term(terms, rows.data[p] - (0.0 if origin is None else origin[column(rows, p, start)]))
        out[i] = total
