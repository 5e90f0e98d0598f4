"""The string kernel (a blended spectrum kernel): the inner product of two texts' sparse substring counts."""

from contextlib import closing
from typing import Any

import numpy as np

from fastml.core.memory import check_fits
from fastml.core.parameters import integer
from fastml.core.rows import Rows
from fastml.features.counting import Counts, stack
from fastml.features.texts import text_blocks
from fastml.linalg.pairwise.distance_metrics import PRODUCT
from fastml.linalg.pairwise.full_matrix import fill_matrix
from fastml.linalg.pairwise.prepared_rows import PreparedRows
from fastml.models.kernel_machines.text_kernels.base import TextKernel, check_text_pair, require_texts
from fastml.models.kernel_machines.text_kernels.substrings import Substrings, Trie, count_substrings
from fastml.runtime.arrays import Array
from fastml.runtime.threads import parallel_map, parallel_stream

MAX_LENGTH = integer(1, 1000)
_BYTES_PER_ENTRY, _BYTES_PER_COLUMN = 32, 64  # In the rows, the trie and the index together.
_BLOCKS_PER_THREAD = 8


class StringKernel(TextKernel):
    """`string_kernel` against the texts Y."""

    def __init__(self, Y: Any, max_length: int, normalize: bool, n_threads: int) -> None:
        super().__init__(normalize)
        MAX_LENGTH.check("max_length", max_length)
        self.max_length, self._trie = int(max_length), Trie()
        parts, diagonal, n_entries = [], [], 0
        with closing(parallel_stream(self._count, self._blocks(require_texts(Y, "Y"), n_threads), n_threads)) as stream:
            for found in stream:
                parts.append(self._trie.add(found))
                diagonal.append(found.diagonal)
                n_entries += len(found.keys)
                n_bytes = _BYTES_PER_ENTRY * n_entries + _BYTES_PER_COLUMN * self._trie.n_columns
                check_fits(n_bytes, "The substrings met so far", "Lower max_length, or compare with fewer texts.")
        self._y_diagonal = np.concatenate(diagonal)
        self._prepared = PreparedRows(stack(parts, n_threads).rows(self._trie.n_columns), PRODUCT, n_threads)

    def _fill(self, texts: Any, out: Array, n_threads: int) -> Array:
        if texts is None:
            self._multiply(self._prepared.rows, out, n_threads)
            return self._y_diagonal
        blocks, step = self._blocks(texts, n_threads), _BLOCKS_PER_THREAD * n_threads
        diagonal, top = np.empty(len(out)), 0
        for first in range(0, len(blocks), step):
            parts, diagonals = zip(*parallel_map(self._look_up, blocks[first : first + step], n_threads), strict=True)
            rows = stack(list(parts), n_threads).rows(self._trie.n_columns)
            self._multiply(rows, out[top : top + rows.n_rows], n_threads)
            diagonal[top : top + rows.n_rows] = np.concatenate(diagonals)
            top += rows.n_rows
        return diagonal

    def _multiply(self, rows: Rows, out: Array, n_threads: int) -> None:
        fill_matrix(rows, self._prepared, lambda products: products, out, n_threads, as_distances=False)

    def _look_up(self, block: Any) -> tuple[Counts, Array]:
        found = self._count(block)
        return self._trie.find(found), found.diagonal

    def _diagonal_of(self, texts: Any, n_threads: int) -> Array:
        blocks = self._blocks(texts, n_threads)
        return np.concatenate(parallel_map(lambda block: self._count(block).diagonal, blocks, n_threads))

    def _blocks(self, texts: Any, n_threads: int) -> list[Any]:
        return text_blocks(texts, n_threads, effort=self.max_length)

    def _count(self, block: Any) -> Substrings:
        return count_substrings(block, self.max_length)


def string_kernel(
    X: Any, Y: Any = None, *, max_length: int = 5, normalize: bool = False, n_jobs: int | None = None
) -> Array:
    """The number of pairs of equal substrings in each text of X and each text of Y, or of X itself.

    Args:
        max_length: Substrings have from 1 to this many characters. Case and accents are not folded.
        normalize: Divide by √(k(x, x)·k(y, y)), which gives values from 0 to 1.
        n_jobs: Threads. None is every core.

    >>> string_kernel(["cat", "cart"], max_length=2)
    array([[5., 4.],
           [4., 7.]])
    """
    left, right, n_threads, out = check_text_pair(X, Y, n_jobs)
    return StringKernel(right, max_length, normalize, n_threads).matrix(left, n_threads, out)
