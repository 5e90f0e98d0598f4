"""Allocating arrays for kernels: aligned, read-only or of offsets, and only if they fit in memory."""

import math
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]

_CACHE_LINE, _HUGE_PAGE = 64, 2**21  # In bytes.
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_DEFAULT_BYTES = 8 * 10**9  # Where the system cannot be asked.
_MIN_CHECKED_BYTES, _USABLE_FRACTION = 2**26, 0.8


class TooLargeError(ValueError, MemoryError):
    """A result would not fit in memory, so the work was not started."""


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Zeros that start on a cache line or, when large, on a huge page, which is several times cheaper to touch."""
    return _aligned(np.zeros, math.prod(shape), np.dtype(dtype)).reshape(shape)


def aligned_empty(size: int, dtype: DTypeLike) -> Array:
    """An uninitialised vector that starts on a huge page when it is large."""
    return np.empty(size, dtype) if size < _HUGE_PAGE // 4 else _aligned(np.empty, size, np.dtype(dtype))


def _aligned(allocate: Callable[..., Array], size: int, dtype: np.dtype[Any]) -> Array:
    # SciPy copies a view that has under half the elements of its base, so the base must not be of bytes.
    alignment = _HUGE_PAGE if size * dtype.itemsize >= _HUGE_PAGE // 4 else _CACHE_LINE
    buffer = allocate(size + 2 * alignment // dtype.itemsize, dtype)
    start = -buffer.ctypes.data % alignment // dtype.itemsize
    return buffer[start : start + size]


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


def installed_bytes() -> int:
    """The memory of the machine, or of the container."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else _DEFAULT_BYTES]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # The file is missing, or says "max".
            limits.append(int(Path(path).read_text()))
    return min(limits)


def check_fits(n_bytes: int, what: str, remedy: str) -> None:
    """Raise before allocating too much: an overcommitting system would grant it and kill the process later."""
    if n_bytes > _MIN_CHECKED_BYTES and n_bytes > _USABLE_FRACTION * (installed := installed_bytes()):
        raise TooLargeError(
            f"{what} would take {n_bytes / 1e9:,.1f} GB, and this machine has {installed / 1e9:,.1f} GB. {remedy}"
        )
