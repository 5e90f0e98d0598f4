import numpy as np

from fastml.core.stopping_rows import split_for_stopping


def test_held_out_rows_come_evenly_from_the_classes_and_spare_the_last():
    strata = np.repeat([0, 1, 2], [200, 100, 1])
    training, held = split_for_stopping(strata, 0.2, np.random.default_rng(0))
    assert np.bincount(strata[held], minlength=3).tolist() == [40, 20, 0]
    assert sorted([*training, *held]) == list(range(301))
