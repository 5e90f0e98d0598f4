"""Classifiers with a label tree, through everything that a flat model offers."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.feature_extraction.text import CountVectorizer

import fastml
from fastml import SparseClassifier, TextClassifier
from fastml.cli.main import run
from fastml.evaluation.metrics import calibration_error
from fastml.runtime import arrays
from fastml.tools.warmup import precompile
from fastml.training.solvers import label_tree
from fastml.training.tasks import label_encoding
from tests.auto.test_encoder import saved

N_PRODUCTS = 400


def offers(n_rows, seed=0, n_products=N_PRODUCTS):
    """Each of a product's brand, family and model is in most of its titles."""
    rng = np.random.default_rng(seed)
    products, texts = rng.permutation(n_rows) % n_products, []
    for product in products.tolist():
        own = [word for word in (f"b{product // 50}", f"f{product // 5}", f"m{product}") if rng.random() < 0.8]
        texts.append(" ".join(own + [f"w{word}" for word in rng.integers(300, size=5)]))
    return texts, np.array([f"p{product}" for product in products.tolist()])


def as_sets(labels):
    return [[label, f"brand {int(label[1:]) // 50}"] for label in labels]


TRAIN, (NEW, TRUTH) = offers(2400), offers(1200, 1)
TASKS = {"classes": lambda labels: labels, "sets": as_sets}


def tree(**params):
    return TextClassifier(solver="label-tree", char_ngrams=False, **params)


@pytest.fixture(scope="module", params=TASKS)
def fitted(request):
    targets = TASKS[request.param]
    return tree().fit(TRAIN[0], targets(TRAIN[1])), targets


def test_it_is_as_accurate_as_the_flat_model_and_calibrated(fitted):
    model, targets = fitted
    flat = TextClassifier(char_ngrams=False).fit(TRAIN[0], targets(TRAIN[1]))
    assert (model.model_.is_tree, flat.model_.is_tree) == (True, False)
    assert (score := model.score(NEW, targets(TRUTH))) > flat.score(NEW, targets(TRUTH)) - 0.01
    assert model.held_out_[2 if model.is_multilabel_ else 1] == pytest.approx(score, abs=0.07)
    labels, probabilities = model.predict_top(NEW, 1)
    is_right = np.array([label in np.atleast_1d(own) for [label], own in zip(labels, targets(TRUTH), strict=True)])
    assert calibration_error(is_right, probabilities[:, 0]) < 0.06


def test_products_with_two_rows_match_the_flat_model():
    rows = offers(2 * N_PRODUCTS)
    assert tree().fit(*rows).score(NEW, TRUTH) > TextClassifier(char_ngrams=False).fit(*rows).score(NEW, TRUTH) - 0.01


@pytest.mark.parametrize("k", [1, 5, 150, 1000])
def test_the_top_k_are_those_of_the_whole_table(fitted, k):
    model, texts = fitted[0], [*NEW[:50], ""]
    table, (labels, probabilities) = model.predict_proba(texts), model.predict_top(texts, k)
    assert_allclose(probabilities, -np.sort(-table)[:, :k])
    assert_allclose(np.take_along_axis(table, model.classes_.searchsorted(labels), axis=1), probabilities)
    assert all(len(set(row)) == len(row) for row in labels)
    if model.is_multilabel_:
        assert [set(model.classes_[row]) for row in model.is_chosen(table)] == list(map(set, model.predict(texts)))
        assert np.count_nonzero(table, axis=1).max() <= 100
    else:
        assert_allclose(table.sum(axis=1), 1)
        assert_array_equal(model.classes_[model.decide(table)], model.predict(texts))
    assert (len(model.predict([])), model.predict_top([], k)[0].shape[0], len(model.predict_proba([]))) == (0, 0, 0)


def test_a_table_that_would_not_fit_is_refused(fitted, monkeypatch):
    monkeypatch.setattr(arrays, "installed_bytes", lambda: 10**8)
    with pytest.raises(MemoryError, match="predict_top"):
        fitted[0].predict_proba(NEW * 20)


def test_it_is_saved_whole_and_does_not_depend_on_the_threads(fitted):
    model, targets = fitted
    assert_array_equal(fastml.load(saved(model)).predict_proba(NEW), model.predict_proba(NEW))
    for n_jobs in 1, 3:
        assert saved(tree(n_jobs=n_jobs).fit(TRAIN[0], targets(TRAIN[1])).set_params(n_jobs=None)) == saved(model)
    assert precompile(model.model_) is None


def test_a_damaged_tree_is_refused_at_load(fitted):
    model = fastml.load(saved(fitted[0]))
    model.model_.scorer.tree.children[-1] = 10**6
    with pytest.raises(fastml.ModelFileError, match="label tree"):
        fastml.load(saved(model))


