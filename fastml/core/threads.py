"""Running kernels on threads.

Each call makes its own pool, which is what keeps forking and concurrent callers safe.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import pairwise
from typing import TypeVar

import numpy as np
from numpy.typing import DTypeLike

from fastml.core.memory import Array
from fastml.core.parameters import JOBS

T = TypeVar("T")
R = TypeVar("R")

# One for each pool that a task runs in, from the outermost.
_cancelled: ContextVar[tuple[threading.Event, ...]] = ContextVar("cancelled", default=())


def thread_count(n_jobs: int | None) -> int:
    """The threads that `n_jobs` asks for. None is `OMP_NUM_THREADS` or every usable core; -1 all; -2 all but one."""
    JOBS.check("n_jobs", n_jobs)
    if n_jobs is not None and n_jobs > 0:
        return int(n_jobs)
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()  # It may list one number a nesting level.
    if n_jobs is None and limit.isdecimal() and int(limit) > 0:
        return int(limit)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, cores + 1 + int(n_jobs or -1))


def parallel_map(function: Callable[[T], R], items: Sequence[T], n_threads: int) -> list[R]:
    """`[function(item) for item in items]` on threads. An error or Ctrl-C ends the rest at their next `checkpoint`."""

    def run(item: T) -> R:
        checkpoint()
        return function(item)

    if n_threads == 1 or len(items) <= 1:
        return [run(item) for item in items]
    with _pool(min(n_threads, len(items))) as pool:
        return list(pool.map(run, items))


def parallel_stream(
    function: Callable[[T], R], items: Iterable[T], n_threads: int, n_ahead: int | None = None
) -> Generator[R, None, None]:
    """`map(function, items)` on threads that work at most `n_ahead` items ahead. One thread does not look ahead."""
    if n_threads == 1:
        yield from map(function, items)
        return
    waiting: deque[Future[R]] = deque()
    with _pool(n_threads) as pool:
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) > (n_ahead or 2 * n_threads):
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def summed(function: Callable[[T], Array], items: Sequence[T], n_threads: int, dtype: DTypeLike = np.float64) -> Array:
    """The sum of new arrays, in an order that does not depend on the threads."""
    parts = parallel_stream(function, items, min(n_threads, len(items)))
    total = next(parts).astype(dtype, copy=False)
    for part in parts:
        total += part
    return total


@contextmanager
def _pool(n_threads: int) -> Iterator[ThreadPoolExecutor]:
    cancelled = threading.Event()
    pool = ThreadPoolExecutor(n_threads, initializer=_cancelled.set, initargs=((*_cancelled.get(), cancelled),))
    try:
        yield pool
    finally:
        cancelled.set()
        pool.shutdown(cancel_futures=True)


@contextmanager
def patience(seconds: float) -> Iterator[None]:
    """After so long, the work within ends at its next `checkpoint`, with a `CancelledError`."""
    has_run_out = threading.Event()
    timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), has_run_out.set)
    token = _cancelled.set((*_cancelled.get(), has_run_out))
    try:
        timer.start()
        yield
    finally:
        timer.cancel()
        _cancelled.reset(token)


def checkpoint() -> None:
    """Leave a task whose result is no longer wanted. Only the main thread sees Ctrl-C, so long tasks must ask."""
    if any(cancelled.is_set() for cancelled in _cancelled.get()):
        raise CancelledError


def cut(offsets: Array, size: int) -> list[range]:
    """Runs of items of about `size` work each, where item i costs `offsets[i + 1] - offsets[i]`."""
    n_items, first, last = len(offsets) - 1, int(offsets[0]), int(offsets[-1])
    n_runs = -(-(last - first) // size)
    if n_runs <= 1:
        return [range(n_items)]
    ends = np.searchsorted(offsets, np.linspace(first, last, n_runs + 1)[1:-1].astype(offsets.dtype))
    return [range(*pair) for pair in pairwise(sorted({0, *ends.tolist(), n_items}))]


def even_slices(n_items: int, n_slices: int) -> list[slice]:
    """Runs of items whose lengths differ by at most 1."""
    return [slice(*ends) for ends in pairwise(k * n_items // n_slices for k in range(n_slices + 1))]
