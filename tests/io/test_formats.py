import bz2
import gzip
import io
import lzma
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import pandas as pd
import polars as pl
import pytest

from fastml.core.column_adapter import Columns
from fastml.core.errors import DataFileError
from tests.io.reading import columns_of, read_rows, read_texts

ROWS = [("home office", "a desk"), ("NA", 'a "b",\nc'), ("007", ""), ("1.0", "😍"), ("1", "x"), ("2024-01-02", "y")]
FRAME = pd.DataFrame(ROWS, columns=["Label", "Text"])
WRITERS = {
    "a.csv": lambda path: FRAME.to_csv(path),
    "a.tsv.bz2": lambda path: FRAME.to_csv(path, sep="\t", index=False),
    "a.jsonl.gz": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "json.txt": lambda path: FRAME.to_json(path, orient="records", lines=True, force_ascii=False),
    "a.parquet": lambda path: FRAME.to_parquet(path, row_group_size=2),
    "categories.parquet": lambda path: FRAME.astype("category").to_parquet(path, index=True),
    "polars.parquet": lambda path: pl.from_pandas(FRAME).write_parquet(path),
    "pages.parquet.gz": lambda path: FRAME.to_parquet(path, compression="gzip"),
    "wrapped.parquet.gz": lambda path: path.write_bytes(gzip.compress(FRAME.to_parquet())),
    "part-0000": lambda path: FRAME.to_parquet(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_keeps_the_labels_spelling(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    assert read_rows(path) == ROWS
    assert columns_of(path) == Columns(("Text",), (), "Label")
    assert read_texts(path, model=columns_of(path)) == list(FRAME["Text"])


def test_a_txt_file_is_plain_lines_unless_it_is_clearly_a_table(write):
    lines = ["text, call or write", "", '"a quote', "a\rb\u2028c\x0cd", "label"]
    assert read_texts(write("a.txt", "\n".join(lines))) == lines
    assert read_texts(write("a.txt", '{"braces" are text too\n')) == ['{"braces" are text too']
    assert len(read_texts(write("a.txt", "see you\nmy context, label it\nname, text, label\nwin, now, free\n"))) == 4
    assert read_texts(write("a.txt", "")) == []
    assert read_texts(write("a.txt", "a\tb\nc\td\n")) == ["a\tb", "c\td"]
    assert read_texts(write("a.txt", "ham\thi\nham\tbye\nspam\twin\nham\tok\n")) == ["hi", "bye", "win", "ok"]
    assert read_texts(write("a.txt", "id\ttext\n1\tgood\n")) == ["good"]
    assert read_texts(write("a.txt", "id;body\n1;good\n"), text="body") == ["good"]


def test_training_files_are_read_without_the_slow_imports(tmp_path):
    frame = pd.DataFrame({"text": ["a", None, "c"], "label": ["x", "y", None], "shop": [1, None, 2]})
    frame.to_csv(tmp_path / "a.csv")
    frame.to_parquet(tmp_path / "a.parquet")
    frame.astype("category").to_parquet(tmp_path / "b.parquet")
    script = (
        "import sys; from tests.io.reading import read_rows;"
        "print(len(read_rows(*sys.argv[1:], category='shop')),"
        "*{'pandas', 'pyarrow.compute', 'scipy.sparse'} & set(sys.modules))"
    )
    for pattern, output in ("*.csv", "2\n"), ("*.parquet", "4 pyarrow.compute\n"):
        command = [sys.executable, "-W", "ignore", "-c", script, *tmp_path.glob(pattern)]
        assert subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True) == output


@pytest.mark.parametrize("first", ["__label__a __label__b", "__label__a"])
@pytest.mark.parametrize("form", ["{0}\t{1}\n", "{0} {1}\n", "{0},{1}\n", "{1}\t{0}\n"])
@pytest.mark.parametrize("name", ["a.tsv", "a.csv"])
def test_fasttext_labels_are_the_same_in_a_table(write, name, form, first):
    cells = [first, *["__label__no\xa0break", "__label__b __label__a"] * 4]
    rows = read_rows(write(name, "".join(form.format(cell, f"text {n}") for n, cell in enumerate([*cells, first]))))
    assert rows[1:3] == [(["no\xa0break"], "text 1"), (["b", "a"], "text 2")]


@pytest.mark.parametrize("start", ["1 2.0 |body", "-1 |f", "1 'tag|f", "1:0.5 2 |", "1 1.0 0.5 tag|f"])
def test_vowpal_wabbits_format_is_named(write, start):
    with pytest.raises(DataFileError, match="Vowpal Wabbit"):
        read_rows(write("a.txt", f"{start} app crashes\n" * 9))


@pytest.mark.parametrize("form", ["{0}|{1}", "{0} | {1}", "{0} star|{1}"])
def test_a_table_with_bars_is_not_vowpal_wabbits(write, form):
    assert len(read_rows(write("a.txt", "".join(form.format(n % 2, f"text {n}\n") for n in range(9))))) == 9


def zipped(member):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr(member, "text,label\n")
    return content.getvalue()


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (gzip.compress(b"text,label\n", mtime=0), r"gzip\. Add \.gz"),
        (bz2.compress(b"text,label\n"), "bzip2"),
        (lzma.compress(b"text,label\n"), "Unpack it"),
        (zipped("a.csv"), "Unpack it"),
        (zipped("[Content_Types].xml"), "Save the sheet as CSV"),
        (pickle.dumps([]), "pickle"),
        (b"ARROW1\0\0", "Arrow"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_binary_file_is_told_for_what_it_is(write, content, kind, encoding):
    with pytest.raises(DataFileError, match=rf"a\.csv: This is .*{kind}"):
        read_rows(write("a.csv", content), encoding=encoding)
