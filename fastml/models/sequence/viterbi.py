"""Viterbi decoding, for the HMM and the perceptron. `trellis` defines blocks, chunks and lattices."""

from typing import NamedTuple

import numpy as np
from numpy import uint64

from fastml.models.sequence.trellis import SIMD, SIMD_WIDTH, EmissionFunction, Trellis
from fastml.runtime.arrays import Array
from fastml.runtime.jit import ONE, inlined, kernel
from fastml.runtime.simd import add_scalar, add_scaled, load, max_vectors, reduce_max, store, zeros
from fastml.runtime.threads import parallel_map


class ViterbiResult(NamedTuple):
    states: Array  # One for each token.
    log_scales: Array  # Over a sequence they sum to its path's score. -inf marks a token that no path reaches.


def viterbi(trellis: Trellis, transitions: Array, emit: EmissionFunction, n_threads: int) -> ViterbiResult:
    """Ties go to the lowest state, from the last token backwards. `transitions` is padded with -inf."""
    states, log_scales = np.zeros(trellis.n_tokens + 1, np.int32), np.empty(trellis.n_tokens, transitions.dtype)

    def advance(chunk: slice, emissions: Array, lattice: Array) -> None:
        _advance(transitions, emissions, trellis.is_start[chunk], lattice, log_scales[chunk])

    def decode(block: range) -> None:
        for chunk, _, lattice in trellis.reversed_chunks(block, transitions.dtype, emit, advance):
            with_next = slice(chunk.start, chunk.stop + 1)
            _backtrack_chunk(transitions, lattice, trellis.is_start[with_next], states[with_next])

    parallel_map(decode, trellis.blocks(), n_threads)
    return ViterbiResult(states[:-1], log_scales)


@inlined
def viterbi_step(transitions: Array, emissions: Array, t: uint64, is_start: bool, lattice: Array) -> float:
    """lattice[t + 1, j] = max over i of (lattice[t, i] + transitions[i, j]) + emissions[t, j], less its maximum.

    Returns that maximum. Subtracting it keeps long sequences from losing precision.
    """
    n_states, width = uint64(len(transitions) - 1), uint64(transitions.shape[1])
    tops = add_scalar(zeros(transitions, SIMD), -np.inf)
    for first in range(uint64(0), width, SIMD_WIDTH):
        j = uint64(first)
        best = load(transitions, n_states * width + j, SIMD)
        if not is_start:
            best = add_scalar(load(transitions, j, SIMD), lattice[t, 0])
            for i in range(ONE, n_states):
                best = max_vectors(best, add_scalar(load(transitions, uint64(i) * width + j, SIMD), lattice[t, i]))
        best = add_scaled(best, 1, load(emissions, t * width + j, SIMD))
        store(lattice, (t + ONE) * width + j, best)
        tops = max_vectors(tops, best)
    top = reduce_max(tops)
    if top > -np.inf:
        for first in range(uint64(0), width, SIMD_WIDTH):
            index = (t + ONE) * width + uint64(first)
            store(lattice, index, add_scalar(load(lattice, index, SIMD), -top))
    return top


@inlined
def backtrack(transitions: Array, lattice: Array, t: uint64, next_state: int) -> int:
    """The best state at token t given the next one, which is -1 at the end. This is cheaper than backpointers."""
    found, top = 0, lattice.dtype.type(-np.inf)
    for i in range(len(transitions) - 1):
        score = lattice[t + ONE, uint64(i)]
        if next_state >= 0:
            score += transitions[uint64(i), uint64(next_state)]
        found, top = i if score > top else found, max(top, score)
    return found


@kernel
def _advance(transitions: Array, emissions: Array, is_start: Array, lattice: Array, log_scales: Array) -> None:
    for t in range(len(log_scales)):
        log_scales[t] = viterbi_step(transitions, emissions, uint64(t), is_start[t], lattice)


@kernel
def _backtrack_chunk(transitions: Array, lattice: Array, is_start: Array, states: Array) -> None:
    for t in range(len(states) - 2, -1, -1):
        states[t] = backtrack(transitions, lattice, uint64(t), -1 if is_start[t + 1] else states[t + 1])
