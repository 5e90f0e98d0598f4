"""Limiting BLAS to one thread while fastml's own threads call it."""

import functools
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy  # noqa: F401  # Its BLAS must be loaded before the search for libraries.
from threadpoolctl import ThreadpoolController

_lock, _limit, _callers = threading.Lock(), ExitStack(), set[object]()


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Run NumPy's BLAS on the calling thread only, so that `n_jobs` holds and the cores are not oversubscribed.

    The limit is process-wide, so the first of several concurrent callers sets it and the last restores it.
    """
    caller = object()
    try:
        with _lock:
            if not _callers:
                _limit.enter_context(_libraries().limit(limits=1, user_api="blas"))
            _callers.add(caller)
        yield
    finally:
        with _lock:
            _callers.discard(caller)
            if not _callers:
                _limit.close()


@functools.cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()


def _reset_after_fork() -> None:
    """The parent's other threads do not exist in a forked child, so they would never release the limit."""
    global _lock
    _lock = threading.Lock()
    _callers.clear()
    _limit.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
