import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris

import fastml
from fastml import OneRClassifier, export_text

# Whether to play, from Quinlan (1986).
SKY = list("ssorrrossrsoor")
IS_WINDY = [0, 1, 0, 0, 0, 1, 1, 0, 0, 0, 1, 1, 0, 1]
PLAY = list("nnyyynynyyyyyn")


def naive_correct(column, y, weights, min_leaf):
    """The weight that one column's rule gets right."""
    values = np.unique(column[~np.isnan(column)])
    if np.count_nonzero(values) <= min(32, weights[column != 0].sum() / 2):
        min_leaf = 0
    buckets = [np.bincount(y, weights * np.isnan(column), 3), np.zeros(3)]
    for counts in (np.bincount(y, weights * (column == value), 3) for value in values):
        if buckets[-1].max() >= min_leaf and counts[buckets[-1].argmax()] < counts.max():
            buckets.append(np.zeros(3))
        buckets[-1] += counts
    return sum(bucket.max() for bucket in buckets)


@pytest.mark.parametrize("seed", range(12))
def test_it_finds_the_rule_with_the_lowest_error(seed):
    rng, is_sparse = np.random.default_rng(seed), seed % 2
    y, weights = rng.integers(3, size=120), rng.integers(1, 4, 120)
    X = (rng.normal(size=(120, 6)) + 0.4 * y[:, None]) * (rng.random((120, 6)) < [1, 1, 0.7, 0.7, 0.2, 0.2])
    X[:, ::2] = X[:, ::2].round(seed % 3)
    X[rng.random(X.shape) < 0.05 * (not is_sparse)] = np.nan
    correct = [naive_correct(column, y, weights, 6) for column in X.T]
    X = sp.csr_array(X) if is_sparse else X
    model = OneRClassifier(min_bucket_size=6).fit(X, y, weights)
    assert model.feature_ == np.argmax(correct)
    assert model.score(X, y, weights) == pytest.approx(max(correct) / weights.sum())


@pytest.mark.parametrize("sky", [SKY, pd.Categorical(SKY), ["ors".index(sky) for sky in SKY]])
def test_the_sky_decides_about_play(sky, tmp_path):
    X = pd.DataFrame({"windy": IS_WINDY, "sky": sky})
    OneRClassifier().fit(X, PLAY).save(tmp_path / "model")
    model = fastml.load(tmp_path / "model")
    assert (model.feature_, model.score(X, PLAY)) == (1, 10 / 14)


def test_a_petal_tells_irises_apart():
    X, y = load_iris(return_X_y=True)
    model = OneRClassifier().fit(X, y)
    assert (model.feature_, model.score(X, y)) == (3, 0.96)


def test_noise_with_many_values_does_not_beat_a_weak_flag():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=3000)
    X = np.column_stack([rng.normal(size=(3000, 20)), y ^ (rng.random(3000) < 0.42)])
    assert (OneRClassifier(min_bucket_size=6).fit(X, y).feature_ < 20, OneRClassifier().fit(X, y).feature_) == (
        True,
        20,
    )


def test_unseen_categories_and_missing_values_get_the_priors():
    model = OneRClassifier().fit({"sky": SKY}, PLAY)
    assert_allclose(model.predict_proba({"sky": ["o", "snow", None]}), [[0, 1], [5 / 14, 9 / 14], [5 / 14, 9 / 14]])


def test_ranges_print_with_their_bounds():
    X, y = [[x] for x in (-9, -7, 1, 3, 20, 22, np.nan)], list("aabbaab")
    assert export_text(OneRClassifier().fit(X, y), feature_names=["x\n"], decimals=0).splitlines()[::2] == [
        r"|--- x\n <= -3",
        r"|--- -3 < x\n <= 12",
        r"|--- x\n >  12",
        r"|--- x\n is missing",
    ]


def test_rows_of_zeros_give_the_majority_and_width_costs_nothing():
    assert OneRClassifier().fit(np.zeros((3, 2)), [0, 1, 1]).predict([[5, 5]]).tolist() == [1]
    X = sp.csr_array(([1.0, 1.0], [2**30, 2**30], [0, 1, 2, 2, 2]), (4, 2**31 - 1))
    assert OneRClassifier().fit(X, [1, 1, 0, 0]).predict(X).tolist() == [1, 1, 0, 0]


def test_a_column_of_numbers_must_stay_one():
    with pytest.raises(ValueError, match="must hold numbers"):
        OneRClassifier().fit([[1], [2]], [0, 1]).predict([["1"]])


@pytest.mark.parametrize("weight", [1e-3, 10])
def test_the_unit_of_the_weights_does_not_matter(weight):
    X, y = load_iris(return_X_y=True)
    assert_allclose(
        OneRClassifier().fit(X[:, :2], y, weight).thresholds_, OneRClassifier().fit(X[:, :2], y).thresholds_
    )


def test_close_thresholds_and_missing_values_can_be_read():
    tree = fastml.DecisionTreeClassifier().fit([[0.011], [0.012], [0.014], [np.nan]], [0, 1, 0, 1])
    tests = [line.split("feature_0 ")[1] for line in export_text(tree, show_missing=True).splitlines() if "<=" in line]
    assert sorted(test.split()[1] for test in tests) == ["0.011", "0.013"]
    assert export_text(tree, show_missing=True).count("or missing") == 2


def test_an_identifier_column_is_chosen_last():
    names = [f"day {number}" for number in range(len(PLAY))]
    assert OneRClassifier().fit({"name": names, "sky": SKY}, PLAY).feature_ == 1
    assert OneRClassifier().fit({"name": names}, PLAY).predict({"name": names}).tolist() == PLAY
