import numpy as np
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.model_selection import KFold, StratifiedKFold, TimeSeriesSplit
from sklearn.pipeline import make_pipeline

from fastml import bootstrap_score, cross_validate


class Recorder(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        self.rows_ = X
        return self


def folds_of(y, evaluate=cross_validate, *, as_texts=False, **options):
    """The training and test rows of each fold."""
    folds = []

    def record(model, X, y):
        folds.append([list(map(int, rows)) for rows in ((model[-1] if as_texts else model).rows_, X)])
        return 0

    model, X = make_pipeline(Recorder()) if as_texts else Recorder(), np.arange(len(y))
    evaluate(model, X.astype(str) if as_texts else X, y, scoring=record, **options)
    return folds


def assert_partition(folds, n_rows):
    assert sorted(row for _, test in folds for row in test) == list(range(n_rows))
    assert all(sorted(train + test) == list(range(n_rows)) for train, test in folds)


def test_unshuffled_folds_are_scikit_learns():
    y = np.random.default_rng(0).integers(3, size=53)
    for splitter, labels, time in (KFold, 0 * y, None), (StratifiedKFold, y, None), (TimeSeriesSplit, y, np.arange(53)):
        expected = [[rows.tolist() for rows in pair] for pair in splitter(5).split(y, labels)]
        assert folds_of(labels, cv=5, shuffle=False, time=time) == expected


@pytest.mark.parametrize("seed", range(8))
def test_folds_are_balanced_overall_and_in_each_class(seed):
    rng = np.random.default_rng(seed)
    y = np.unique(np.sort(rng.zipf(1.6, 150)), return_inverse=True)[1]
    folds = folds_of(y, cv=int(rng.integers(2, 20)), random_state=seed)
    counts = np.array([np.bincount(y[test], minlength=y.max() + 1) for _, test in folds])
    assert_partition(folds, 150)
    assert max(np.ptp(counts, axis=0).max(), np.ptp(counts.sum(axis=1))) <= 1


def test_texts_without_duplicates_get_the_ordinary_stratified_folds():
    assert folds_of(np.arange(40) % 3, cv=4, as_texts=True) == folds_of(np.arange(40) % 3, cv=4)


@pytest.mark.parametrize("seed", range(4))
def test_group_folds_keep_groups_whole_and_sizes_balanced(seed):
    rng = np.random.default_rng(seed)
    groups = rng.permutation(np.arange(60).repeat(rng.integers(1, 12, 60)))
    folds = folds_of(0 * groups, cv=7, groups=groups, random_state=seed)
    assert_partition(folds, len(groups))
    assert all(set(groups[train]).isdisjoint(groups[test]) for train, test in folds)
    assert np.ptp([len(test) for _, test in folds]) <= 3


@pytest.mark.parametrize("seed", range(20))
def test_time_series_folds_train_on_all_earlier_rows_despite_ties(seed):
    rng = np.random.default_rng(seed)
    time = rng.permutation(np.arange(8).repeat(rng.zipf(1.4, 8).clip(max=200)))
    folds = folds_of(0 * time, cv=int(rng.integers(2, 8)), time=time)
    assert all(sorted(train) == np.flatnonzero(time < time[test].min()).tolist() for train, test in folds)
    assert sorted(folds[0][0] + [row for _, test in folds for row in test]) == list(range(len(time)))


def test_a_bootstrap_sample_holds_63_percent_of_the_rows_and_tests_the_rest():
    folds = folds_of(np.zeros(5000), bootstrap_score, n_resamples=20)
    assert all(len(train) == 5000 and set(test) == set(range(5000)) - set(train) for train, test in folds)
    assert np.mean([len(set(train)) for train, _ in folds]) / 5000 == pytest.approx(0.632, abs=0.003)


def test_tiny_bootstrap_samples_keep_two_classes_and_a_test_row():
    assert all(2 in train and len(test) == 1 for train, test in folds_of([0, 0, 1], bootstrap_score, n_resamples=50))
