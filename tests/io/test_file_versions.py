"""An input that changes while it is read is an error, in every format."""

import gzip
import io
import json
import os

import pyarrow as pa
import pyarrow.parquet
import pytest

from fastml import read_svmlight
from fastml.core.errors import DataFileError
from fastml.core.label_format import LabelFormat
from fastml.io import line_blocks
from fastml.io.column_spec import ColumnSpec
from fastml.io.formats import read_batches
from fastml.io.text_lines import piped_lines
from fastml.training.targets.labelled_batches import labelled_batches

TEXTS = [f"text number {row}" for row in range(300)]


def parquet():
    table = pa.table({"text": TEXTS, "label": ["a"] * len(TEXTS)})
    pyarrow.parquet.write_table(table, content := io.BytesIO(), row_group_size=64)
    return content.getvalue()


CSV = ("text,label\n" + "".join(f"{text},a\n" for text in TEXTS)).encode()
FILES = {
    "a.csv": CSV,
    "a.csv.gz": gzip.compress(CSV + b"".join(os.urandom(50).hex().encode() + b",a\n" for _ in range(3000))),
    "a.jsonl": "".join(json.dumps({"text": text, "label": "a"}) + "\n" for text in TEXTS).encode(),
    "a.txt": "".join(f"__label__a {text}\n" for text in TEXTS).encode(),
    "a.parquet": parquet(),
}


def cut(path):
    os.truncate(path, path.read_bytes().find(b"\n", path.stat().st_size // 2) + 1)


def rewrite(path):
    """The same size and the same mtime."""
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:  # The clock may be coarse.
        path.write_bytes(path.read_bytes().replace(b"number", b"NUMBER"))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def extend(path):
    path.write_bytes(path.read_bytes() * 2)


def changed(name):
    return pytest.raises(DataFileError, match=rf"^[^:]*{name}: It changed while it was being read")


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(line_blocks.Source.blocks, "__defaults__", (1000,))
    monkeypatch.setattr("fastml.io.csv.reader._MAX_PENDING_BLOCKS", 1)
    monkeypatch.setattr("fastml.io.parquet._MAX_BATCH_ROWS", 16)
    monkeypatch.setattr("fastml.io.folder.BLOCK_BYTES", 1)
    monkeypatch.setattr("fastml.io.svmlight.stream._BLOCK_BYTES", 100)


@pytest.mark.parametrize("change", [cut, rewrite, extend])
@pytest.mark.parametrize("name", FILES)
def test_a_table_that_changes(write, name, change):
    next(batches := read_batches(path := write(name, FILES[name]), ColumnSpec()))
    change(path)
    with changed(name):
        list(batches)


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("change", [cut, rewrite, os.remove, lambda path: os.truncate(path, 0)])
def test_a_change_between_two_passes(write, name, change):
    batches = read_batches(path := write(name, FILES[name]), ColumnSpec())  # This detects the format.
    change(path)
    with changed(name):
        list(batches)


@pytest.mark.parametrize("change", [cut, rewrite])
def test_svmlight_rows_that_change(write, change):
    next(batches := read_svmlight(path := write("a.svm", "1 1:1 # number\n" * 300), batch_size=2, n_jobs=1))
    change(path)
    with changed("a.svm"):
        list(batches)


@pytest.mark.parametrize("change", [cut, rewrite])
def test_a_file_behind_standard_input_that_changes(write, change):
    with (path := write("a.txt", FILES["a.txt"])).open("rb") as stream:
        next(batches := piped_lines(stream, ColumnSpec(), "utf-8"))
        change(path)
        with changed("standard input"):
            list(batches)


@pytest.mark.parametrize("change", [cut, rewrite, os.remove])
def test_a_text_in_a_folder_that_changes(tmp_path, write, change):
    for label in "ab":
        (tmp_path / label).mkdir()
        last = write(f"{label}/1.txt", FILES["a.txt"])
    next(batches := read_batches(tmp_path, ColumnSpec()))
    change(last)
    with changed("b/1.txt"):
        list(batches)


def test_a_file_that_changes_before_its_turn(write):
    next(batches := labelled_batches([write("a.csv", CSV), later := write("b.csv", CSV)], ColumnSpec(), LabelFormat()))
    cut(later)
    with changed("b.csv"):
        list(batches)


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_what_leaves_the_open_file_intact_is_no_change(write, name):
    first = next(batches := read_batches(path := write(name, FILES[name]), ColumnSpec()))
    path.chmod(0o400)
    second = next(batches)
    write("new", "other").replace(path)
    assert [text for batch in (first, second, *batches) for text in batch.inputs[0].to_pylist()] == TEXTS
