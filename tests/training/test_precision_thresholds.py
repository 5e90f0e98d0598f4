import numpy as np
import pytest
from scipy.stats import binomtest

import fastml
from fastml.core.errors import ModelFileError
from fastml.training.precision_thresholds import Evidence, choose_threshold
from tests.auto.corpus import corpus, tagged


def calibrated_rows(rng, n_rows):
    """Each row has the label with the chance of its score, so the precision above t is (1 + t) / 2."""
    scores = rng.random(n_rows)
    return scores, 1.0 * (rng.random(n_rows) < scores), np.ones(n_rows)


def test_precision_holds_in_19_of_20_draws_and_is_not_far_too_high():
    rng = np.random.default_rng(0)
    guards = [choose_threshold(0.9, Evidence(*calibrated_rows(rng, 4000))) for _ in range(200)]
    true = np.array([(1 + guard.threshold) / 2 for guard in guards if guard.is_assured])
    assert len(true) > 190
    assert np.mean(true >= 0.9) >= 0.95
    assert true.mean() < 0.94


def test_nothing_is_assured_where_the_precision_is_just_too_low_everywhere():
    rng = np.random.default_rng(0)
    draws = [(rng.random(3000), 1.0 * (rng.random(3000) < 0.899), np.ones(3000)) for _ in range(200)]
    assert np.mean([choose_threshold(0.9, Evidence(*draw)).is_assured for draw in draws]) <= 0.05


@pytest.mark.parametrize("seed", range(5))
def test_threshold_passes_the_exact_test_and_the_next_would_not(seed):
    scores, truth, weights = calibrated_rows(np.random.default_rng(seed), 3000)
    guard = choose_threshold(0.85, Evidence(scores, truth, weights))
    named, one_more = (truth[scores >= t] for t in (guard.threshold, scores[scores < guard.threshold].max()))
    passed, failed = (binomtest(int(own.sum()), len(own), 0.85, "greater").pvalue for own in (named, one_more))
    assert passed <= 0.01 < failed
    assert (guard.precision, guard.recall) == pytest.approx((named.mean(), named.sum() / truth.sum()))


@pytest.mark.parametrize(("n_rows", "is_assured"), [(458, False), (459, True)])
def test_fewest_rows_that_can_tell(n_rows, is_assured):
    assert (
        choose_threshold(0.99, Evidence(np.linspace(0.5, 1, n_rows), np.ones(n_rows), np.ones(n_rows))).is_assured
        == is_assured
    )


def test_a_few_heavy_rows_tell_no_more_than_a_few_rows():
    weights = np.where(np.arange(1000) % 100, 1e-3, 1)
    assert not choose_threshold(0.9, Evidence(np.linspace(0.5, 1, 1000), np.ones(1000), weights)).is_assured


def test_equal_scores_are_not_parted():
    guard = choose_threshold(0.9, Evidence(np.full(400, 0.95), np.repeat([1.0, 0], 200), np.ones(400)))
    assert (guard.threshold, guard.recall, guard.is_assured) == (2, 0, False)


def test_a_mistake_that_recurs_counts_each_time():
    scores, truth = np.linspace(1, 0.5, 1000), 1.0 * (np.arange(1000) != 600)
    new = Evidence(scores, truth, np.ones(1000))
    guard = choose_threshold(
        0.9, new, Evidence(*(np.repeat(array, 500 - 499 * truth.astype(int)) for array in new[:3]))
    )
    assert (guard.threshold, guard.is_assured) == (scores[599], True)


@pytest.mark.parametrize(("n_groups", "is_assured"), [(43, False), (44, True)])
def test_the_rows_of_a_group_count_as_one(n_groups, is_assured):
    ones, groups = np.ones(10 * n_groups), np.arange(10 * n_groups) % n_groups
    assert choose_threshold(0.9, Evidence(ones, ones, ones, groups)).is_assured == is_assured


def test_model_does_not_name_a_recurring_text_that_it_never_learnt():
    (texts, labels), (new, new_labels) = corpus(1500), corpus(1000, seed=1)
    probabilities = fastml.TextClassifier().fit(texts, labels).predict_proba(new)[:, 1]
    notice = new[np.argsort(-probabilities)[300]]
    valid = new + [notice] * 200, new_labels + ["class 0"] * 200
    model = fastml.TextClassifier(precision={"class 1": 0.9}).fit(texts, labels, valid=valid)
    assert model.guards_["class 1"].is_assured
    assert model.predict([notice]).tolist() == ["class 0"]


@pytest.mark.parametrize(("wanted", "reason"), [(0.999, "it takes at least 4,603"), (0.7, "too many mistakes")])
def test_the_warning_blames_the_rows_only_if_they_are_too_few(wanted, reason):
    with pytest.warns(UserWarning, match=reason):
        fastml.TextClassifier(precision={"class 1": wanted}).fit(*corpus(1500, signal=0))


@pytest.fixture(scope="module")
def thresholded():
    texts, labels = corpus(9000, 3, length=10)
    return fastml.TextClassifier(precision={"class 1": 0.85}).fit(texts, labels)


def test_model_keeps_the_precision_on_new_texts(thresholded):
    texts, labels = corpus(10_000, 3, length=10, seed=1)
    predicted, probabilities, guard = (
        thresholded.predict(texts),
        thresholded.predict_proba(texts),
        thresholded.guards_["class 1"],
    )
    is_true, is_named = np.equal(labels, "class 1"), predicted == "class 1"
    assert guard.is_assured
    assert is_true[probabilities.argmax(1) == 1].mean() < 0.85 <= is_true[is_named].mean()
    assert is_named[is_true].mean() == pytest.approx(guard.recall, abs=0.07)
    assert (is_named == (probabilities[:, 1] >= guard.threshold)).all()
    assert (predicted == thresholded.classes_[thresholded.decide(probabilities)]).all()
    assert (predicted[~is_named] == thresholded.classes_[::2][probabilities[~is_named, ::2].argmax(1)]).all()


