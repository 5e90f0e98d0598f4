import numpy as np
import pytest

from fastml.training.folds import NO_FOLD, make_folds
from fastml.training.holdout import sample_of
from fastml.training.target_stats import target_stats
from fastml.training.tasks.classification import ClassificationTask
from fastml.training.tasks.ranking import RankingTask
from tests.training.rows import as_tuples, dataset_of, empty_rows, random_examples


def held_out(groups, codes, n_shards=1):
    """The sample, and the fold of every row."""
    examples, classes = empty_rows(groups, codes), np.arange(max(codes) + 1)
    task = ClassificationTask(target_stats([examples]), classes, len(classes), classes, None)
    held = make_folds(dataset_of(examples, n_shards), task, np.random.default_rng(0))
    return held, held.fold_ids_of(examples.groups)


@pytest.mark.parametrize("seed", range(30))
def test_duplicates_stay_together_and_every_class_keeps_a_text(seed):
    rng = np.random.default_rng(seed)
    n_rows = rng.choice([60, 500, 20_000])
    groups, codes = rng.integers(0, n_rows, n_rows), np.unique(rng.zipf(1.5, n_rows) % 300, return_inverse=True)[1]
    held, folds = held_out(groups, codes, n_shards=1 + seed % 3)
    assert len(set(zip(groups, folds, strict=True))) == len(set(groups))
    assert held.fold_ids_of(held.examples.groups).tolist() == held.fold_ids.tolist()
    assert held.fold_ids.min() >= 0
    for fold in range(held.n_folds):
        assert set(codes[folds != fold]) == set(codes)


@pytest.mark.parametrize("n_shards", [1, 4])
def test_large_classes_are_capped_and_then_weighted_up(n_shards):
    codes = np.repeat([0, 1, 2], [200_000, 3000, 100])
    sample = held_out(np.arange(len(codes)), codes, n_shards)[0].examples
    assert np.bincount(sample.targets).tolist() == pytest.approx([13_180, 300, 10], rel=0.01)
    shares = np.bincount(sample.targets, sample.weights) / sample.n_rows
    assert shares == pytest.approx(np.bincount(codes) / len(codes), rel=0.01)


def test_duplicates_count_as_one_text_that_their_labels_share():
    sample = held_out([*range(40), 99, 99, 99, 99], [0, 1] * 20 + [0, 0, 0, 1], n_shards=2)[0].examples
    assert sorted(sample.weights * 41 / 42) == pytest.approx([0.25, 0.75] + [1] * 40)


def test_in_a_small_set_every_text_takes_a_turn():
    assert np.bincount(held_out(np.arange(1000), np.arange(1000) % 2)[1]).tolist() == [200] * 5


def test_a_handful_of_texts_are_all_learnt():
    held, folds = held_out(np.arange(29), np.arange(29) % 2)
    assert (held.examples.n_rows, held.n_folds, set(folds)) == (0, 1, {NO_FOLD})


def test_queries_are_held_out_whole():
    examples = random_examples(7000)
    held = make_folds(dataset_of(examples, 3), RankingTask(target_stats([examples])), np.random.default_rng(0))
    is_held = held.fold_ids_of(examples.groups) == 0
    assert sorted(as_tuples(held.examples)) == as_tuples(examples.take(np.flatnonzero(is_held)))
    assert is_held.mean() == pytest.approx(0.1, abs=0.03)


@pytest.mark.parametrize("by_group", [False, True])
def test_a_long_stream_is_thinned_evenly_and_a_short_one_not_at_all(by_group):
    parts = [random_examples(500, first=500 * k) for k in range(20)]
    assert sample_of(parts, 10_000, 10**9, by_group=by_group).n_rows == 10_000
    for sample in (sample_of(parts, *limits, by_group=by_group) for limits in [(1000, 10**9), (10**9, 200_000)]):
        assert 700 < sample.n_rows < 1100
        assert sample.weights.mean() == pytest.approx(5000, rel=0.15)


def test_a_flood_of_one_row_keeps_its_share_of_a_sample_and_the_sample_its_size():
    parts = [empty_rows(np.arange(500) * (k % 2), [k % 2] * 500) for k in range(20)]
    sample = sample_of(parts, 1000, 10**9, by_group=False)
    assert (700 < sample.n_rows <= 1000, sample.targets.mean()) == (True, pytest.approx(0.5, abs=0.06))


def test_a_few_texts_with_very_many_duplicates_are_all_found():
    assert held_out(np.arange(1_000_000) % 100, np.arange(1_000_000) % 2)[0].examples.n_rows == 100


def test_classes_too_small_for_a_sure_place_keep_their_share_together():
    codes = np.concatenate([np.zeros(4000, int), 1 + np.arange(4000) // 4])
    sample = held_out(np.arange(8000), codes)[0].examples
    assert np.average(sample.targets > 0, weights=sample.weights) == pytest.approx(0.5, abs=0.03)