def test_a_label_is_explained_by_its_own_words(fitted):
    words = dict(fitted[0].explain("b2 f24 m123 w7", "p123"))
    assert max(words, key=words.get) == "m123"
    assert words["f24"] > abs(words.get("w7", 0))


@pytest.mark.filterwarnings("ignore:Training has")
def test_disk_dask_and_a_validation_set_lose_little(fitted, in_process, monkeypatch):
    model, targets = fitted
    least, y = model.score(NEW, targets(TRUTH)) - 0.02, targets(TRAIN[1])
    frame = pd.DataFrame({"text": TRAIN[0], "label": list(map(str, y))}).sort_values("label", ignore_index=True)
    remote = dd.from_pandas(frame, 3)
    assert tree().fit(remote.text, remote.label).score(NEW, targets(TRUTH)) > least
    assert "train_gathered" in in_process.names
    checked = tree().fit(TRAIN[0], y, valid=(NEW, targets(TRUTH)))
    assert checked.held_out_[2 if model.is_multilabel_ else 1] == pytest.approx(checked.score(NEW, targets(TRUTH)))

    # Shards so small that the root and its children must visit them in turn.
    budget = fastml.training.budget.budget_for(None)._replace(rows=1, shard=100_000)
    monkeypatch.setattr("fastml.auto.base.budget_for", lambda memory: budget)
    assert tree().fit(TRAIN[0], y).score(NEW, targets(TRUTH)) > least
    assert tree().fit(remote.text, remote.label).score(NEW, targets(TRUTH)) > least


@pytest.mark.parametrize("size", [44_000, 56_000])
def test_a_size_limit_holds(fitted, size):
    model, targets = fitted
    small = tree(max_size=size).fit(TRAIN[0], targets(TRAIN[1]))
    assert 0.6 * size < len(saved(small)) <= size < len(saved(model))
    assert small.unshrunk_held_out_ == model.held_out_
    assert small.held_out_[2 if model.is_multilabel_ else 1] == pytest.approx(
        small.score(NEW, targets(TRUTH)), abs=0.08
    )
    with pytest.raises(ValueError, match="no room"):
        tree(max_size=17_000).fit(TRAIN[0], targets(TRAIN[1]))


def test_tuning_searches_C(fitted):
    metric = "precision_at_1" if fitted[0].is_multilabel_ else "log_loss"
    by_rank = tree(tune=metric).fit(TRAIN[0], fitted[1](TRAIN[1]))
    chances = by_rank.predict_proba(NEW)[np.arange(len(NEW)), by_rank.classes_.searchsorted(TRUTH)]
    expected = by_rank.held_out_[1] if by_rank.is_multilabel_ else pytest.approx(-np.log(chances).mean(), abs=0.3)
    assert by_rank.tuning_.score == expected
    tuned = tree(tune=True, C=0.003).fit(TRAIN[0], fitted[1](TRAIN[1]))
    assert tuned.tuning_.score == pytest.approx(tuned.held_out_[2 if tuned.is_multilabel_ else 1])
    assert tuned.tuning_.params["C"] > 0.003 if tuned.is_multilabel_ else tuned.tuning_.n_trials > 1


@pytest.mark.filterwarnings("ignore:No threshold is sure")
def test_a_label_with_a_threshold_is_withheld_and_ranked_last(fitted):
    model, texts = tree(precision={"p7": 0.999999}).fit(TRAIN[0], fitted[1](TRAIN[1])), ["b0 m7 w1 w2 w3 w4 w5 w6"]
    assert "p7" in np.ravel(fitted[0].predict(texts))
    assert "p7" not in np.ravel(model.predict(texts))
    assert model.predict_top(texts, 1000)[0][0, -1] == "p7"
    assert "p7" not in model.predict_top(texts, 100)[0]


@pytest.mark.parametrize("n_classes", [2, 3, 70])
def test_few_classes_and_few_rows_work_too(n_classes):
    model = tree().fit([f"m{code} w" for code in range(n_classes)], range(n_classes))
    assert model.predict([f"m{code}" for code in range(n_classes)]).tolist() == list(range(n_classes))
    assert_allclose(model.predict_proba(["m1", ""]).sum(axis=1), 1)


def test_weights_count_and_vectors_are_learnt():
    texts, labels = ["same words"] * 2, ["a", "b"]
    assert [tree().fit(texts, labels, weights).predict(texts)[0] for weights in ([9, 1], [1, 9])] == labels
    rng, codes = np.random.default_rng(0), np.arange(600) % 100
    first, second = rng.normal(size=(100, 32))[codes] + rng.normal(0, 0.3, (2, 600, 32))
    assert tree(embedding="v").fit({"v": first}, codes).score({"v": second}, codes) > 0.95


