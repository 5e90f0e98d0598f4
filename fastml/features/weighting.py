"""Term weighting: (1 + ln tf) x idf x KL^power, and row normalisation."""

import math

import numpy as np

from fastml.core.rows import read_ahead
from fastml.runtime.arrays import Array
from fastml.runtime.jit import kernel

NORM_POWERS = {None: 0, "l1": 1, "l2": 2}


def apply_sublinear_tf(counts: Array) -> None:
    """Replace each count by 1 + ln(count)."""
    np.log(counts, out=counts)
    counts += 1


def inverse_document_frequency(frequencies: Array, n_rows: int) -> Array:
    return np.log((1 + n_rows) / (1 + frequencies)) + 1


@kernel
def scale_and_normalize(
    indptr: Array, indices: Array, data: Array, column_weights: Array | None, power: int, min_norm: float, out: Array
) -> None:
    """out = data times its column's weight. If `power` is 1 or 2, over the L1 or L2 norm, or at least `min_norm`."""
    for i in range(len(indptr) - 1):
        start, stop = indptr[i], indptr[i + 1]
        read_ahead(indices, start, stop)
        read_ahead(data, start, stop)
        read_ahead(out, start, stop)
        total = 0.0
        for p in range(start, stop):
            weighted = data[p] if column_weights is None else data[p] * column_weights[indices[p]]
            out[p] = weighted
            total += weighted * weighted if power == 2 else abs(weighted)
        if power and total > 0:
            factor = out.dtype.type(1 / max(math.sqrt(total) if power == 2 else total, min_norm))
            for p in range(start, stop):
                out[p] *= factor
