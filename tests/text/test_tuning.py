import numpy as np
import pytest
from sklearn.metrics import f1_score

import fastml
from fastml.text import model as text_model
from fastml.text.reader import TextReader
from fastml.training import tuning
from tests.text.corpus import corpus, rated, tagged


@pytest.fixture(scope="module")
def overfitted():
    """Texts on which these settings are clearly bad."""
    return corpus(5000, length=30, signal=0.1), {"C": 30, "kl_power": 0}


def test_a_clearly_better_setting_is_taken_and_can_be_repeated(overfitted, tmp_path):
    (texts, labels), start = overfitted
    tuned, plain = (fastml.TextClassifier(tune=tune, **start).fit(texts, labels) for tune in (True, False))
    new = corpus(5000, length=30, signal=0.1, seed=1)
    assert tuned.score(*new) > plain.score(*new) + 0.02
    assert tuned.tuning_.score == tuned.held_out_.accuracy == pytest.approx(tuned.score(*new), abs=0.04)
    repeated = fastml.TextClassifier(**start | tuned.tuning_.params).fit(texts, labels)
    assert (repeated.predict_proba(new[0]) == tuned.predict_proba(new[0])).all()
    tuned.save(tmp_path / "m")
    assert fastml.load(tmp_path / "m").tuning_ == tuned.tuning_


@pytest.mark.parametrize("seed", range(3))
def test_chance_does_not_move_the_defaults(seed):
    texts, labels = corpus(400, signal=0, seed=seed)
    tuned, plain = (fastml.TextClassifier(tune=tune).fit(texts, labels) for tune in (True, False))
    assert (tuned.tuning_.params, plain.tuning_) == ({}, None)
    assert 5 < tuned.tuning_.n_trials <= 16
    assert (tuned.predict_proba(texts) == plain.predict_proba(texts)).all()


@pytest.mark.parametrize("n_texts", [400, 5000])
def test_texts_are_hashed_once_and_the_judges_do_not_vote(n_texts, monkeypatch):
    scored, hashed, answers_of, counts = [], [], tuning._Answers.of, TextReader.counts
    monkeypatch.setattr(tuning._Answers, "of", lambda *own: scored.append(set(own[-1].groups)) or answers_of(*own))
    monkeypatch.setattr(text_model.TextReader, "counts", lambda *own: hashed.append(len(own[1][0])) or counts(*own))
    model = fastml.TextClassifier(tune="log_loss").fit(*corpus(n_texts, length=5))
    *voters, judges = scored
    assert (sum(hashed), len(voters), len(judges)) == (n_texts, model.tuning_.n_trials, model.held_out_.examples)
    assert not judges & set().union(*voters)
    assert len(judges) + len(voters[0]) == n_texts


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
def test_other_tasks_score_as_their_held_out_rows_do(model, rows, metric):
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
        ({"tune": True, "classifier": fastml.MultinomialNB()}, "grid_search"),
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
