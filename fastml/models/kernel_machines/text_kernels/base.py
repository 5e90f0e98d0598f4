"""The base class of the string and tree kernels: input validation and normalisation."""

from typing import Any

import numpy as np

from fastml.core.parameters import FLAG
from fastml.core.rows import BLOCK_ENTRIES
from fastml.features.texts import as_list_or_arrow
from fastml.linalg.pairwise.full_matrix import empty_matrix
from fastml.runtime.arrays import Array
from fastml.runtime.threads import parallel_map, thread_count


class TextKernel:
    """A kernel whose right side, Y, is prepared once for many calls. It never changes, so threads may share it."""

    _y_diagonal: Array  # k(y, y), before normalising.

    def __init__(self, normalize: bool) -> None:
        FLAG.check("normalize", normalize)
        self.normalize = normalize

    def matrix(self, X: Any, n_threads: int, out: Array | None = None) -> Array:
        """k(x, y) for each text of X and each of Y. X may be None, for Y itself. `out` is C-contiguous float64."""
        texts = None if X is None else require_texts(X, "X")
        shape = len(self._y_diagonal if texts is None else texts), len(self._y_diagonal)
        out = empty_matrix(*shape, np.float64) if out is None else out
        if out.shape != shape or out.dtype != np.float64 or not out.flags.c_contiguous:
            raise ValueError(f"out must be a C-contiguous float64 array of the shape {shape}.")
        diagonal = self._fill(texts, out, n_threads)
        if self.normalize:
            _normalize(out, diagonal, self._y_diagonal, n_threads)
            if texts is None:
                np.fill_diagonal(out, np.sign(diagonal))
        return out

    def diagonal(self, X: Any, n_threads: int) -> Array:
        """k(x, x) for each text of X, or of Y if X is None."""
        diagonal = self._y_diagonal.copy() if X is None else self._diagonal_of(require_texts(X, "X"), n_threads)
        return np.sign(diagonal) if self.normalize else diagonal

    def _fill(self, texts: Any, out: Array, n_threads: int) -> Array:
        """Write the unnormalised kernel. If `normalize` is set, return k(x, x) for each text."""
        raise NotImplementedError

    def _diagonal_of(self, texts: Any, n_threads: int) -> Array:
        raise NotImplementedError


def require_texts(texts: Any, name: str) -> Any:
    column = as_list_or_arrow(texts)
    if not len(column):
        raise ValueError(f"{name} holds no texts, and at least one is needed.")
    return column


def check_text_pair(X: Any, Y: Any, n_jobs: int | None) -> tuple[Any, Any, int, Array]:
    """X (None if it is Y), Y, the thread count, and the output, allocated first so that a huge one fails early."""
    texts = require_texts(X, "X")
    left, right = (None, texts) if Y is None or Y is X else (texts, require_texts(Y, "Y"))
    return left, right, thread_count(n_jobs), empty_matrix(len(texts), len(right), np.float64)


def _normalize(table: Array, left_diagonal: Array, right_diagonal: Array, n_threads: int) -> None:
    """k(x, y) / √(k(x, x)·k(y, y)), in place. An empty text keeps its zeros."""
    lefts, rights = (np.sqrt(np.where(diagonal > 0, diagonal, 1)) for diagonal in (left_diagonal, right_diagonal))
    step = BLOCK_ENTRIES // len(rights) + 1

    def divide(top: int) -> None:
        block = table[top : top + step]
        np.minimum(block / np.outer(lefts[top : top + step], rights), 1, out=block)

    parallel_map(divide, range(0, len(table), step), n_threads)
