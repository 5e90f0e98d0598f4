"""Reaching a cluster, checking it, and leaving it with nothing to do."""

import logging
from collections.abc import Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import Any

from fastml.runtime.dask.executor import DaskExecutor
from fastml.runtime.dask.tasks import VERSION, version_mismatch
from fastml.runtime.optional_imports import import_optional

SECONDS_TO_CONNECT, SECONDS_FOR_A_WORKER = 4, 10
_WORDY_LOGS = "distributed.client", "distributed.comm", "distributed.core"  # They tell of a lost link in many lines.


@contextmanager
def dask_executor(scheduler: Any = None) -> Iterator[DaskExecutor]:
    """`scheduler` is an address, a client, a cluster, or None for the current client. Leaving ends all tasks."""
    distributed = import_optional("distributed", "Clusters")
    with ExitStack() as stack:
        if scheduler is None:
            client = current_client()
        else:
            client = scheduler if isinstance(scheduler, distributed.Client) else _connect(scheduler, stack)
        if client is None:
            raise ValueError("Fitting on Dask data needs a cluster. Make a dask.distributed.Client first.")
        if client.scheduler is None:
            raise ValueError("The Dask client is closed. Make a new one.")
        executor, address = DaskExecutor(client), client.scheduler.address
        stack.callback(executor.release)
        try:
            _check(client, address)
            yield executor
        except distributed.KilledWorker:
            raise ChildProcessError("One task has killed several workers. Most likely they need more memory.") from None
        except (CancelledError, distributed.comm.CommClosedError, distributed.client.ClosedClientError):
            raise ConnectionError(f"The scheduler at {address} has gone, or has cancelled the work.") from None


def current_client() -> Any:
    try:
        return import_optional("distributed", "Clusters").get_client()
    except ValueError:
        return None


def _connect(scheduler: Any, stack: ExitStack) -> Any:
    from distributed import Client

    if not (hasattr(scheduler, "scheduler_address") or (isinstance(scheduler, str) and scheduler.strip())):
        raise ValueError(f"scheduler must be an address such as 127.0.0.1:8786, or a Dask client, not {scheduler!r}.")
    for log in map(logging.getLogger, _WORDY_LOGS):
        stack.callback(log.setLevel, log.level)
        log.setLevel(logging.CRITICAL + 1)
    try:
        if isinstance(scheduler, str):
            _knock(scheduler)
        return stack.enter_context(Client(scheduler, timeout=SECONDS_TO_CONNECT, set_as_default=False))
    except OSError:
        raise ConnectionError(
            f"No Dask scheduler answers at {scheduler}. Start one with `dask scheduler`, or check the address."
        ) from None
    except (ValueError, TypeError, OverflowError) as error:
        raise ValueError(f"Cannot use {scheduler!r} as a scheduler's address, like 127.0.0.1:8786: {error}") from None


def _knock(address: str) -> None:
    """A client would wait for ever on a port that takes the connection, and then says nothing."""
    import asyncio

    from distributed import Security, rpc

    async def ask() -> Any:
        async with rpc(address, connection_args=Security().get_connection_args("client")) as server:
            return await asyncio.wait_for(server.identity(), SECONDS_TO_CONNECT)

    with ThreadPoolExecutor(1) as pool:  # This thread may have a loop of its own, as in a notebook.
        if pool.submit(asyncio.run, ask()).result().get("type") != "Scheduler":
            raise ConnectionError


def _check(client: Any, address: str) -> None:
    def version() -> str | None:  # A nested function travels whole, so it runs where fastml is missing.
        try:
            return import_module("fastml").__version__
        except (ImportError, AttributeError):
            return None

    try:
        client.wait_for_workers(1, SECONDS_FOR_A_WORKER)
    except TimeoutError:
        raise ConnectionError(f"The scheduler has no workers. Start some with `dask worker {address}`.") from None
    # The scheduler unpacks the tasks too. A worker that is just dying is left to Dask.
    found = {f"The worker {worker}": own for worker, own in sorted(client.run(version, on_error="ignore").items())}
    for who, own in (found | {f"The scheduler {address}": client.run_on_scheduler(version)}).items():
        if own != VERSION:
            raise ValueError(version_mismatch(who, own, VERSION))
