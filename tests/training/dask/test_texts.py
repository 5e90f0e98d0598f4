import re

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import roc_auc_score

from fastml import MultinomialNB, SparseClassifier, TextClassifier, TextRegressor
from fastml.core import dask_collections as collections
from fastml.runtime.dask import shuffle
from fastml.training.dask import dataset, indexing
from fastml.training.tasks.label_encoding import LabelSpec
from tests.auto.corpus import corpus, rated, tagged


def frame(n_partitions=4, **cells):
    return dd.from_pandas(pd.DataFrame(cells), n_partitions)


def backwards(series):
    return series.map_partitions(lambda partition: partition.iloc[::-1])


def by_class(n_texts, n_classes, n_partitions=4, **options):
    texts, labels = corpus(n_texts, n_classes, **options)
    table = pd.DataFrame({"text": texts, "label": labels}).sort_values("label", kind="stable", ignore_index=True)
    return table, dd.from_pandas(table, n_partitions)


@pytest.mark.parametrize(("n_texts", "n_partitions"), [(600, 1), (5000, 8)])
def test_texts_sorted_by_class_give_the_accuracy_and_calibration_of_one_machine(in_process, n_texts, n_partitions):
    (table, data), (texts, labels) = by_class(n_texts, 2, n_partitions, signal=0.1), corpus(4000, signal=0.1, seed=1)
    model, alone = TextClassifier().fit(data.text, data.label), TextClassifier().fit(table.text, table.label)
    accuracy = model.score(texts, labels)
    ours, theirs = (roc_auc_score(labels, own.predict_proba(texts)[:, 1]) for own in (model, alone))
    assert ours == pytest.approx(theirs, abs=0.005)
    assert model.predict_proba(texts).max(axis=1).mean() == pytest.approx(accuracy, abs=0.04)
    assert model.held_out_.accuracy == pytest.approx(accuracy, abs=0.06)
    assert model.n_examples_ == n_texts


def test_rounds_stop_once_the_gap_can_be_extrapolated_and_a_large_C_takes_more(in_process):
    _, data = by_class(5000, 2, 2, signal=0.1)

    def n_rounds(C):
        in_process.names.clear()
        TextClassifier(C=C).fit(data.text, data.label)
        return in_process.names.count("local_epoch") // 2

    assert n_rounds(0.3) == 5 < n_rounds(30)


def test_the_columns_and_their_weights_are_exactly_those_of_one_machine(in_process, monkeypatch):
    monkeypatch.setattr(shuffle, "MAX_FAN_OUT", 2)
    monkeypatch.setattr(dataset, "MAX_MESSAGE_BYTES", 2**18)  # So that the classes are counted, and learnt, in turns.
    monkeypatch.setattr(indexing, "_KEYS_IN_A_RANGE", 64)
    table, data = by_class(2300, 32, 3, length=8, signal=0.6)
    model, alone = (TextClassifier(ngram_weight=0.5, kl_power=0.5).fit(own.text, own.label) for own in (data, table))
    assert_array_equal(model.model_.scorer.vocabulary.keys, alone.model_.scorer.vocabulary.keys)
    assert_array_equal(model.model_.scorer.column_weights, alone.model_.scorer.column_weights)
    assert np.corrcoef(model.model_.scorer.weights.ravel(), alone.model_.scorer.weights.ravel())[0, 1] > 0.98


def test_lists_of_labels_survive_dask_turning_them_into_strings(in_process):
    (texts, labels), test = tagged(2200, 5, fewest=0), tagged(1000, 5, seed=1, fewest=0)
    data = frame(text=texts, label=labels)
    model = TextClassifier().fit(data.text, data.label)
    assert model.score(*test) == pytest.approx(TextClassifier().fit(texts, labels).score(*test), abs=0.02)
    assert model.predict(data.text).compute(scheduler="sync").tolist() == model.predict(texts)


@pytest.mark.parametrize("kind", [list, tuple, set, np.array])
@pytest.mark.parametrize("names", [["a", "b c", "it's"], [1, 20, 2**60 + 1], [1.0, 2.0, 30.0]])
def test_every_kind_of_collection_comes_back_with_its_labels(kind, names):
    rows = [names, names[:1], [], names[1:]]
    y = frame(1, label=list(map(kind, rows))).label.compute(scheduler="sync")
    labels = LabelSpec().check_targets(y, len(rows))
    assert [sorted(labels.names[code] for code in labels.between(row, row + 1).codes) for row in range(4)] == rows


