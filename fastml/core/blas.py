"""Dense products on fastml's own threads."""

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
    """Keep NumPy's BLAS to the thread that calls it, so that `n_jobs` holds and two pools do not fight for the cores.

    The setting belongs to the process. So the first of several concurrent callers makes it, and the last undoes it.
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
    """A forked child has none of them, so they would never leave."""
    global _lock
    _lock = threading.Lock()
    _callers.clear()
    _limit.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
