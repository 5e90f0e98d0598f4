"""Threads that stay for a whole fit, whose steps are too short to make a pool for each."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Self, TypeVar

from fastml.core.threads import checkpoint

R = TypeVar("R")


class Crew:
    """The calling thread and `n_threads - 1` others, which start when first needed and end with the `with` block."""

    def __init__(self, n_threads: int) -> None:
        self._n_threads, self._pool = n_threads, ThreadPoolExecutor(n_threads)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    def run(self, tasks: Sequence[Callable[[], R]]) -> list[R]:
        """`[task() for task in tasks]`. After an error or Ctrl-C, no further task begins."""
        waiting, results = deque(enumerate(tasks)), dict[int, R]()

        def work() -> None:
            try:
                while True:
                    checkpoint()
                    try:
                        number, task = waiting.popleft()
                    except IndexError:
                        return
                    results[number] = task()
            finally:
                waiting.clear()

        others = [self._pool.submit(work) for _ in range(min(self._n_threads, len(tasks)) - 1)]
        work()
        for other in others:
            if not other.cancel():  # A thread that has not woken yet is not worth waiting for.
                other.result()
        return [results[number] for number in range(len(tasks))]
