"""Models in bytes and in file objects."""

import gzip
import io
import os
import tempfile

import pytest

import fastml


class Body:
    """As a network stream: it cannot seek, and moves a few bytes at a time."""

    def __init__(self, content=b""):
        self.content = content

    def read(self, size):
        piece, self.content = self.content[: min(size, 3)], self.content[min(size, 3) :]
        return piece

    def write(self, content):
        self.content += content[:100]
        return len(content[:100])


@pytest.fixture(scope="module")
def model():
    return fastml.MajorityClassifier().fit([[0], [1], [2]], ["a", "b", "b"])


@pytest.fixture
def content(model, tmp_path):
    model.save(tmp_path / "m")
    return (tmp_path / "m").read_bytes()


def unpacking(content):
    return gzip.open(io.BytesIO(gzip.compress(content)))


@pytest.mark.parametrize("wrap", [bytes, bytearray, memoryview, io.BytesIO, Body, unpacking])
def test_load(content, wrap):
    assert fastml.load(source := wrap(content)).predict([[0]]) == ["b"]
    assert not getattr(source, "closed", False)
    with pytest.raises(fastml.ModelFileError, match=r"^\S*: the model file is cut short"):
        fastml.load(wrap(content[:-30]))


def test_load_from_the_path_of_a_pipe(content):
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb"):
        with os.fdopen(writing, "wb") as pipe:
            pipe.write(content)
        assert fastml.load(f"/dev/fd/{reading}").predict([[0]]) == ["b"]


def test_a_stream_gets_the_bytes_of_a_file_from_where_it_stands(model, content):
    model.save(body := Body())
    assert body.content == content
    (buffer := io.BytesIO()).write(b"start")
    model.save(buffer)
    assert buffer.getvalue() == b"start" + content
    with pytest.raises(fastml.ModelFileError, match="empty"):
        fastml.load(buffer)
    buffer.seek(5)
    assert fastml.MajorityClassifier.load(buffer).predict([[0]]) == ["b"]


def test_a_stream_of_something_else_is_not_read_to_its_end():
    with pytest.raises(fastml.ModelFileError, match="not a fastml model"):
        fastml.load(body := Body(b"<html>" * 100))
    assert len(body.content) > 500


def test_messages_do_not_quote_the_bytes(content):
    with pytest.raises(fastml.ModelFileError, match=r"^<bytes>: the file holds a MajorityClassifier, not a Ridge\.$"):
        fastml.Ridge.load(content)


@pytest.mark.parametrize("opened", [tempfile.TemporaryFile, tempfile.NamedTemporaryFile])
def test_text_mode_is_refused(model, opened):
    with opened("w+") as file:
        with pytest.raises(TypeError, match=r'text mode.*"rb"'):
            fastml.load(file)
        with pytest.raises(TypeError, match=r'text mode.*"wb"'):
            model.save(file)


def test_other_things_are_refused(model):
    with pytest.raises(TypeError, match="a path, bytes or a binary file object, but got NoneType"):
        fastml.load(None)
    with pytest.raises(TypeError, match="a path or a binary file object, but got int"):
        model.save(1)
