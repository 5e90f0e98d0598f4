"""The scaled forward-backward algorithm (Rabiner 1989). A is the transition matrix, and e_t the emission row.

    α_t(j) = e_t(j) Σ_i α_t-1(i) A(i, j) / c_t, where the scale c_t = p(symbol t | those before) makes α_t sum to 1
    β_t(i) = Σ_j A(i, j) w_t+1(j), or 1 at the end, where w_t(j) = e_t(j) β_t(j) / c_t
    γ_t(j) = α_t(j) β_t(j), and ξ_t(i, j) = α_t-1(i) A(i, j) w_t(j)

Scaling is exact if all transitions are possible. If not, a state's α can underflow although it is the only explanation
of later symbols. Such blocks are redone in log space. `trellis` defines blocks, chunks and lattices.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from fastml.core.lazy import lazy
from fastml.models.bayes.counting import count, logs
from fastml.models.sequence.trellis import SIMD, SIMD_WIDTH, EmissionFunction, Trellis, padded
from fastml.runtime.arrays import Array, aligned_zeros
from fastml.runtime.jit import ONE, inlined, kernel
from fastml.runtime.simd import add_scalar, add_scaled, load, multiply_vectors, reduce_sum, store, where_positive, zeros

_MIN_PROBABILITY = 1e-100  # A product of three numbers above this does not underflow.
_MIN_SCALE = 1e-180  # Dividing by a c_t above this leaves whatever underflowed far below _MIN_PROBABILITY.
_MIN_DIVISOR = 1e-300  # c_t is clipped to this, so that an impossible symbol makes nothing infinite.
_RUN_LENGTH = 32  # So that a run of tokens stays in the L1 cache.


class _UnderflowError(Exception):
    """Scaling may lose a state to underflow."""


class ScaledTransitions(NamedTuple):
    """Events for `count`: a run of tokens adds Σ_t α_t-1(i) w_t(j), which is Σ_t ξ_t(i, j) / A(i, j)."""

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
                    next_w = load(self.weights, uint64(t) * width + uint64(first), SIMD)
                    total = add_scaled(total, self.lattice[t, i], next_w)
                store(counts, index, add_scaled(load(counts, index, SIMD), weight, total))


class ForwardBackward:
    """Forward and backward passes, block by block. Threads may work on different blocks."""

    def __init__(self, trellis: Trellis, transitions: Array, emit: EmissionFunction) -> None:
        self._trellis, self._emit = trellis, emit
        self._is_fully_connected = transitions[:-1].min() >= _MIN_PROBABILITY
        self._transitions, self._transposed = padded(transitions), padded(transitions[:-1].T)
        self._has_tiny_transitions = _has_tiny(transitions)
        self.log_scales = np.empty(trellis.n_tokens)  # ln c_t, filled in block by block.

    def forward(self, block: range) -> None:
        """Fill in the block's `log_scales`, and free its lattices."""
        self._lattices(block)

    def posteriors(self, block: range, transition_counts: Array | None = None) -> Iterator[tuple[slice, Array]]:
        """Each chunk with its padded γ. The expected transitions are added to the padded `transition_counts`."""
        lattices, is_log_space = self._lattices(block)
        next_w = np.zeros(self._trellis.width)
        for chunk, weights, lattice in lattices:
            is_start = self._trellis.is_start[chunk.start : chunk.stop + 1]
            posteriors = aligned_zeros(weights.shape, np.float64)
            log_scales = self.log_scales[chunk]
            if is_log_space:
                _log_backward(self._log_transitions, is_start, lattice, log_scales, next_w, weights, posteriors)
                if transition_counts is not None:
                    events = LogTransitions(self._log_transitions, lattice, weights, is_start)
                    count(events, range(len(log_scales)), None, transition_counts)
            else:
                inv_scales = np.exp(-np.maximum(log_scales, np.log(_MIN_DIVISOR)))
                _backward(self._transposed, is_start, lattice, inv_scales, next_w, weights, posteriors)
                if transition_counts is not None:
                    self._count_transitions(is_start[:-1], lattice, weights, transition_counts)
            next_w = weights[0]
            yield chunk, posteriors

    def _count_transitions(self, is_start: Array, lattice: Array, weights: Array, transition_counts: Array) -> None:
        """Overwrites the lattice, since a sequence's first token comes from the start and not from a state."""
        products, starts = aligned_zeros(transition_counts.shape, np.float64), np.flatnonzero(is_start)
        products[-1], lattice[starts] = weights[starts].sum(axis=0), 0
        events = ScaledTransitions(lattice, weights, self._trellis.n_states)
        count(events, range(-(-len(weights) // _RUN_LENGTH)), None, products)
        transition_counts += products * self._transitions

    def _lattices(self, block: range) -> tuple[Iterator[tuple[slice, Array, Array]], bool]:
        """Run the forward pass. Returns the chunks from last to first, and whether they are in log space."""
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
        if self._is_fully_connected:  # Underflow is then negligible beside each state's inflow, unless c_t is tiny.
            may_underflow = scales.min() < _MIN_SCALE
        else:
            may_underflow = self._has_tiny_transitions or _has_tiny(emissions) or _has_tiny(lattice)
        if may_underflow:
            raise _UnderflowError
        self.log_scales[chunk] = logs(scales)

    def _advance_logs(self, chunk: slice, emissions: Array, lattice: Array) -> None:
        is_start = self._trellis.is_start[chunk]
        _log_forward(self._log_transitions, emissions, is_start, lattice, self.log_scales[chunk])


def _has_tiny(numbers: Array) -> bool:
    return bool(((numbers > 0) & (numbers < _MIN_PROBABILITY)).any())


@inlined
def _vector_matrix(vector: Array, table: Array, first: uint64) -> Any:
    """One SIMD vector of `vector @ table`, from the column `first`."""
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
            alphas = multiply_vectors(predicted, load(emissions[t], j, SIMD))
            store(row, j, alphas)
            sums = add_scaled(sums, 1, alphas)
        scales[t] = total = reduce_sum(sums)
        for first in range(uint64(0), width, SIMD_WIDTH):
            store(row, first, add_scaled(zero, 1 / max(total, _MIN_DIVISOR), load(row, first, SIMD)))


@kernel
def _backward(
    transposed: Array, is_start: Array, lattice: Array, inv_scales: Array, next_w: Array, weights: Array, out: Array
) -> None:
    """`weights` holds e on entry and w on exit. `next_w` is w for the token after the chunk. `out` gets γ."""
    n_states, zero = len(transposed), zeros(next_w, SIMD)
    for t in range(len(inv_scales) - 1, -1, -1):
        for first in range(uint64(0), uint64(len(next_w)), SIMD_WIDTH):
            j = uint64(first)
            alphas = load(lattice[t + 1], j, SIMD)
            betas = add_scalar(zero, 1) if is_start[t + 1] else _vector_matrix(next_w[:n_states], transposed, j)
            betas = where_positive(alphas, betas)  # Elsewhere β does not matter, but could grow without bound.
            store(weights[t], j, multiply_vectors(betas, add_scaled(zero, inv_scales[t], load(weights[t], j, SIMD))))
            store(out[t], j, multiply_vectors(alphas, betas))
        next_w = weights[t]


class LogTransitions(NamedTuple):
    """Events for `count`, in log space: token t adds ξ_t, the posterior of each transition into it."""

    transitions: Array
    lattice: Array
    weights: Array
    is_start: Array

    def add_events(self, t: uint64, weight: float, counts: Array) -> None:
        n_states, width = len(self.transitions) - 1, self.transitions.shape[1]
        for i in range(n_states if self.is_start[t] else 0, n_states + self.is_start[t]):
            before = 0.0 if self.is_start[t] else self.lattice[t, i]
            for j in range(n_states):
                counts[i * width + j] += weight * _exp(before + self.transitions[i, j] + self.weights[t, j])


@inlined
def _exp(power: float) -> float:
    return math.exp(power) if power > -745 else 0.0  # Most underflow, and the test is cheaper than the call.


@inlined
def _log_add(left: float, right: float) -> float:
    high, low = max(left, right), min(left, right)
    return high + math.log1p(math.exp(low - high)) if low > high - 40 else high


@kernel
def _log_forward(transitions: Array, emissions: Array, is_start: Array, lattice: Array, log_scales: Array) -> None:
    """`_forward` in log space, which is slower but cannot underflow."""
    n_states = len(transitions) - 1
    for t in range(len(log_scales)):
        log_scale = -np.inf
        for j in range(n_states):
            predicted = transitions[n_states, j] if is_start[t] else -np.inf
            for i in range(0 if is_start[t] else n_states):
                predicted = _log_add(predicted, lattice[t, i] + transitions[i, j])
            lattice[t + 1, j] = predicted + emissions[t, j]
            log_scale = _log_add(log_scale, lattice[t + 1, j])
        log_scales[t] = log_scale
        for j in range(n_states if log_scale > -np.inf else 0):
            lattice[t + 1, j] -= log_scale


@kernel
def _log_backward(
    transitions: Array, is_start: Array, lattice: Array, log_scales: Array, next_w: Array, weights: Array, out: Array
) -> None:
    """`_backward` in log space. `out` gets the posteriors as probabilities, not logarithms."""
    n_states = len(transitions) - 1
    for t in range(len(log_scales) - 1, -1, -1):
        for i in range(n_states):
            beta = 0.0 if is_start[t + 1] else -np.inf
            for j in range(0 if is_start[t + 1] else n_states):
                beta = _log_add(beta, transitions[i, j] + next_w[j])
            out[t, i] = _exp(lattice[t + 1, i] + beta)
            weights[t, i] += beta - log_scales[t]
        next_w = weights[t]
