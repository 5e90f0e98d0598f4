import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def data_dir():
    """The folder of public data sets."""
    if not os.environ.get("FASTML_DATA"):
        pytest.skip("FASTML_DATA does not name the folder of public data sets")
    return Path(os.environ["FASTML_DATA"]).resolve()
