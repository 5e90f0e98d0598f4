"""A low-latency thread pool, for tasks of under a millisecond, where a future would cost as much as the work."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any, Self, TypeVar

from fastml.runtime.threads import check_cancelled

R = TypeVar("R")


class WorkerPool:
    """The calling thread and up to `n_threads - 1` workers, which start on demand and end with the `with` block.

    After an error or Ctrl-C the pool cannot be reused. Leaving the block drops pending tasks and waits for the rest.
    """

    def __init__(self, n_threads: int) -> None:
        self._n_threads, self._workers = n_threads, list[Thread]()
        self._pending: SimpleQueue[tuple[int, Callable[[], Any]] | None] = SimpleQueue()
        self._done: SimpleQueue[tuple[int, Any] | BaseException] = SimpleQueue()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        list(self._unclaimed())
        for _thread in self._workers:
            self._pending.put(None)
        for thread in self._workers:
            with suppress(RuntimeError):  # Ctrl-C came as it was being started.
                thread.join()

    def run(self, tasks: Sequence[Callable[[], R]]) -> list[R]:
        """`[task() for task in tasks]`, for at least one task."""
        while len(self._workers) + 1 < min(self._n_threads, len(tasks)):
            self._workers.append(Thread(target=self._run_worker, daemon=True))
            self._workers[-1].start()
        for number in range(1, len(tasks)):
            self._pending.put((number, tasks[number]))
        results = {0: tasks[0]()}
        for number, task in self._unclaimed():
            check_cancelled()
            results[number] = task()
        while len(results) < len(tasks):
            outcome = self._done.get()
            if isinstance(outcome, BaseException):
                raise outcome
            results[outcome[0]] = outcome[1]
        return [results[number] for number in range(len(tasks))]

    def _unclaimed(self) -> Iterator[tuple[int, Callable[[], Any]]]:
        with suppress(Empty):
            yield from iter(self._pending.get_nowait, None)

    def _run_worker(self) -> None:
        for number, task in iter(self._pending.get, None):
            try:
                self._done.put((number, task()))
            except BaseException as error:
                self._done.put(error)
