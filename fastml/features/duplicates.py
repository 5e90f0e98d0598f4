"""Clusters of duplicate rows, and the matching of more rows against them.

A *cluster* is a text with its copies and near-duplicates or, for numeric rows, a row with its copies.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from fastml.features.counting import Counts
from fastml.features.featurizer import Featurizer
from fastml.features.fingerprints import WORDING
from fastml.features.minhash import MinHashIndex, Sketches, quantized_idf
from fastml.features.vocabulary import Vocabulary, document_frequencies
from fastml.runtime.arrays import Array
from fastml.runtime.threads import parallel_map

_FILTER_BITS = 4  # A filter has at least 2⁴ slots for each key.


class Sketcher(NamedTuple):
    idf: Array  # Of each column, quantised.
    n_threads: int

    def sketch(self, counts: Counts, rows: Array, columns: Array | None) -> Sketches:
        """As `Sketches.of`. The arrays of `counts` may be on disk."""
        counts = counts._replace(indptr=counts.indptr[:], indices=counts.indices[:])
        return Sketches.of(counts, rows, self.idf, columns, self.n_threads)


class DuplicateIndex(NamedTuple):
    fingerprints: Array  # Sorted and distinct. A cluster is known by the position of its lowest.
    near: MinHashIndex | None  # Of the same rows. None matches exact copies only.

    @classmethod
    def of(cls, fingerprints: Array, sketches: Sketches | None = None) -> "DuplicateIndex":
        """The clusters do not depend on the order of the rows."""
        distinct, firsts = np.unique(fingerprints, return_index=True)
        if sketches is None:
            return cls(distinct, None)
        return cls(distinct, MinHashIndex.of(sketches.take(firsts), np.searchsorted(distinct, distinct & WORDING)))

    def clusters_of(self, fingerprints: Array) -> Array:
        """The cluster of each row that the index has an exact copy of, and else -1."""
        found = find_sorted(self.fingerprints, fingerprints)
        return np.where(found < 0, -1, self.near.leaders[found]) if self.near else found

    def match(self, fingerprints: Array, counts: Counts, columns: Array | None, sketcher: Sketcher | None) -> Array:
        """The cluster that each row would join, or -1."""
        clusters = self.clusters_of(fingerprints := fingerprints[:])
        if self.near and sketcher and len(rows := np.flatnonzero(clusters < 0)):
            clusters[rows] = self._by_wording(fingerprints[rows], self.near.leaders)
            rows = rows[clusters[rows] < 0]
            clusters[rows] = self.near.query(sketcher.sketch(counts, rows, columns), sketcher.n_threads)
        return clusters

    def _by_wording(self, fingerprints: Array, leaders: Array) -> Array:
        wordings, firsts, sizes = np.unique(self.fingerprints & WORDING, return_index=True, return_counts=True)
        is_one_cluster = leaders[firsts] == leaders[firsts + sizes - 1]  # A template's variants may be kept apart.
        return np.append(np.where(is_one_cluster, leaders[firsts], -1), -1)[
            find_sorted(wordings, fingerprints & WORDING)
        ]

    def sizes(self, clusters: Array) -> Array:
        return np.bincount(clusters[clusters >= 0], minlength=len(self.fingerprints)).astype(np.uint32)


def find_sorted(keys: Array, hashes: Array) -> Array:
    """The position of each hash among the sorted `keys`, or -1. A Bloom filter spares most of them the search."""
    n_bits, positions = len(keys).bit_length() + _FILTER_BITS, np.full(len(hashes), -1)
    may_be_key, shift = np.zeros(2**n_bits, bool), uint64(64 - n_bits)
    may_be_key[(keys >> shift).view(np.int64)] = True
    rows = np.flatnonzero(may_be_key[(hashes >> shift).view(np.int64)])
    rows = rows[hashes[rows].argsort()]  # Sorted queries stay in cache.
    found = np.searchsorted(keys[:-1], hashes[rows])
    positions[rows] = np.where(keys[found] == hashes[rows], found, -1)
    return positions


def duplicate_clusters(featurizer: Featurizer, X: Any, n_threads: int) -> Array:
    """For rows in memory, a number that those of a cluster share. They are the clusters that training finds."""
    chunks = [chunk for chunk, _ in featurizer.split(X, n_threads)]
    blocks, hashes = zip(*parallel_map(featurizer.transform_with_fingerprints, chunks, n_threads), strict=True)
    fingerprints, sketches = np.concatenate(hashes), None
    if featurizer.has_texts:
        min_df = featurizer.min_df(sum(len(block.data) for block in blocks))
        keys, frequencies = document_frequencies(list(blocks), min_df, n_threads)
        vocabulary, idf = Vocabulary(keys), quantized_idf(frequencies, len(fingerprints))

        def sketch(counts: Counts) -> Sketches:
            return Sketches.of(vocabulary.look_up(counts), np.arange(len(counts.indptr) - 1), idf, None, 1)

        sketches = Sketches.stack(parallel_map(sketch, blocks, n_threads))
    return DuplicateIndex.of(fingerprints, sketches).clusters_of(fingerprints)
