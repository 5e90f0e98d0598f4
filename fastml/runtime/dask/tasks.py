"""The wrapper around each task on a worker: the version check, user errors, array alignment and cancellation."""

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
    """A function with its plain arguments, hidden from Dask, which would traverse them in search of keys and tasks."""

    def __init__(self, function: Callable[..., Any], n_arguments: int, plain: dict[int, Any]) -> None:
        self._function, self._n_arguments, self._plain, self._version = function, n_arguments, plain, VERSION

    def run(self, *results: Any) -> Any:
        """`results` come from upstream tasks, and fill the positions that the plain arguments leave open."""
        if self._version != VERSION:  # This worker joined after the cluster was checked.
            return UserError(ValueError(version_mismatch("A worker", VERSION, self._version)))
        if upstream_error := next((result for result in results if isinstance(result, UserError)), None):
            return upstream_error
        remaining = iter(results)
        arguments = [self._plain[at] if at in self._plain else next(remaining) for at in range(self._n_arguments)]
        try:
            return self._function(*map(_aligned, arguments))
        except (ValueError, FileNotFoundError, PermissionError) as error:
            return UserError(error)


def version_mismatch(node: str, found: str | None, wanted: str) -> str:
    installed = f"fastml {found}" if found else "no fastml"
    return f"{node} has {installed}, and this is {wanted}. Install the same one there."


def _aligned(value: Any) -> Any:
    """Deserialised arrays may be unaligned. NumPy sums those in another order, which would change the model."""
    if isinstance(value, np.ndarray):
        return value if value.flags.aligned else value.copy()
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(map(_aligned, value))
    return type(value)(map(_aligned, value)) if type(value) in (list, tuple) else value


def raise_if_cancelled() -> None:
    """Dask cannot interrupt a running task, so a long one must poll this."""
    from distributed.worker import get_worker

    try:
        worker = get_worker()
    except ValueError:  # Not running on a worker.
        return
    task = worker.state.tasks.get(worker.get_current_task())
    if task is not None and task.state == "cancelled":
        raise CancelledError
