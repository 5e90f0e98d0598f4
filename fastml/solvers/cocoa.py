"""The kernels of CoCoA+: a partition's rescaled subproblem, and the step with momentum.

If σⱼ partitions hold column j, then ‖Σ Δw‖² ≤ Σ σⱼ·Δwⱼ², summed over partitions and columns. So the partitions' updates
can be added safely if each counts its own change to column j σⱼ times. That is the usual dual problem on the rows
xⱼ·√σⱼ, with the weights wⱼ/√σⱼ (Ma et al. 2015 use one σ for all columns). `roots` holds √σ.
"""

import math

from numpy import float32, uint64

from fastml.core.rows import Csr
from fastml.runtime.arrays import Array
from fastml.runtime.bfloat16 import from_bfloat16, to_bfloat16
from fastml.runtime.jit import kernel


@kernel
def rescale_rows(rows: Csr, factors: Array, min_norm: float, out: Array, norms: Array) -> None:
    """Weight by `factors[:, 0]`, L2-normalise, and multiply by the roots in `factors[:, 1]`. `norms` are squared."""
    for i in range(len(norms)):
        start, stop, plain, total = rows.indptr[i], rows.indptr[i + 1], float32(0), float32(0)
        for p in range(start, stop):
            weighted = rows.data[p] * factors[rows.indices[p], 0]
            out[p] = value = weighted * factors[rows.indices[p], 1]
            plain, total = plain + weighted * weighted, total + value * value
        scale = float32(1 / max(math.sqrt(plain), min_norm) if plain > 0 else 0)
        for p in range(start, stop):
            out[p] *= scale
        norms[i] = total * scale * scale


@kernel
def gather_weights(weights: Array, columns: Array, roots: Array, first: int, tile: Array) -> None:
    """tile = weights[columns, first:] / roots, from bfloat16"""
    for t in range(uint64(len(columns))):
        source, target, scale = weights[uint64(columns[t]), first:], tile[t], float32(1) / roots[t]
        for k in range(uint64(len(target))):
            target[k] = from_bfloat16(source[k]) * scale


@kernel
def store_update(weights: Array, columns: Array, roots: Array, first: int, tile: Array, update: Array) -> None:
    """update[:, first:] = the tile's change since `gather_weights`, in global units. Empty `weights` are zeros."""
    for t in range(uint64(len(columns))):
        moved, target, scale = tile[t], update[t, first:], float32(1) / roots[t]
        if not len(weights):
            for k in range(uint64(len(moved))):
                target[k] = to_bfloat16(moved[k] * scale)
            continue
        source = weights[uint64(columns[t]), first:]
        for k in range(uint64(len(moved))):
            target[k] = to_bfloat16((moved[k] - from_bfloat16(source[k]) * scale) * scale)


@kernel
def extrapolate(now: Array, last: Array, before: Array, last_momentum: float, momentum: float, out: Array) -> float:
    """Turn the summed update `now` into the new weights, and write the next round's start. Return ½‖out - now‖²."""
    squares = 0.0
    for p in range(uint64(len(now))):
        move = now[p] + float32(last_momentum) * (last[p] - before[p])
        now[p], step = last[p] + move, float32(momentum) * move
        out[p] = to_bfloat16(now[p] + step)
        squares += step * step
    return squares / 2
