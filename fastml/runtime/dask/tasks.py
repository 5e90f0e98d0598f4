"""What runs on a worker around each of fastml's functions."""

from collections.abc import Callable
from concurrent.futures import CancelledError
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

VERSION: str = import_module("fastml").__version__


class UserError(NamedTuple):
    """An error in the user's input, returned as a result. Raised, it would fill the worker's log with a traceback."""

    error: Exception


class Call:
    """A function with its plain arguments, which Dask would otherwise search item by item for keys and tasks."""

    def __init__(self, function: Callable[..., Any], n_arguments: int, plain: dict[int, Any]) -> None:
        self._function, self._n_arguments, self._plain, self._version = function, n_arguments, plain, VERSION

    def run(self, *results: Any) -> Any:
        """`results` are those of earlier tasks, and take the places between the plain arguments."""
        if self._version != VERSION:  # This worker has joined since the others were checked.
            return UserError(ValueError(version_mismatch("A worker", VERSION, self._version)))
        if refusal := next((result for result in results if isinstance(result, UserError)), None):
            return refusal
        waiting = iter(results)
        arguments = [self._plain[at] if at in self._plain else next(waiting) for at in range(self._n_arguments)]
        try:
            return self._function(*map(_aligned, arguments))
        except (ValueError, FileNotFoundError, PermissionError) as error:
            return UserError(error)


def version_mismatch(who: str, found: str | None, wanted: str) -> str:
    return f"{who} has {f'fastml {found}' if found else 'no fastml'}, and this is {wanted}. Install the same one there."


def _aligned(value: Any) -> Any:
    """Arrays may arrive at any address. NumPy sums unaligned ones in another order, which would change the model."""
    if isinstance(value, np.ndarray):
        return value if value.flags.aligned else value.copy()
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(map(_aligned, value))
    return type(value)(map(_aligned, value)) if type(value) in (list, tuple) else value


def raise_if_cancelled() -> None:
    """Dask cannot stop a task that has begun, so one that may run for long must ask."""
    from distributed.worker import get_worker

    try:
        worker = get_worker()
    except ValueError:  # This is no worker.
        return
    task = worker.state.tasks.get(worker.get_current_task())
    if task is not None and task.state == "cancelled":
        raise CancelledError
