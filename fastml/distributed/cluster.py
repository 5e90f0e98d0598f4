"""Pure functions as tasks on a cluster.

Every result keeps its recipe on the scheduler, so Dask can compute again whatever a lost worker held. Nothing is
scattered. Results are combined in an order that depends only on their number.
"""

import operator
import uuid
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from fastml.distributed.tasks import Call, Refusal

Remote: TypeAlias = Any  # A future of Dask's. Its result lives as long as it does.

FAN_IN = 4


class Cluster:
    """A function must leave its arguments as they are, and give the same result each time."""

    def __init__(self, client: Any) -> None:
        self.client = client
        self._live: weakref.WeakValueDictionary[str, Remote] = weakref.WeakValueDictionary()
        self._homes: weakref.WeakKeyDictionary[Remote, list[str]] = weakref.WeakKeyDictionary()

    def submit(self, function: Callable[..., Any], *arguments: Any, is_urgent: bool = False) -> Remote:
        """`function(*arguments)`, with each remote argument's result in its place."""
        from distributed import Future

        plain = {at: argument for at, argument in enumerate(arguments) if not isinstance(argument, Future)}
        remotes = [argument for at, argument in enumerate(arguments) if at not in plain]
        key = f"fastml_{function.__name__.strip('_')}-{uuid.uuid4().hex}"
        call = Call(function, len(arguments), plain)
        home = self._homes.get(remotes[0]) if remotes and 0 not in plain and not is_urgent else None
        wishes = {"priority": int(is_urgent), "workers": home, "allow_other_workers": home is not None}
        self._live[key] = remote = self.client.submit(Call.run, call, *remotes, key=key, **wishes)
        if home:
            self._homes[remote] = home
        return remote

    def settle(self, parts: Sequence[Remote]) -> None:
        """Ask that a task whose first argument is one of these finished parts, or stems from one, run where it lies.

        Dask would move a whole partition to save a moment's wait. It still may, for a worker that is idle or lost.
        """
        holders = self.client.who_has(parts)
        self._homes.update({part: list(holders[part.key]) for part in parts if holders.get(part.key)})

    def map(self, function: Callable[..., Any], parts: Sequence[Remote], *shared: Any) -> list[Remote]:
        return [self.submit(function, part, *shared) for part in parts]

    def constant(self, value: Any) -> Remote:
        """A value that many tasks need, and that is sent only once."""
        with large_graphs_allowed():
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
        self._wait(remotes)
        values = self.client.gather(list(remotes))
        for value in values:
            if isinstance(value, Refusal):
                raise value.error
        return values

    def _wait(self, remotes: Sequence[Remote]) -> None:
        """If Ctrl-C came while `gather` waits, Dask would log a traceback for each future."""
        for remote in remotes:
            if not remote.done():
                remote.exception()

    def result(self, remote: Remote) -> Any:
        return self.results([remote])[0]

    def compute(self, delayed: Sequence[Any]) -> list[Remote]:
        """Start the tasks of a caller's own collection."""
        remotes = self.client.compute(list(delayed))
        self._live.update({uuid.uuid4().hex: remote for remote in remotes})
        return remotes

    def release(self) -> None:
        """End the tasks that are left, and free all results. What the caller has persisted stays."""
        for remote in list(self._live.values()):
            remote.release()


def _constant(value: Any) -> Any:
    return value


def large_graphs_allowed() -> Any:
    """Dask would advise scattering a large value. But what is scattered is lost with its worker."""
    import dask

    return dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"})
