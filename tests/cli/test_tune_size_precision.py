"""`train --tune`, `--max-size` and `--precision`."""

import json
import re
from pathlib import Path

import pytest

import fastml
from tests.auto.corpus import corpus
from tests.auto.numeric_problems import wide


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    texts, labels = corpus(2500, length=8)
    path = tmp_path_factory.mktemp("shipping") / "rows.tsv"
    path.write_text("label\ttext\n" + "".join(map("{}\t{}\n".format, [x.replace(" ", "=") for x in labels], texts)))
    return path


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_all_three_together(command, rows):
    options = "--metric", "Macro-F1", "--max-size", "15kB", "--precision", "class=1=0.9"
    result, model = command("train", rows, "-o", "m.model", *options), fastml.load("m.model")
    threshold, cost = model.guards_["class=1"], model.held_out_.accuracy - model.unshrunk_held_out_.accuracy
    assert (result.status, result.err) == (0, "")
    assert Path("m.model").stat().st_size <= 15_000
    assert f"no say in this, macro-F1 is {model.tuning_.score:.4f}" in result.out
    assert f"Shrinking to 15kB changed the held-out accuracy by {cost:+.4f}" in result.out
    assert f"which holds a precision of 0.9.\nThat leaves a recall of {threshold.recall:.4f}" in result.out

    texts = [line.split("\t")[1] for line in rows.read_text().splitlines()[1:]]
    predicted = model.predict(texts)
    assert command("predict", "m.model", rows).out.splitlines() == predicted.tolist()
    scores = json.loads(command("test", "m.model", rows, "--json").out)["per_class"]["class=1"]
    assert scores["recall"] * scores["support"] / scores["precision"] == pytest.approx((predicted == "class=1").sum())
    held_back = texts[((predicted == "class=0") & (model.predict_proba(texts)[:, 1] > 0.5)).argmax()]
    answer, reason, *_ = command("explain", "m.model", held_back).out.splitlines()
    assert answer.startswith("class=0 (probability 0.")
    assert re.fullmatch(r"class=1 is more probable \(0\.\d+\), but is held back to keep a precision of 0.9.", reason)
    for options in ["--top", 1], ["--top", 2, "--min-confidence", 0.5]:
        named = [line == "class=1" for line in command("predict", "m.model", rows, *options).out.splitlines()]
        assert named == (predicted == "class=1").tolist()


def test_all_three_on_an_svmlight_file(command):
    X, y = wide(3000, 2)
    fastml.write_svmlight("rows.svm", X, y)
    result = command("train", "rows.svm", "-o", "m.model", "--tune", "--max-size", "10kB", "--precision", "1=0.8")
    assert (result.status, result.err, Path("m.model").stat().st_size <= 10_000) == (0, "", True)
    assert all(line in result.out for line in ("settings for accuracy", "Shrinking to 10kB", "holds a precision"))
    assert "--task rank" in command("train", "rows.svm", "-o", "m.model", "--tune", "--task", "rank").err


def test_too_few_rows_are_said(command, rows):
    result = command("train", rows, "-o", "m.model", "--precision", "class=1=0.999")
    assert "too few rows to tell" in result.err
    assert "which holds" not in result.out


def test_a_label_is_spelled_as_in_its_file(command):
    Path("rows.svm").write_text("+1 1:1\n-1 2:1\n" * 5)
    assert "'+1' is named from" in command("train", "rows.svm", "-o", "m.model", "--precision", "1=0.9").out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--precision", "0.9"], "such as spam=0.99"),
        (["--precision", "spam=99"], "0<x<1"),
        (["--precision", "spam=nan"], "between 0 and 1"),
        (["--precision", "spam=0.9"], "the labels are 'class=0', 'class=1'"),
        (["--precision", "a=0.9", "--precision", "a=0.8"], "twice"),
        (["--precision", "a=0.9", "--task", "regress"], "needs labels"),
        (["--max-size", "2"], "not a size with a unit"),
        (["--max-size", "2kB"], "Allow at least"),
        (["--metric", "speed"], "is not one of accuracy"),
        (["--metric", "rmse"], "does not suit these labels"),
        (["--max-size", "1MB", "--learner", "tree"], "needs the default learner"),
    ],
)
def test_mistakes(command, rows, options, message):
    result = command("train", rows, "-o", "m.model", *options)
    assert result.status
    assert message in result.err
    assert (result.err.count("\n"), Path("m.model").exists()) == (1, False)
