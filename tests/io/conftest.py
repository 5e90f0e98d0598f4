import pytest

from fastml.io import delimited, source
from fastml.io.columns import Wanted
from fastml.io.formats import read_batches
from fastml.io.labelled import read_labelled


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture(scope="session")
def rows_of():
    """The (label, text) pairs that training gets from a file."""

    def rows_of(path, **options):
        labelled = read_labelled(path, **options)
        return list(zip(labelled.labels, labelled.texts.to_pylist(), strict=True))

    return rows_of


@pytest.fixture(scope="session")
def texts_of():
    """The texts that prediction gets from a file."""

    def texts_of(path, **wanted):
        batches = read_batches(path, Wanted(**wanted, needs_labels=False))
        return [text for batch in batches for text in batch.texts.to_pylist()]

    return texts_of


@pytest.fixture(params=[False, True], ids=["whole", "in pieces"])
def any_block_size(request, monkeypatch):
    """Blocks of a few bytes put a boundary at every awkward place in a small file."""
    if request.param:
        monkeypatch.setattr(source.Source.blocks, "__defaults__", (23,))
        monkeypatch.setattr(delimited, "_PIECE_BYTES", 16)
