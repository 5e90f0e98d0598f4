import pytest

from fastml.io import line_blocks
from fastml.io.csv import reader


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture(params=[False, True], ids=["whole", "tiny blocks"])
def any_block_size(request, monkeypatch):
    """Blocks of a few bytes put a boundary at every awkward place in a small file."""
    if request.param:
        monkeypatch.setattr(line_blocks.Source.blocks, "__defaults__", (23,))
        monkeypatch.setattr(reader, "_ARROW_BLOCK_BYTES", 16)
