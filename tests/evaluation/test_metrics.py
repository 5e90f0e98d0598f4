import numpy as np
import pytest
from sklearn import metrics as oracle

from fastml.evaluation import metrics


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_scores_of_labels_match_scikit_learn(seed, is_weighted):
    rng = np.random.default_rng(seed)
    true, predicted = rng.choice([0, 1, 2, 4], 50), rng.choice([0, 1, 2, 5], 50)
    weights = rng.random(50) if is_weighted else None
    options = {"sample_weight": weights, "zero_division": 0}
    assert metrics.accuracy(true, predicted, weights) == pytest.approx(
        oracle.accuracy_score(true, predicted, sample_weight=weights)
    )
    assert metrics.macro_f1(true, predicted, 7, weights) == pytest.approx(
        oracle.f1_score(true, predicted, average="macro", **options)
    )
    np.testing.assert_allclose(
        list(metrics.class_scores(metrics.class_counts(true, predicted, 7, weights)).values()),
        oracle.precision_recall_fscore_support(true, predicted, labels=range(7), average=None, **options),
    )


def test_log_loss_matches_scikit_learn_and_stays_finite():
    rng = np.random.default_rng(0)
    probabilities, true = rng.dirichlet(np.ones(3), 50), rng.integers(3, size=50)
    assert metrics.log_loss(probabilities[np.arange(50), true]) == pytest.approx(oracle.log_loss(true, probabilities))
    assert metrics.log_loss(np.zeros(1, np.float32)) == pytest.approx(15 * np.log(10))


def test_calibration_error_weighs_each_bin_by_its_rows():
    confidence, is_correct = np.array([0.52, 0.58, 0.55, 0.9, 1.0]), np.array([True, True, False, True, False])
    expected = 3 / 5 * abs(0.55 - 2 / 3) + 2 / 5 * abs(0.95 - 1 / 2)
    assert metrics.calibration_error(is_correct, confidence) == pytest.approx(expected)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("digits", [0, 1, 9], ids=["two scores", "ties", "no ties"])
def test_scores_match_scikit_learn(digits, is_weighted):
    rng = np.random.default_rng(digits)
    scores = rng.random(200)
    is_positive, scores = rng.random(200) < scores, scores.round(digits)
    weights = rng.integers(3, size=200) * (scores < scores.max() + (digits == 0)) if is_weighted else None
    counts = metrics.ScoreHistogram()
    counts.add(is_positive, scores, weights)
    assert counts.roc_auc() == pytest.approx(oracle.roc_auc_score(is_positive, scores, sample_weight=weights))
    assert counts.average_precision() == pytest.approx(
        oracle.average_precision_score(is_positive, scores, sample_weight=weights)
    )


@pytest.mark.parametrize("kind", ["even", "rare", "saturated", "sorted by score", "sorted by class"])
def test_binned_scores_stay_bounded_and_accurate(kind, monkeypatch):
    monkeypatch.setattr(metrics, "_MAX_SCORES", 4096)
    rng = np.random.default_rng(0)
    is_positive = rng.random(100_000) < (0.002 if kind == "rare" else 0.5)
    scores = rng.normal(2 * is_positive)
    if kind == "saturated":
        scores = scores.clip(0, 1.5)
    order = {"sorted by score": scores, "sorted by class": is_positive}.get(kind, np.arange(100_000)).argsort()
    counts = metrics.ScoreHistogram()
    for rows in np.split(order, 200):
        counts.add(is_positive[rows], scores[rows])
        assert len(counts._scores) + counts._n_pending <= 2 * 4096
    assert counts.roc_auc() == pytest.approx(oracle.roc_auc_score(is_positive, scores), abs=2e-4)
    assert counts.average_precision() == pytest.approx(oracle.average_precision_score(is_positive, scores), abs=1e-3)


@pytest.mark.parametrize("is_positive", [[], [True], [False, False]])
def test_a_single_class_has_no_score(is_positive):
    counts = metrics.ScoreHistogram()
    counts.add(np.array(is_positive, bool), np.ones(len(is_positive)))
    assert (counts.roc_auc(), counts.average_precision()) == (None, None)
