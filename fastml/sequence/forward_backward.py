"""Sums over all paths: likelihoods, posteriors and expected steps. The terms are those of `trellis`.

    α_t(j) = e_t(j) Σ_i α_t-1(i) steps(i, j) / c_t, where c_t = p(symbol t | those before) makes α_t sum to 1
    β_t(i) = Σ_j steps(i, j) w_t+1(j), or 1 at the end, where w_t(j) = e_t(j) β_t(j) / c_t
    p(j at t) = α_t(j) β_t(j), and p(i at t - 1, j at t) = α_t-1(i) steps(i, j) w_t(j)

Scaling is exact as long as every state is fed by every other. Where some steps are impossible, a state can fade
below the smallest float and yet be the only explanation of what comes later. Such blocks are redone in logarithms.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from fastml.bayes.counting import count, logs
from fastml.core.bits import ONE
from fastml.core.jit import inlined, kernel
from fastml.core.lane_arithmetic import lane_sum, plus, times, where_positive
from fastml.core.lanes import add_scaled, load, store, zeros
from fastml.core.lazy import lazy
from fastml.core.memory import Array, aligned_zeros
from fastml.sequence import log_space
from fastml.sequence.trellis import SIMD, SIMD_WIDTH, EmissionFunction, Trellis, padded

_MIN_PROBABILITY = 1e-100  # Three numbers above this have a product that a float can hold.
_MIN_SCALE = 1e-180  # Dividing by a c_t above this leaves whatever underflowed far below _FAINT.
_MIN_DIVISOR = 1e-300  # The least c_t that is divided by, so that an impossible symbol makes nothing infinite.
_RUN_LENGTH = 32  # A run of tokens stays in the first cache.


class _UnderflowError(Exception):
    """Scaling may lose a state."""


class ScaledTransitions(NamedTuple):
    """Events in which a run of tokens adds Σ_t α_t-1(i) w_t(j) to each step. The factor steps(i, j) is left out."""

    lattice: Array
    weights: Array
    n_states: int

    def add_events(self, run: uint64, weight: float, counts: Array) -> None:
        width, start = uint64(self.weights.shape[1]), run * uint64(_RUN_LENGTH)
        stop = min(start + uint64(_RUN_LENGTH), uint64(len(self.weights)))
        for first in range(uint64(0), width, SIMD_WIDTH):
            for i in range(uint64(self.n_states)):
                total, index = zeros(counts, SIMD), uint64(i) * width + uint64(first)
                for t in range(start, stop):
                    ahead = load(self.weights, uint64(t) * width + uint64(first), SIMD)
                    total = add_scaled(total, self.lattice[t, i], ahead)
                store(counts, index, add_scaled(load(counts, index, SIMD), weight, total))


class ForwardBackward:
    """Forward and backward passes, block by block. Threads may work on different blocks."""

    def __init__(self, trellis: Trellis, transitions: Array, emit: EmissionFunction) -> None:
        self._trellis, self._emit, self._is_fully_connected = trellis, emit, transitions[:-1].min() >= _MIN_PROBABILITY
        self._transitions, self._transposed = padded(transitions), padded(transitions[:-1].T)
        self._has_tiny_transitions = _has_tiny(transitions)
        self.log_scales = np.empty(trellis.n_tokens)  # ln c_t, for the blocks that were passed.

    def forward(self, block: range) -> None:
        """Fill in the block's `log_scales`."""
        self._lattices(block)

    def posteriors(self, block: range, transition_counts: Array | None = None) -> Iterator[tuple[slice, Array]]:
        """Each piece with its padded posteriors. The expected steps are added to the padded `transition_counts`."""
        lattices, in_logs = self._lattices(block)
        ahead = np.zeros(self._trellis.width)
        for chunk, weights, lattice in lattices:
            is_start = self._trellis.is_start[chunk.start : chunk.stop + 1]
            posteriors = aligned_zeros(weights.shape, np.float64)
            log_scales = self.log_scales[chunk]
            if in_logs:
                log_space.backward(self._log_transitions, is_start, lattice, log_scales, ahead, weights, posteriors)
                if transition_counts is not None:
                    events = log_space.LogTransitions(self._log_transitions, lattice, weights, is_start)
                    count(events, range(len(log_scales)), None, transition_counts)
            else:
                factors = np.exp(-np.maximum(log_scales, np.log(_MIN_DIVISOR)))
                _backward(self._transposed, is_start, lattice, factors, ahead, weights, posteriors)
                if transition_counts is not None:
                    self._count_transitions(is_start[:-1], lattice, weights, transition_counts)
            ahead = weights[0]
            yield chunk, posteriors

    def _count_transitions(self, is_start: Array, lattice: Array, weights: Array, transition_counts: Array) -> None:
        """This spoils the lattice: a token that opens a sequence comes from the start, and from no state."""
        products, starts = aligned_zeros(transition_counts.shape, np.float64), np.flatnonzero(is_start)
        products[-1], lattice[starts] = weights[starts].sum(axis=0), 0
        count(
            ScaledTransitions(lattice, weights, self._trellis.n_states),
            range(-(-len(weights) // _RUN_LENGTH)),
            None,
            products,
        )
        transition_counts += products * self._transitions

    def _lattices(self, block: range) -> tuple[Iterator[tuple[slice, Array, Array]], bool]:
        """The whole way forward, and whether it took logarithms."""
        run_forward = partial(self._trellis.reversed_chunks, block, np.float64)
        try:
            return run_forward(self._emit, self._advance), False
        except _UnderflowError:
            return run_forward(lambda chunk: logs(self._emit(chunk)), self._advance_logs), True

    @lazy
    def _log_transitions(self) -> Array:
        return logs(self._transitions)

    def _advance(self, chunk: slice, emissions: Array, lattice: Array) -> None:
        scales = np.empty(len(emissions))
        _forward(self._transitions, emissions, self._trellis.is_start[chunk], lattice, scales)
        if (
            self._is_fully_connected
        ):  # What underflows is then nothing beside what each state is fed, unless c_t is tiny too.
            may_underflow = scales.min() < _MIN_SCALE
        else:
            may_underflow = self._has_tiny_transitions or _has_tiny(emissions) or _has_tiny(lattice)
        if may_underflow:
            raise _UnderflowError
        self.log_scales[chunk] = logs(scales)

    def _advance_logs(self, chunk: slice, emissions: Array, lattice: Array) -> None:
        log_space.forward(
            self._log_transitions, emissions, self._trellis.is_start[chunk], lattice, self.log_scales[chunk]
        )


def _has_tiny(numbers: Array) -> bool:
    return bool(((numbers > 0) & (numbers < _MIN_PROBABILITY)).any())


@inlined
def _vector_matrix(vector: Array, table: Array, first: uint64) -> Any:
    """Some lanes of shares @ table, for a table with a row for each share."""
    total, width = zeros(table, SIMD), uint64(table.shape[1])
    for i in range(uint64(len(vector))):
        total = add_scaled(total, vector[i], load(table, uint64(i) * width + first, SIMD))
    return total


@kernel
def _forward(transitions: Array, emissions: Array, is_start: Array, lattice: Array, scales: Array) -> None:
    n_states, width, zero = uint64(len(transitions) - 1), uint64(transitions.shape[1]), zeros(transitions, SIMD)
    for t in range(uint64(len(scales))):
        row, sums = lattice[t + ONE], zero
        for first in range(uint64(0), width, SIMD_WIDTH):
            j = uint64(first)
            predicted = (
                load(transitions, n_states * width + j, SIMD)
                if is_start[t]
                else _vector_matrix(lattice[t, :n_states], transitions, j)
            )
            alphas = times(predicted, load(emissions[t], j, SIMD))
            store(row, j, alphas)
            sums = add_scaled(sums, 1, alphas)
        scales[t] = total = lane_sum(sums)
        for first in range(uint64(0), width, SIMD_WIDTH):
            store(row, first, add_scaled(zero, 1 / max(total, _MIN_DIVISOR), load(row, first, SIMD)))


@kernel
def _backward(
    transposed: Array, is_start: Array, lattice: Array, factors: Array, ahead: Array, weights: Array, posteriors: Array
) -> None:
    """`weights` comes as e and leaves as w. `ahead` is w of the token after the piece."""
    n_states, zero = len(transposed), zeros(ahead, SIMD)
    for t in range(len(factors) - 1, -1, -1):
        for first in range(uint64(0), uint64(len(ahead)), SIMD_WIDTH):
            j = uint64(first)
            alphas = load(lattice[t + 1], j, SIMD)
            betas = plus(zero, 1) if is_start[t + 1] else _vector_matrix(ahead[:n_states], transposed, j)
            betas = where_positive(alphas, betas)  # Elsewhere β does not matter, but could grow without bound.
            store(weights[t], j, times(betas, add_scaled(zero, factors[t], load(weights[t], j, SIMD))))
            store(posteriors[t], j, times(alphas, betas))
        ahead = weights[t]
