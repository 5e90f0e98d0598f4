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
    """A task's result lives as long as this does, or until the tasks that need it are done."""

    name: str
    key: Any
    future: Any = None  # None until the task is sent.
    workers: list[str] = field(default_factory=list)  # The workers that it should run on, if it matters.


class Graph:
    """Batches tasks on the client. The scheduler takes one large graph far faster than many small ones."""

    def __init__(self, client: Any) -> None:
        self._client, self._numbers = client, itertools.count(2)
        self._live: weakref.WeakSet[Handle] = weakref.WeakSet()
        self._clear()

    def _clear(self) -> None:
        self._tasks: dict[str, Any] = {}
        self._workers: dict[str, list[str]] = {}
        self._priorities: dict[str, float] = {}
        self._unsent: weakref.WeakSet[Handle] = weakref.WeakSet()
        self._needed: list[Any] = []  # Input futures, kept alive until their dependants are sent.

    def add(self, name: str, call: Call, inputs: Sequence[Handle], workers: list[str], is_urgent: bool) -> Handle:
        from dask.task_spec import Task, TaskRef

        key = f"fastml_{name}-{uuid.uuid4().hex}"
        self._tasks[key] = Task(key, Call.run, call, *(TaskRef(own.key) for own in inputs))
        # Earlier tasks go first, so that the first bad row is met early, and memory is freed before more is taken.
        self._workers[key], self._priorities[key] = workers, is_urgent + 1 / next(self._numbers)
        self._needed += (own.future for own in inputs)
        self._unsent.add(handle := Handle(name, key, workers=workers))
        return handle

    def adopt(self, future: Any) -> Handle:
        self._live.add(handle := Handle("input", future.key, future))
        return handle

    def futures(self, handles: Sequence[Handle]) -> list[Any]:
        """Send all pending tasks, and return the futures of these."""
        from dask.base import annotate

        if wanted := list(self._unsent):
            annotations = annotate(workers=self._workers.get, allow_other_workers=True, priority=self._priorities.get)
            with annotations, large_graphs_allowed():
                futures = self._client.get(self._tasks, [own.key for own in wanted], sync=False)
            for handle, future in zip(wanted, futures, strict=True):
                handle.future = future
            self._live.update(wanted)
        self._clear()
        return [handle.future for handle in handles]

    def release(self) -> None:
        self._clear()
        for handle in list(self._live):
            handle.future.release()


def large_graphs_allowed() -> Any:
    """Dask would advise scattering a large value. But what is scattered is lost with its worker."""
    import dask

    return dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"})


class DaskExecutor(Executor):
    """Tasks start when a result is next asked for. Until then, their plain arguments must not change."""

    def __init__(self, client: Any) -> None:
        self.client, self._graph = client, Graph(client)

    def submit(self, function: Callable[..., Any], *arguments: Any, is_urgent: bool = False) -> Remote:
        plain = {at: argument for at, argument in enumerate(arguments) if not isinstance(argument, Handle)}
        remotes = [argument for argument in arguments if isinstance(argument, Handle)]
        workers = remotes[0].workers if remotes and 0 not in plain and not is_urgent else []
        # Dask groups tasks by name. It would take many items of few tuples for root tasks, and run them anywhere.
        name = f"{remotes[0].name}_item" if function is operator.getitem else function.__name__.strip("_")
        return self._graph.add(name, Call(function, len(arguments), plain), remotes, workers, is_urgent)

    def results(self, remotes: Sequence[Remote]) -> list[Any]:
        values = self._gather(remotes)
        for value in values:
            if isinstance(value, UserError):
                raise value.error
        return values

    def pin(self, parts: Sequence[Remote]) -> None:
        """Run each task whose first argument is one of these finished parts, or derives from one, on its worker.

        Dask would move a whole partition to save a moment's wait. It still may, for a worker that is idle or lost.
        """
        holders = self.client.who_has(self._graph.futures(parts))
        for part in parts:
            part.workers = list(holders.get(part.key, ()))

    def compute(self, delayed: Sequence[Any]) -> list[Remote]:
        """Start the tasks of a caller's own collection."""
        return list(map(self._graph.adopt, self.client.compute(list(delayed))))

    def release(self) -> None:
        """Cancel the remaining tasks, and free all results. What the caller has persisted stays."""
        self._graph.release()

    def _gather(self, remotes: Sequence[Remote]) -> list[Any]:
        futures = self._graph.futures(remotes)
        for future in futures:  # If Ctrl-C came while `gather` waits, Dask would log a traceback for each.
            if not future.done():
                future.exception()
        return self.client.gather(futures)