@pytest.mark.parametrize("cells", [["[1]", "other"], ["(1)", "(2)"], ["(0, 5]", "[deleted]"], ["{}", "{1: 2}"]])
def test_labels_that_only_resemble_lists_stay_strings(cells):
    assert sorted(LabelSpec().check_targets(pd.Series(cells, dtype="string"), 2).names) == sorted(cells)


@pytest.mark.parametrize("labels", [[["a", None], ["b"]], [[0.5], [0.7]]])
def test_lists_that_one_machine_refuses_are_refused(in_process, labels):
    with pytest.raises(ValueError, match="y") as alone:
        TextClassifier().fit(["a b", "b c"], pd.Series(labels))
    data = frame(1, text=["a b", "b c"], label=labels)
    with pytest.raises(ValueError, match=re.escape(str(alone.value)[:25])):
        TextClassifier().fit(data.text, data.label)


def test_regression_with_weights_and_several_columns(in_process):
    texts, numbers = rated(3000)
    kinds, weights = np.arange(3000) % 3, np.r_[np.zeros(800), np.ones(2200)]
    table = pd.DataFrame({"body": texts, "kind": kinds, "y": np.where(weights, numbers + 3 * kinds, 1e6), "w": weights})
    data, names = dd.from_pandas(table, 4), {"text": "body", "category": "kind"}
    model = TextRegressor(**names).fit(data, data.y, data.w)
    alone = TextRegressor(**names).fit(table, table.y, table.w)
    assert (model.n_examples_, model.columns_) == (2200, alone.columns_)
    assert np.std(model.predict(data).compute(scheduler="sync") - alone.predict(table)) < 0.1 * numbers.std()


@pytest.mark.parametrize("is_spread", [True, False])
def test_validation_rows_give_the_scores_and_their_flaws_are_told(in_process, is_spread):
    (table, data), (texts, labels) = by_class(300, 2), corpus(200, seed=1)
    texts, labels = [*texts, *table.text[:20]], [*labels, *table.label[:20]]
    held = frame(text=texts, label=labels)
    with pytest.warns(UserWarning, match="Training has 20 held-out rows of 220 too"):
        model = TextClassifier().fit(
            data.text, data.label, valid=(held.text, held.label) if is_spread else (texts, labels)
        )
    assert model.held_out_[:2] == (220, pytest.approx(model.score(texts, labels)))


def test_tuning_beats_bad_settings_and_can_be_repeated(in_process):
    (_, data), start = by_class(3000, 2, 2, length=30, signal=0.1), {"C": 10, "kl_power": 0}
    tuned, plain = (TextClassifier(tune=tune, **start).fit(data.text, data.label) for tune in ("log_loss", False))
    new = corpus(3000, length=30, signal=0.1, seed=1)
    assert tuned.score(*new) > plain.score(*new) + 0.02
    repeated = TextClassifier(**start | tuned.tuning_.params).fit(data.text, data.label)
    assert_array_equal(repeated.predict_proba(new[0]), tuned.predict_proba(new[0]))


@pytest.mark.parametrize(("n_classes", "size"), [(2, 20_000), (20, 40_000)])
def test_a_size_limit_costs_what_it_does_on_one_machine(in_process, n_classes, size, tmp_path):
    (table, data), new = by_class(2500, n_classes, 2), corpus(2500, n_classes, seed=1)
    model, alone = (TextClassifier(max_size=size).fit(own.text, own.label) for own in (data, table))
    model.save(tmp_path / "small")
    assert 0.5 * size < (tmp_path / "small").stat().st_size <= size
    assert model.score(*new) == pytest.approx(alone.score(*new), abs=0.015)
    assert model.held_out_.accuracy == pytest.approx(model.score(*new), abs=0.04)
    assert model.unshrunk_held_out_ == TextClassifier(char_ngrams=False).fit(data.text, data.label).held_out_


@pytest.mark.parametrize("has_valid", [False, True])
def test_a_precision_holds_and_its_reserve_is_that_of_one_machine(in_process, has_valid):
    (table, data), valid = by_class(5000, 2, signal=0.25), corpus(1500, signal=0.25, seed=2) if has_valid else None
    model, alone = (
        TextClassifier(precision={"class 1": 0.93}).fit(own.text, own.label, valid=valid) for own in (data, table)
    )
    ours, theirs = model.guards_["class 1"], alone.guards_["class 1"]
    assert (model.n_examples_, ours.examples, ours.is_assured) == (alone.n_examples_, theirs.examples, True)
    texts, labels = corpus(5000, signal=0.25, seed=1)
    assert np.mean(np.array(labels)[model.predict(texts) == "class 1"] == "class 1") >= 0.93


