"""The executor for a Dask cluster.

Nothing is scattered: every result keeps its task on the scheduler, so Dask can recompute what a lost worker held.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from fastml.runtime.dask.graph import Graph, Handle
from fastml.runtime.dask.tasks import Call, UserError
from fastml.runtime.executor import Executor, Remote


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
