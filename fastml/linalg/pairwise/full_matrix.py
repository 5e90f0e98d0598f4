"""Filling a full pairwise matrix: every row of X against every row of Y."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy import uint64
from numpy.typing import DTypeLike

from fastml.core.checks import check_rows, column_names
from fastml.core.rows import Csr, Rows, in_precision
from fastml.linalg.pairwise.prepared_rows import PreparedRows, QueryBlock
from fastml.linalg.pairwise.stable_distances import products_to_reduced, run_interruptibly
from fastml.runtime.arrays import Array, check_fits
from fastml.runtime.jit import kernel

_STRIP = 32


def check_pairwise_rows(X: Any, Y: Any, n_threads: int) -> tuple[Rows, Rows]:
    """Validate X and Y, and give them one dtype. Without Y, the two results are the same object."""
    left = check_rows(X, n_threads)
    if Y is None or Y is X:
        return left, left
    try:
        right = check_rows(Y, n_threads)
    except ValueError as error:
        raise ValueError(str(error).replace("X", "Y")) from None
    if left.n_columns != right.n_columns:
        raise ValueError(f"X has {left.n_columns:,} columns, but Y has {right.n_columns:,}.")
    if (names := column_names(X)) is not None and (others := column_names(Y)) is not None and (names != others).any():
        j = np.argmax(names != others)
        raise ValueError(f"Column {j} is {names[j]!r} in X, but {others[j]!r} in Y. Keep their order.")
    dtype = np.result_type(left.data, right.data)
    return in_precision(left, dtype), in_precision(right, dtype)


def empty_matrix(n_left: int, n_right: int, dtype: DTypeLike) -> Array:
    what = f"A matrix of {n_left:,} by {n_right:,} {np.dtype(dtype)} numbers"
    check_fits(n_left * n_right * np.dtype(dtype).itemsize, what, "Pass X in parts, or use NearestNeighbors.")
    return np.empty((n_left, n_right), dtype)


def fill_matrix(
    left: Rows, right: PreparedRows, apply: Callable[[Array], Array], out: Array, n_threads: int, *, as_distances: bool
) -> Array:
    """`apply` maps a tile of products or reduced distances, and may overwrite it. A symmetric matrix costs half."""
    is_square = left is right.rows

    def fill(block: QueryBlock) -> None:
        top, bottom = block.members.start, block.members.stop
        for tile in block.tiles(bottom if is_square else None):
            if as_distances:
                run_interruptibly(products_to_reduced, block.context, tile)
            with np.errstate(over="ignore", under="ignore"):
                out[top:bottom, tile.first : tile.last] = apply(tile.values[:, : tile.last - tile.first])
        if is_square:
            mirror(out, top, bottom)

    deque(right.map(left, fill, n_threads), maxlen=0)
    return out


@kernel
def mirror(matrix: Array, top: int, bottom: int) -> None:
    """Copy these rows of the lower triangle to the upper one, in square blocks that use whole cache lines."""
    for first in range(0, bottom, _STRIP):
        for upper in range(top, bottom, _STRIP):
            for j in range(first, min(first + _STRIP, bottom)):
                for i in range(uint64(max(upper, j + 1)), uint64(min(upper + _STRIP, bottom))):
                    matrix[uint64(j), i] = matrix[i, uint64(j)]


def callable_rows(function: Callable[..., float], left: Rows, right: Rows) -> Iterator[Array]:
    """The matrix of a user's function, row by row. It gets two 1-D arrays, or two sparse matrices of one row."""
    lefts, rights = (list(rows.matrix() if isinstance(rows, Csr) else rows.table()) for rows in (left, right))
    for x in lefts:
        values = np.array([function(x, y) for y in rights], np.float64)
        if values.size != len(rights) or np.isnan(values).any():
            raise ValueError("The function must return one number for each pair of rows, and never NaN.")
        yield values.ravel()


def callable_matrix(function: Callable[..., float], left: Rows, right: Rows) -> Array:
    out = empty_matrix(left.n_rows, right.n_rows, np.float64)
    for i, values in enumerate(callable_rows(function, left, right)):
        out[i] = values
    return out
