"""Connecting to a Dask cluster, checking its workers and versions, and cancelling its tasks on exit."""

import logging
from collections.abc import Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import Any

from fastml.runtime.dask.executor import DaskExecutor
from fastml.runtime.dask.tasks import VERSION, version_mismatch
from fastml.runtime.optional_imports import import_optional

CONNECT_TIMEOUT, WORKER_TIMEOUT = 4, 10  # In seconds.
# These log many lines about a lost connection, which fastml reports as one error.
_NOISY_LOGGERS = "distributed.client", "distributed.comm", "distributed.core"


@contextmanager
def dask_executor(scheduler: Any = None) -> Iterator[DaskExecutor]:
    """`scheduler` is an address, a client, a cluster, or None for the current client. Exiting cancels all tasks."""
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
            _check_cluster(client, address)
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
    for log in map(logging.getLogger, _NOISY_LOGGERS):
        stack.callback(log.setLevel, log.level)
        log.setLevel(logging.CRITICAL + 1)
    try:
        if isinstance(scheduler, str):
            _probe_scheduler(scheduler)
        return stack.enter_context(Client(scheduler, timeout=CONNECT_TIMEOUT, set_as_default=False))
    except OSError:
        raise ConnectionError(
            f"No Dask scheduler answers at {scheduler}. Start one with `dask scheduler`, or check the address."
        ) from None
    except (ValueError, TypeError, OverflowError) as error:
        raise ValueError(f"Cannot use {scheduler!r} as a scheduler's address, like 127.0.0.1:8786: {error}") from None


def _probe_scheduler(address: str) -> None:
    """Raise unless a scheduler replies in time. `Client` hangs on a port that accepts but never replies."""
    import asyncio

    from distributed import Security, rpc

    async def identity() -> Any:
        async with rpc(address, connection_args=Security().get_connection_args("client")) as server:
            return await asyncio.wait_for(server.identity(), CONNECT_TIMEOUT)

    with ThreadPoolExecutor(1) as pool:  # This thread may already run an event loop, as in a notebook.
        if pool.submit(asyncio.run, identity()).result().get("type") != "Scheduler":
            raise ConnectionError


def _check_cluster(client: Any, address: str) -> None:
    def version() -> str | None:  # A nested function is pickled by value, so it runs without fastml.
        try:
            return import_module("fastml").__version__
        except (ImportError, AttributeError):
            return None

    try:
        client.wait_for_workers(1, WORKER_TIMEOUT)
    except TimeoutError:
        raise ConnectionError(f"The scheduler has no workers. Start some with `dask worker {address}`.") from None
    # The scheduler unpickles tasks too, so it needs fastml. Dask deals with a worker that dies meanwhile.
    by_worker = client.run(version, on_error="ignore")
    versions = {f"The worker {worker}": by_worker[worker] for worker in sorted(by_worker)}
    for node, found in (versions | {f"The scheduler {address}": client.run_on_scheduler(version)}).items():
        if found != VERSION:
            raise ValueError(version_mismatch(node, found, VERSION))
