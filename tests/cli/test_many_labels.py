"""`test --top`, long lists of labels, and the files of the Extreme Classification Repository."""

import json
import re

import numpy as np
import pytest
from sklearn.metrics import top_k_accuracy_score

import fastml
from tests.tools.report.pages import Page

# The last two rows have no label, and the very last no feature.
ROWS = ["0,2 0:1.2 7:0.5", "1 1:1", "2 7:1", "0 0:1", " 3:1", " "]


def test_top_is_the_same_in_tables_json_the_report_and_python(command, model, write, tmp_path):
    texts, labels = ["spy rain rain", "desk", "snow spy spy", "lamp lamp agent"], ["007", "home office", "007", "EU"]
    path = write("a.csv", "body,topic\n" + "".join(map("{},{}\n".format, texts, labels)))
    scores = json.loads(command("test", model, path, "--top", 2, "--json").out)
    expected = top_k_accuracy_score(labels, fastml.load(model).predict_proba(texts), k=2)
    assert (scores["recall_at_2"], scores["precision_at_2"]) == (expected, expected / 2)
    assert scores["precision_at_1"] == scores["accuracy"] == 0.5
    page = tmp_path / "a.html"
    assert scores == fastml.write_report(model, texts, labels, page, top=2)
    assert "recall at 2" in Page(page).source
    printed = command("test", model, path, "--top", 2)
    assert re.search(r"^recall at 3 +1.0000\nNDCG@1 +0.5000$", printed.out, re.MULTILINE)
    assert printed == command("test", model, path, "--top", 2, "--report", page)
    with pytest.raises(ValueError, match="top must be"):
        fastml.write_report(model, texts, labels, page, top=0)


@pytest.mark.parametrize("task", ["regress", "rank"])
def test_top_needs_a_classifier(command, write, tmp_path, task):
    path, model = write("a.svm", "2 qid:1 0:1\n0 qid:1 1:1\n"), tmp_path / "m.model"
    command("train", path, "--task", task, "-o", model)
    result = command("test", model, path, "--top", 3)
    assert result.status == 2
    assert "--top needs a classifier" in result.err
    with pytest.raises(ValueError, match="`top` needs a classifier"):
        fastml.write_report(model, np.eye(2), [2, 0], tmp_path / "a.html", top=3)


def test_of_many_labels_only_the_worst_are_printed(command, write, tmp_path):
    rows, model = "".join(f"{n} {n}:1\n" for n in range(60)), tmp_path / "m.model"
    command("train", write("a.svm", rows * 2), "-o", model)
    path = write("b.svm", "".join(f"{n} {n}:1\n" for n in range(20)) + "30 1:1\n" + "40 2:1\n" * 2)
    printed = command("test", model, path)
    heading, _, *lines = printed.out.split("\n\n")[1].splitlines()
    assert heading == "The lowest F1 among the 22 labels of these rows. --json has them all."
    assert [line.split()[0] for line in lines] == ["40", "30", "2", "1", "0", "3", "4", "5", "6", "7"]
    assert printed == command("test", model, path, "--report", tmp_path / "a.html")
    assert len(json.loads(command("test", model, path, "--json").out)["per_class"]) == 60


@pytest.mark.parametrize(("mark", "end"), [("", "\n"), ("\ufeff", "\r\n")], ids=["plain", "BOM and CRLF"])
def test_a_first_line_of_counts(command, write, tmp_path, mark, end):
    path, model = write("a.txt", mark + end.join(["18 9 3", *ROWS * 3, ""])), tmp_path / "m.model"
    assert "18 rows with 3 labels" in command("train", path, "-o", model).out
    best, _ = fastml.load(model).predict_top(fastml.read_svmlight(path)[0], 1)
    expected = "".join(f"{label}\n" for [label] in best)
    for file, stdin in (path, b""), ("-", path.read_bytes()):
        scores = json.loads(command("test", model, file, "--top", 5, "--json", stdin=stdin).out)
        assert (scores["examples"], scores["precision_at_5"]) == (18, pytest.approx(5 / 30))
        assert command("predict", model, file, "--top", 1, stdin=stdin) == (0, expected, "")
