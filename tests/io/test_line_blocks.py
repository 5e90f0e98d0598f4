import bz2
import gzip
import io
import os
import random
import threading

import pyarrow as pa
import pytest

from fastml.core.errors import DataFileError
from fastml.io.line_blocks import MAX_ROW_BYTES, Pipe
from tests.io.reading import read_rows

CONTENT = "label,text\npos,très bon\nneg,mauvais\n"
ROWS = [("pos", "très bon"), ("neg", "mauvais")]
COMPRESSIONS = {"gz": "gzip", "GZ": "gzip", "bz2": "bz2", "zst": "zstd", "lz4": "lz4", "br": "brotli"}


def compressed(content, suffix):
    sink = pa.BufferOutputStream()
    with pa.CompressedOutputStream(sink, COMPRESSIONS[suffix]) as stream:
        stream.write(content.encode())
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize("suffix", COMPRESSIONS)
def test_compressed_files(write, suffix):
    assert read_rows(write(f"a.csv.{suffix}", compressed(CONTENT, suffix))) == ROWS


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2)])
def test_compressed_files_that_were_concatenated(write, suffix, module):
    content = module.compress(CONTENT.encode()) + module.compress(b"pos,bien\n")
    assert read_rows(write(f"a.csv.{suffix}", content)) == [*ROWS, ("pos", "bien")]


@pytest.mark.parametrize("suffix", COMPRESSIONS)
def test_a_compressed_file_that_is_cut_short_is_an_error(write, suffix):
    rng = random.Random(0)
    content = compressed(CONTENT + "".join(f"pos,{rng.random()}\n" for _ in range(1000)), suffix)
    with pytest.raises(DataFileError, match=r"line \d+ or later: The file is cut short"):
        read_rows(write(f"a.csv.{suffix}", content[: len(content) // 2]))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-be", "utf-8-sig", "gb18030"])
def test_a_named_encoding(write, any_block_size, encoding):
    assert read_rows(write("a.csv", CONTENT.encode(encoding)), encoding=encoding) == ROWS


@pytest.mark.parametrize(
    ("content", "encoding", "place"),
    [
        (CONTENT.encode("cp1252"), "utf-8", "line 2"),
        (CONTENT.encode() + b"pos,\xc3", "utf-8", "line 4"),
        (CONTENT.encode() + b"pos,\xed\xa0\x80\n", "utf-8", "line 4"),
        (CONTENT.encode("utf-16"), "utf-8", "line 1"),
        ("label,text\n".encode("utf-16-le"), "utf-8", "line 1"),
        (CONTENT.encode(), "ascii", "line 2"),
        (CONTENT.encode(), "utf-16", "line 1"),
        (b"__label__a caf\xe9\n", "utf-8", "line 1"),
        (b'{"label": "a", "text": "caf\xe9"}\n', "utf-8", "line 1"),
    ],
)
def test_bytes_in_another_encoding_are_an_error_that_names_the_option(write, content, encoding, place):
    with pytest.raises(DataFileError, match=f"{place}: .*`encoding`"):
        read_rows(write("a.txt", content), encoding=encoding)


@pytest.mark.parametrize("encoding", ["klingon", "hex", ""])
def test_an_unknown_encoding(write, encoding):
    with pytest.raises(DataFileError, match="not a text encoding"):
        read_rows(write("a.csv", CONTENT), encoding=encoding)


def test_an_endless_line_is_refused_at_the_limit():
    class Endless(io.BufferedIOBase):
        n_read = 0

        def read1(self, size):
            self.n_read += size
            return b"a" * size

    stream = Endless()
    with pytest.raises(DataFileError, match="line 1: The row is longer than the limit of 64 MiB"):
        list(Pipe(stream, "pipe", "utf-8").blocks())
    assert stream.n_read < 1.1 * MAX_ROW_BYTES


def test_a_named_pipe_can_be_read(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    threading.Thread(target=path.write_bytes, args=[CONTENT.encode()], daemon=True).start()
    assert read_rows(path) == ROWS


def test_a_missing_file(tmp_path):
    with pytest.raises(FileNotFoundError):
        read_rows(tmp_path / "absent.csv")


@pytest.mark.parametrize(("encoding", "bad"), [("cp1252", b"\x9d"), ("utf-16-le", b"\x00\xdc")])
def test_a_bad_byte_is_located_and_gets_advice_that_was_not_tried(write, any_block_size, encoding, bad):
    content = (CONTENT + "pos,x\n" * 100 + "neg,").encode(encoding) + bad + "y\n".encode(encoding)
    with pytest.raises(DataFileError, match=r"line 104: .* such as utf-8, .*latin-1") as caught:
        read_rows(write("a.csv", content), encoding=encoding)
    assert str(caught.value).rpartition("a.csv")[2].count(encoding) == 1
