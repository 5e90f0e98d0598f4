"""The path of states with the highest sum of scores. The terms are those of `trellis`."""

from typing import NamedTuple

import numpy as np
from numpy import uint64

from fastml.core.bits import ONE
from fastml.core.jit import inlined, kernel
from fastml.core.lane_arithmetic import higher, lane_max, plus
from fastml.core.lanes import add_scaled, load, store, zeros
from fastml.core.memory import Array
from fastml.core.threads import parallel_map
from fastml.sequence.trellis import LANES, N_LANES, Emitter, Trellis


class BestPaths(NamedTuple):
    states: Array  # One for each token.
    gains: Array  # Over a sequence, they add up to the score of its path. -inf marks a token that no path reaches.


def best_paths(trellis: Trellis, steps: Array, emit: Emitter, n_threads: int) -> BestPaths:
    """Of equally good paths, the one whose last states come first. `steps` is padded with -inf."""
    states, gains = np.zeros(trellis.n_tokens + 1, np.int32), np.empty(trellis.n_tokens, steps.dtype)

    def advance(piece: slice, emissions: Array, lattice: Array) -> None:
        _advance(steps, emissions, trellis.opens[piece], lattice, gains[piece])

    def decode(block: range) -> None:
        for piece, _, lattice in trellis.backwards(block, steps.dtype, emit, advance):
            with_next = slice(piece.start, piece.stop + 1)
            _trace_back(steps, lattice, trellis.opens[with_next], states[with_next])

    parallel_map(decode, trellis.blocks(), n_threads)
    return BestPaths(states[:-1], gains)


@inlined
def extend(steps: Array, emissions: Array, t: uint64, opens: bool, lattice: Array) -> float:
    """lattice[t + 1, j] = max over i of (lattice[t, i] + steps[i, j]) + emissions[t, j], less the highest of these.

    That is returned. Taking it out keeps the precision of a sequence's end as high as that of its start.
    """
    n_states, width = uint64(len(steps) - 1), uint64(steps.shape[1])
    tops = plus(zeros(steps, LANES), -np.inf)
    for first in range(uint64(0), width, N_LANES):
        j = uint64(first)
        best = load(steps, n_states * width + j, LANES)
        if not opens:
            best = plus(load(steps, j, LANES), lattice[t, 0])
            for i in range(ONE, n_states):
                best = higher(best, plus(load(steps, uint64(i) * width + j, LANES), lattice[t, i]))
        best = add_scaled(best, 1, load(emissions, t * width + j, LANES))
        store(lattice, (t + ONE) * width + j, best)
        tops = higher(tops, best)
    top = lane_max(tops)
    if top > -np.inf:
        for first in range(uint64(0), width, N_LANES):
            place = (t + ONE) * width + uint64(first)
            store(lattice, place, plus(load(lattice, place, LANES), -top))
    return top


@inlined
def best_state(steps: Array, lattice: Array, t: uint64, following: int) -> int:
    """The state at token t, given the one after it, or -1 at the end. This is cheaper than storing pointers back."""
    found, top = 0, lattice.dtype.type(-np.inf)
    for i in range(len(steps) - 1):
        score = lattice[t + ONE, uint64(i)]
        if following >= 0:
            score += steps[uint64(i), uint64(following)]
        found, top = i if score > top else found, max(top, score)
    return found


@kernel
def _advance(steps: Array, emissions: Array, opens: Array, lattice: Array, gains: Array) -> None:
    for t in range(len(gains)):
        gains[t] = extend(steps, emissions, uint64(t), opens[t], lattice)


@kernel
def _trace_back(steps: Array, lattice: Array, opens: Array, states: Array) -> None:
    for t in range(len(states) - 2, -1, -1):
        states[t] = best_state(steps, lattice, uint64(t), -1 if opens[t + 1] else states[t + 1])
