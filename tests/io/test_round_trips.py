import csv
import random
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest

from fastml import TextClassifier
from tests.io.reading import columns_of, read_rows, read_texts
from tests.io.tables import COLUMNS, LABELS, WRITERS, random_table, random_text

pytestmark = pytest.mark.filterwarnings("ignore:.*which look like rows")


@pytest.mark.parametrize("task", [None, "multilabel", "regress"])
@pytest.mark.parametrize("name", WRITERS)
def test_a_random_table_round_trips(tmp_path, any_block_size, name, task):
    for seed in range(2):
        frame, rows = random_table(f"{name} {task} {seed}", task)
        WRITERS[name](frame, path := tmp_path / name)
        assert read_rows(path, task=task, **COLUMNS) == rows
        assert read_texts(path, model=columns_of(path, **COLUMNS)) == [row[1:4] for row in rows]


def test_files_of_every_format_are_read_as_one(tmp_path):
    expected = []
    for seed, (name, write) in enumerate(WRITERS.items()):
        frame, rows = random_table(seed, None)
        write(frame.rename(columns=str.upper) if seed % 2 else frame, tmp_path / name)
        expected += rows
    paths = [tmp_path / name for name in WRITERS]
    assert read_rows(*paths, **COLUMNS) == expected
    assert columns_of(*paths, **COLUMNS)[:3] == (("subject", "body"), ("product",), "topic")


@pytest.mark.parametrize("seed", range(6))
def test_random_fasttext_lines_round_trip(write, any_block_size, seed):
    rng, labels = random.Random(seed), [label for label in LABELS if " " not in label]
    rows = [(rng.sample(labels, rng.randint(1, 3)), random_text(rng).replace("\n", "").strip()) for _ in range(40)]
    lines = [[*(f"__label__{label}" for label in labels), text] for labels, text in rows]
    lines = [[line[-1], *line[:-1]] if seed % 2 and rng.random() < 0.3 else line for line in lines]
    assert read_rows(write("a.txt", "\r\n".join(map(" ".join, lines))), task="multilabel") == rows


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet", "categories.parquet", "a.txt"])
def test_a_very_long_cell_round_trips(tmp_path, name):
    rows = [("a", 'long, 12" ' * 500_000 + "end"), ("b", "short"), ("a", "")]
    if name in WRITERS:
        WRITERS[name](pd.DataFrame(rows, columns=["label", "text"]), tmp_path / name)
    else:
        (tmp_path / name).write_text("".join(f"__label__{label} {text}\n" for label, text in rows))
    assert read_rows(tmp_path / name) == rows


def with_csv_module(frame, path, **dialect):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, **dialect).writerows(
            [list(frame), *frame.astype(object).where(frame.notna(), None).values.tolist()]
        )


def exports(frame):
    """A function for each file name, with the usual options of each library."""
    polars, arrow = pl.from_pandas(frame), pa.Table.from_pandas(frame)
    for at, (sep, quoting) in enumerate(product(",;\t|", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC])):
        encoding, end = ["utf-8", "utf-8-sig"][at % 2], ["\n", "\r\n"][at // 2 % 2]
        yield (
            f"pandas{at}.csv",
            partial(frame.to_csv, sep=sep, quoting=quoting, index=at % 4 < 2, encoding=encoding, lineterminator=end),
        )
        yield f"module{at}.csv", partial(with_csv_module, frame, delimiter=sep, quoting=quoting)
        yield (
            f"polars{at}.csv",
            partial(
                polars.write_csv,
                separator=sep,
                quote_style=["necessary", "always", "non_numeric"][quoting],
                include_bom=bool(at % 2),
            ),
        )
        yield (
            f"arrow{at}.csv",
            partial(
                pa.csv.write_csv,
                arrow,
                write_options=pa.csv.WriteOptions(delimiter=sep, quoting_style=["needed", "all_valid"][at % 2]),
            ),
        )
    floats = frame.astype({"label": float if frame.label.dtype == "Int64" else frame.label.dtype})
    yield "floats.csv.gz", floats.to_csv
    yield "commas.csv", partial(floats.to_csv, sep=";", decimal=",")
    yield "null.csv", partial(polars.write_csv, null_value="NA", quote_style="non_numeric")
    yield "pandas.jsonl", partial(frame.to_json, orient="records", lines=True)
    yield "pandas.json", partial(frame.to_json, orient="records", indent=1, force_ascii=False)
    yield "pandas.parquet", frame.to_parquet
    yield "polars.ndjson", polars.write_ndjson
    yield "polars.json", polars.write_json
    yield "polars.parquet", polars.write_parquet
    yield "arrow.parquet", partial(pa.parquet.write_table, arrow, row_group_size=7)


@pytest.mark.filterwarnings("ignore:.*rows? with no label")
@pytest.mark.parametrize(
    ("labels", "dtype"),
    [(["home office", "007", 'a "b", c'], "string"), ([0, 1, 12], "Int64"), ([False, True], "boolean")],
)
def test_one_table_from_any_library_gives_one_model(tmp_path, labels, dtype):
    rng = random.Random(dtype)
    y = pd.Series(rng.choices([*labels, None], k=40), dtype=dtype)
    texts = [f"{random_text(rng)} class{str(label)[:2]} {random_text(rng)}" for label in y]
    frame = pd.DataFrame({"id": range(40), "text": texts, "label": y})[rng.sample(["id", "text", "label"], 3)]
    found = {}
    for name, export in exports(frame):
        export(tmp_path / name)
        found[name] = TextClassifier().fit_file(tmp_path / name).predict_proba(texts)
    assert [name for name in found if not np.array_equal(found[name], found["arrow.parquet"])] == []
