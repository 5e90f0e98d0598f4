"""The output appears whole or not at all, and replaces nothing but earlier predictions."""

import errno
import os
import resource
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

import fastml
from fastml import predict_file
from fastml.training.tasks.classification import ClassHead

pytestmark = pytest.mark.filterwarnings("ignore:Put an apostrophe")

OUTPUTS = ["a.csv", "a.jsonl.gz", "a.parquet"]


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def many_small_batches(in_a_folder_of_its_own, monkeypatch):
    monkeypatch.setattr("fastml.tools.input_chunks.MAX_BATCH_SCORES", 3000)
    monkeypatch.setattr("fastml.io.writers._GROUP_ROWS", 1)
    Path("in.csv").write_text("id,text\n" + "".join(f"{row},wet\n" for row in range(5000)))


@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize("error", [KeyboardInterrupt, ValueError])
def test_a_late_failure_leaves_the_old_file(model, output, error, monkeypatch):
    predict_file(model, "in.csv", output, top=2)
    calls = iter(range(99))

    def decide(_, probabilities):
        if next(calls) == 3:
            raise error
        return probabilities.argmax(axis=1)

    monkeypatch.setattr(ClassHead, "decide", decide)
    before = files()
    with pytest.raises(error):
        predict_file(model, "in.csv", output)
    assert files() == before


@pytest.mark.parametrize("output", OUTPUTS)
def test_a_disk_that_takes_no_more_leaves_nothing(model, output):
    before, limits = files(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        with pytest.raises(OSError, match=output) as caught:
            predict_file(model, "in.csv", output, keep="id")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.errno == errno.EFBIG
    assert files() == before


@pytest.mark.parametrize(
    ("path", "output", "message"),
    [
        ("in.csv", "in.csv", "is the input"),
        ("in.csv", "link.csv", "is the input"),
        ("in.csv", "twin.csv", "is the input"),
        ("in.csv", "model.csv", "is a model"),
        (".", "a.csv", "would count as data"),
        ("in.csv", "a.xlsx", r"must end in \.parquet"),
        ("in.csv", "a.parquet.gz", r"Leave out \.gz"),
    ],
)
def test_outputs_that_are_refused(model, path, output, message):
    model.save("model.csv")
    Path("link.csv").symlink_to("in.csv")
    os.link("in.csv", "twin.csv")
    before = files()
    with pytest.raises(ValueError, match=message):
        predict_file("model.csv", path, output)
    assert files() == before


@pytest.fixture(scope="module")
def regressor(rows):
    return fastml.TextRegressor().fit(rows[0], [len(text) for text in rows[0]])


@pytest.fixture
def few(rows):
    pd.DataFrame({"id": range(30), "text": rows[0][:30]}).to_csv("few.csv", index=False)
    return "few.csv"


@pytest.mark.parametrize("output", [*OUTPUTS, "a.tsv.zst", "a.txt"])
@pytest.mark.parametrize("keep", [None, "id", ["text", "id"], "2"])
def test_earlier_predictions_are_replaced(model, regressor, few, output, keep):
    Path("none.csv").write_text("id,text\n")
    for fitted, options in (model, {"top": 2}), (model, {"min_confidence": 1}), (regressor, {}):
        Path(output).write_bytes(b"")
        for source in "none.csv", few, few:
            predict_file(fitted, source, output, keep=keep, **options)
        assert predict_file(fitted, "none.csv", output, keep=keep).rows == 0


@pytest.mark.parametrize("output", OUTPUTS)
def test_the_model_and_the_kept_columns_of_a_table_may_change(model, regressor, few, output):
    for fitted, keep in (model, "text"), (regressor, "id"), (model, None), (regressor, None), (model, "id"):
        assert predict_file(fitted, few, output, keep=keep).rows == 30


def test_a_regressors_parquet_file_without_the_mark_is_replaced(regressor, few):
    predict_file(regressor, few, "a.parquet", keep="id")
    pa.parquet.write_table(pa.parquet.read_table("a.parquet").replace_schema_metadata(), "a.parquet")
    assert predict_file(regressor, few, "a.parquet").rows == 30


WRITERS = {
    "a.csv": lambda table, path: table.to_csv(path, index=False),
    "a.csv.gz": lambda table, path: table.to_csv(path, index=False, encoding="utf-16"),
    "a.tsv": lambda table, path: table.to_csv(path, index=False, sep="\t", header=False),
    "a.txt": lambda table, path: table.to_csv(path, index=False, sep="\t"),
    "a.jsonl": lambda table, path: table.to_json(path, orient="records", lines=True),
    "a.parquet": lambda table, path: table.to_parquet(path),
    "fasttext.txt": lambda table, path: path.write_text(
        "".join(map("__label__{} {}\n".format, table.label, table.text))
    ),
    "texts.txt": lambda table, path: path.write_text("\n".join(table.text)),
    "damaged.parquet": lambda table, path: path.write_bytes(table.to_parquet()[:-20]),
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("keep", [None, "text"])
def test_data_is_not_replaced(model, regressor, rows, few, name, keep):
    (texts, labels), numbers = rows, np.random.default_rng(0).uniform(1, 5, 200)
    for fitted, y in (model, labels), (regressor, numbers), (regressor, numbers.round(1)), (regressor, range(200)):
        WRITERS[name](pd.DataFrame({"text": texts, "label": y}), Path(name))
        before = files()
        with pytest.raises(ValueError, match=f"{name} exists and does not look like predictions"):
            predict_file(fitted, few, name, keep=keep)
        assert files() == before


@pytest.mark.parametrize("options", [{"top": 0}, {"min_confidence": 90}, {"min_confidence": float("nan")}, {"keep": 1}])
def test_bad_options_are_named(model, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        predict_file(model, "in.csv", "a.csv", **options)
    assert not Path("a.csv").exists()


def test_models_that_cannot_read_files():
    with pytest.raises(fastml.NotFittedError):
        predict_file(fastml.TextClassifier(), "in.csv", "a.csv")
    with pytest.raises(ValueError, match="Ridge"):
        predict_file(fastml.Ridge(), "in.csv", "a.csv")