def test_a_label_whose_only_rows_fall_in_the_reserve_is_still_learnt(in_process):
    texts, labels = corpus(1500)
    data = frame(text=[*texts, *(f"rare{k} words" for k in range(20))], label=[*labels, *map(str, range(20))])
    assert len(TextClassifier(precision={"class 1": 0.8}).fit(data.text, data.label).classes_) == 22


def test_two_rows_in_many_partitions_make_a_model(in_process):
    data = frame(6, text=["a fine film", "x", "y", "z", "w", "a dull film"], label=["good", *"aaaa", "bad"])
    data = data[data.label != "a"]
    model = TextClassifier().fit(data.text, data.label)
    assert model.held_out_ is None
    assert model.predict(data.text).compute(scheduler="sync").to_dict() == {0: "good", 5: "bad"}


def test_predictions_are_lazy_and_keep_the_order_and_the_index(client, monkeypatch):
    monkeypatch.setattr(collections, "_MAX_INLINE_BYTES", 1000)
    (texts, labels), index = corpus(60), pd.Index(np.arange(60)[::-1] * 3, name="id")
    model, series = TextClassifier().fit(texts, labels), dd.from_pandas(pd.Series(texts, index), 3, sort=False)
    expected, lazy = (
        (model.predict(texts), model.predict_proba(texts)),
        (model.predict(series), model.predict_proba(series)),
    )
    model.predict(series.map_partitions(lambda _: 1 / 0, meta=(None, "str")))  # It is never computed.
    model.fit(texts, labels[::-1])  # What was asked before must not follow.
    predicted, probabilities = (own.compute() for own in lazy)
    assert predicted.to_dict() == dict(zip(index, expected[0], strict=True))
    assert (list(probabilities.index), list(probabilities.columns)) == (list(index), ["class 0", "class 1"])
    assert_allclose(probabilities, expected[1])


@pytest.mark.parametrize(
    ("fit", "message"),
    [
        (lambda d: TextClassifier().fit(d.text, list("abab")), "y must be too"),
        (lambda d: TextClassifier().fit(d.text, d.label.repartition(npartitions=1)), "X has 2 partitions, and y has 1"),
        (lambda d: TextClassifier().fit(d.text, d.label.where(d.n < 3)), "Partition 1: y is missing in row 1"),
        (lambda d: TextClassifier().fit(d.text, backwards(d.label)), "X and y have different indexes"),
        (lambda d: TextClassifier().fit(d.text, d.label, backwards(d.n)), "X and sample_weight have different indexes"),
        (lambda d: MultinomialNB().fit(d[["n"]], backwards(d.label)), "X and y have different indexes"),
        (lambda d: TextClassifier().fit(d.text, d.label, valid=(list("abcd"), d.label)), "its X must be too"),
        (lambda d: TextClassifier().fit(d.text, d.n * 0), "only one class"),
        (lambda d: TextClassifier().fit(d.text, d.label, d.n * 0), "no rows"),
        (lambda d: TextClassifier().fit(d.text.str[:0], d.label), "nothing to learn from"),
        (lambda d: TextClassifier().fit(d.text[d.n < 0], d.label[d.n < 0]), "no rows"),
        (lambda d: TextClassifier(classifier=MultinomialNB()).fit(d.text, d.label), "Only the built-in"),
        (lambda d: TextClassifier().score(d.text, d.label), "score does not take Dask data"),
        (lambda d: SparseClassifier().fit(d[["n"]], d.label), "cannot learn on a Dask cluster"),
        (lambda d: TextClassifier().fit(["a", "b"], [0, 1]).predict_top(d.text, 2), "use predict or predict_proba"),
    ],
)
def test_mistakes_are_named(in_process, fit, message):
    with pytest.raises(ValueError, match=message):
        fit(frame(2, text=["a b", "b c", "c d", "d e"], label=list("abab"), n=range(4)))


def test_without_a_client_the_error_says_to_make_one():
    data = frame(2, text=["a", "b"], label=[0, 1])
    with pytest.raises(ValueError, match=r"Make a dask\.distributed\.Client first"):
        TextClassifier().fit(data.text, data.label)


def test_the_label_column_is_left_out_though_a_partition_holds_one_class(in_process):
    table, _ = by_class(600, 3)
    codes = pd.factorize(table.label)[0]
    data = dd.from_pandas(table.assign(team=np.where(codes, "sales", "support"), y=codes), 6)
    with pytest.warns(UserWarning, match="'label' maps one to one"):
        assert TextClassifier().fit(data.drop(columns="y"), data.y).columns_.text == ("text", "team")
