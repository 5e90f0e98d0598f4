"""Clusters of duplicate rows, and the matching of more rows against them.

A *cluster* is a text with its copies and near-duplicates or, for numeric rows, a row with its copies.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml.features.counting import Counts
from fastml.features.featurizer import Featurizer
from fastml.features.fingerprints import WORDING, find_sorted
from fastml.features.minhash import MinHashIndex, Sketches, quantized_idf
from fastml.features.vocabulary import Vocabulary, document_frequencies
from fastml.runtime.arrays import Array
from fastml.runtime.threads import parallel_map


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
        order = fingerprints.argsort()
        firsts = order[_is_first(fingerprints[order])]
        distinct = fingerprints[firsts]
        if sketches is None:
            return cls(distinct, None)
        leaders = np.maximum.accumulate(np.arange(len(distinct)) * _is_first(distinct & WORDING))
        return cls(distinct, MinHashIndex.of(sketches.take(firsts), leaders))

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
        firsts = np.flatnonzero(_is_first(wordings := self.fingerprints & WORDING))
        is_one_cluster = leaders[firsts] == leaders[np.roll(firsts, -1) - 1]  # A template's variants may stay apart.
        clusters = np.append(np.where(is_one_cluster, leaders[firsts], -1), -1)
        return clusters[find_sorted(wordings[firsts], fingerprints & WORDING)]

    def sizes(self, clusters: Array) -> Array:
        return np.bincount(clusters[clusters >= 0], minlength=len(self.fingerprints)).astype(np.uint32)


def _is_first(ordered: Array) -> Array:
    return np.append(True, ordered[1:] != ordered[:-1])[: len(ordered)]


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
