import gzip
import subprocess
import sys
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


@pytest.mark.parametrize(("name", "remedy"), [("a.xlsx", "Save the sheet as CSV"), ("a.csv.zip", "Unpack it")])
def test_other_formats_are_refused_with_a_remedy(write, name, remedy):
    with pytest.raises(DataFileError, match=remedy):
        read_rows(write(name, b"PK\x03\x04\xff"))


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
    command = [sys.executable, "-W", "ignore", "-c", script, *tmp_path.iterdir()]
    assert subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True) == "6\n"
