import os
import stat

import pytest

from fastml.runtime.files import atomic_write


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    return path


def write(path, error=None):
    with atomic_write(path) as file:
        file.write(b"new")
        if error:
            raise error


def test_readers_see_the_old_file_until_the_block_ends(path):
    with atomic_write(path) as file:
        file.write(b"new")
        file.flush()
        assert path.read_bytes() == b"old"
    assert path.read_bytes() == b"new"
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError("no number"), FileNotFoundError(2, "Gone", "other")])
def test_error_in_the_block_passes_unchanged_and_leaves_the_old_file(path, error):
    message = str(error)
    with pytest.raises(type(error)) as caught:
        write(path, error)
    assert str(caught.value) == message
    assert path.read_bytes() == b"old"
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(("folder", "kind"), [("absent", FileNotFoundError), ("file", NotADirectoryError)])
def test_error_names_the_target_and_not_the_temporary_file(path, folder, kind):
    target = path.parent / folder / "model"
    with pytest.raises(kind) as caught:
        write(target)
    assert str(caught.value).endswith(f": {str(target)!r}")


def test_private_file_stays_private(path):
    path.chmod(0o600)
    write(path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_link_is_followed(path):
    link = path.with_name("link")
    link.symlink_to(path)
    write(link)
    assert link.is_symlink()
    assert path.read_bytes() == b"new"


def test_pipe_is_written_to_and_not_replaced(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write(pipe)
        assert reader.read() == b"new"
    assert pipe.is_fifo()
