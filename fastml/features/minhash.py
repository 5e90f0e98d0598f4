"""Near-duplicate rows, by weighted MinHash (Broder 1997; Chum et al. 2008) and locality-sensitive hashing.

Two rows agree in a min-hash with a probability close to their weighted Jaccard similarity. A feature's weight is the
cube of its idf, so a shared template or signature counts for little. A feature of a single row, such as a typo, counts
for little too, since a model cannot carry a label from one row to another by it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy import float32, int32, uint8, uint16, uint32, uint64

from fastml.core.rows import BLOCK_ENTRIES, read_ahead
from fastml.features.counting import Counts
from fastml.features.fingerprints import mix64
from fastml.runtime.arrays import Array, offsets_of, read_only
from fastml.runtime.jit import GOLDEN_RATIO, HIGH_SHIFT, LOW_MASK, ONE, inlined, kernel
from fastml.runtime.simd import prefetch
from fastml.runtime.threads import parallel_map, split_by_cost

N_HASHES = 32
_N_BANDS = N_HASHES // 2
# Short texts are often alike by chance, and long ones never. So the similarity that two rows need falls from the first
# value to the second, as the weight that they share rises to that of so many of the rarest features. These and the
# cube were chosen on 17 kinds of edited copies of sst2 and trec6, against the rows merged in eight unedited sets.
_MAX_THRESHOLD, _MIN_THRESHOLD, _LONG_TEXT = 0.75, 0.25, 6.0
# Heuristics. Rows that share less weight have only common words in common. In a small set, a feature of two rows is
# weaker evidence. And most features there occur in a single row: without any idf, unrelated texts would look alike.
_MIN_SHARED, _LARGE_SET, _SINGLETON_IDF = 0.5, 10_000, 0.53
# Heuristics. A short text with more variants than both is a template. Its variants stay apart if it has the third
# share of all texts, or if all templates together have the fourth: they are then the data, and no repeats within it.
_TEMPLATE_VARIANTS, _TEMPLATE_SHARE, _MAX_SHARE_OF_ONE, _MAX_SHARE_OF_ALL = 4, 0.01, 1 / 3, 3 / 4

_CUBES = np.arange(256) ** 3  # The weights, by quantised idf. Integers are quicker to add.
_INVERSE_WEIGHTS = (1 / np.maximum(_CUBES, 1e-12)).astype(float32)
_MULTIPLIERS = mix64(np.arange(1, N_HASHES + 1, dtype=uint64)).astype(uint32) | uint32(1)
_LOOKAHEAD = 4  # The prefetch distance, in rows.
_ROWS_IN_A_CALL = 2**14


def quantized_idf(frequencies: Array, n_rows: int) -> Array:
    """From 0 for a feature of all rows, up to 255 for one of two rows in a large set."""
    levels = np.log(max(n_rows, 2) / np.arange(frequencies.max(initial=2) + 1).clip(2)).clip(0)
    levels[:2] *= _SINGLETON_IDF
    return (levels * (255 / np.log(max(n_rows, _LARGE_SET) / 2))).round().astype(uint8)[frequencies]


class Sketches(NamedTuple):
    hashes: Array  # Rows by `N_HASHES`, of 16 bits each.
    weights: Array  # Each row's total. A row of weight 0 resembles no other.

    @classmethod
    def of(cls, counts: Counts, rows: Array, idf: Array, columns: Array | None, n_threads: int) -> "Sketches":
        """For some rows of `counts`. If its indices are not the columns of `idf`, `columns` maps them there."""
        out = cls(np.empty((len(rows), N_HASHES), uint16), np.empty(len(rows), float32))
        indptr, indices = read_only(counts.indptr), read_only(counts.indices)

        def sketch(block: range) -> None:
            span, minima = slice(block.start, block.stop), np.empty(N_HASHES, uint32)
            _sketch(indptr, indices, rows[span], read_only(idf), columns, minima, out.hashes[span], out.weights[span])

        costs = offsets_of(indptr[rows + 1] - indptr[rows] + uint64(N_HASHES))
        parallel_map(sketch, split_by_cost(costs, BLOCK_ENTRIES), n_threads)
        return out

    @classmethod
    def stack(cls, parts: Sequence["Sketches"]) -> "Sketches":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, rows: Array) -> "Sketches":
        return Sketches(self.hashes.take(rows, axis=0), self.weights[rows])


class MinHashIndex(NamedTuple):
    """Rows in clusters of near-duplicates. A cluster is known by its first row, its leader."""

    sketches: Sketches
    leaders: Array
    # For each band of two hashes, a direct-mapped table. A slot holds a row + 1 in the bits of `row_mask`, and part of
    # its band in the others. A row that finds its slot taken is left out, since it has other bands.
    tables: Array
    row_mask: int

    @classmethod
    def of(cls, sketches: Sketches, leaders: Array) -> "MinHashIndex":
        """For distinct rows, which start in the clusters of `leaders`. Both arguments are kept, and changed."""
        n_rows = len(sketches.weights)
        tables = np.zeros((_N_BANDS, 2 * n_rows + 64), uint32)
        index = cls(sketches, leaders, tables, (1 << n_rows.bit_length()) - 1)
        matches = np.empty(_N_BANDS, int)
        for first in range(0, n_rows, _ROWS_IN_A_CALL):
            _link(index, sketches.hashes.view(uint32), first, min(first + _ROWS_IN_A_CALL, n_rows), matches, None)
        while (leaders != leaders[leaders]).any():
            leaders[:] = leaders[leaders]
        variants = np.flatnonzero(_is_dominant_template(leaders, sketches.weights)[leaders])
        leaders[variants], sketches.weights[variants] = variants, 0
        return index

    def query(self, sketches: Sketches, n_threads: int) -> Array:
        """For each of some other rows, the leader of the cluster that it would join, or -1."""
        found, bands = np.full(len(sketches.weights), -1), sketches.hashes.view(uint32)

        def look_up(first: int) -> None:
            _link(
                self, bands, first, min(first + _ROWS_IN_A_CALL, len(found)), np.empty(_N_BANDS, int), (sketches, found)
            )

        parallel_map(look_up, range(0, len(found), _ROWS_IN_A_CALL), n_threads)
        return found


def _is_dominant_template(leaders: Array, weights: Array) -> Array:
    sizes = np.bincount(leaders, minlength=len(leaders))
    is_template = (sizes > max(_TEMPLATE_VARIANTS, _TEMPLATE_SHARE * len(leaders))) & (weights < _LONG_TEXT)
    are_most = sizes[is_template].sum() > _MAX_SHARE_OF_ALL * len(leaders)
    return is_template & (are_most | (sizes > _MAX_SHARE_OF_ONE * len(leaders)))


@kernel
def _sketch(
    indptr: Array,
    indices: Array,
    rows: Array,
    idf: Array,
    columns: Array | None,
    minima: Array,
    hashes: Array,
    weights: Array,
) -> None:
    """Each hash function gives a feature a uniform number, which is divided by its weight. The lowest is kept."""
    for t in range(len(rows)):
        start, stop, total = indptr[rows[t]], indptr[rows[t] + 1], 0
        read_ahead(indices, start, stop)
        for k in range(N_HASHES):
            minima[k] = LOW_MASK
        for p in range(start, stop):
            column = uint64(indices[p]) if columns is None else uint64(columns[indices[p]])
            bits, scale = (column + ONE) * GOLDEN_RATIO, _INVERSE_WEIGHTS[idf[column]]
            total += _CUBES[idf[column]]
            for k in range(N_HASHES):  # Positive floats sort as their bits do, and those are quicker to compare.
                draw = abs(float32(int32(uint32(bits ^ bits >> HIGH_SHIFT) * _MULTIPLIERS[k]))) * scale
                minima[k] = min(minima[k], float32(draw).view(uint32))
        weights[t] = total / _CUBES[-1]
        for k in range(N_HASHES):
            hashes[t, k] = uint32(minima[k] * uint32(0x9E3779B1)) >> uint32(16)


@kernel
def _link(
    index: MinHashIndex, bands: Array, first: int, last: int, matches: Array, others: tuple[Sketches, Array] | None
) -> None:
    """Insert the index's own rows and unite their clusters, or look up `others` and list their leaders.

    Two clusters unite only if their leaders are half as similar as near-duplicates are. That stops chains, in which
    each text resembles the next and the ends have nothing in common.
    """
    own, tables, leaders, mask = index.sketches, index.tables, index.leaders, uint64(index.row_mask)
    sketches = own if others is None else others[0]
    for i in range(first, last):
        n_matches, later = 0, min(i + _LOOKAHEAD, last - 1)
        for band in range(_N_BANDS if sketches.weights[i] >= _MIN_SHARED else 0):  # No branches, so misses overlap.
            prefetch(tables, band * tables.shape[1] + _slot(bands[later, band], tables))
            slot, tag = _slot(bands[i, band], tables), uint64(bands[i, band]) & ~mask
            entry = uint64(tables[band, slot])
            if others is None:
                tables[band, slot] = entry | (tag | uint64(i + 1)) * uint64(entry == 0)
            matches[n_matches] = entry & mask
            n_matches += (entry & ~mask == tag) & (entry != 0)
        for at in range(n_matches):
            prefetch(own.hashes, (matches[at] - 1) * N_HASHES)
        for at in range(n_matches):
            j = matches[at] - 1
            threshold = _threshold_if_met(sketches, i, own, j)
            if not threshold:
                continue
            ours, theirs = _leader(leaders, i) if others is None else i, _leader(leaders, j)
            if 2 * _similarity(sketches, ours, own, theirs) >= threshold:
                if others is not None:
                    others[1][i] = theirs
                    break
                leaders[max(ours, theirs)] = min(ours, theirs)


@inlined
def _slot(band: uint32, tables: Array) -> int:
    return int((uint64(band) * GOLDEN_RATIO >> HIGH_SHIFT) * uint64(tables.shape[1]) >> HIGH_SHIFT)


@inlined
def _leader(leaders: Array, row: int) -> int:
    while leaders[row] != row:
        row = leaders[row]
    return row


@inlined
def _similarity(left: Sketches, i: int, right: Sketches, j: int) -> float:
    n_equal = 0
    for k in range(N_HASHES):
        n_equal += left.hashes[i, k] == right.hashes[j, k]
    return n_equal / N_HASHES


@inlined
def _threshold_if_met(left: Sketches, i: int, right: Sketches, j: int) -> float:
    """The similarity that the two rows need, or 0 if they lack it."""
    similarity = _similarity(left, i, right, j)
    if similarity < _MIN_THRESHOLD:  # Most matches end here, before any other array is read.
        return 0.0
    shared = similarity / (1 + similarity) * (left.weights[i] + right.weights[j])
    threshold = _MAX_THRESHOLD - (_MAX_THRESHOLD - _MIN_THRESHOLD) * min(shared / _LONG_TEXT, 1.0)
    return threshold if similarity >= threshold and min(shared, right.weights[j]) >= _MIN_SHARED else 0.0
