"""Activation functions of the hidden layers.

`apply` changes pre-activations in place, with NumPy, whose `tanh` is vectorised. Kernels call `derivative`, which
takes the unit's output, and a 1 of the same precision.
"""

from typing import NamedTuple, TypeAlias

import numpy as np

from fastml.runtime.arrays import Array
from fastml.runtime.jit import generic

derivative = generic("derivative")


class LinearUnit(NamedTuple):
    def apply(self, z: Array) -> None:
        pass

    def derivative(self, output: float, one: float) -> float:
        return one


class SigmoidUnit(NamedTuple):
    def apply(self, z: Array) -> None:
        z[:] = 0.5 + 0.5 * np.tanh(0.5 * z)  # This form neither overflows nor yields denormal numbers.

    def derivative(self, output: float, one: float) -> float:
        return output * (one - output)


class TanhUnit(NamedTuple):
    def apply(self, z: Array) -> None:
        np.tanh(z, out=z)

    def derivative(self, output: float, one: float) -> float:
        return one - output * output


class RectifiedUnit(NamedTuple):
    def apply(self, z: Array) -> None:
        np.maximum(z, np.zeros(z.shape, z.dtype), out=z)  # Against a scalar, it is not vectorised.

    def derivative(self, output: float, one: float) -> float:
        return one if output > 0 else output


Activation: TypeAlias = LinearUnit | SigmoidUnit | TanhUnit | RectifiedUnit
ACTIVATIONS: dict[str, Activation] = {
    "identity": LinearUnit(),
    "logistic": SigmoidUnit(),
    "tanh": TanhUnit(),
    "relu": RectifiedUnit(),
}
