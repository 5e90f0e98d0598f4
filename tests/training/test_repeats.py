"""The printed scores, the probabilities and the precision, held against fresh rows where texts repeat."""

import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import fastml
from fastml import TextClassifier, TextRegressor
from fastml.training import splitter
from tests.auto.corpus import corpus
from tests.training.repeats import EDITS, Source, agrees, authored, calibration_error, names, payments


@pytest.fixture(params=["in memory", "on disk", "on Dask"])
def fit(request, in_process):
    return lambda *rows, **params: fit_where(request.param, *rows, **params)


def fit_where(where, texts, labels, groups=None, **params):
    if where != "on Dask":
        return TextClassifier(memory="1MB" if where == "on disk" else None, **params).fit(texts, labels, groups=groups)
    rows = dd.from_pandas(pd.DataFrame({"text": texts, "label": labels, "group": groups}), 3)
    return TextClassifier(**params).fit(rows.text, rows.label, groups=None if groups is None else rows.group)


@pytest.mark.parametrize("seed", range(24))
def test_scores_and_probabilities_hold_on_fresh_rows(seed, in_process):
    rng = np.random.default_rng(seed)
    shares = [(0.5, 0.5), (0.85, 0.15), (0.5, 0.3, 0.1, 0.1), (0.05,) * 20][rng.integers(4)]
    sizes = {"n_texts": rng.choice([800, 2500]), "n_copies": rng.choice([1.5, 4]), "skew": rng.choice([0, 0.7])}
    labels = {"shares": shares, "signal": rng.choice([0.05, 0.2]), "noise": rng.choice([0, 0.2])}
    source = Source(edit=list(EDITS)[seed % len(EDITS)], seed=seed, **sizes, **labels)
    model = fit_where(["in memory", "on disk", "on Dask"][seed // len(EDITS) % 3], *source.training())
    new, (texts, labels, is_known) = source.new(3000), source.as_they_come(4000)

    assert model.repeats_.share == pytest.approx(1 - len(set(source.drawn)) / len(source.drawn), abs=0.1)
    assert model.held_out_ == model.repeats_.on_new_texts
    # A fold learns from fewer texts, which costs up to three points where a class has only a few dozen.
    assert any(agrees(model.held_out_, model.score(*new) - cost, 3000) for cost in (0, 0.03))
    assert agrees(model.repeats_.on_all_rows, model.score(texts, labels), 4000)
    # A few hundred texts pin the calibration down only to a few points.
    assert calibration_error(model, *new) <= (0.06 if model.held_out_.examples > 700 else 0.08)
    # The hardest case is a text that was seen once, under label noise, among many classes.
    assert calibration_error(model, np.array(texts)[is_known], labels[is_known]) <= (0.09 if source.noise else 0.06)


@pytest.mark.parametrize("n_rows", [18_000, 54_000])
def test_names_that_recur_are_known_and_new_names_get_the_prior(fit, n_rows):
    training, recurring, new = payments(3000, n_rows)
    model = fit(*training)
    assert model.score(*recurring) >= 0.99
    assert agrees(model.held_out_, model.score(*new), 2000)
    assert max(calibration_error(model, *recurring), calibration_error(model, *new)) <= 0.06


@pytest.mark.parametrize("seed", range(4))
def test_a_large_file_of_recurring_names_is_not_answered_by_the_majority(seed):
    training, recurring, new = payments(30_000, 180_000)
    model = TextClassifier(random_state=seed).fit(*training)
    assert model.score(*recurring) >= 0.99
    assert max(calibration_error(model, *recurring), calibration_error(model, *new)) <= 0.06


@pytest.mark.parametrize("seed", range(2))
def test_a_large_file_of_mostly_single_names_gives_new_ones_the_prior(seed, in_process):
    """Names of one row are dropped, so most rows are the same bare template."""
    training, _, new = payments(300_000, 150_000)
    model = fit_where(["in memory", "on Dask"][seed], *training, random_state=seed)
    assert model.score(*new) == pytest.approx(0.7, abs=0.02)
    assert calibration_error(model, *new) <= 0.06


def test_numbers_that_are_the_content_are_scored_as_the_final_model_knows_them():
    rng = np.random.default_rng(0)
    labels, drawn = rng.random(5000) < 0.7, rng.integers(5000, size=(2, 5000))
    training, more = (([f"card payment {10**6 + 7 * at}" for at in rows], labels[rows]) for rows in drawn)
    model = TextClassifier().fit(*training)
    assert agrees(model.repeats_.on_all_rows, model.score(*more), 5000)


def test_a_prefix_whose_numbers_have_unrelated_classes_makes_no_cluster():
    rng = np.random.default_rng(0)
    prefixes = names(rng, 150)
    texts = [f"{prefixes[at % 150]} {at}" for at in range(6000)]
    assert TextClassifier().fit(texts, rng.random(6000) < 0.7).held_out_.examples > 2000


def test_a_few_dozen_long_texts_with_many_ticket_numbers_are_no_templates():
    texts, labels = corpus(60, length=40)
    model = TextClassifier().fit([f"{text} #{at}" for at, text in enumerate(texts * 40)], labels * 40)
    assert model.held_out_.examples == 60


def test_neighbours_get_rows_of_unit_length():
    texts, labels = payments(200, 600)[0]
    model = TextClassifier(classifier=fastml.KNeighborsClassifier(1)).fit([*texts, "card"], [*labels, True])
    distances, _ = model.classifier_.kneighbors(np.zeros((1, model.classifier_.n_features_in_)), 1)
    assert distances.item() == pytest.approx(1, abs=1e-4)


def test_rows_beyond_the_sample_join_the_clusters_of_their_near_duplicates(fit, monkeypatch):
    monkeypatch.setattr(splitter, "_MAX_ROWS", 400)
    source = Source(4000, (0.5, 0.5), "reply", n_copies=5, signal=0.05)
    model = fit(*source.training())
    assert agrees(model.held_out_, model.score(*source.new(3000)), 3000)
    assert model.repeats_.share == pytest.approx(0.8, abs=0.03)


@pytest.mark.parametrize("max_rows", [400, 20_000])
def test_an_amount_beside_a_name_makes_no_new_text(max_rows, monkeypatch):
    monkeypatch.setattr(splitter, "_MAX_ROWS", max_rows)
    training, _, new = payments(3000, 12_000, suffix=lambda rng: f" {rng.integers(300)}.{rng.integers(10, 99)}")
    model = TextClassifier().fit(*training)
    assert agrees(model.held_out_, model.score(*new), 2000)


@pytest.mark.parametrize(
    "slot", [lambda rng: names(rng, 1)[0], lambda rng: rng.integers(10**6)], ids=["name", "number"]
)
@pytest.mark.parametrize("n_templates", [2, 40])
def test_the_variants_of_a_few_short_templates_are_no_repeats(n_templates, slot):
    rng = np.random.default_rng(0)
    verbs, drawn = names(rng, n_templates), rng.integers(n_templates, size=3000)
    model = TextClassifier().fit([f"please {verbs[at]} for {slot(rng)}" for at in drawn], drawn % 2)
    assert (model.repeats_, model.held_out_.accuracy) == (None, 1)
    assert model.held_out_.examples > 2900


@pytest.mark.parametrize("share", [0.7, 0.9])
def test_calibration_keeps_the_answers_for_trained_texts_that_validation_could_not_show(share):
    rng = np.random.default_rng(0)
    texts, labels = [f"card payment {name}" for name in names(rng, 23_000)], rng.random(23_000) < share
    model = TextClassifier().fit(texts[:20_000], labels[:20_000])
    assert model.score(texts[:3000], labels[:3000]) >= 0.99
    assert calibration_error(model, texts[20_000:], labels[20_000:]) <= 0.06


def test_a_validation_set_of_new_names_does_not_flatten_the_recurring_ones():
    training, recurring, new = payments(3000, 18_000)
    model = TextClassifier().fit(*training, valid=new)
    assert model.held_out_.accuracy == pytest.approx(model.score(*new))
    assert max(calibration_error(model, *recurring), calibration_error(model, *new)) <= 0.06


def test_a_validation_set_that_quotes_training_is_also_scored_without_those_rows():
    (texts, labels), (new, new_labels) = corpus(1000, signal=0.05), corpus(500, signal=0.05, seed=1)
    valid = new + [f"Re: > {text}" for text in texts[:500]], new_labels + labels[:500]
    with pytest.warns(UserWarning, match="of 1,000 too, or near-duplicates"):
        model = TextClassifier().fit(texts, labels, valid=valid)
    assert model.repeats_.on_new_texts.accuracy == pytest.approx(model.score(new, new_labels), abs=0.01)
    assert model.repeats_.on_all_rows == model.held_out_


def test_a_few_texts_in_many_rows_are_scored_as_they_come_only():
    training, recurring, _ = payments(20, 2000)
    model = TextClassifier().fit(*training)
    assert (model.held_out_, model.repeats_.on_all_rows.accuracy) == (None, 1)
    assert calibration_error(model, *recurring) <= 0.06


def test_numbers_and_label_sets_keep_what_they_know_of_recurring_texts():
    (texts, labels), (more, more_labels), _ = payments(3000, 18_000)
    regressor = TextRegressor().fit(texts, 10 * labels)
    assert regressor.score(more, 10 * more_labels) > 0.95
    assert regressor.repeats_.on_all_rows.rmse < 1 < 4 < regressor.held_out_.rmse
    sets, more_sets = ([["all", "rare"][: 2 - label] for label in column] for column in (labels, more_labels))
    assert TextClassifier().fit(texts, sets).score(more, more_sets) > 0.99


def test_the_scores_with_repeats_are_saved(tmp_path):
    model = TextClassifier().fit(*payments(100, 500)[0])
    model.save(tmp_path / "m")
    assert fastml.load(tmp_path / "m").repeats_ == model.repeats_ is not None


@pytest.mark.parametrize("as_pipeline", [False, True])
def test_cross_validation_keeps_near_duplicates_together(as_pipeline):
    source = Source(1000, (0.5, 0.5), "ticket", signal=0)
    model = make_pipeline(TfidfVectorizer(), LinearSVC()) if as_pipeline else TextClassifier()
    assert fastml.cross_validate(model, *source.training(), cv=3).mean == pytest.approx(0.5, abs=0.05)


def test_tuning_is_not_misled_by_near_duplicates():
    source = Source(1500, (0.5, 0.5), "quote", signal=0.05)
    model = TextClassifier(tune=True).fit(*source.training())
    assert agrees(model.held_out_, model.score(*source.new(3000)), 3000)


def test_groups_stay_on_one_side(fit):
    texts, labels, authors = authored(300)
    assert fit(texts, labels).held_out_.accuracy > 0.7
    assert fit(texts, labels, authors).held_out_.accuracy < 0.58


def test_duplicates_do_not_leak_between_groups():
    texts, labels = Source(1000, (0.5, 0.5), "quote", signal=0).training()
    model = TextClassifier().fit(texts, labels, groups=np.arange(3000) // 5)
    assert model.held_out_.accuracy < 0.58 < 0.85 < model.repeats_.on_all_rows.accuracy


def test_nor_in_grouped_cross_validation():
    texts, labels = Source(1000, (0.5, 0.5), "quote", signal=0).training()
    assert fastml.cross_validate(TextClassifier(), texts, labels, groups=np.arange(3000) // 5, cv=3).mean < 0.58


@pytest.mark.filterwarnings("ignore:No threshold is sure")
@pytest.mark.parametrize("seed", range(8))
def test_a_group_with_most_of_the_rows_is_always_trained_on(seed):
    (texts, labels), groups = corpus(2000, signal=0.15), np.arange(2000).clip(1600)
    model = TextClassifier(precision={"class 1": 0.9}, random_state=seed).fit(texts, labels, groups=groups)
    assert model.n_examples_ > 1800
    assert model.held_out_.examples <= 400


def test_a_row_without_a_group_is_one_of_its_own_and_one_group_cannot_be_split():
    texts, labels = corpus(300)
    assert TextClassifier().fit(texts, labels, groups=[None, ""] * 150).held_out_.examples == 300
    assert TextClassifier().fit(texts, labels, groups=["all"] * 300).held_out_ is None


def test_groups_of_numeric_rows():
    rng = np.random.default_rng(0)
    groups = rng.integers(200, size=2000)
    X, y = np.eye(200)[groups], rng.integers(2, size=200)[groups]
    assert fastml.SparseClassifier().fit(X, y, groups=groups).held_out_.accuracy < 0.65


@pytest.mark.parametrize(("groups", "message"), [([1], "2 rows, but groups has 1"), ("ab", "one string, number or")])
def test_bad_groups(groups, message):
    with pytest.raises(ValueError, match=message):
        TextClassifier().fit(["a", "b"], [0, 1], groups=groups)


def delivered(model, texts, labels, label):
    is_named = model.predict(texts) == label
    return np.mean(np.asarray(labels)[is_named] == label)


@pytest.mark.parametrize("edit", ["quote", "ticket"])
def test_an_assured_precision_holds_on_new_texts_despite_near_duplicates(fit, edit):
    source = Source(4000, (0.5, 0.5), edit, signal=0.1)
    model = fit(*source.training(), precision={1: 0.9})
    assert model.guards_[1].is_assured
    assert delivered(model, *source.new(4000), 1) >= 0.9


@pytest.mark.parametrize("seed", range(10))
def test_an_assured_precision_holds_beside_a_frequent_text_of_mixed_labels(seed):
    rng = np.random.default_rng(seed)

    def draw(n_rows, seed):
        texts, labels = corpus(n_rows, signal=0.25, seed=seed)
        for at in np.flatnonzero(rng.random(n_rows) < 0.15):
            texts[at], labels[at] = "you have won a prize", f"class {int(rng.random() < 0.75)}"
        return texts, labels

    with warnings.catch_warnings(action="ignore"):
        model = TextClassifier(precision={"class 1": 0.95}, random_state=seed).fit(*draw(5000, seed))
    assert not model.guards_["class 1"].is_assured or delivered(model, *draw(5000, 99), "class 1") >= 0.95


def read(path):
    table = pd.read_csv(path, sep="\t", quoting=3, keep_default_na=False)
    return table.text.tolist(), table.label.to_numpy()


@pytest.mark.parametrize("edit", ["quote", "ticket"])
def test_copies_of_sst2(data_dir, edit):
    rng, (texts, labels) = np.random.default_rng(0), read(data_dir / "sst2" / "train.tsv.bz2")
    copies = [texts, [f"Re: > {text}" for text in texts]]
    if edit == "ticket":
        copies = [[f"{text} ticket {rng.integers(10**6)}" for text in texts] for _ in range(3)]
    X, y, test = np.concatenate(copies), np.tile(labels, len(copies)), read(data_dir / "sst2" / "test.tsv.bz2")
    model = TextClassifier().fit(X, y)
    # The test file is easier than the training file: ten-fold cross-validation without copies gives 0.81.
    assert model.held_out_.accuracy == pytest.approx(0.81, abs=0.02)
    assert model.score(*test) >= make_pipeline(TfidfVectorizer(), LinearSVC()).fit(X, y).score(*test) - 0.01
    assert calibration_error(model, *test) <= 0.06


def test_divisions_of_employees(data_dir):
    table = pd.read_csv(next(data_dir.glob("tables/employee_salaries*"))).sample(frac=1, random_state=0)
    training, test = table[:7000], table[7000:]
    model = TextClassifier().fit(training.division, training.department)
    assert model.repeats_.share > 0.9
    assert agrees(model.repeats_.on_all_rows, model.score(test.division, test.department), len(test))
    assert calibration_error(model, test.division, test.department.to_numpy()) <= 0.06
