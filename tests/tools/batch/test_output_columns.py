"""Each kind of model in each format, beside what the model's own methods say."""

import copy
import csv
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastml
from fastml import predict_file
from fastml.tools.batch.output_columns import _round_significant
from fastml.training.tasks.classification import ClassHead

pytestmark = pytest.mark.filterwarnings("ignore:Put an apostrophe")

TEXTS = ["wet storm", "", "hot dry bright", "spy cloud", "secret agent é"]


@pytest.fixture(autouse=True)
def texts(in_a_folder_of_its_own):
    Path("in.txt").write_text("".join(f"{text}\n" for text in TEXTS), "utf-8")


def answers(model, output, path="in.txt", **options):
    """The columns of the output, and the counts."""
    counts = predict_file(model, path, output, **options)
    if output.endswith("parquet"):
        return pq.read_table(output).to_pydict(), counts
    lines = pa.input_stream(output).read().decode().splitlines()
    dialect = "excel-tab" if "tsv" in output else "excel"
    found = list(map(json.loads, lines) if "jsonl" in output else csv.DictReader(lines, dialect=dialect))
    return {name: [row[name] for row in found] for name in found[0]}, counts


@pytest.mark.parametrize("output", ["a.parquet", "a.jsonl", "a.csv", "a.tsv", "a.csv.gz", "a.jsonl.zst", "a.tsv.bz2"])
def test_labels_and_probabilities(model, output):
    found, counts = answers(model, output)
    apostrophe = "'" * ("sv" in output)
    assert found["label"] == [label.replace("=", f"{apostrophe}=") for label in model.predict(TEXTS)]
    assert list(map(float, found["probability"])) == pytest.approx(model.predict_proba(TEXTS).max(axis=1), abs=1e-6)
    assert counts == (5, 0)


@pytest.mark.parametrize(("output", "nothing"), [("a.parquet", None), ("a.jsonl", None), ("a.csv", "")])
def test_an_unsure_row_keeps_its_place_and_its_probability(model, output, nothing):
    chances = model.predict_proba(TEXTS).max(axis=1)
    least = np.sort(chances)[2]
    found, counts = answers(model, output, min_confidence=least)
    assert [label == nothing for label in found["label"]] == (chances < least).tolist()
    assert list(map(float, found["probability"])) == pytest.approx(chances, abs=1e-6)
    assert (counts.rows, counts.abstained) == (5, 2)


def test_the_model_decides_and_the_probability_is_that_of_its_answer(model, monkeypatch):
    monkeypatch.setattr(ClassHead, "decide", lambda _, probabilities: probabilities.argmin(axis=1))
    found, _ = answers(model, "a.parquet")
    assert found["label"] == model.classes_[model.predict_proba(TEXTS).argmin(axis=1)].tolist()
    assert found["probability"] == model.predict_proba(TEXTS).min(axis=1).tolist()


def test_top(model):
    labels, chances = model.predict_top(TEXTS, 2)
    assert answers(model, "a.parquet", top=2)[0] == {"label": labels.tolist(), "probability": chances.tolist()}
    found, _ = answers(model, "a.csv", top=2)
    assert found["label"][0] == ",".join(labels[0])
    assert list(map(float, found["probability"][0].split(","))) == pytest.approx(chances[0], abs=1e-6)
    for output in "a.jsonl", "a.parquet":
        found, counts = answers(model, output, top=2, min_confidence=0.9)
        assert found["label"] == [own[sure].tolist() or None for own, sure in zip(labels, chances >= 0.9, strict=True)]
        assert 0 < counts.abstained == found["label"].count(None) < 5


def test_an_empty_set_of_labels_is_no_abstention(rows):
    sets = {"rain": ["a, b", "c"], "=sun": [], "007": ["c"]}
    model = fastml.TextClassifier().fit(rows[0], [sets[label] for label in rows[1]])
    expected = model.predict(TEXTS)
    assert [] in expected
    assert answers(model, "a.parquet")[0]["label"] == answers(model, "a.jsonl")[0]["label"] == expected
    assert list(map(json.loads, answers(model, "a.csv")[0]["label"])) == expected  # Commas could not part these.
    found, counts = answers(model, "a.jsonl", min_confidence=1)
    assert found["label"] == [None if labels else [] for labels in expected]
    assert counts.abstained == sum(map(bool, expected))