def test_a_label_that_is_withheld_ranks_last(thresholded):
    texts, _ = corpus(1000, 3, length=10, seed=1)
    (labels, chances), predicted = thresholded.predict_top(texts, 3), thresholded.predict(texts)
    assert (labels[:, 0] == predicted).all()
    assert ((labels[:, 2] == "class 1") == (predicted != "class 1")).all()
    codes = np.searchsorted(thresholded.classes_, labels)
    assert (chances == np.take_along_axis(thresholded.predict_proba(texts), codes, axis=1)).all()


def test_decide_takes_any_table_of_the_right_shape(thresholded):
    assert thresholded.decide([[0.3, 0.36, 0.34], [0, 1, 0]]).tolist() == [2, 1]
    for probabilities in [0, 1, 0], [[0, 1]]:
        with pytest.raises(ValueError, match=r"shape \(rows, 3\)"):
            thresholded.decide(probabilities)


def test_reserved_rows_and_their_duplicates_are_never_learnt():
    """With labels by chance, only a row that was learnt could be named rightly."""
    texts, labels = corpus(1500, signal=0)
    with pytest.warns(UserWarning, match="too few rows to tell"):
        model = fastml.TextClassifier(precision={"class 1": 0.7}).fit(texts * 3, labels * 3)
    guard = model.guards_["class 1"]
    assert model.n_examples_ + 3 * guard.examples < 4500
    assert guard.examples == pytest.approx(300, abs=50)
    assert guard.recall < 0.1


@pytest.mark.parametrize("seed", range(8))
def test_a_very_common_text_is_learnt(seed):
    texts, labels = corpus(1500)
    model = fastml.TextClassifier(precision={"class 1": 0.7}, random_state=seed)
    assert model.fit(texts + ["a notice"] * 500, labels + ["class 0"] * 500).n_examples_ > 1500


def test_no_class_is_lost_to_the_reserve():
    texts, labels = corpus(2000)
    texts, labels = texts + [f"rare{k}" for k in range(40)], labels + [f"rare {k}" for k in range(40)]
    assert len(fastml.TextClassifier(precision={"class 1": 0.8}).fit(texts, labels).classes_) == 42


def test_valid_rows_choose_the_threshold_unless_training_has_them():
    (texts, labels), (new, new_labels) = corpus(1500), corpus(1000, seed=1)
    valid = new + texts[:20], new_labels + labels[:20]
    model = fastml.TextClassifier(precision={"class 0": 0.95}).fit(texts, labels, valid=valid)
    assert (model.n_examples_, model.guards_["class 0"].examples) == (1500, 1000)


def test_a_handful_of_rows_all_train():
    with pytest.warns(UserWarning, match="too few rows to tell"):
        model = fastml.TextClassifier(precision={True: 0.9}).fit(["a", "b"] * 5, [True, False] * 5)
    assert (model.n_examples_, model.guards_[True][:3]) == (10, (0.9, 0.9, False))


def test_label_sets_threshold_one_label_and_leave_the_others():
    model = fastml.TextClassifier(precision={"tag 0": 0.97}).fit(*tagged(4000, 5))
    texts, labels = tagged(4000, 5, seed=1)
    probabilities, predicted = model.predict_proba(texts), model.predict(texts)
    assert np.mean(["tag 0" in true for true, row in zip(labels, predicted, strict=True) if "tag 0" in row]) >= 0.97
    assert model.is_chosen(probabilities)[:, 1:][probabilities[:, 1:] >= model.threshold_].all()
    is_named = np.array(["tag 0" in row for row in predicted])
    assert ((model.predict_top(texts, 4)[0] == "tag 0").any(axis=1) == is_named).all()
    doubtful = texts[np.flatnonzero((probabilities.argmax(axis=1) == 0) & ~is_named)[0]]
    assert model.explain(doubtful) == model.explain(doubtful, model.predict_top([doubtful], 1)[0].item())


def test_rows_on_disk_and_numeric_rows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(12_000, 3))
    y = X[:, 0] + rng.normal(size=len(X)) > 0
    model = fastml.SparseClassifier(precision={True: 0.85}, memory="1MB").fit(X[:6000], y[:6000])
    assert y[6000:][model.predict(X[6000:])].mean() >= 0.85


def test_thresholds_are_saved_and_checked(thresholded, tmp_path):
    thresholded.save(tmp_path / "m")
    loaded, (texts, _) = fastml.load(tmp_path / "m"), corpus(300, 3, length=10, seed=2)
    assert (loaded.guards_, loaded.predict(texts).tolist()) == (
        thresholded.guards_,
        thresholded.predict(texts).tolist(),
    )
    state = loaded._state()
    loaded._state = lambda: state | {"guards": {7: state["guards"][1]}}
    loaded.save(tmp_path / "m")
    with pytest.raises(ModelFileError, match="threshold"):
        fastml.load(tmp_path / "m")


@pytest.mark.parametrize(
    ("precision", "message"),
    [
        ({"spam": 0.9}, r"for 'spam', but the labels are 0, 1"),
        ({0: 0.9, 1: 0.9}, "One class must be left"),
        ({1: 0.9, "1.0": 0.8}, "twice"),
        ({1: 1}, "between 0 and 1"),
        (0.9, "a dict from labels"),
    ],
)
def test_mistakes(precision, message):
    with pytest.raises(ValueError, match=message):
        fastml.TextClassifier(precision=precision).fit(["a", "b"], [0, 1])
