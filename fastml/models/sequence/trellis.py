"""The trellis that Viterbi and forward-backward share, with checkpointing to bound memory and kernel calls.

All sequences are concatenated. A *block* is a run of whole sequences, and is processed in *chunks* of bounded size.
A *lattice* has a row for each token of a chunk, after a row for the token before it. `transitions` has a row for each
source state, and a last row for the start of a sequence. All rows are padded to whole SIMD vectors.
"""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import TypeAlias

import numpy as np
from numpy import uint64
from numpy.typing import DTypeLike

from fastml.models.sequence.encoding import start_flags
from fastml.runtime.arrays import Array, TooLargeError, aligned_zeros, check_fits
from fastml.runtime.threads import check_cancelled, split_by_cost

SIMD, SIMD_WIDTH = (0,) * 8, uint64(8)  # A tuple's length is known at compile time.
MAX_STATES = 4096  # A token costs the square of this.
_MAX_CHUNK_CELLS, _MAX_CHUNK_WORK = 60_000, 2**26  # So that a chunk stays in a core's own cache.

EmissionFunction: TypeAlias = Callable[[slice], Array]  # From a chunk to a new padded row for each token.


def check_state_count(n_states: int) -> None:
    if n_states > MAX_STATES:
        raise TooLargeError(
            f"There are {n_states:,} tags or states, and the limit is {MAX_STATES:,}. Were X and y swapped?"
        )


def padded_width(n_states: int) -> int:
    return n_states + -n_states % len(SIMD)


def padded(table: Array, fill: float = 0) -> Array:
    out = aligned_zeros((len(table), padded_width(table.shape[1])), table.dtype)
    out[:, : table.shape[1]], out[:, table.shape[1] :] = table, fill
    return out


class Trellis:
    """The grid of tokens by states, for sequences that start at `offsets`."""

    def __init__(self, offsets: Array, n_states: int) -> None:
        self.offsets, self.n_tokens, self.n_states = offsets, int(offsets[-1]), n_states
        self.width, self.is_start = padded_width(n_states), start_flags(offsets)
        self._chunk_size = min(_MAX_CHUNK_CELLS // self.width, _MAX_CHUNK_WORK // self.width**2)

    def blocks(self) -> list[range]:
        """The token range of each block. A block is one chunk, unless it has a long sequence."""
        runs = split_by_cost(self.offsets, self._chunk_size * 7 // 8)
        spans = (range(self.offsets[run.start], self.offsets[run.stop]) for run in runs)
        return [span for span in spans if span]

    def reversed_chunks(
        self, block: range, dtype: DTypeLike, emit: EmissionFunction, advance: Callable[[slice, Array, Array], None]
    ) -> Iterator[tuple[slice, Array, Array]]:
        """Each chunk of a block, from last to first, with its emissions and the lattice that `advance` filled.

        The call itself runs the whole forward pass. It keeps one lattice row per chunk as a checkpoint, from which the
        iterator recomputes that chunk.
        """
        chunks = [slice(start, min(start + self._chunk_size, block.stop)) for start in block[:: self._chunk_size]]
        check_fits(8 * len(chunks) * self.width, f"A sequence of {len(block):,} tokens", "Cut it into parts.")
        checkpoints = np.zeros((len(chunks) + 1, self.width), dtype)
        buffer = aligned_zeros((min(self._chunk_size, len(block)) + 1, self.width), dtype)

        def fill(i: int) -> tuple[slice, Array, Array]:
            check_cancelled()
            emissions = emit(chunks[i])
            lattice = buffer[: len(emissions) + 1]
            lattice[0] = checkpoints[i]
            advance(chunks[i], emissions, lattice)
            checkpoints[i + 1] = lattice[-1]
            return chunks[i], emissions, lattice

        for i in range(len(chunks) - 1):
            fill(i)
        return chain([fill(len(chunks) - 1)], map(fill, reversed(range(len(chunks) - 1))))

    def sum_by_sequence(self, terms: Array) -> Array:
        """Sum one term per token over each sequence."""
        is_filled = np.diff(self.offsets) > 0
        sums = np.zeros(len(is_filled))
        sums[is_filled] = np.add.reduceat(terms, self.offsets[:-1][is_filled])
        return sums
