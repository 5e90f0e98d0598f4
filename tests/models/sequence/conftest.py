import pytest

from fastml.models.sequence import trellis
from tests.models.sequence.naive import treebank


@pytest.fixture(scope="session")
def ewt(data_dir):
    """The words and tags of the training file, and those of the test file."""
    return treebank(data_dir, "train"), treebank(data_dir, "test")


@pytest.fixture(params=[False, True], ids=["whole", "in chunks"])
def chunks(request, monkeypatch):
    """So that short sequences cross chunk boundaries too."""
    if request.param:
        monkeypatch.setattr(trellis, "_MAX_CHUNK_CELLS", 48)


@pytest.fixture
def save_altered(tmp_path):
    def save(model, change):
        state = model._state() | change
        model._state = lambda: state
        model.save(tmp_path / "altered")
        return tmp_path / "altered"

    return save
