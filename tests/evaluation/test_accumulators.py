import json
import pickle
import tracemalloc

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
from fastml.training.precision_thresholds import PrecisionThreshold
from fastml.training.tasks.classification import ClassHead
from fastml.training.tasks.label_head import TopK
from fastml.training.tasks.multilabel import MultilabelHead

BATCHES = np.split(np.arange(60), [0, 1, 25])


class PlainClassHead(ClassHead):
    def probabilities(self, margins):
        return margins


class PlainSetHead(MultilabelHead):
    def probabilities(self, margins):
        return margins


def for_classes(classes, names=None, top=None):
    """An accumulator that takes probabilities as its margins."""
    return ClassificationAccumulator(PlainClassHead(np.array(classes), None), names, top)


def for_sets(classes, top=None, **thresholds):
    return MultilabelAccumulator(PlainSetHead(np.array(classes), None, 0.6, True, **thresholds), None, top)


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
    predicted, report = classes[probabilities.argmax(1)], for_classes(classes)
    for rows in BATCHES:
        report.add(probabilities[rows], single(labels[rows].tolist()))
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
    report = for_classes(["a", "b"])
    report.add(np.array([[0.9, 0.1]]), single(["a"]))
    report.add(np.array([[0.2, 0.8]]), single(["new"]))
    scores = plain_scores(report)
    assert (scores["accuracy"], scores["unseen_labels"], scores["roc_auc"]) == (0.5, ["new"], None)
    assert scores["log_loss"] == pytest.approx(-np.log([0.9, 1e-15]).mean())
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
    report = for_classes(classes, names)
    report.add(np.eye(2), single(labels))
    scores = plain_scores(report)
    assert (scores["accuracy"], scores["unseen_labels"]) == (1 - len(unseen) / 2, unseen)
    assert list(scores["per_class"]) == [*(names or map(str, classes)), *unseen]


def test_too_many_unseen_labels_are_refused():
    codes = np.arange(100_001, dtype=np.int32)
    with pytest.raises(ValueError, match="over 100,000 labels that training never saw, such as '100000'"):
        for_classes(["a"]).add(np.ones((len(codes), 1)), Labels(list(map(str, codes)), codes))


@pytest.mark.parametrize("seed", range(3))
def test_batches_of_label_sets_match_scikit_learn(seed):
    rng, names = np.random.default_rng(seed), np.array(list("abcdez"))
    is_true, probabilities = rng.random((60, 6)) < 0.25, rng.random((60, 5))
    is_chosen, report = np.pad(probabilities > 0.6, [(0, 0), (0, 1)]), for_sets(names[:5])
    for rows in BATCHES[1:]:
        report.add(probabilities[rows], sets([names[row].tolist() for row in is_true[rows]]))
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
    report = for_sets([0, 1])
    report.add(np.eye(2), labels)
    assert (report.scores()["precision_at_1"], report.scores()["micro_f1"]) == (1, 1)


@pytest.mark.parametrize("top", [1, 2, 5, 10**20])
@pytest.mark.parametrize("has_sets", [False, True])
def test_top_k_matches_a_naive_version(has_sets, top):
    """Two of the ten labels are unseen, and some sets are empty."""
    rng, expected = np.random.default_rng(0), {}
    probabilities = rng.dirichlet(np.ones(8), 60)
    truth = [rng.permutation(10)[: rng.integers(7) if has_sets else 1].tolist() for _ in range(60)]
    report = (for_sets if has_sets else for_classes)(range(8), top=top)
    for rows in BATCHES[1:]:
        report.add(
            probabilities[rows], sets([truth[i] for i in rows]) if has_sets else single([truth[i][0] for i in rows])
        )
    for k in {1, 3, top}:
        by_row = []
        for own, true in zip(probabilities, truth, strict=True):
            ranks = [rank for rank, code in enumerate(np.argsort(-own).tolist()[:k]) if code in true]
            dcg, ideal = (sum(1 / np.log2(rank + 2) for rank in hits) for hits in (ranks, range(min(k, len(true)))))
            by_row.append([len(ranks) / k, len(ranks) / (len(true) or 1), dcg / (ideal or 1)])
        keys = f"precision_at_{k}", f"recall_at_{k}", f"ndcg_at_{k}"
        expected |= dict(zip(keys, np.mean(by_row, axis=0), strict=True))
    assert {key: value for key, value in plain_scores(report).items() if "_at_" in key} == pytest.approx(expected)


def test_ndcg_matches_scikit_learn():
    rng, report = np.random.default_rng(0), for_sets(range(9), top=5)
    is_true, probabilities = rng.random((60, 9)) < 0.4, rng.random((60, 9))
    report.add(probabilities, sets([np.flatnonzero(row).tolist() for row in is_true]))
    assert report.scores()["ndcg_at_5"] == pytest.approx(oracle.ndcg_score(is_true, probabilities, k=5))


@pytest.mark.parametrize("top", [None, 2])
def test_precision_thresholds_do_not_change_the_ranking(top):
    report = for_sets(["a", "b"], top, precision_thresholds={0: PrecisionThreshold(0.99, 0.95, True, 1, 1, 9, 9)})
    report.add(np.array([[0.9, 0.1]]), sets([["a"]]))
    assert (report.scores()["precision_at_1"], report.scores()["micro_f1"]) == (1, 0)


class SparseHead(ClassHead):
    """Its margins hold each row's two best labels."""

    def top_k(self, margins, k):
        codes = margins["best"][:, : k or 1]
        return TopK(codes.ravel(), np.full(codes.size, 0.4), None, offsets_of(np.full(len(codes), codes.shape[1])))

    def probabilities_at(self, margins, codes):
        return 0.4 * (margins["best"] == codes[:, None]).any(axis=1)


@pytest.mark.parametrize("accumulator", [ClassificationAccumulator, MultilabelAccumulator])
def test_a_batch_costs_nothing_for_each_label_of_a_sparse_head(accumulator):
    n_labels, margins = 200_000, {"best": np.array([[7, 199_999], [5, 6]])}
    report = accumulator(SparseHead(np.arange(n_labels), None), None, 5)
    labels = Labels(list(range(n_labels)), np.array([199_999, 5], np.int32))
    report.add(margins, labels)  # NumPy imports some modules on first use.
    tracemalloc.start()
    report.add(margins, labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < n_labels
    scores = report.scores(with_absent=False)
    assert [scores[key] for key in ("precision_at_1", "precision_at_5", "recall_at_5")] == [0.5, 0.2, 1]
    assert list(scores["per_class"]) == ["5", "199999"]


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
        for_classes([0, 1], top=2),
        for_sets([0, 1]),
        RegressionAccumulator(),
        RankingAccumulator(),
    ],
    ids=lambda report: type(report).__name__,
)
def test_no_rows_give_plain_scores(report):
    assert plain_scores(report)["examples"] == 0
