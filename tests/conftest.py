import faulthandler
import gc
import os
import signal
from pathlib import Path

import pytest

from fastml.pairwise.blocked_product import BlasProduct, InvertedIndex

# Numba makes very many lasting objects, and the usual threshold has them searched for garbage again and again.
gc.set_threshold(100_000)

# A shell script starts its background jobs with SIGINT ignored, which Python and all its children would inherit.
# A handler is not inherited, so children start with the default again.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])

STDERR = pytest.StashKey[int]()


def pytest_configure(config):
    config.stash[STDERR] = os.dup(2)  # Output is captured later on.


def restart_timeout(config):
    if seconds := float(config.getini("faulthandler_timeout")):
        faulthandler.dump_traceback_later(seconds, file=config.stash[STDERR], exit=True)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_teardown(item):
    """pytest stops its timer when a test fails, which is when a fixture is likeliest to wait for a child for ever."""
    restart_timeout(item.config)


def pytest_unconfigure(config):
    """A thread that a test left running would keep Python from exiting."""
    restart_timeout(config)


@pytest.fixture(scope="session")
def data_dir():
    """The folder of public data sets."""
    if not os.environ.get("FASTML_DATA"):
        pytest.skip("FASTML_DATA does not name the folder of public data sets")
    return Path(os.environ["FASTML_DATA"]).resolve()


@pytest.fixture
def small_tiles(monkeypatch):
    """So that a few hundred rows make several blocks and tiles."""
    for product in BlasProduct, InvertedIndex:
        monkeypatch.setattr(product, "width", 128)
        monkeypatch.setattr(product, "block_rows", 48)
