"""Warnings that a task collects on a worker, for the client to issue."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

deferred_warnings: ContextVar[list[tuple[type[Warning], str]] | None] = ContextVar("deferred_warnings", default=None)


@contextmanager
def collected_warnings() -> Iterator[list[tuple[type[Warning], str]]]:
    """Within the block, this thread's warnings go to the list."""
    collected: list[tuple[type[Warning], str]] = []
    token = deferred_warnings.set(collected)
    try:
        yield collected
    finally:
        deferred_warnings.reset(token)
