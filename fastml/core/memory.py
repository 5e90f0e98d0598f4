"""Arrays as kernels want them."""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]

_CACHE_LINE = 64
_HUGE_PAGE = 2**21


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Zeros that start on a cache line or, when large, on a huge page, which is several times cheaper to touch."""
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    alignment = _HUGE_PAGE if n_bytes >= _HUGE_PAGE else _CACHE_LINE
    return _aligned(np.zeros(n_bytes + 2 * alignment, np.uint8), n_bytes, alignment).view(dtype).reshape(shape)


def aligned_empty(size: int, dtype: DTypeLike) -> Array:
    """An uninitialised vector that starts on a huge page when it is large."""
    n_bytes = size * np.dtype(dtype).itemsize
    if n_bytes < _HUGE_PAGE:
        return np.empty(size, dtype)
    return _aligned(np.empty(n_bytes + 2 * _HUGE_PAGE, np.uint8), n_bytes, _HUGE_PAGE).view(dtype)


def _aligned(buffer: Array, n_bytes: int, alignment: int) -> Array:
    start = -buffer.ctypes.data % alignment
    return buffer[start : start + n_bytes]


def read_only(array: Array) -> Array:
    """A view that a kernel cannot write to. Writable and read-only inputs then share one compilation."""
    view = array.view()
    view.setflags(write=False)
    return view


def offsets_of(lengths: Array) -> Array:
    """Where each of several consecutive pieces starts, and where the last one ends."""
    offsets = np.zeros(len(lengths) + 1, np.uint64)
    np.cumsum(lengths, dtype=np.uint64, out=offsets[1:])
    return offsets