@pytest.mark.parametrize("labels", [(-1, 2**62 + 1), (False, True), (-1.0, 2.0)])
def test_labels_keep_their_type(labels):
    model = fastml.TextClassifier().fit(["wet", "hot"], list(labels))
    expected = model.predict(TEXTS).tolist()
    for output in "a.parquet", "a.jsonl":
        assert repr(answers(model, output)[0]["label"]) == repr(expected)
    assert answers(model, "a.csv")[0]["label"] == list(map(str, expected))


def test_numbers(rows):
    model = fastml.TextRegressor().fit(rows[0], [-float(len(label)) for label in rows[1]])
    assert answers(model, "a.parquet")[0] == {"label": model.predict(TEXTS).tolist()}
    assert answers(model, "a.csv")[0] == {"label": [f"{number:.9g}" for number in model.predict(TEXTS)]}
    with pytest.raises(ValueError, match="`min_confidence` needs a classifier"):
        predict_file(model, "in.txt", "b.csv", min_confidence=0.5)


def test_rounding_is_that_of_printing():
    numbers = np.append(np.random.default_rng(0).normal(size=999) * np.logspace(-12, 25, 999), [0, 1, -1000])
    assert _round_significant(numbers).tolist() == [float(f"{number:.9g}") for number in numbers]


def test_a_ranker_passes_on_queries_and_relevances():
    Path("in.svm").write_text("+2 qid:9007199254740993 1:3\n0 qid:9007199254740993 1:1\n1 qid:4 1:2\n0 qid:4 2:1\n")
    model = fastml.SparseRanker().fit_file("in.svm")
    assert answers(model, "a.parquet", "in.svm", keep=["qid", "label"])[0] == {
        "qid": [2**53 + 1, 2**53 + 1, 4, 4],
        "input_label": ["+2", "0", "1", "0"],
        "label": model.predict(fastml.read_svmlight("in.svm")[0]).tolist(),
    }
    Path("plain.svm").write_text("1 1:2\n")
    with pytest.raises(ValueError, match="`keep` names 'qid'"):
        predict_file(model, "plain.svm", "a.csv", keep="qid")


def test_an_external_estimator(rows):
    model = fastml.TextClassifier(classifier=fastml.MultinomialNB()).fit(*rows)
    assert answers(model, "a.jsonl")[0]["label"] == model.predict(TEXTS).tolist()


def test_many_batches_stay_in_order_on_any_number_of_threads(model, monkeypatch):
    monkeypatch.setattr("fastml.tools.input_chunks.MAX_BATCH_SCORES", 600)
    monkeypatch.setattr("fastml.io.writers._GROUP_ROWS", 700)
    Path("in.csv").write_text("id,text\n" + "".join(f"{row},{TEXTS[row % 5]}\n" for row in range(2000)), "utf-8")
    for output in "a.parquet", "a.csv":
        one, three = (answers(copy.copy(model).set_params(n_jobs=n), output, "in.csv", keep="id") for n in (1, 3))
        assert one == three
        assert one[0]["id"] == list(map(str, range(2000)))
        assert one[0]["label"] == one[0]["label"][:5] * 400
    assert pq.ParquetFile("a.parquet").num_row_groups == 3


@pytest.mark.parametrize("top", [None, 2])
def test_no_rows_give_a_table_with_the_usual_columns(model, top):
    table = pa.table({"id": [7], "text": ["wet"]})
    for name, rows in ("some", table), ("none", table[:0]):
        pq.write_table(rows, f"{name}.pq")
        predict_file(model, f"{name}.pq", f"{name}.parquet", keep="id", top=top)
    assert pq.read_schema("none.parquet") == pq.read_schema("some.parquet")
    Path("in.csv").write_text("id,text\n")
    for path in "in.csv", "none.pq":
        assert predict_file(model, path, "a.csv", keep="id", top=top) == (0, 0)
        assert Path("a.csv").read_text() == "id,label,probability\n"
        predict_file(model, path, "a.jsonl", keep="id", top=top)
        assert Path("a.jsonl").read_text() == ""
