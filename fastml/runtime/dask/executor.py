"""The executor for a Dask cluster.

Nothing is scattered: every result keeps its task on the scheduler, so Dask can recompute what a lost worker held.
"""

import itertools
import operator
import uuid
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from fastml.runtime.dask.tasks import Call, UserError
from fastml.runtime.executor import Executor, Remote


@dataclass(eq=False)
class Handle:
    """A task's result, which the cluster keeps while this is alive or a dependent task is unfinished."""

    name: str
    key: Any
    future: Any = None  # None until the task is sent.
    workers: list[str] = field(default_factory=list)  # The preferred workers, if any.


class DaskExecutor(Executor):
    """Batches tasks until a result is needed, since the scheduler takes one large graph far faster than many small.

    Until then, a task's plain (not remote) arguments must not change.
    """

    def __init__(self, client: Any) -> None:
        self.client, self._task_numbers = client, itertools.count(2)
        self._sent: weakref.WeakSet[Handle] = weakref.WeakSet()
        self._clear_pending()

    def submit(self, function: Callable[..., Any], *arguments: Any, is_urgent: bool = False) -> Remote:
        from dask.task_spec import Task, TaskRef

        plain = {at: argument for at, argument in enumerate(arguments) if not isinstance(argument, Handle)}
        remotes = [argument for argument in arguments if isinstance(argument, Handle)]
        workers = remotes[0].workers if remotes and 0 not in plain and not is_urgent else []
        # Dask groups tasks by name. It would mistake many items of few tuples for root tasks, and run them anywhere.
        name = f"{remotes[0].name}_item" if function is operator.getitem else function.__name__.strip("_")
        key, call = f"fastml_{name}-{uuid.uuid4().hex}", Call(function, len(arguments), plain)
        self._tasks[key] = Task(key, Call.run, call, *(TaskRef(remote.key) for remote in remotes))
        # Earlier tasks go first, so that an invalid row fails early, and memory is freed before more is allocated.
        self._workers[key], self._priorities[key] = workers, is_urgent + 1 / next(self._task_numbers)
        self._inputs += (remote.future for remote in remotes)
        self._pending.add(handle := Handle(name, key, workers=workers))
        return handle

    def results(self, remotes: Sequence[Remote]) -> list[Any]:
        values = self._gather(remotes)
        for value in values:
            if isinstance(value, UserError):
                raise value.error
        return values

    def pin(self, parts: Sequence[Remote]) -> None:
        """Run each task whose first argument is one of these finished parts, or derives from one, on its worker.

        Otherwise Dask transfers a whole partition to avoid a short wait. It still may if a worker is idle or lost.
        """
        holders = self.client.who_has(self._futures(parts))
        for part in parts:
            part.workers = list(holders.get(part.key, ()))

    def compute(self, delayed: Sequence[Any]) -> list[Remote]:
        """Start computing the partitions of a user's collection."""
        handles = [Handle("input", future.key, future) for future in self.client.compute(list(delayed))]
        self._sent.update(handles)
        return handles

    def release(self) -> None:
        """Cancel the remaining tasks, and free all results. Collections that the user has persisted stay."""
        self._clear_pending()
        for handle in list(self._sent):
            handle.future.release()

    def _gather(self, remotes: Sequence[Remote]) -> list[Any]:
        futures = self._futures(remotes)
        for future in futures:  # Wait here: on Ctrl-C inside `gather`, Dask logs a traceback for each future.
            if not future.done():
                future.exception()
        return self.client.gather(futures)

    def _futures(self, handles: Sequence[Handle]) -> list[Any]:
        """Send all pending tasks, and return the futures of these handles."""
        from dask.base import annotate

        if pending := list(self._pending):
            annotations = annotate(workers=self._workers.get, allow_other_workers=True, priority=self._priorities.get)
            with annotations, large_graphs_allowed():
                futures = self.client.get(self._tasks, [handle.key for handle in pending], sync=False)
            for handle, future in zip(pending, futures, strict=True):
                handle.future = future
            self._sent.update(pending)
        self._clear_pending()
        return [handle.future for handle in handles]

    def _clear_pending(self) -> None:
        self._tasks: dict[str, Any] = {}
        self._workers: dict[str, list[str]] = {}
        self._priorities: dict[str, float] = {}
        self._pending: weakref.WeakSet[Handle] = weakref.WeakSet()
        self._inputs: list[Any] = []  # Futures, kept alive until the tasks that depend on them are sent.


def large_graphs_allowed() -> Any:
    """Silence Dask's advice to scatter large values: scattered data cannot be recomputed if its worker is lost."""
    import dask

    return dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"})
