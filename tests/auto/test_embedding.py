"""Text models with columns of vectors that the user brings."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.svm import LinearSVC

import fastml
from fastml import TextClassifier, TextRegressor
from fastml.cli.main import run
from fastml.tools.warmup import precompile
from tests.auto.test_encoder import TASKS, saved
from tests.features.encoder import toy

CENTERS = np.random.default_rng(0).normal(size=(3, 16))


def table(n_rows, seed=0):
    """Only the vectors tell the classes apart."""
    rng = np.random.default_rng(seed)
    codes = rng.integers(3, size=n_rows)
    vectors = (CENTERS[codes] + rng.normal(size=(n_rows, 16))).astype(np.float32)
    texts = [" ".join(rng.choice(list("abcdefghijklmnop"), 4)) for _ in codes]
    return {"text": texts, "vector": vectors}, np.array(["food", "law", "sport"])[codes]


(X, Y), (NEW, TRUTH) = table(300), table(300, 1)


def frame(columns=X, labels=Y):
    return pd.DataFrame({"text": columns["text"], "vector": columns["vector"].tolist(), "label": labels})


@pytest.fixture(scope="module")
def model():
    return TextClassifier(embedding="vector").fit(X, Y)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("names", [["text", "vector"], ["vector"]])
def test_it_learns_from_the_vectors(task, names):
    kind, targets = TASKS[task]
    fitted = kind(embedding="vector").fit({name: X[name] for name in names}, targets(Y))
    assert fastml.load(saved(fitted)).score(NEW, targets(TRUTH)) > (0.6 if task == "numbers" else 0.9)


def test_alone_they_give_the_answers_of_a_linear_svm():
    units = [columns["vector"] / np.linalg.norm(columns["vector"], axis=1, keepdims=True) for columns in (X, NEW)]
    ours = TextClassifier(embedding="vector").fit({"vector": X["vector"]}, Y).predict(NEW["vector"])
    assert np.mean(ours == LinearSVC().fit(units[0], Y).predict(units[1])) > 0.98


@pytest.mark.parametrize(
    "convert",
    [
        lambda: frame().drop(columns="label"),
        lambda: pd.DataFrame({"text": X["text"], "Vector": list(1e30 * X["vector"].astype(float))}),
        lambda: pl.DataFrame(X),
        lambda: pa.concat_tables([pa.table(frame()[:100]), pa.table(frame()[100:])]).drop_columns("label"),
        lambda: frame().drop(columns="label").to_dict("records"),
    ],
)
def test_any_frame_gives_the_same_model(convert, model):
    other = TextClassifier(embedding="vector").fit(convert(), Y)
    assert_allclose(other.predict_proba(convert()), model.predict_proba(X), atol=1e-4)


@pytest.mark.parametrize("suffix", ["parquet", "jsonl", "csv"])
def test_files_give_the_same_model_and_unlabelled_rows_need_no_vector(suffix, model, tmp_path, in_process):
    rows, path = frame(), tmp_path / f"rows.{suffix}"
    rows = pd.concat([pd.DataFrame([{"text": "", "vector": None, "label": None}]), rows], ignore_index=True)
    writers = {
        "parquet": rows.to_parquet,
        "jsonl": lambda path: rows.to_json(path, orient="records", lines=True),
        "csv": lambda path: rows.to_csv(path, index=False),
    }
    writers[suffix](path)
    expected = model.predict_proba(NEW)
    assert_allclose(TextClassifier().fit_file(path, embedding="vector").predict_proba(NEW), expected, atol=1e-4)
    remote = TextClassifier(embedding="vector").fit_file(path, scheduler="stand-in")
    assert np.mean(remote.predict(NEW) == model.predict(NEW)) > 0.97


@pytest.mark.filterwarnings("ignore:Training has")
def test_disk_dask_and_threads_agree(in_process):
    columns, labels = table(2000)
    model = TextClassifier(embedding="vector", n_jobs=1).fit(columns, labels)
    expected, rows = model.predict_proba(NEW), frame(columns, labels)
    remote = dd.from_pandas(rows.assign(vector=rows.vector.astype(pd.ArrowDtype(pa.list_(pa.float32())))), 3)
    assert_array_equal(model.set_params(n_jobs=3).fit(columns, labels).predict_proba(NEW), expected)
    for fit in (
        lambda: model.fit(remote[["text", "vector"]], remote.label, valid=(NEW, TRUTH)),
        lambda: model.set_params(memory="1MB").fit(columns, labels),
    ):
        assert np.abs(fit().predict_proba(NEW) - expected).mean() < 0.02


def test_each_vector_has_its_own_scale_and_its_own_line_in_an_explanation(tmp_path):
    noise = np.random.default_rng(2).normal(size=(300, 5))
    columns = {"text": toy.texts_and_labels(300)[0], "vector": X["vector"] + 3, "noise": noise}
    model = TextRegressor(embedding=["noise", "vector"], encoder=toy.write_folder(tmp_path / "toy"))
    model.fit(columns, TASKS["numbers"][1](Y))
    rows = [{name: column[row] for name, column in columns.items()} for row in (0, 1)]
    first, second = (dict(model.explain(row)) for row in rows)
    assert {"(noise)", "(vector)", "(encoder)"} < first.keys()
    assert sum(first.values()) - sum(second.values()) == pytest.approx(np.subtract(*model.predict(rows)), abs=1e-4)
    assert model.held_out_.rmse < 0.6 * model.held_out_.mean_rmse


def test_cross_validation_keeps_copies_of_a_vector_together():
    rows = frame(*table(60))[["vector"]].iloc[np.arange(240) % 60]
    labels = np.random.default_rng(0).integers(2, size=60)[np.arange(240) % 60]
    assert TextClassifier(embedding="vector", C=100).fit(rows, labels).repeats_.share == pytest.approx(0.75)
    assert fastml.cross_validate(TextClassifier(embedding="vector"), frame()[["vector"]], Y).mean > 0.9


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ([1.0] * 15, "has 15 numbers, and those above it 16"),
        ([float("nan")] * 16, "holds NaN"),
        ([None] * 16, "holds NaN"),
        ([1e300] * 16, "infinity"),
        (None, "no list of numbers"),
        ([], "no list of numbers"),
        ("text", "no list of numbers"),
        ([[1.0] * 16], "no list of numbers"),
    ],
)
def test_a_bad_vector_is_named_by_its_row(cell, message, write, tmp_path):
    records = frame().to_dict("records")
    records[7]["vector"] = cell
    with pytest.raises(ValueError, match=f"^Row 7: .*{message}"):
        TextClassifier(text="text", embedding="vector").fit(records, Y)
    with pytest.raises(ValueError, match=f"line 8: .*{message}"):
        TextClassifier().fit_file(write("rows.jsonl", "\n".join(map(json.dumps, records))), embedding="vector")
    if cell not in ("text", [[1.0] * 16]):
        pq.write_table(pa.Table.from_pylist(records), tmp_path / "rows.parquet")
        with pytest.raises(ValueError, match=f"row 8: .*{message}"):
            TextClassifier().fit_file(tmp_path / "rows.parquet", embedding="vector")


def test_warmup_calls_it_with_vectors(model):
    assert precompile(model.model_) is None


def test_reading_ahead_stops_where_vectors_outgrow_the_budget(monkeypatch):
    monkeypatch.setattr("fastml.training.local.source._MIN_LOOKAHEAD_FOOTPRINT", 0)
    model = TextClassifier(embedding="vector", memory="100kB").fit(X, Y)
    assert not model.model_.featurizer.marks_characters


def test_a_validation_file_of_another_width_is_named(tmp_path):
    frame().to_parquet(tmp_path / "a.parquet")
    frame(NEW | {"vector": NEW["vector"][:, :8]}).to_parquet(tmp_path / "b.parquet")
    with pytest.raises(ValueError, match=r"b\.parquet: The vectors"):
        TextClassifier(embedding="vector").fit_file(tmp_path / "a.parquet", valid=tmp_path / "b.parquet")


def test_vectors_of_another_width_are_refused(model):
    with pytest.raises(ValueError, match="have 8 numbers, and that of the first training row had 16"):
        model.predict(NEW | {"vector": NEW["vector"][:, :8]})


@pytest.mark.parametrize("params", [{"classifier": fastml.LinearSVC()}, {"max_size": "1MB"}])
def test_options_that_do_not_go_with_it(params):
    with pytest.raises(ValueError, match="`embedding` works only"):
        TextClassifier(embedding="vector", **params).fit(X, Y)


@pytest.mark.parametrize("names", [["text", "vector", "label"], ["vector", "label"]])
def test_the_commands(names, tmp_path, monkeypatch, capsys):
    def output(*words):
        assert run(list(words)) == 0
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    frame()[names].to_parquet("rows.parquet")
    frame(NEW, TRUTH)[names].rename(columns={"vector": "v"}).to_json("new.jsonl", orient="records", lines=True)
    assert "embedding: 'vector'" in output("train", "rows.parquet", "--embedding", "vector", "--tune", "-o", "model")
    scores = json.loads(output("test", "model", "new.jsonl", "--embedding", "v", "--json", "--report", "page.html"))
    assert np.mean(output("predict", "model", "new.jsonl", "--embedding", "v").split() == TRUTH) == scores["accuracy"]
    lines = output("explain", "model", *["a b"] * ("text" in names), str(CENTERS[1].tolist())).splitlines()
    assert (lines[0].split()[0], lines[-1].split()[0]) == ("law", "(vector)")
    assert run(["predict", "model", "new.jsonl"]) != 0
    assert "The model reads 'vector'" in capsys.readouterr().err
