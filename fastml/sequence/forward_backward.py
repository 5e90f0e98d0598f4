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
from fastml.sequence.trellis import LANES, N_LANES, Emitter, Trellis, padded

_FAINT = 1e-100  # Three numbers above this have a product that a float can hold.
_LEAST_TOTAL = 1e-180  # Dividing by a c_t above this leaves whatever underflowed far below _FAINT.
_TINY = 1e-300  # The least c_t that is divided by, so that an impossible symbol makes nothing infinite.
_RUN = 32  # A run of tokens stays in the first cache.


class _FadedError(Exception):
    """Scaling may lose a state."""


class ScaledSteps(NamedTuple):
    """Events in which a run of tokens adds Σ_t α_t-1(i) w_t(j) to each step. The factor steps(i, j) is left out."""

    lattice: Array
    weights: Array
    n_states: int

    def add_events(self, run: uint64, weight: float, counts: Array) -> None:
        width, start = uint64(self.weights.shape[1]), run * uint64(_RUN)
        stop = min(start + uint64(_RUN), uint64(len(self.weights)))
        for first in range(uint64(0), width, N_LANES):
            for i in range(uint64(self.n_states)):
                total, place = zeros(counts, LANES), uint64(i) * width + uint64(first)
                for t in range(start, stop):
                    ahead = load(self.weights, uint64(t) * width + uint64(first), LANES)
                    total = add_scaled(total, self.lattice[t, i], ahead)
                store(counts, place, add_scaled(load(counts, place, LANES), weight, total))


class PathSums:
    """Forward and backward passes, block by block. Threads may work on different blocks."""

    def __init__(self, trellis: Trellis, steps: Array, emit: Emitter) -> None:
        self._trellis, self._emit, self._mixes = trellis, emit, steps[:-1].min() >= _FAINT
        self._steps, self._reversed = padded(steps), padded(steps[:-1].T)
        self._has_faint_steps = _has_faint(steps)
        self.gains = np.empty(trellis.n_tokens)  # ln c_t, for the blocks that were passed.

    def forward(self, block: range) -> None:
        """Fill in the block's `gains`."""
        self._lattices(block)

    def posteriors(self, block: range, step_counts: Array | None = None) -> Iterator[tuple[slice, Array]]:
        """Each piece with its padded posteriors. The expected steps are added to the padded `step_counts`."""
        lattices, in_logs = self._lattices(block)
        ahead = np.zeros(self._trellis.width)
        for piece, weights, lattice in lattices:
            opens = self._trellis.opens[piece.start : piece.stop + 1]
            posteriors = aligned_zeros(weights.shape, np.float64)
            gains = self.gains[piece]
            if in_logs:
                log_space.backward(self._log_steps, opens, lattice, gains, ahead, weights, posteriors)
                if step_counts is not None:
                    events = log_space.LogSteps(self._log_steps, lattice, weights, opens)
                    count(events, range(len(gains)), None, step_counts)
            else:
                factors = np.exp(-np.maximum(gains, np.log(_TINY)))
                _backward(self._reversed, opens, lattice, factors, ahead, weights, posteriors)
                if step_counts is not None:
                    self._count_steps(opens[:-1], lattice, weights, step_counts)
            ahead = weights[0]
            yield piece, posteriors

    def _count_steps(self, opens: Array, lattice: Array, weights: Array, step_counts: Array) -> None:
        """This spoils the lattice: a token that opens a sequence comes from the start, and from no state."""
        products, starts = aligned_zeros(step_counts.shape, np.float64), np.flatnonzero(opens)
        products[-1], lattice[starts] = weights[starts].sum(axis=0), 0
        count(ScaledSteps(lattice, weights, self._trellis.n_states), range(-(-len(weights) // _RUN)), None, products)
        step_counts += products * self._steps

    def _lattices(self, block: range) -> tuple[Iterator[tuple[slice, Array, Array]], bool]:
        """The whole way forward, and whether it took logarithms."""
        sweep = partial(self._trellis.backwards, block, np.float64)
        try:
            return sweep(self._emit, self._advance), False
        except _FadedError:
            return sweep(lambda piece: logs(self._emit(piece)), self._advance_logs), True

    @lazy
    def _log_steps(self) -> Array:
        return logs(self._steps)

    def _advance(self, piece: slice, emissions: Array, lattice: Array) -> None:
        totals = np.empty(len(emissions))
        _forward(self._steps, emissions, self._trellis.opens[piece], lattice, totals)
        if self._mixes:  # What underflows is then nothing beside what each state is fed, unless c_t is tiny too.
            may_lose = totals.min() < _LEAST_TOTAL
        else:
            may_lose = self._has_faint_steps or _has_faint(emissions) or _has_faint(lattice)
        if may_lose:
            raise _FadedError
        self.gains[piece] = logs(totals)

    def _advance_logs(self, piece: slice, emissions: Array, lattice: Array) -> None:
        log_space.forward(self._log_steps, emissions, self._trellis.opens[piece], lattice, self.gains[piece])


def _has_faint(numbers: Array) -> bool:
    return bool(((numbers > 0) & (numbers < _FAINT)).any())


@inlined
def _mixed(shares: Array, table: Array, first: uint64) -> Any:
    """Some lanes of shares @ table, for a table with a row for each share."""
    total, width = zeros(table, LANES), uint64(table.shape[1])
    for i in range(uint64(len(shares))):
        total = add_scaled(total, shares[i], load(table, uint64(i) * width + first, LANES))
    return total


@kernel
def _forward(steps: Array, emissions: Array, opens: Array, lattice: Array, totals: Array) -> None:
    n_states, width, nothing = uint64(len(steps) - 1), uint64(steps.shape[1]), zeros(steps, LANES)
    for t in range(uint64(len(totals))):
        row, sums = lattice[t + ONE], nothing
        for first in range(uint64(0), width, N_LANES):
            j = uint64(first)
            reach = load(steps, n_states * width + j, LANES) if opens[t] else _mixed(lattice[t, :n_states], steps, j)
            alphas = times(reach, load(emissions[t], j, LANES))
            store(row, j, alphas)
            sums = add_scaled(sums, 1, alphas)
        totals[t] = total = lane_sum(sums)
        for first in range(uint64(0), width, N_LANES):
            store(row, first, add_scaled(nothing, 1 / max(total, _TINY), load(row, first, LANES)))


@kernel
def _backward(
    reversed_steps: Array, opens: Array, lattice: Array, factors: Array, ahead: Array, weights: Array, posteriors: Array
) -> None:
    """`weights` comes as e and leaves as w. `ahead` is w of the token after the piece."""
    n_states, nothing = len(reversed_steps), zeros(ahead, LANES)
    for t in range(len(factors) - 1, -1, -1):
        for first in range(uint64(0), uint64(len(ahead)), N_LANES):
            j = uint64(first)
            alphas = load(lattice[t + 1], j, LANES)
            betas = plus(nothing, 1) if opens[t + 1] else _mixed(ahead[:n_states], reversed_steps, j)
            betas = where_positive(alphas, betas)  # Elsewhere β does not matter, but could grow without bound.
            store(weights[t], j, times(betas, add_scaled(nothing, factors[t], load(weights[t], j, LANES))))
            store(posteriors[t], j, times(alphas, betas))
        ahead = weights[t]
