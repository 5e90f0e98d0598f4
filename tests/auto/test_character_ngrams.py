"""When a text model gets character n-grams, and what they add."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import fastml
from fastml import MultinomialNB, TextClassifier, TextRegressor
from fastml.auto import text_params, text_trainer
from fastml.cli.main import run
from fastml.features.blocks.ngrams import NgramBlock, token_rules
from fastml.features.ngrams import is_character
from tests.auto.corpus import corpus
from tests.training.repeats import payments

TEXTS, LABELS = corpus(400, 3)
TEXTS = [f"{text} é" for text in TEXTS]
N_BYTES = len("".join(TEXTS).encode())


def has_characters(model):
    return model.model_.featurizer.rules.characters is not None


def inflected(n_rows, seed):
    """No word recurs, and only the stem tells the class."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(["refund", "crash"], n_rows)
    return [label + "".join(rng.choice(list("ghjkmpqtvwxyz"), 6)) + " please" for label in labels], labels


@pytest.mark.parametrize("spare", [0, -1])
def test_every_source_decides_by_the_same_bytes(spare, monkeypatch, in_process, any_block_size, tmp_path):
    monkeypatch.setattr(text_params, "_SMALL_SET_BYTES", N_BYTES + spare)
    frame, valid = pd.DataFrame({"text": TEXTS, "label": LABELS}), corpus(100, 3, seed=1)
    frame.to_csv(path := tmp_path / "rows.csv", index=False)
    remote = dd.from_pandas(frame, 3)
    for fit in (
        lambda model: model.fit(TEXTS, LABELS, valid=valid),
        lambda model: model.set_params(memory="100kB").fit(frame[["text"]], LABELS),
        lambda model: model.fit_file(path),
        lambda model: model.fit(remote.text, remote.label, valid=valid),
    ):
        auto, explicit = fit(TextClassifier()), fit(TextClassifier(char_ngrams=spare == 0))
        assert has_characters(auto) == (spare == 0)
        assert_array_equal(auto.predict_proba(valid[0]), explicit.predict_proba(valid[0]))


def test_many_labels_lower_the_limit(monkeypatch):
    monkeypatch.setattr(text_params, "_SMALL_SET_BYTES", N_BYTES)
    assert has_characters(TextRegressor().fit(TEXTS, np.arange(400.0)))
    assert [has_characters(TextClassifier().fit(TEXTS, np.arange(400) % n)) for n in (128, 129)] == [True, False]


@pytest.mark.parametrize("params", [{"classifier": MultinomialNB()}, {"max_size": "900kB"}], ids=str)
def test_some_options_keep_to_words_unless_asked(params):
    assert not has_characters(TextClassifier(**params).fit(TEXTS, LABELS))
    assert has_characters(TextClassifier(**params, char_ngrams=True).fit(TEXTS, LABELS))


@pytest.mark.parametrize("n_classes", [3, 100])
def test_characters_without_weight_are_not_saved(n_classes, monkeypatch):
    monkeypatch.setattr("fastml.training.linear_weights._SMALL_TABLE", 0)
    rows = corpus(600, n_classes)
    model = TextClassifier(char_ngrams=True, char_weight=0).fit(*rows)
    monkeypatch.setattr(text_trainer, "settle_characters", lambda model: model)
    whole = TextClassifier(char_ngrams=True, char_weight=0).fit(*rows)
    assert len(model.model_.scorer.vocabulary) < len(whole.model_.scorer.vocabulary)
    assert model.predict_proba(rows[0]) == pytest.approx(whole.predict_proba(rows[0]), abs=1e-5)


def test_where_texts_repeat_they_stay_only_if_they_do_no_harm():
    (texts, labels), names = inflected(300, 0), payments(1000, 4000)[0]
    assert has_characters(TextClassifier().fit(texts * 3, np.tile(labels, 3)))
    assert [has_characters(TextClassifier(char_ngrams=choice).fit(*names)) for choice in ("auto", True)] == [
        False,
        True,
    ]


def test_stems_are_learnt_and_saved(tmp_path):
    model, new = TextClassifier().fit(*inflected(20, 0)), inflected(200, 1)
    model.save(tmp_path / "model")
    assert model.score(*new) == 1
    assert TextClassifier(char_ngrams=False).fit(*inflected(20, 0)).score(*new) < 0.6
    assert_array_equal(fastml.load(tmp_path / "model").predict_proba(new[0]), model.predict_proba(new[0]))


def test_characters_have_their_own_norm():
    block = NgramBlock("text", token_rules((1, 2), (2, 4), True, separates_characters=True))
    texts = ["a", "Internationalisation", "to be or NOT to be"]
    counts, words = block.count(texts), NgramBlock("text", block.rules._replace(characters=None)).count(texts)
    block.transform(counts)
    assert_array_equal(counts.indices[~is_character(counts.indices)], words.indices)
    for keys, values in zip(*(np.split(array, counts.indptr[1:-1]) for array in counts[1:]), strict=True):
        norms = (np.linalg.norm(values[part]) for part in (is_character(keys), ~is_character(keys)))
        assert np.divide(*norms) == pytest.approx(1.4)


def test_tuning_tries_them_on_a_larger_set_and_keeps_them_only_if_they_win(monkeypatch):
    monkeypatch.setattr(text_params, "_SMALL_SET_BYTES", 100)
    helped, same = (
        TextClassifier(tune=True).fit(*inflected(400, 0)),
        TextClassifier(tune=True).fit(*corpus(400, signal=1)),
    )
    assert (helped.tuning_.params, helped.score(*inflected(200, 1))) == ({"char_weight": 0.5, "char_ngrams": (2, 4)}, 1)
    assert (same.tuning_.params, has_characters(same), same.score(*corpus(200, signal=1, seed=1))) == ({}, False, 1)
    assert not is_character(same.model_.scorer.vocabulary.keys).any()


@pytest.mark.parametrize(("flags", "ending"), [([], ", character n-grams of 2 to 4."), (["--no-char-ngrams"], ".")])
def test_train_names_its_features(flags, ending, tmp_path, capsys):
    pd.DataFrame({"text": TEXTS, "label": LABELS}).to_csv(tmp_path / "rows.csv", index=False)
    assert run(["train", str(tmp_path / "rows.csv"), "-o", str(tmp_path / "model"), *flags]) == 0
    assert f"\nFeatures: word n-grams of 1 to 2{ending}\n" in capsys.readouterr().out
