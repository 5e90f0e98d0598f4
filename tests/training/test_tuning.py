from functools import partial

import numpy as np
import pytest
from sklearn.metrics import f1_score

import fastml
from tests.auto.corpus import corpus, rated, tagged
from tests.auto.numeric_problems import numbers, unscaled


@pytest.fixture(scope="module")
def overfitted():
    """Texts on which these settings are clearly bad."""
    return corpus(8000, length=30, signal=0.1), {"C": 30, "kl_power": 0}


def test_a_clearly_better_setting_is_taken_and_can_be_repeated(overfitted, tmp_path):
    (texts, labels), start = overfitted
    tuned, plain = (fastml.TextClassifier(tune=tune, **start).fit(texts, labels) for tune in (True, False))
    new = corpus(5000, length=30, signal=0.1, seed=1)
    assert tuned.score(*new) > plain.score(*new) + 0.02
    assert tuned.tuning_.score == pytest.approx(tuned.held_out_.accuracy)
    assert tuned.held_out_.accuracy == pytest.approx(tuned.score(*new), abs=0.04)
    repeated = fastml.TextClassifier(**start | tuned.tuning_.params).fit(texts, labels)
    assert (repeated.predict_proba(new[0]) == tuned.predict_proba(new[0])).all()
    tuned.save(tmp_path / "m")
    assert fastml.load(tmp_path / "m").tuning_ == tuned.tuning_


def test_chance_seldom_moves_the_defaults():
    """The best of a dozen trials passes three standard errors for about one such set in thirty."""
    sets = [corpus(400, signal=0, seed=seed) for seed in range(6)]
    models = [fastml.TextClassifier(tune=True).fit(*rows) for rows in sets]
    unmoved = [(model, *rows) for model, rows in zip(models, sets, strict=True) if not model.tuning_.params]
    assert len(unmoved) >= 5
    tuned, texts, labels = unmoved[0]
    plain = fastml.TextClassifier().fit(texts, labels)
    assert plain.tuning_ is None
    assert 5 < tuned.tuning_.n_trials <= 16
    assert (tuned.predict_proba(texts) == plain.predict_proba(texts)).all()


def test_the_reported_score_is_not_inflated_by_the_search():
    """With labels by chance, the best of a dozen trials would score above one half on the rows that chose it."""
    models = [fastml.TextClassifier(tune=True).fit(*corpus(1000, signal=0, seed=seed)) for seed in range(4)]
    assert {model.held_out_.examples for model in models} == {200}  # One fold, which the search never scores.
    assert np.mean([model.tuning_.score for model in models]) == pytest.approx(0.5, abs=0.04)


def test_another_classifier_has_its_feature_weights_tuned():
    rows, start = corpus(3000, length=30, signal=0.25), {"classifier": fastml.MultinomialNB(alpha=0.01), "kl_power": 0}
    tuned, new = (
        fastml.TextClassifier(tune="log_loss", **start).fit(*rows),
        corpus(3000, length=30, signal=0.25, seed=1),
    )
    assert {"ngram_weight", "kl_power"} >= tuned.tuning_.params.keys() != set()
    assert tuned.score(*new) > fastml.TextClassifier(**start).fit(*rows).score(*new)
    repeated = fastml.TextClassifier(**start | tuned.tuning_.params).fit(*rows)
    assert (repeated.predict_proba(new[0]) == tuned.predict_proba(new[0])).all()


@pytest.mark.parametrize(
    ("kind", "rows"), [(fastml.SparseClassifier, partial(unscaled, n_classes=3)), (fastml.SparseRegressor, numbers)]
)
def test_numeric_rows_have_their_penalty_tuned(kind, rows, tmp_path):
    tuned, plain = (kind(alpha=4096, tune=tune).fit(*rows(2000)) for tune in (True, False))
    assert tuned.tuning_.params["alpha"] < 4096
    assert tuned.score(*rows(2000, seed=1)) > plain.score(*rows(2000, seed=1)) + 0.01
    X = rows(100, seed=1)[0]
    assert (kind(**tuned.tuning_.params).fit(*rows(2000)).predict(X) == tuned.predict(X)).all()
    tuned.save(tmp_path / "m")
    assert fastml.load(tmp_path / "m").tuning_ == tuned.tuning_
    assert (kind(tune=True).fit(*rows(2000)).predict(X) == kind().fit(*rows(2000)).predict(X)).all()


