import json

import numpy as np
import pytest
from sklearn import metrics as oracle

from fastml.evaluation import report as module
from fastml.evaluation.report import report


class Echo:
    """A model whose texts are its probabilities."""

    def __init__(self, *classes):
        self.classes_ = np.array(classes)

    def predict_proba(self, texts):
        return np.array(texts)


def test_parts_and_runs_add_up_to_the_scores_of_the_whole(monkeypatch):
    monkeypatch.setattr(module, "_MOST_PROBABILITIES", 14)
    rng = np.random.default_rng(0)
    probabilities, labels = rng.dirichlet([1, 1], 60), rng.choice(["ham", "spam"], 60)
    predicted = np.array(["ham", "spam"])[probabilities.argmax(1)]
    scores = report(Echo("ham", "spam"), [(probabilities[at], labels[at]) for at in np.split(np.arange(60), [0, 25])])
    expected = {
        "examples": 60,
        "accuracy": oracle.accuracy_score(labels, predicted),
        "macro_f1": oracle.f1_score(labels, predicted, average="macro"),
        "log_loss": oracle.log_loss(labels, probabilities),
        "roc_auc": oracle.roc_auc_score(labels, probabilities[:, 1]),
        "average_precision": oracle.average_precision_score(labels, probabilities[:, 1], pos_label="spam"),
    }
    assert {name: scores[name] for name in expected} == pytest.approx(expected)
    assert scores["per_class"]["spam"]["recall"] == oracle.recall_score(labels, predicted, pos_label="spam")


def test_unseen_labels_are_errors_and_undefined_scores_are_null():
    scores = report(Echo("a", "b"), [([[0.9, 0.1], [0.2, 0.8]], np.array(["a", "new"]))])
    scores = json.loads(json.dumps(scores, allow_nan=False))
    assert (scores["accuracy"], scores["unseen_labels"], scores["roc_auc"]) == (0.5, ["new"], None)
    assert scores["per_class"]["new"] == {"precision": 0, "recall": 0, "f1": 0, "support": 1}


@pytest.mark.parametrize(
    ("classes", "labels", "accuracy"),
    [
        ((0, 1), ["0", "1.0"], 1),
        ((0.0, 1.0), ["0", "1"], 1),
        ((False, True), ["FALSE", "true"], 1),
        ((" a", "b "), ["a", "b"], 1),
        (("0", "1"), ["0", "1.0"], 0.5),
    ],
)
def test_classes_from_python_match_their_spellings_in_a_file(classes, labels, accuracy):
    assert report(Echo(*classes), [(np.eye(2), np.array(labels, object))])["accuracy"] == accuracy
