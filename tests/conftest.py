import gc
import os
from pathlib import Path

import pytest

from fastml.pairwise.products import BlasProduct, InvertedIndex

# Numba makes very many lasting objects, and the usual threshold has them searched for garbage again and again.
gc.set_threshold(100_000)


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
