import numpy as np

from fastml.core.stratify import split_for_stopping, stratified_order


def test_rows_are_sorted_by_stratum_and_shuffled_only_within_it():
    strata = np.arange(30) % 3
    plain, shuffled = (stratified_order(strata, rng) for rng in (None, np.random.default_rng(0)))
    assert plain.tolist() == [*range(0, 30, 3), *range(1, 30, 3), *range(2, 30, 3)] != shuffled.tolist()
    assert np.sort(shuffled.reshape(3, 10)).ravel().tolist() == plain.tolist()


def test_validation_rows_are_stratified_and_every_class_keeps_a_training_row():
    strata = np.repeat([0, 1, 2], [200, 100, 1])
    training, validation = split_for_stopping(strata, 0.2, np.random.default_rng(0))
    assert np.bincount(strata[validation], minlength=3).tolist() == [40, 20, 0]
    assert sorted([*training, *validation]) == list(range(301))
