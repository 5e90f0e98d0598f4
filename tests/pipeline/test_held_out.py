import numpy as np
import pytest
from fastml.text.held_out import Sample, assign_folds, fingerprints

from fastml.features.counting import TokenRules, count_ngrams


def folds_of(prints, codes):
    return assign_folds(np.asarray(prints, np.uint64), np.asarray(codes), np.random.default_rng(0))


def test_copies_share_a_fingerprint():
    prints = fingerprints(count_ngrams(["", "A b", "", "a  B", "b a", ""], TokenRules((1, 2))))
    assert np.unique(prints, return_inverse=True)[1].tolist() in ([0, 1, 0, 1, 2, 0], [0, 2, 0, 2, 1, 0])


@pytest.mark.parametrize("seed", range(30))
def test_copies_stay_together_and_every_class_keeps_a_text(seed):
    rng = np.random.default_rng(seed)
    n_rows = rng.choice([60, 500, 20_000])
    prints = rng.integers(0, n_rows, n_rows)
    codes = np.unique(rng.zipf(1.5, n_rows) % 300, return_inverse=True)[1]
    folds = folds_of(prints, codes)
    assert len(set(zip(prints, folds, strict=True))) == len(set(prints))
    assert folds.max() >= 0
    for fold in range(folds.max() + 1):
        assert set(codes[folds != fold]) == set(codes)


def test_large_classes_are_capped_and_then_weighted_up():
    codes = np.repeat([0, 1, 2], [200_000, 3000, 100])
    sample = Sample(np.arange(len(codes)), codes, folds_of(np.arange(len(codes)), codes))
    held = sample.rows
    assert np.bincount(codes[held]).tolist() == [6666, 300, 10]
    weights = sample.weights(np.ones(len(codes)))
    assert np.bincount(codes[held], weights) / len(held) == pytest.approx(np.bincount(codes) / len(codes))


def test_copies_count_as_one_text_that_their_labels_share():
    prints, codes = np.array([7, 7, 7, 7, 8, 9]), np.array([0, 0, 0, 1, 0, 1])
    sample = Sample(prints, codes, np.zeros(6))
    assert sample.rows.tolist() == [0, 3, 4, 5]
    assert sample.weights(np.ones(6)) * 3 / 4 == pytest.approx([0.75, 0.25, 1, 1])


def test_in_a_small_set_every_text_takes_a_turn():
    assert np.bincount(folds_of(np.arange(1000), np.arange(1000) % 2)).tolist() == [200] * 5
