import json
import pickle

import numpy as np
import pytest
from sklearn import metrics as oracle

from fastml.core.labels import Labels
from fastml.core.ranking import ndcg_by_query
from fastml.evaluation import metrics
from fastml.evaluation.accumulators import (
    ClassificationAccumulator,
    MultilabelAccumulator,
    RankingAccumulator,
    RegressionAccumulator,
)
from fastml.runtime.arrays import offsets_of

BATCHES = np.split(np.arange(60), [0, 1, 25])


def single(values):
    names = list(dict.fromkeys(values))
    return Labels(names, np.array([names.index(value) for value in values], np.int32))


def sets(rows):
    return single([label for row in rows for label in row])._replace(offsets=offsets_of(np.array([*map(len, rows)])))


def plain_scores(report):
    scores = report.scores()
    assert repr(json.loads(json.dumps(scores, allow_nan=False))) == repr(scores)
    return scores


def test_batches_of_classes_add_up_to_the_scores_of_the_whole():
    rng, classes = np.random.default_rng(0), np.array(["ham", "spam"])
    probabilities, labels = rng.dirichlet([1, 1], 60), rng.choice(classes, 60)
    predicted, report = classes[probabilities.argmax(1)], ClassificationAccumulator(classes)
    for rows in BATCHES:
        report.add(probabilities[rows], probabilities[rows].argmax(1), single(labels[rows].tolist()))
    scores = plain_scores(report)
    assert scores.pop("per_class")["spam"]["recall"] == oracle.recall_score(labels, predicted, pos_label="spam")
    assert scores.pop("unseen_labels") == []
    assert scores == pytest.approx(
        {
            "examples": 60,
            "accuracy": oracle.accuracy_score(labels, predicted),
            "macro_f1": oracle.f1_score(labels, predicted, average="macro"),
            "log_loss": oracle.log_loss(labels, probabilities),
            "calibration_error": metrics.calibration_error(labels == predicted, probabilities.max(1)),
            "roc_auc": oracle.roc_auc_score(labels, probabilities[:, 1]),
            "average_precision": oracle.average_precision_score(labels, probabilities[:, 1], pos_label="spam"),
        }
    )


def test_unseen_labels_are_errors_and_undefined_scores_are_null():
    report = ClassificationAccumulator(np.array(["a", "b"]))
    report.add(np.array([[0.9, 0.1]]), np.array([0]), single(["a"]))
    report.add(np.array([[0.2, 0.8]]), np.array([1]), single(["new"]))
    scores = plain_scores(report)
    assert (scores["accuracy"], scores["unseen_labels"], scores["roc_auc"]) == (0.5, ["new"], None)
    assert scores["per_class"]["new"] == {"precision": 0, "recall": 0, "f1": 0, "support": 1}


@pytest.mark.parametrize(
    ("classes", "names", "labels", "unseen"),
    [
        ((0, 1), None, ["0", "1.0"], []),
        ((0.0, 1.0), None, ["0", "1"], []),
        ((False, True), None, ["FALSE", "true"], []),
        ((" a", "b "), None, ["a", "b"], []),
        (("0", "1"), None, ["0", "1.0"], []),
        (("0", "1"), None, ["False", "TRUE"], []),
        (("1", "1.0"), None, ["1", "1.0"], []),
        (("0", "7"), None, ["0", "007"], ["007"]),
        (("0", "1"), None, [0.0, 1.0], []),
        ((-1.0, 1.0), ["-1", "+1"], [-1.0, 1.0], []),
        ((-1, 1), None, [-1.0, 30.0], ["30"]),
        ((0, 1), ["no", "yes"], ["no", "1"], []),
    ],
)
def test_classes_match_their_spellings_in_a_file(classes, names, labels, unseen):
    report = ClassificationAccumulator(np.array(classes), names)
    report.add(np.eye(2), np.arange(2), single(labels))
    scores = plain_scores(report)
    assert (scores["accuracy"], scores["unseen_labels"]) == (1 - len(unseen) / 2, unseen)
    assert list(scores["per_class"]) == [*(names or map(str, classes)), *unseen]


def test_too_many_unseen_labels_are_refused():
    codes = np.arange(100_001, dtype=np.int32)
    with pytest.raises(ValueError, match="over 100,000 labels that training never saw, such as '100000'"):
        ClassificationAccumulator(np.array(["a"])).add(
            np.ones((len(codes), 1)), 0 * codes, Labels(list(map(str, codes)), codes)
        )


