"""Products of rows with weights that are stored feature by feature, so that one cache miss serves many outputs."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy import uint64
from numpy.typing import DTypeLike

from fastml.core.jit import inlined, kernel
from fastml.core.lanes import add_scaled, load, store, zeros
from fastml.core.memory import Array, aligned_empty, aligned_zeros, read_only
from fastml.core.rows import BLOCK_ENTRIES, Rows, column, prefetch_weights, row_blocks, span
from fastml.core.threads import parallel_map

# Each width is one more compilation, so there are few.
_WIDTHS = (1, 2, 4, 8, 12, 16)
_MAX_WIDTH = _WIDTHS[-1]


class Tile(NamedTuple):
    """A matrix of features by outputs, read `len(lanes)` outputs at a time."""

    values: Array
    lanes: tuple[int, ...]


def zero_tile(n_features: int, n_outputs: int, dtype: DTypeLike) -> Tile:
    """Weights to train, padded with unused outputs to a whole number of lanes."""
    n_chunks = -(-n_outputs // _MAX_WIDTH)
    width = next(width for width in _WIDTHS if width * n_chunks >= n_outputs)
    return Tile(aligned_zeros((n_features, width * n_chunks), dtype), (0,) * width)


def reading_tile(weights: Array) -> Tile:
    """Finished weights, as they are. The last chunk of lanes overlaps the one before, in place of padding."""
    n_outputs = weights.shape[1]
    width = next(width for width in reversed(_WIDTHS) if width <= n_outputs)
    return Tile(read_only(np.ascontiguousarray(weights)), (0,) * width)


def output_groups(n_outputs: int) -> list[slice]:
    """Independent outputs, in even groups of one chunk of lanes each. Groups bound memory and feed threads."""
    n_groups = -(-n_outputs // _MAX_WIDTH)
    return [slice(*ends) for ends in pairwise(k * n_outputs // n_groups for k in range(n_groups + 1))]


def unpadded(tile: Tile, n_outputs: int) -> Array:
    return tile.values[:, :n_outputs]


def side_by_side(parts: Sequence[Array], dtype: DTypeLike, n_threads: int) -> Array:
    """The weights of several groups of outputs, as one contiguous matrix."""
    if len(parts) == 1:
        return np.ascontiguousarray(parts[0], dtype)
    n_features, n_outputs = len(parts[0]), sum(part.shape[1] for part in parts)
    joined = aligned_empty(n_features * n_outputs, dtype).reshape(n_features, n_outputs)
    step = BLOCK_ENTRIES // n_outputs + 1

    def join(start: int) -> None:
        np.concatenate([part[start : start + step] for part in parts], axis=1, out=joined[start : start + step])

    parallel_map(join, range(0, n_features, step), n_threads)
    return joined


@inlined
def stride(tile: Tile) -> uint64:
    """Outputs for each feature. The constant lets loops over a single output vectorise."""
    return uint64(1 if len(tile.lanes) == 1 else tile.values.shape[1])


@inlined
def score_row(rows: Rows, i: int, tile: Tile, scores: Array) -> None:
    """scores = rows[i] @ tile"""
    start, stop = span(rows, i)
    n_outputs, width = stride(tile), len(tile.lanes)
    for chunk in range(uint64(0), n_outputs, uint64(width)):
        first = min(uint64(chunk), n_outputs - uint64(width))
        total = zeros(tile.values, tile.lanes)
        for p in range(start, stop):
            if width > 1:
                prefetch_weights(rows, p, stop, tile.values, first, width)
            weights = load(tile.values, column(rows, p, start) * n_outputs + first, tile.lanes)
            total = add_scaled(total, rows.data[p], weights)
        store(scores, first, total)


@inlined
def add_row(rows: Rows, i: int, steps: Array, tile: Tile) -> None:
    """tile += outer(rows[i], steps), for a padded tile."""
    start, stop = span(rows, i)
    n_outputs, width = stride(tile), len(tile.lanes)
    for first in range(uint64(0), n_outputs, uint64(width)):
        step = load(steps, first, tile.lanes)
        for p in range(start, stop):
            if width > 1:
                prefetch_weights(rows, p, stop, tile.values, uint64(first), width)
            index = column(rows, p, start) * n_outputs + uint64(first)
            store(tile.values, index, add_scaled(load(tile.values, index, tile.lanes), rows.data[p], step))


@kernel
def _score_rows(rows: Rows, members: Array, tile: Tile, out: Array) -> None:
    for t in range(len(members)):
        score_row(rows, members[t], tile, out[t])


@kernel
def _add_rows(rows: Rows, first: int, last: int, steps: Array, tile: Tile) -> None:
    for i in range(first, last):
        is_zero = True
        for k in range(steps.shape[1]):
            is_zero &= steps[i, k] == 0
        if not is_zero:
            add_row(rows, i, steps[i], tile)


def blocks_for(rows: Rows, tile: Tile) -> list[range]:
    """Runs of rows whose product with `tile` is worth a thread, and ends soon enough for Ctrl-C."""
    return row_blocks(rows, BLOCK_ENTRIES * len(tile.lanes) // tile.values.shape[1] + 1)


def in_runs(order: Array, rows: Rows, tile: Tile) -> list[Array]:
    """An order of rows, cut into runs whose sweep ends soon enough for Ctrl-C."""
    work = (len(rows.data) + 16 * rows.n_rows) * tile.values.shape[1] // len(tile.lanes)
    size = 8 * BLOCK_ENTRIES * rows.n_rows // work + 1
    return [order[start : start + size] for start in range(0, len(order), size)]


def multiply(rows: Rows, tile: Tile, n_threads: int = 1) -> Array:
    """rows @ tile, in the tile's precision."""
    out = np.empty((rows.n_rows, tile.values.shape[1]), tile.values.dtype)

    def score(block: range) -> None:
        _score_rows(rows, np.arange(block.start, block.stop), tile, out[block.start : block.stop])

    parallel_map(score, blocks_for(rows, tile), n_threads)
    return out


