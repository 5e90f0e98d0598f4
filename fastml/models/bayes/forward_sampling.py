"""Forward sampling of one variable of a Bayesian network, given its parents."""

from collections.abc import Sequence

import numpy as np
from numpy import uint64

from fastml.runtime.arrays import Array
from fastml.runtime.jit import kernel
from fastml.runtime.rng import sample_index

_ROWS_PER_CALL = 2**20


def sample_variable(table: Array, codes: Array, family: Sequence[int], rng: np.random.Generator) -> None:
    """Fill in the codes of the last variable of `family`, given those of the others."""
    bounds = table.cumsum(axis=-1)
    bounds /= bounds[..., -1:].copy()  # Each row then ends at exactly 1, which no uniform number reaches.
    variables, sizes, n_rows = np.array(family, uint64), np.array(table.shape, uint64), codes.shape[1]
    for first in range(0, n_rows, _ROWS_PER_CALL):
        uniforms = rng.random(min(_ROWS_PER_CALL, n_rows - first))
        _draw(bounds.ravel(), sizes, codes, variables, uint64(first), uniforms)


@kernel
def _draw(bounds: Array, sizes: Array, codes: Array, variables: Array, first: uint64, uniforms: Array) -> None:
    """Inverse transform sampling: the state is the first whose cumulative probability exceeds the uniform number."""
    for i in range(uint64(len(uniforms))):
        start = uint64(0)
        for axis in range(len(variables) - 1):
            start = (start + uint64(codes[variables[axis], first + i])) * sizes[axis + 1]
        codes[variables[-1], first + i] = sample_index(bounds, start, start + sizes[-1], uniforms[i]) - start
