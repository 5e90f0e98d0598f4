"""The scatter matrix of centred and weighted rows, as a linear operator on the shorter side of X.

Let A = √weights·(X - means). AᵀA and AAᵀ have the same non-zero eigenvalues, so the smaller one serves for both. The
tall matrix L is the shifted and weighted X, transposed if X is wide. The scatter is LᵀL, less what the remainder r of
the means adds: Σweights·r·rᵀ if X is tall, and the component along √weights if it is wide.
"""

from contextlib import nullcontext
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fastml.core.rows import BLOCK_ENTRIES, Csr, Dense, Rows, row_blocks, with_data
from fastml.linalg import weight_tiles
from fastml.linalg.centering import Centering, reduction_block_size, shift_rows
from fastml.linalg.sparse_products import sparse_product, transposed
from fastml.linalg.weight_tiles import Tile
from fastml.runtime.arrays import Array, aligned_empty, check_fits
from fastml.runtime.blas import single_threaded_blas
from fastml.runtime.jit import kernel
from fastml.runtime.threads import parallel_map, parallel_sum

_MAX_SVD_CELLS = 2**18  # Small dense data can afford the SVD, which is more accurate.
_MIN_BLAS_ROWS, _MAX_THREADED_SIZE = 2048, 2048  # Each thread holds a whole matrix.
_MAX_DIAGONAL_RATIO = 1e6  # Beyond it, the scatter is equilibrated first, or its small eigenvalues would be lost.
_EPSILON = np.finfo(float).eps