def multiply_some(rows: Rows, members: Array, tile: Tile) -> Array:
    """rows[members] @ tile"""
    out = np.empty((len(members), tile.values.shape[1]), tile.values.dtype)
    _score_rows(rows, members, tile, out)
    return out


def add_transposed(rows: Rows, blocks: list[range], steps: Array, tile: Tile) -> None:
    """tile += rows.T @ steps over the given rows, where `steps` is padded like the tile."""
    parallel_map(lambda block: _add_rows(rows, block.start, block.stop, steps, tile), blocks, n_threads=1)


def transposed_multiplier(rows: Rows, n_outputs: int, n_threads: int) -> Callable[[Array], Array]:
    """The function U -> rows.T @ U, in float64.

    Parts of the rows add into tiles of their own. There are only as many parts as the work repays, and their
    number does not depend on `n_threads`, so neither does the rounding.
    """
    tiles = [zero_tile(rows.n_columns, n_outputs, np.float64)]
    blocks = blocks_for(rows, tiles[0])
    n_parts = min(len(blocks), 16, max(1, len(rows.data) // (8 * rows.n_columns)))
    tiles += [zero_tile(rows.n_columns, n_outputs, np.float64) for _ in range(1, n_parts)]
    steps = np.zeros((rows.n_rows, tiles[0].values.shape[1]))

    def add_part(part: int) -> Array:
        tiles[part].values.fill(0)
        add_transposed(rows, blocks[part::n_parts], steps, tiles[part])
        return unpadded(tiles[part], n_outputs)

    def multiply_transposed(factors: Array) -> Array:
        steps[:, :n_outputs] = factors
        first, *others = parallel_map(add_part, range(n_parts), n_threads)
        total = first.copy()
        for other in others:
            total += other
        return total

    return multiply_transposed
