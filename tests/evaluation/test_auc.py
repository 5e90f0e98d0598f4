import numpy as np
import pytest
from sklearn import metrics as oracle

from fastml.evaluation import auc
from fastml.evaluation.auc import ScoreHistogram


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("digits", [0, 1, 9], ids=["two scores", "ties", "no ties"])
def test_scores_match_scikit_learn(digits, is_weighted):
    rng = np.random.default_rng(digits)
    scores = rng.random(200)
    is_positive, scores = rng.random(200) < scores, scores.round(digits)
    weights = rng.integers(3, size=200) * (scores < scores.max() + (digits == 0)) if is_weighted else None
    counts = ScoreHistogram()
    counts.add(is_positive, scores, weights)
    assert counts.roc_auc() == pytest.approx(oracle.roc_auc_score(is_positive, scores, sample_weight=weights))
    assert counts.average_precision() == pytest.approx(
        oracle.average_precision_score(is_positive, scores, sample_weight=weights)
    )


@pytest.mark.parametrize("kind", ["even", "rare", "saturated", "sorted by score", "sorted by class"])
def test_binned_scores_stay_bounded_and_accurate(kind, monkeypatch):
    monkeypatch.setattr(auc, "_MAX_SCORES", 4096)
    rng = np.random.default_rng(0)
    is_positive = rng.random(100_000) < (0.002 if kind == "rare" else 0.5)
    scores = rng.normal(2 * is_positive)
    if kind == "saturated":
        scores = scores.clip(0, 1.5)
    order = {"sorted by score": scores, "sorted by class": is_positive}.get(kind, np.arange(100_000)).argsort()
    counts = ScoreHistogram()
    for rows in np.split(order, 200):
        counts.add(is_positive[rows], scores[rows])
        assert len(counts._scores) + counts._n_pending <= 2 * 4096
    assert counts.roc_auc() == pytest.approx(oracle.roc_auc_score(is_positive, scores), abs=2e-4)
    assert counts.average_precision() == pytest.approx(oracle.average_precision_score(is_positive, scores), abs=1e-3)


@pytest.mark.parametrize("is_positive", [[], [True], [False, False]])
def test_a_single_class_has_no_score(is_positive):
    counts = ScoreHistogram()
    counts.add(np.array(is_positive, bool), np.ones(len(is_positive)))
    assert (counts.roc_auc(), counts.average_precision()) == (None, None)
