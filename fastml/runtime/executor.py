"""Map and reduce, inline, on threads or on a Dask cluster."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from fastml.runtime.threads import parallel_map

# The result of a task: a handle to it on a cluster, and the value itself on one machine.
Remote: TypeAlias = Any

FAN_IN, WIDE_FAN_IN = 4, 32  # Of a reduction tree: for large parts, and for small ones.


class Executor(ABC):
    """Runs tasks. A task must leave its arguments unchanged, since a cluster may run it again."""

    n_threads = 1  # What the caller, or one task, may use.

    @abstractmethod
    def submit(self, function: Callable[..., Any], *arguments: Any, is_urgent: bool = False) -> Remote:
        """`function(*arguments)`, where each remote argument stands for its result. `is_urgent` sets its priority."""

    @abstractmethod
    def results(self, remotes: Sequence[Remote]) -> list[Any]:
        """Wait for the tasks and fetch their results. A task's error is raised here at the latest."""

    def result(self, remote: Remote) -> Any:
        return self.results([remote])[0]

    def map(self, function: Callable[..., Any], parts: Sequence[Remote], *shared: Any) -> list[Remote]:
        """`function(part, *shared)` for each part."""
        return [self.submit(function, part, *shared) for part in parts]

    def reduce(self, add: Callable[..., Any], parts: Sequence[Remote], *shared: Any, fan_in: int = FAN_IN) -> Remote:
        """`add(*shared, *parts)` as a tree of a fixed shape, so that float sums are reproducible."""
        return self.submit(add, *shared, *self.partial_reduce(add, parts, *shared, fan_in=fan_in), is_urgent=True)

    def partial_reduce(
        self, add: Callable[..., Any], parts: Sequence[Remote], *shared: Any, fan_in: int = FAN_IN
    ) -> Sequence[Remote]:
        """All levels of that tree but its root: at most `fan_in` partial results."""
        while len(parts) > fan_in:
            groups = (parts[first : first + fan_in] for first in range(0, len(parts), fan_in))
            parts = [self.submit(add, *shared, *group, is_urgent=True) for group in groups]
        return parts

    def broadcast(self, value: Any) -> Remote:
        """A value that many tasks need, sent only once."""
        return self.submit(_identity, value)

    def item(self, whole: Remote, position: int) -> Remote:
        return self.submit(operator.getitem, whole, position, is_urgent=True)

    def items(self, whole: Remote, n_items: int) -> list[Remote]:
        """The items of a remote tuple, so that each can be sent and freed without the others."""
        return [self.item(whole, position) for position in range(n_items)]


class ThreadExecutor(Executor):
    """Runs each task at once, and those of `map` on threads. With one thread, everything runs inline."""

    def __init__(self, n_threads: int = 1) -> None:
        self.n_threads = n_threads

    def submit(self, function: Callable[..., Any], *arguments: Any, is_urgent: bool = False) -> Remote:
        return function(*arguments)

    def results(self, remotes: Sequence[Remote]) -> list[Any]:
        return list(remotes)

    def map(self, function: Callable[..., Any], parts: Sequence[Remote], *shared: Any) -> list[Remote]:
        return parallel_map(lambda part: function(part, *shared), parts, self.n_threads)


def _identity(value: Any) -> Any:
    return value


def chained(*lists: list[Any]) -> list[Any]:
    return [item for items in lists for item in items]
