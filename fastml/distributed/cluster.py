"""Pure functions as tasks on a cluster.

Every result keeps its recipe on the scheduler, so Dask can compute again whatever a lost worker held. Nothing is
scattered. Results are combined in an order that depends only on their number.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from fastml.distributed.graph import Graph, Handle
from fastml.distributed.tasks import Call, UserError

Remote: TypeAlias = Any  # A `Handle`, except where tasks run at once.

FAN_IN = 4


class Cluster:
    """A function must leave its arguments as they are, and give the same result each time.

    Tasks start when a result is next asked for. Until then, their plain arguments must not change.
    """

    def __init__(self, client: Any) -> None:
        self.client, self._graph = client, Graph(client)

    def submit(self, function: Callable[..., Any], *arguments: Any, is_urgent: bool = False) -> Remote:
        """`function(*arguments)`, with each remote argument's result in its place."""
        plain = {at: argument for at, argument in enumerate(arguments) if not isinstance(argument, Handle)}
        remotes = [argument for argument in arguments if isinstance(argument, Handle)]
        home = remotes[0].home if remotes and 0 not in plain and not is_urgent else []
        # Dask groups tasks by name. It would take many items of few wholes for sources, and run them anywhere.
        name = f"{remotes[0].name}_item" if function is operator.getitem else function.__name__.strip("_")
        return self._graph.add(name, Call(function, len(arguments), plain), remotes, home, is_urgent)

    def settle(self, parts: Sequence[Remote]) -> None:
        """Ask that a task whose first argument is one of these finished parts, or stems from one, run where it lies.

        Dask would move a whole partition to save a moment's wait. It still may, for a worker that is idle or lost.
        """
        futures = self._graph.futures(parts)
        holders = self.client.who_has(futures)
        for part in parts:
            part.home = list(holders.get(part.key, ()))

    def map(self, function: Callable[..., Any], parts: Sequence[Remote], *shared: Any) -> list[Remote]:
        return [self.submit(function, part, *shared) for part in parts]

    def constant(self, value: Any) -> Remote:
        """A value that many tasks need, and that is sent only once."""
        return self.submit(_constant, value)

    def items(self, whole: Remote, n_items: int) -> list[Remote]:
        """The items of a remote tuple, so that each can travel, and be freed, without the others."""
        return [self.item(whole, at) for at in range(n_items)]

    def item(self, whole: Remote, at: int) -> Remote:
        return self.submit(operator.getitem, whole, at, is_urgent=True)

    def tree(self, add: Callable[..., Any], parts: Sequence[Remote], *shared: Any, fan_in: int = FAN_IN) -> Remote:
        """`add(*shared, *parts)`, a few neighbours at a time. Even a lone part passes through `add`."""
        return self.submit(add, *shared, *self.branches(add, parts, *shared, fan_in=fan_in), is_urgent=True)

    def branches(
        self, add: Callable[..., Any], parts: Sequence[Remote], *shared: Any, fan_in: int = FAN_IN
    ) -> Sequence[Remote]:
        """A tree without its root."""
        while len(parts) > fan_in:
            groups = (parts[first : first + fan_in] for first in range(0, len(parts), fan_in))
            parts = [self.submit(add, *shared, *group, is_urgent=True) for group in groups]
        return parts

    def results(self, remotes: Sequence[Remote]) -> list[Any]:
        """Wait, and fetch. A mistake that a task has met is raised here."""
        values = self._fetched(remotes)
        for value in values:
            if isinstance(value, UserError):
                raise value.error
        return values

    def _fetched(self, remotes: Sequence[Remote]) -> list[Any]:
        futures = self._graph.futures(remotes)
        for future in futures:  # If Ctrl-C came while `gather` waits, Dask would log a traceback for each.
            if not future.done():
                future.exception()
        return self.client.gather(futures)

    def result(self, remote: Remote) -> Any:
        return self.results([remote])[0]

    def compute(self, delayed: Sequence[Any]) -> list[Remote]:
        """Start the tasks of a caller's own collection."""
        return list(map(self._graph.adopt, self.client.compute(list(delayed))))

    def release(self) -> None:
        """End the tasks that are left, and free all results. What the caller has persisted stays."""
        self._graph.release()


def _constant(value: Any) -> Any:
    return value
