"""What every index of neighbours offers."""

from collections.abc import Generator, Iterable
from typing import NamedTuple, Protocol

import numpy as np

from fastml.core.memory import Array, check_fits
from fastml.core.rows import Rows
from fastml.pairwise.metrics import Metric
from fastml.pairwise.reference import Block
from fastml.pairwise.stable_distances import Measured, doubt_for

_BYTES_FOR_A_PAIR = 256


class Nearest(NamedTuple):
    """For each query, k rows by rising distance. Of equal ones, the earlier row comes first."""

    distances: Array
    indices: Array


class Pairs(NamedTuple):
    """Queries and rows that are close, sorted by query and then by row."""

    lefts: Array
    rights: Array
    distances: Array


class Index(Protocol):
    @property
    def rows(self) -> Rows: ...

    def nearest(self, left: Rows, k: int, n_threads: int) -> Generator[Nearest, None, None]:
        """Block by block, in order."""

    def within(self, left: Rows, radius: float, n_threads: int) -> Generator[Pairs, None, None]:
        """Block by block, in order. A row at exactly the radius is within it."""


def best_of(distances: Array, indices: Array, k: int) -> Nearest:
    order = np.lexsort((indices, distances))[:, :k]
    return Nearest(np.take_along_axis(distances, order, 1), np.take_along_axis(indices, order, 1).astype(np.intp))


def checked_nearest(block: Block, candidates: Array, k: int, is_contender: Array | bool = True) -> Nearest:
    """The best of each query's candidates, by their distances in full precision."""
    lefts, places = np.nonzero(np.broadcast_to(is_contender, candidates.shape))
    distances, ranks = np.full(candidates.shape, np.inf), block.direct_ranks(lefts, candidates[lefts, places])
    distances[lefts, places] = block.reference.metric.to_distances(ranks)
    return best_of(distances, candidates, k)


def likely_errors(left: Measured, ranks: Array) -> Array:
    """How far off the product may be for rows of about these ranks. Roundings add up as a random walk does."""
    doubt = doubt_for(left.sizes.dtype)
    sizes = np.minimum(3 * left.full_sizes + 2 * ranks, ranks / doubt.share)
    return doubt.epsilon * (8 + np.sqrt(np.diff(left.rows.work()))) * sizes


def is_unsure(left: Measured, metric: Metric, found: Nearest, cutoffs: Array) -> Array:
    """Whether rounding may have hidden a nearer row, given the ranks that all but the candidates seem to reach."""
    farthest = metric.to_rank(found.distances[:, -1])
    return (farthest > cutoffs - likely_errors(left, cutoffs)) & (farthest > 0) & (metric.form != "binary")


def checked_pairs(block: Block, candidates: Iterable[Array], radius: float) -> Pairs:
    """Those of the candidates that are within the radius. Each is `query << 32 | row`, and occurs once."""
    parts, n_pairs = [np.empty(0, np.int64)], 0
    for part in candidates:
        parts.append(part)
        check_pairs_fit(n_pairs := n_pairs + len(part))
    keys = np.sort(np.concatenate(parts))
    lefts, rights = keys >> 32, keys & 2**32 - 1
    distances = block.reference.metric.to_distances(block.direct_ranks(lefts, rights))
    is_kept = is_within(distances, radius, np.result_type(block.pairing.left.rows.data, block.reference.dtype))
    return Pairs(lefts[is_kept] + block.members.start, rights[is_kept], distances[is_kept])


def check_pairs_fit(n_pairs: int) -> None:
    """For one block of queries, of which several are under way."""
    check_fits(
        _BYTES_FOR_A_PAIR * n_pairs, "The pairs of rows that are so close", "Ask for closer ones, or drop copies."
    )


def is_within(distances: Array, radius: float, dtype: np.dtype[np.floating]) -> Array:
    """In the precision that the user sees, so that a distance from a search is a radius that finds its row."""
    return distances.astype(dtype) <= min(radius, float(np.finfo(dtype).max))
