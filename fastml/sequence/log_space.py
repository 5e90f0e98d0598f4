"""The recurrences of `forward_backward` on logarithms, which are slower but cannot underflow."""

import math
from typing import NamedTuple

import numpy as np
from numpy import uint64

from fastml.core.jit import inlined, kernel
from fastml.core.memory import Array


class LogSteps(NamedTuple):
    """Events in which token t adds the probability of each step that leads to it."""

    steps: Array
    lattice: Array
    weights: Array
    opens: Array

    def add_events(self, t: uint64, weight: float, counts: Array) -> None:
        n_states, width = len(self.steps) - 1, self.steps.shape[1]
        for i in range(n_states if self.opens[t] else 0, n_states + self.opens[t]):
            before = 0.0 if self.opens[t] else self.lattice[t, i]
            for j in range(n_states):
                counts[i * width + j] += weight * _exp(before + self.steps[i, j] + self.weights[t, j])


@inlined
def _exp(power: float) -> float:
    return math.exp(power) if power > -745 else 0.0  # Most are this small, and the test is quicker than the call.


@inlined
def _log_add(left: float, right: float) -> float:
    high, low = max(left, right), min(left, right)
    return high + math.log1p(math.exp(low - high)) if low > high - 40 else high


@kernel
def forward(steps: Array, emissions: Array, opens: Array, lattice: Array, gains: Array) -> None:
    n_states = len(steps) - 1
    for t in range(len(gains)):
        gain = -np.inf
        for j in range(n_states):
            reach = steps[n_states, j] if opens[t] else -np.inf
            for i in range(0 if opens[t] else n_states):
                reach = _log_add(reach, lattice[t, i] + steps[i, j])
            lattice[t + 1, j] = reach + emissions[t, j]
            gain = _log_add(gain, lattice[t + 1, j])
        gains[t] = gain
        for j in range(n_states if gain > -np.inf else 0):
            lattice[t + 1, j] -= gain


@kernel
def backward(
    steps: Array, opens: Array, lattice: Array, gains: Array, ahead: Array, weights: Array, posteriors: Array
) -> None:
    """The posteriors are plain probabilities."""
    n_states = len(steps) - 1
    for t in range(len(gains) - 1, -1, -1):
        for i in range(n_states):
            rest = 0.0 if opens[t + 1] else -np.inf
            for j in range(0 if opens[t + 1] else n_states):
                rest = _log_add(rest, steps[i, j] + ahead[j])
            posteriors[t, i] = _exp(lattice[t + 1, i] + rest)
            weights[t, i] += rest - gains[t]
        ahead = weights[t]