def test_a_classifier_that_takes_no_weights_is_not_offered_balanced_classes():
    model = fastml.TextClassifier(classifier=fastml.KNeighborsClassifier(), tune="macro_f1")
    assert model.fit(*corpus(200, shares=[0.8, 0.2])).tuning_.n_trials > 1


def test_macro_f1_may_balance_the_classes():
    options = {"n_classes": 4, "length": 8, "signal": 0.2, "shares": [0.94, 0.02, 0.02, 0.02]}
    (texts, labels), (new, truth) = corpus(5000, **options), corpus(5000, **options, seed=1)
    tuned, plain = (fastml.TextClassifier(tune=tune).fit(texts, labels) for tune in ("macro_f1", False))
    ours, theirs = (f1_score(truth, model.predict(new), average="macro") for model in (tuned, plain))
    assert ours >= theirs
    assert tuned.tuning_.score == pytest.approx(tuned.held_out_.macro_f1)


@pytest.mark.parametrize(
    ("model", "rows", "metric"),
    [
        (fastml.TextClassifier(tune=True), tagged(300, 4), "micro_f1"),
        (fastml.TextClassifier(tune="precision_at_1"), tagged(300, 4), "precision_at_1"),
        (fastml.TextRegressor(tune=True), rated(300), "rmse"),
        (fastml.TextRegressor(tune="mae"), rated(300), "mae"),
    ],
)
def test_other_tasks_score_as_their_validation_rows_do(model, rows, metric):
    model.fit(*rows)
    assert (model.tuning_.metric, model.tuning_.score) == (metric, pytest.approx(getattr(model.held_out_, metric)))


def test_valid_rows_give_the_score():
    valid = corpus(300, length=5, seed=1)
    model = fastml.TextClassifier(tune=True).fit(*corpus(300, length=5), valid=valid)
    assert model.tuning_.score == pytest.approx(model.score(*valid))


def test_threads_do_not_change_the_result():
    one, other = (fastml.TextClassifier(tune=True, n_jobs=n).fit(*corpus(300, 20)).tuning_ for n in (1, 3))
    assert one == other


@pytest.mark.parametrize(("n_texts", "metric", "shares"), [(10, True, None), (300, "roc_auc", [0.99, 0.01])])
def test_too_few_rows_are_not_searched(n_texts, metric, shares):
    model = fastml.TextClassifier(tune=metric).fit(*corpus(n_texts, shares=shares))
    assert model.tuning_[1:] == ({}, 0, None)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"tune": "rmse"}, "Choose one of accuracy, macro_f1, log_loss"),
        ({"tune": "roc_auc"}, "does not suit"),
        ({"tune": "speed"}, "tune must be"),
        ({"max_size": "1MB", "classifier": fastml.MultinomialNB()}, "needs the built-in"),
        ({"ngram_weight": 0, "ngram_range": (2, 2)}, "only single words"),
    ],
)
def test_mistakes(params, message):
    with pytest.raises(ValueError, match=message):
        fastml.TextClassifier(**params).fit(*corpus(50, 3))


def test_an_ngram_weight_of_0_leaves_single_words():
    texts, labels = corpus(300)
    ours, words = (fastml.TextClassifier(**own).fit(texts, labels) for own in ({"ngram_weight": 0}, {}))
    backwards = [" ".join(text.split()[::-1]) for text in texts]
    assert np.allclose(ours.predict_proba(backwards), ours.predict_proba(texts), atol=1e-5)
    assert not np.allclose(words.predict_proba(backwards), words.predict_proba(texts), atol=1e-3)
