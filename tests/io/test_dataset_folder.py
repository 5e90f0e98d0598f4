import gzip

import dask.dataframe as dd
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pytest

from fastml.core.errors import DataFileError
from tests.io.reading import columns_of, read_rows, read_texts

FRAME = pd.DataFrame(
    {
        "id": range(24),
        "text": [f'text, "{n}"' for n in range(24)],
        "label": ["007", "a/b c", "bug"] * 8,
        "day": ["mon", "tue"] * 12,
    }
)
ROWS = sorted(zip(FRAME.label, FRAME.text, strict=True))


def with_arrow(form, keys):
    return lambda out: pa.dataset.write_dataset(
        pa.Table.from_pandas(FRAME), out, format=form, partitioning=keys, partitioning_flavor="hive"
    )


def with_dask(method, name="", **options):
    return lambda out: getattr(dd.from_pandas(FRAME, 3), method)(str(out / name), **options)


WRITERS = {
    "pyarrow Parquet": with_arrow("parquet", ["label", "day"]),
    "pyarrow CSV": with_arrow("csv", ["day", "label"]),
    "pandas": lambda out: FRAME.to_parquet(out, partition_cols="label"),
    "Polars": lambda out: pl.from_pandas(FRAME).write_parquet(out, partition_by="label"),
    "Dask Parquet": with_dask("to_parquet", partition_on="day", write_metadata_file=True),
    "Dask CSV": with_dask("to_csv", compute_kwargs={"scheduler": "sync"}),
    "Dask JSON": with_dask("to_json", "*.json.gz", compression="gzip", compute_kwargs={"scheduler": "sync"}),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_folder_of_parts_is_one_table(tmp_path, name):
    WRITERS[name](out := tmp_path / "out")
    assert sorted(read_rows(out)) == ROWS
    assert sorted(read_texts(out, model=columns_of(out))) == sorted(FRAME.text)
    assert {day for *_, day in read_rows(out, category="day")} == {"mon", "tue"}


@pytest.mark.parametrize("suffix", ["csv", "json", "snappy.parquet", "csv.gz"])
def test_markers_and_empty_parts_are_skipped(write, tmp_path, suffix):
    for name in (
        "_SUCCESS",
        "._SUCCESS.crc",
        "_committed_1",
        "_temporary/part-00009.csv",
        "README.md",
        "dataset_info.json",
    ):
        write(f"out/{name}", "no data")
    write(f"out/part-00000.{suffix}", gzip.compress(b"") if suffix.endswith("gz") else b"")
    for number, part in enumerate([FRAME[:0], FRAME[:1], FRAME[1:][FRAME.columns[::-1]]], 1):
        form = "parquet" if "parquet" in suffix else suffix.removesuffix(".gz")
        options = {"orient": "records", "lines": True} if form == "json" else {"index": False}
        getattr(part, f"to_{form}")(tmp_path / f"out/part-0000{number}.{suffix}", **options)
    assert sorted(read_rows(tmp_path / "out")) == ROWS


def test_parts_without_a_header_keep_their_first_rows(write, tmp_path):
    write("out/part-00000.csv", "text,rare\n")
    write("out/part-00001.csv", "".join(f"some words {n},{'ab'[n % 2]}\n" for n in range(9)))
    assert read_rows(tmp_path / "out")[:2] == [("rare", "text"), ("a", "some words 0")]


def test_a_null_key_is_a_missing_label(write, tmp_path):
    for value in "bug", "__HIVE_DEFAULT_PARTITION__":
        write(f"out/label={value}/part-00000.csv", "it crashed\nit froze\n")
    with pytest.warns(UserWarning, match="Left out 2 rows"):
        assert read_rows(tmp_path / "out") == [("bug", "it crashed"), ("bug", "it froze")]


def test_a_key_competes_with_the_other_columns(write, tmp_path):
    for value in "ab":
        write(f"out/topic={value}/part-00000.json", '{"text": "x", "source": "web"}\n')
    with pytest.raises(DataFileError, match="columns are 'text', 'source', 'topic'"):
        read_rows(tmp_path / "out")
    assert read_rows(tmp_path / "out", label="topic") == [("a", "x"), ("b", "x")]


def test_parts_that_are_named_themselves_have_the_keys_that_are_asked_for(write):
    paths = [write(f"lr=1/label={value}/a.csv", "text,source\nx,web\n") for value in "ab"]
    assert read_rows(*paths) == [("a", "x"), ("b", "x")]
    assert read_rows(write("lr=1/b.csv", "text,topic\nx,a\n")) == [("a", "x")]


def test_a_key_may_be_in_one_part_only(write, tmp_path):
    write("out/part-00000.json", '{"text": "not labelled yet", "source": "web"}\n' * 9)
    write("out/part-00001.json", '{"text": "x", "source": "web", "label": "a"}\n')
    with pytest.warns(UserWarning, match="Left out 9 rows"):
        assert read_rows(tmp_path / "out") == [("a", "x")]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["data/train-00000-of-00001.csv", "data/test-00000-of-00001.csv"], "training and test splits"),
        (["split=train/0.csv", "split=validation/0.csv"], "training and test splits"),
        (["a.csv", "a.tsv"], "another format"),
        (["day=mon/a.csv", "a.csv"], "other keys"),
        (["a.csv", "_delta_log/0.json"], "Delta"),
    ],
)
def test_what_is_not_one_table_is_refused(write, tmp_path, names, message):
    for name in names:
        write(f"out/{name}", "text,label\nx,a\n")
    with pytest.raises(DataFileError, match=message):
        read_rows(tmp_path / "out")


def test_a_part_without_the_label_is_an_error(write, tmp_path):
    write("out/a.csv", "text,label\nx,a\ny,b\n")
    write("out/b.csv", "text,day\nx,mon\n")
    with pytest.raises(DataFileError, match=r"b\.csv: .*'label', but the columns are 'text', 'day'"):
        read_rows(tmp_path / "out")


def test_classes_may_be_called_train_and_test(write, tmp_path):
    for value in "train", "test":
        write(f"out/label={value}/0.csv", "text\nx\n")
    assert read_rows(tmp_path / "out") == [("test", "x"), ("train", "x")]


def test_a_json_file_in_the_folder_of_a_class_is_a_text(write, tmp_path):
    write("out/spam/1.json", '{"body": "win"}')
    assert read_rows(tmp_path / "out") == [("spam", '{"body": "win"}')]


def test_json_files_of_many_labelled_rows_are_tables_in_any_subfolder(write, tmp_path):
    for day in "mon", "tue":
        write(f"out/{day}/export.json", '{"text": "x", "label": "a"}\n' * 2)
    assert read_rows(tmp_path / "out") == [("a", "x")] * 4


@pytest.mark.parametrize("folder", ["", "license=mit/"])
def test_parts_may_have_any_name(write, tmp_path, folder):
    for name in "readme_questions", "20240101_abc":
        write(f"out/{folder}{name}", FRAME.to_parquet())
    assert sorted(read_rows(tmp_path / "out")) == sorted(ROWS * 2)


def test_an_index_does_not_replace_the_texts(write, tmp_path):
    for name in "spam/1.md", "ham/1.md", "index.csv":
        write(f"out/{name}", "file,source")
    with pytest.warns(UserWarning, match="such as 'index.csv'"):
        assert [label for label, _ in read_rows(tmp_path / "out")] == ["ham", "spam"]