class Scatter:
    """`size` is the shorter side. `tall` is L for sparse rows. For dense rows it is None, and L is made in blocks."""

    def __init__(self, rows: Rows, centering: Centering, weights: Array, is_centered: bool, n_threads: int) -> None:
        self.rows, self.is_wide, self.n_threads = rows, rows.n_columns > rows.n_rows, n_threads
        self.size, self.n_tall_rows = sorted((rows.n_rows, rows.n_columns))
        self._origin, remainder = centering.split(rows)
        self._sqrt_weights = None if (weights == 1).all() else np.sqrt(weights)
        total = weights.sum()
        self._mean_part = (np.sqrt(weights / total) if self.is_wide else np.sqrt(total) * remainder) * is_centered
        self.mean_sq_norm = float(total * np.square(remainder).sum())  # It adds to the rounding of every product.
        self.tall: Csr | None = None
        if isinstance(rows, Csr):
            rows = shift_rows(rows, self._origin)
            if self._sqrt_weights is not None:
                rows = with_data(rows, rows.data * np.repeat(self._sqrt_weights, np.diff(rows.indptr).astype(np.intp)))
            self.tall = transposed(rows) if self.is_wide else rows

    def matmul(self, vectors: Array) -> Array:
        """scatter @ vectors, in their precision, with one pass over L."""
        shape = self.size, vectors.shape[1]
        tile = weight_tiles.zero_tile(*shape, vectors.dtype)
        tile.values[:, : vectors.shape[1]] = self.project_out_mean(vectors)

        def sparse_part(block: range) -> Array:
            out = weight_tiles.zero_tile(*shape, vectors.dtype)
            _add_gram_product(self.tall, np.arange(block.start, block.stop), tile, np.empty_like(out.values[0]), out)
            return out.values

        def dense_part(block: range) -> Array:
            table = self._table(block, vectors.dtype)
            return table.T @ (table @ tile.values)

        if self.tall is None:
            part, blocks = dense_part, self._blocks(max(BLOCK_ENTRIES // self.size, 64))
        else:
            part, blocks = sparse_part, row_blocks(self.tall, reduction_block_size(2 * self.size))
        product = parallel_sum(part, blocks, self.n_threads, vectors.dtype)[:, : vectors.shape[1]]
        return self.project_out_mean(product) if self.is_wide else product - self._mean_component(vectors)

    def eigh(self, dtype: Any = np.float64) -> tuple[Array, Array]:
        """All eigenvalues in descending order, and their vectors as columns. Those lost in rounding are 0.

        With float32, the products of dense rows are quicker, and small eigenvalues are rough. The results are float64.
        """
        check_fits(40 * self.size**2, f"Factorising a matrix of {self.size:,} by {self.size:,}", "Use less data.")
        if isinstance(self.rows, Dense) and len(self.rows.data) <= _MAX_SVD_CELLS:
            table = self._table(range(self.n_tall_rows), np.float64)
            if self.is_wide:
                return _eigh_by_svd(self.project_out_mean(table.T).T)
            sqrt_weights = np.ones(self.n_tall_rows) if self._sqrt_weights is None else self._sqrt_weights
            return _eigh_by_svd(table - np.outer(sqrt_weights / np.linalg.norm(sqrt_weights), self._mean_part))
        gram = self._gram(dtype)
        if self.is_wide:
            return _eigh(self.project_out_mean(self.project_out_mean(gram).T), self.mean_sq_norm)
        squares = gram.diagonal().copy()
        gram -= np.outer(self._mean_part, self._mean_part)
        is_graded = squares.max() > _MAX_DIAGONAL_RATIO * squares.min(where=squares > 0, initial=squares.max())
        if not is_graded or dtype == np.float32:
            return _eigh(gram, self.mean_sq_norm)
        norms = np.sqrt(np.where(squares > 0, squares, 1))
        values, vectors = _eigh(gram / np.outer(norms, norms), np.square(self._mean_part / norms).sum())
        return _eigh_by_svd(np.sqrt(values)[:, None] * vectors.T * norms)

    def rmatmul(self, vectors: Array) -> Array:
        """Aᵀ @ vectors for wide rows, in the precision of the vectors."""
        vectors = self.project_out_mean(vectors)
        if self.tall is not None:
            return weight_tiles.multiply(self.tall, weight_tiles.read_only_tile(vectors), self.n_threads)
        out = aligned_empty(self.n_tall_rows * vectors.shape[1], vectors.dtype).reshape(self.n_tall_rows, -1)

        def fill(block: range) -> None:
            np.matmul(self._table(block, out.dtype), vectors, out=out[block.start : block.stop])

        with single_threaded_blas():
            parallel_map(fill, self._blocks(max(BLOCK_ENTRIES // self.size, 256)), self.n_threads)
        return out

    def rmatvec(self, vector: Array) -> Array:
        """Aᵀ @ vector for tall rows, in float64. If they are centred, the vector must be orthogonal to √weights."""
        if self.tall is not None:
            return weight_tiles.transposed_multiplier(self.tall, 1, self.n_threads)(vector[:, None])[:, 0]
        with single_threaded_blas():
            blocks = self._blocks(BLOCK_ENTRIES // self.size + 1)
            return parallel_sum(lambda b: vector[b.start : b.stop] @ self._table(b, np.float64), blocks, self.n_threads)

    def _gram(self, dtype: DTypeLike) -> Array:
        """LᵀL"""
        if self.tall is not None:
            others = transposed(self.tall)
            right = self.tall if self.is_wide else transposed(others)
            gram = sparse_product(others, right, self.n_threads, is_lower=True)
            gram += np.tril(gram, -1).T
            return gram

        def part(block: range) -> Array:
            table = self._table(block, dtype)
            return table.T @ table

        is_small = self.size <= _MAX_THREADED_SIZE
        with single_threaded_blas() if is_small else nullcontext():
            blocks = self._blocks(max(_MIN_BLAS_ROWS, BLOCK_ENTRIES // 8 // self.size))
            return parallel_sum(part, blocks, self.n_threads if is_small else 1)

    def _blocks(self, size: int) -> list[range]:
        return [range(self.n_tall_rows)[first : first + size] for first in range(0, self.n_tall_rows, size)]

    def _table(self, block: range, dtype: DTypeLike) -> Array:
        """Some rows of L, for dense data."""
        some = slice(block.start, block.stop)
        rows, columns = (slice(None), some) if self.is_wide else (some, slice(None))
        cells = self.rows.data.reshape(self.rows.n_rows, -1)[rows, columns]
        table = np.subtract(cells, self._origin[columns], dtype=dtype)
        if self._sqrt_weights is not None:
            table *= self._sqrt_weights[rows, None]
        return table.T if self.is_wide else table

    def _mean_component(self, vectors: Array) -> Array:
        direction = self._mean_part.astype(vectors.dtype)
        return np.outer(direction, direction @ vectors)

    def project_out_mean(self, vectors: Array) -> Array:
        """For wide rows, Aᵀv is L times this projection of v. For tall rows, it is the identity."""
        return vectors - self._mean_component(vectors) if self.is_wide else vectors


def _eigh(gram: Array, subtracted: float) -> tuple[Array, Array]:
    values, vectors = np.linalg.eigh(gram)
    values[values <= _EPSILON * (len(values) + 16) * (values[-1] + subtracted)] = 0
    return values[::-1], np.ascontiguousarray(vectors[:, ::-1])


def _eigh_by_svd(table: Array) -> tuple[Array, Array]:
    """The eigenpairs of tableᵀ·table, without squaring the condition number."""
    _, sigmas, vectors = np.linalg.svd(np.linalg.qr(table, "r"))
    return np.square(sigmas * (sigmas > _EPSILON * (len(sigmas) + 16) * sigmas[0])), np.ascontiguousarray(vectors.T)


@kernel
def _add_gram_product(tall: Any, indices: Array, tile: Tile, scores: Array, out: Tile) -> None:
    """out += Lᵀ·(L·tile), row by row, so that L·tile is never stored."""
    for t in range(len(indices)):
        weight_tiles.score_row(tall, indices, t, tile, weight_tiles.IdentityView(), scores)
        weight_tiles.add_row(tall, indices[t], scores, out)
