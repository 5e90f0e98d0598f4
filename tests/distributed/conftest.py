import contextlib
import time

import pytest
from distributed import Client, LocalCluster

from tests.distributed.in_process import InProcess


@pytest.fixture(scope="session")
def start_cluster():
    """Workers are processes of one thread each. Even without a dashboard, the scheduler would claim its usual port."""
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    return lambda n_workers: LocalCluster(n_workers=n_workers, threads_per_worker=1, **options)


@pytest.fixture(scope="session")
def local_cluster(start_cluster):
    with start_cluster(2) as cluster:
        yield cluster


@pytest.fixture
def client(local_cluster):
    """The current client, for one test."""
    with Client(local_cluster) as client:
        client.wait_for_workers(2)
        yield client


@pytest.fixture
def comes_to_rest(local_cluster):
    """Whether the scheduler soon holds no task, apart from those that are not fastml's."""

    def comes_to_rest():
        for _ in range(100):
            with contextlib.suppress(RuntimeError):  # The scheduler's thread changed the dict.
                if not any(str(key).startswith("fastml") for key in local_cluster.scheduler.tasks):
                    return True
            time.sleep(0.05)
        return False

    return comes_to_rest


@pytest.fixture
def in_process(monkeypatch):
    """Fits go to the stand-in."""
    cluster = InProcess()
    for module in "fastml.auto.text_training", "fastml.cluster.kmeans", "fastml.bayes.dask_counts":
        monkeypatch.setattr(f"{module}.dask_executor", lambda scheduler=None: contextlib.nullcontext(cluster))
    return cluster
