import numpy as np
import pytest
from sklearn.model_selection import KFold, StratifiedKFold, TimeSeriesSplit

from fastml.evaluation.folds import bootstrap_folds, group_folds, stratified_folds, time_series_folds
from fastml.evaluation.keys import periods_of, strata_of


def listed(pairs):
    return [[rows.tolist() for rows in (pair() if callable(pair) else pair)] for pair in pairs]


def assert_partition(folds, n_rows):
    assert sorted(row for _, test in listed(folds) for row in test) == list(range(n_rows))
    assert all(sorted(train + test) == list(range(n_rows)) for train, test in listed(folds))


def test_unshuffled_folds_are_scikit_learns():
    y = np.random.default_rng(0).integers(3, size=53)
    assert listed(stratified_folds(0 * y, 5, None)) == listed(KFold(5).split(y))
    assert listed(stratified_folds(strata_of(y, "y"), 5, None)) == listed(StratifiedKFold(5).split(y, y))
    assert listed(time_series_folds(np.arange(53), 5)) == listed(TimeSeriesSplit(5).split(y))


@pytest.mark.parametrize("seed", range(8))
def test_folds_and_each_class_in_them_are_even(seed):
    rng = np.random.default_rng(seed)
    strata = strata_of(np.sort(rng.zipf(1.6, 150)), "y")
    folds = stratified_folds(strata, int(rng.integers(2, 20)), rng)
    counts = np.array([np.bincount(strata[test], minlength=strata.max() + 1) for _, test in listed(folds)])
    assert_partition(folds, 150)
    assert max(np.ptp(counts, axis=0).max(), np.ptp(counts.sum(axis=1))) <= 1


@pytest.mark.parametrize("seed", range(4))
def test_group_folds_keep_groups_whole_and_sizes_near(seed):
    rng = np.random.default_rng(seed)
    groups = rng.permutation(np.arange(60).repeat(rng.integers(1, 12, 60)))
    folds = group_folds(groups, 7, rng)
    assert_partition(folds, len(groups))
    assert all(set(groups[train]).isdisjoint(groups[test]) for train, test in listed(folds))
    assert np.ptp([len(test) for _, test in listed(folds)]) <= 3


@pytest.mark.parametrize("seed", range(20))
def test_forward_folds_learn_from_all_the_past_however_times_tie(seed):
    rng = np.random.default_rng(seed)
    time = rng.permutation(np.arange(8).repeat(rng.zipf(1.4, 8).clip(max=200)))
    folds = listed(time_series_folds(periods_of(time, None), int(rng.integers(2, 8))))
    assert all(sorted(train) == np.flatnonzero(time < time[test].min()).tolist() for train, test in folds)
    assert sorted(folds[0][0] + [row for _, test in folds for row in test]) == list(range(len(time)))


def test_a_bootstrap_draw_holds_63_percent_of_the_rows_and_tests_the_rest():
    folds = listed(bootstrap_folds(np.arange(5000), np.zeros(5000), 20, np.random.default_rng(0)))
    assert all(len(train) == 5000 and set(test) == set(range(5000)) - set(train) for train, test in folds)
    assert np.mean([len(set(train)) for train, _ in folds]) / 5000 == pytest.approx(0.632, abs=0.003)


def test_tiny_draws_keep_two_classes_and_a_test_row():
    folds = listed(bootstrap_folds(np.arange(3), np.array([0, 0, 1]), 50, np.random.default_rng(0)))
    assert all(2 in train and len(test) == 1 for train, test in folds)
