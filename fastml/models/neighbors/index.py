"""The protocol of a neighbour index, its results, and the exact reranking of candidates."""

from collections.abc import Generator, Iterable
from typing import NamedTuple, Protocol

import numpy as np

from fastml.core.rows import Rows
from fastml.linalg.pairwise.prepared_rows import QueryBlock
from fastml.runtime.arrays import Array, check_fits

_BYTES_PER_PAIR = 256


class Neighbors(NamedTuple):
    """For each query, k rows by ascending distance. The lower index wins a tie."""

    distances: Array
    indices: Array


class NeighborPairs(NamedTuple):
    """(query, row) pairs within a radius, sorted by query and then by row."""

    lefts: Array
    rights: Array
    distances: Array


class Index(Protocol):
    @property
    def rows(self) -> Rows: ...

    def nearest(self, left: Rows, k: int, n_threads: int) -> Generator[Neighbors, None, None]:
        """The k nearest rows, for one block of queries after another."""

    def within(self, left: Rows, radius: float, n_threads: int) -> Generator[NeighborPairs, None, None]:
        """The rows within `radius`, inclusive, for one block of queries after another."""


def k_smallest(distances: Array, indices: Array, k: int) -> Neighbors:
    order = np.lexsort((indices, distances))[:, :k]
    return Neighbors(np.take_along_axis(distances, order, 1), np.take_along_axis(indices, order, 1).astype(np.intp))


def rerank(block: QueryBlock, candidates: Array, k: int, is_contender: Array | bool = True) -> Neighbors:
    """The k nearest of each query's candidates, by their distances in float64."""
    lefts, slots = np.nonzero(np.broadcast_to(is_contender, candidates.shape))
    distances, reduced = np.full(candidates.shape, np.inf), block.direct_distances(lefts, candidates[lefts, slots])
    distances[lefts, slots] = block.prepared.metric.to_distances(reduced)
    return k_smallest(distances, candidates, k)


def verify_pairs(block: QueryBlock, candidates: Iterable[Array], radius: float) -> NeighborPairs:
    """The candidates that are within the radius. Each is `query << 32 | row`, and occurs once."""
    parts, n_pairs = [np.empty(0, np.int64)], 0
    for part in candidates:
        parts.append(part)
        check_pairs_fit(n_pairs := n_pairs + len(part))
    keys = np.sort(np.concatenate(parts))
    lefts, rights = keys >> 32, keys & 2**32 - 1
    distances = block.prepared.metric.to_distances(block.direct_distances(lefts, rights))
    is_kept = is_within(distances, radius, np.result_type(block.context.left.rows.data, block.prepared.dtype))
    return NeighborPairs(lefts[is_kept] + block.members.start, rights[is_kept], distances[is_kept])


def check_pairs_fit(n_pairs: int) -> None:
    """For one block of queries. The estimate allows for several blocks in flight."""
    check_fits(_BYTES_PER_PAIR * n_pairs, "The pairs of rows that are so close", "Ask for closer ones, or drop copies.")


def is_within(distances: Array, radius: float, dtype: np.dtype[np.floating]) -> Array:
    """Compare in the output's dtype, so that a returned distance, used as a radius, finds its row."""
    return distances.astype(dtype) <= min(radius, float(np.finfo(dtype).max))
