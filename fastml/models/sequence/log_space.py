"""The recurrences of `forward_backward` in log space, which is slower but cannot underflow."""

import math
from typing import NamedTuple

import numpy as np
from numpy import uint64

from fastml.runtime.arrays import Array
from fastml.runtime.jit import inlined, kernel


class LogTransitions(NamedTuple):
    """Events for `count`: token t adds ξ_t, the posterior of each transition into it."""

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
def forward(transitions: Array, emissions: Array, is_start: Array, lattice: Array, log_scales: Array) -> None:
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
def backward(
    transitions: Array, is_start: Array, lattice: Array, log_scales: Array, ahead: Array, weights: Array, out: Array
) -> None:
    """`out` gets the posteriors as probabilities, not logarithms."""
    n_states = len(transitions) - 1
    for t in range(len(log_scales) - 1, -1, -1):
        for i in range(n_states):
            beta = 0.0 if is_start[t + 1] else -np.inf
            for j in range(0 if is_start[t + 1] else n_states):
                beta = _log_add(beta, transitions[i, j] + ahead[j])
            out[t, i] = _exp(lattice[t + 1, i] + beta)
            weights[t, i] += beta - log_scales[t]
        ahead = weights[t]
