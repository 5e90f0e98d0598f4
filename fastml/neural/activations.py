"""What a hidden unit does with its sum. These work on blocks, where NumPy's `tanh` is vectorised."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastml.core.memory import Array


class Activation(NamedTuple):
    apply: Callable[[Array, Array], object]  # (sums, out)
    slope: Callable[[Array], Array | float]  # The derivative, from the unit's output.
    gain: float = 6.0  # Weights start within ±√(gain / (inputs + outputs)), after Glorot and Bengio.


def sigmoid(sums: Array, out: Array) -> Array:
    """1 / (1 + exp(-sums)), in a form that neither overflows nor yields denormal numbers."""
    return np.add(0.5 * np.tanh(0.5 * sums), 0.5, out=out)


ACTIVATIONS = {
    "identity": Activation(lambda sums, out: np.copyto(out, sums), lambda outputs: 1.0),
    "logistic": Activation(sigmoid, lambda outputs: outputs * (1 - outputs), gain=2.0),
    "tanh": Activation(np.tanh, lambda outputs: 1 - outputs * outputs),
    "relu": Activation(lambda sums, out: np.maximum(sums, 0, out=out), lambda outputs: outputs > 0),
}