def test_a_large_set_keeps_the_words_of_one_row_only_for_small_classes(monkeypatch):
    monkeypatch.setattr("fastml.features.featurizer.SMALL_DATASET_ENTRIES", 0)
    model = tree().fit([*TRAIN[0], "b0 unique", "b0 f1 m7 4821"], [*TRAIN[1], "rare", "p7"])
    assert model.predict(["unique"]).tolist() == ["rare"]
    tagged = tree().fit([*TRAIN[0], "b0 4821"], [*as_sets(TRAIN[1]), ["rare", "brand 0"]])
    for fitted in model, tagged:
        assert not len(fitted.model_.scorer.vocabulary.look_up(fitted.model_.featurizer.transform([["4821"]])).indices)


def test_it_is_chosen_for_many_labels_unless_numeric_rows_are_dense(monkeypatch):
    for module in label_tree, fastml.auto.text_params:
        monkeypatch.setattr(module, "MIN_LABELS", N_PRODUCTS)
    model = TextClassifier().fit(*TRAIN).model_
    assert (model.is_tree, model.featurizer.rules.words) == (True, (1, 1))
    assert not TextClassifier(solver="linear").fit(*TRAIN).model_.is_tree
    vectorizer = CountVectorizer().fit(TRAIN[0])
    numeric = SparseClassifier(max_size="60kB").fit(vectorizer.transform(TRAIN[0]), TRAIN[1])
    assert (numeric.model_.is_tree, len(saved(numeric)) <= 60_000) == (True, True)
    assert fastml.load(saved(numeric)).score(vectorizer.transform(NEW), TRUTH) > 0.75
    assert not SparseClassifier().fit(np.random.default_rng(0).random((2400, 3)), TRAIN[1]).model_.is_tree


@pytest.mark.parametrize("scale", [1e-20, 1, 1e20])
def test_no_numeric_column_drowns_the_others(scale):
    codes, rng = np.arange(600) % 150, np.random.default_rng(0)
    rows = scale * np.column_stack([np.eye(150)[codes], rng.uniform(1e3, 1e4, 600)])
    assert SparseClassifier(solver="label-tree").fit(rows, codes).score(rows, codes) == 1


@pytest.mark.filterwarnings("ignore:No threshold is sure")
def test_the_reserve_for_a_precision_takes_no_class_from_training():
    texts, labels = [f"m{code} w" for code in range(200)], [f"p{code}" for code in range(200)]
    model = tree(precision={"big": 0.9}).fit(texts + [f"big {text}" for text in TRAIN[0][:400]], labels + ["big"] * 400)
    assert model.n_examples_ < 600
    assert model.predict(texts).tolist() == labels


def test_limits_and_conflicts(monkeypatch):
    with pytest.raises(ValueError, match="takes the place of `classifier`"):
        tree(classifier=fastml.MultinomialNB()).fit(*TRAIN)
    monkeypatch.setattr(label_tree.Solver, "max_labels", 399)
    with pytest.raises(ValueError, match="400 different labels, and the limit of this learner is 399"):
        TextClassifier(solver="linear").fit(*TRAIN)
    monkeypatch.setattr(label_encoding, "MAX_LABELS", 399)
    with pytest.raises(ValueError, match="more than 399 different labels"):
        tree().fit(*TRAIN)


@pytest.mark.parametrize("task", TASKS)
def test_the_commands(task, tmp_path, monkeypatch, capsys):
    def output(line):
        assert run(line.split()) == 0
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    for name, (texts, labels) in {"train": TRAIN, "new": (NEW, TRUTH)}.items():
        pd.DataFrame({"text": texts, "label": TASKS[task](labels)}).to_parquet(f"{name}.parquet")
    assert "a label tree with" in output("train train.parquet --learner label-tree -o model")
    scores, model = json.loads(output("test model new.parquet --top 5 --json --report page.html")), fastml.load("model")
    hits = [np.isin(top, own).sum() for top, own in zip(model.predict_top(NEW, 5)[0], TASKS[task](TRUTH), strict=True)]
    assert scores["precision_at_5"] == pytest.approx(np.mean(hits) / 5)
    if task == "classes":
        chances = model.predict_proba(NEW)[np.arange(len(NEW)), model.classes_.searchsorted(TRUTH)]
        assert scores["log_loss"] == pytest.approx(-np.log(chances).mean())
    assert ">m123<" in (tmp_path / "page.html").read_text()
    assert output("predict model new.parquet --top 2").splitlines()[0] == ",".join(model.predict_top(NEW[:1], 2)[0][0])
    assert "m123" in output("explain model m123")
    assert run(["train", "train.parquet", "--learner", "label-tree", "--task", "regress", "-o", "model"]) == 2