@pytest.mark.parametrize("seed", range(3))
def test_batches_of_label_sets_match_scikit_learn(seed):
    rng, names = np.random.default_rng(seed), np.array(list("abcdez"))
    is_true, probabilities = rng.random((60, 6)) < 0.25, rng.random((60, 5))
    is_chosen, report = np.pad(probabilities > 0.6, [(0, 0), (0, 1)]), MultilabelAccumulator(names[:5])
    for rows in BATCHES[1:]:
        report.add(probabilities[rows], is_chosen[rows, :5], sets([names[row].tolist() for row in is_true[rows]]))
    scores = plain_scores(report)
    assert scores.pop("unseen_labels") == ["z"]
    np.testing.assert_allclose(
        np.transpose([list(own.values()) for own in scores.pop("per_class").values()]),
        oracle.precision_recall_fscore_support(is_true, is_chosen, average=None, zero_division=0),
    )
    assert scores == pytest.approx(
        {
            "examples": 60,
            "precision_at_1": is_true[np.arange(60), probabilities.argmax(1)].mean(),
            "micro_f1": oracle.f1_score(is_true, is_chosen, average="micro"),
            "micro_precision": oracle.precision_score(is_true, is_chosen, average="micro"),
            "micro_recall": oracle.recall_score(is_true, is_chosen, average="micro"),
            "macro_f1": oracle.f1_score(is_true, is_chosen, average="macro"),
        }
    )


@pytest.mark.parametrize("labels", [single(["0", "1"]), sets([["0", "0.0"], ["1"]])], ids=["single", "spelled twice"])
def test_each_label_of_a_row_counts_once(labels):
    report = MultilabelAccumulator(np.arange(2))
    report.add(np.eye(2), np.eye(2, dtype=bool), labels)
    assert (report.scores()["precision_at_1"], report.scores()["micro_f1"]) == (1, 1)


@pytest.mark.parametrize("offset", [0, 1e12])
def test_batches_of_numbers_match_scikit_learn(offset):
    rng, report = np.random.default_rng(0), RegressionAccumulator()
    true = np.sort(rng.normal(offset, size=60))
    predicted = rng.normal(true, 0.5)
    for rows in BATCHES:
        report.add(predicted[rows], true[rows])
    assert plain_scores(report) == pytest.approx(
        {
            "examples": 60,
            "rmse": oracle.root_mean_squared_error(true, predicted),
            "mae": oracle.mean_absolute_error(true, predicted),
            "r2": oracle.r2_score(true - offset, predicted - offset),
        }
    )


def test_equal_targets_have_no_r2():
    report = RegressionAccumulator()
    for rows in BATCHES:
        report.add(np.zeros(len(rows)), np.full(len(rows), 0.1))
    assert report.scores()["r2"] is None


@pytest.mark.parametrize("digits", [0, 9], ids=["ties", "no ties"])
def test_scattered_queries_are_pruned_without_changing_their_score(digits):
    rng, report = np.random.default_rng(0), RankingAccumulator()
    query_ids, relevance = rng.geometric(0.4, 600_000) * 7, rng.poisson(0.5, 600_000).astype(float)
    scores = rng.normal(relevance).round(digits)
    for rows in np.split(np.arange(600_000), 100):
        report.add(scores[rows], relevance[rows], query_ids[rows])
    expected = ndcg_by_query(relevance, scores, query_ids).mean()
    assert plain_scores(report) == pytest.approx(
        {"examples": 600_000, "queries": len(set(query_ids)), "ndcg_at_10": expected}
    )
    assert len(pickle.dumps(report)) < (scores.nbytes + relevance.nbytes + query_ids.nbytes) / 5
    with pytest.raises(ValueError, match="negative in row 600,002"):
        report.add(np.ones(2), np.array([1, -1]), np.ones(2, int))


@pytest.mark.parametrize(
    "report",
    [
        ClassificationAccumulator(np.arange(2)),
        MultilabelAccumulator(np.arange(2)),
        RegressionAccumulator(),
        RankingAccumulator(),
    ],
    ids=lambda report: type(report).__name__,
)
def test_no_rows_give_plain_scores(report):
    assert plain_scores(report)["examples"] == 0
