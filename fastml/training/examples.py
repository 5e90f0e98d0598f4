"""Rows with all that training needs to know of each."""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint32, uint64

from fastml.core.jit import inlined, kernel
from fastml.core.labels import Labels
from fastml.core.lanes import prefetch
from fastml.core.memory import Array, aligned_empty, offsets_of
from fastml.core.rows import CHUNK, Csr, csr_rows
from fastml.core.spill import Spill
from fastml.features.counting import Counts, stack

# What training holds in memory: an entry's column and two values; a row's own fields, duals and place in the order.
_ENTRY_BYTES, _ROW_BYTES = 12, 160
_MIX = uint64(0xD6E8FEB86659FD93)


class Part(NamedTuple):
    """Some rows as they arrive, with keys for columns."""

    counts: Counts
    targets: Labels | Array
    weights: Array | None
    groups: Array


class Examples(NamedTuple):
    """Each array may be `Stored` on disk instead. Slicing reads it, and `between` reads them all."""

    indptr: Array
    indices: Array  # Keys, and later columns.
    data: Array
    offsets: Array | None  # Where each row's targets start, unless every row has one.
    targets: Array  # Codes of labels, or numbers.
    weights: Array
    groups: Array  # A hash that is shared by rows that belong together: the copies of a text, or a query.

    @property
    def n_rows(self) -> int:
        return len(self.weights)

    @property
    def counts(self) -> Counts:
        return Counts(self.indptr, self.indices, self.data)

    @property
    def footprint(self) -> int:
        return footprint(len(self.data), self.n_rows)

    def rows(self, n_columns: int) -> Csr:
        return csr_rows(self.indptr, self.indices, self.data, n_columns)

    def with_counts(self, counts: Counts) -> "Examples":
        return self._replace(**counts._asdict())

    def target_offsets(self) -> Array:
        return np.arange(self.n_rows + 1, dtype=uint64) if self.offsets is None else self.offsets[:]

    def between(self, start: int, stop: int) -> "Examples":
        rows = slice(start, stop)
        indptr, entries = _pieces(self.indptr, rows)
        offsets, targets = (None, rows) if self.offsets is None else _pieces(self.offsets, rows)
        counts = indptr, self.indices[entries], self.data[entries]
        return Examples(*counts, offsets, self.targets[targets], self.weights[rows], self.groups[rows])

    def take(self, rows: Array) -> "Examples":
        counts = _take_pieces(self.indptr, rows, self.indices, self.data)
        targets = (None, self.targets[rows]) if self.offsets is None else _take_pieces(self.offsets, rows, self.targets)
        return Examples._make([*counts, *targets, self.weights[rows], self.groups[rows]])

    def kept_in(self, spill: Spill) -> "Examples":
        return Examples._make(None if array is None else spill.keep(array) for array in self)


def footprint(n_entries: int | Array, n_rows: int | Array) -> Any:
    return _ENTRY_BYTES * n_entries + _ROW_BYTES * n_rows


def join(parts: list[Examples], n_threads: int = 1) -> Examples:
    """The parts' rows, one after the other. `parts` is emptied on the way, so that they are never held twice."""
    if len(parts) == 1:
        return parts.pop()
    offsets = None
    if any(part.offsets is not None for part in parts):
        offsets = offsets_of(np.concatenate([np.diff(part.target_offsets()) for part in parts]))
    others = [np.concatenate([getattr(part, name) for part in parts]) for name in ("targets", "weights", "groups")]
    blocks = [part.counts for part in parts]
    parts.clear()
    return Examples(*stack(blocks, n_threads), offsets, *others)


def _pieces(offsets: Array, rows: slice) -> tuple[Array, slice]:
    own = offsets[rows.start : rows.stop + 1]
    return own - own[0], slice(int(own[0]), int(own[-1]))


def _take_pieces(offsets: Array, rows: Array, *arrays: Array) -> list[Array]:
    """The new offsets, and then each array's pieces. The arrays' items have four bytes."""
    starts = offsets[rows]
    taken = [offsets_of(offsets[1:][rows] - starts)]
    for array in arrays:
        taken.append(aligned_empty(int(taken[0][-1]), array.dtype))
        _copy_pieces(array.view(uint32), starts, taken[0], taken[-1].view(uint32))
    return taken


@kernel
def _copy_pieces(source: Array, starts: Array, offsets: Array, out: Array) -> None:
    for i in range(len(starts)):
        later = starts[min(i + 12, len(starts) - 1)]
        prefetch(source, later)
        prefetch(source, later + CHUNK)
        start, first = starts[i], offsets[i]
        for p in range(offsets[i + 1] - first):
            out[first + p] = source[start + p]


@inlined
def mix64(numbers: Any) -> Any:
    """A hash of uint64 numbers, in which no two collide."""
    numbers = (numbers ^ numbers >> uint64(32)) * _MIX
    numbers = (numbers ^ numbers >> uint64(32)) * _MIX
    return numbers ^ numbers >> uint64(32)


def fingerprints(counts: Counts, is_plain: Array | None = None) -> Array:
    """A hash of each row's keys and values, in any order, which its copies share.

    A row that `is_plain` repeats by chance, and each repeat is evidence. It gets a hash of its own.
    """
    prints = np.empty(len(counts.indptr) - 1, uint64)
    _fingerprint(counts.indptr, counts.indices, counts.data.view(uint32), prints)
    if is_plain is not None:
        prints += is_plain * mix64(np.arange(1, len(prints) + 1, dtype=uint64))
    return prints


@kernel
def _fingerprint(indptr: Array, keys: Array, values: Array, out: Array) -> None:
    for i in range(len(out)):
        total = uint64(0)
        for p in range(indptr[i], indptr[i + 1]):
            total += mix64(uint64(keys[p]) << uint64(32) | uint64(values[p]))
        out[i] = total
