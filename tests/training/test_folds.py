import numpy as np
import pytest

from fastml.runtime.executor import ThreadExecutor
from fastml.training.examples import concatenate
from fastml.training.folds import LeftOut
from fastml.training.holdout import sample_of
from fastml.training.sampling import draw_sample
from fastml.training.splitter import make_folds, sampling_rates
from fastml.training.target_stats import target_stats
from fastml.training.tasks.classification import ClassificationTask
from fastml.training.tasks.ranking import RankingTask
from tests.training.rows import as_tuples, dataset_of, empty_rows, random_examples


def folds_of(data, task):
    sample = draw_sample(data, task, sampling_rates(data, task), 0, ThreadExecutor(), None)
    return make_folds(data, task, sample, LeftOut(), np.random.default_rng(0))


def held_out(texts, codes, n_shards=1, groups=None):
    """The folds, and the rows that each trains on."""
    examples, classes = empty_rows(texts, codes, groups), np.arange(max(codes) + 1)
    task = ClassificationTask(target_stats([examples]), classes, len(classes), classes, None)
    held = folds_of(data := dataset_of(examples, n_shards), task)
    rows = concatenate(list(data.shards.stored))
    return held, [rows.take(held.training_rows(rows, fold)) for fold in range(held.n_folds)]


def new_rows(*arguments, **options):
    held, _ = held_out(*arguments, **options)
    return held.validating_on(held.is_new).examples


@pytest.mark.parametrize("has_groups", [False, True])
@pytest.mark.parametrize("seed", range(20))
def test_new_rows_have_no_duplicate_in_training_and_every_class_keeps_a_row(seed, has_groups):
    rng = np.random.default_rng(seed)
    n_rows = rng.choice([60, 500, 20_000])
    texts, codes = rng.integers(0, n_rows, n_rows), np.unique(rng.zipf(1.5, n_rows) % 300, return_inverse=True)[1]
    held, training = held_out(texts, codes, 1 + seed % 3, rng.integers(0, n_rows // 3, n_rows) if has_groups else None)
    assert set(held.is_new) == {False, True}
    for fold, rows in enumerate(training):
        is_known = np.isin(held.examples.fingerprints, rows.fingerprints)[held.fold_ids == fold]
        is_new = held.is_new[held.fold_ids == fold]
        assert not is_known[is_new].any()
        assert is_known[~is_new].all()
        assert not np.isin(held.examples.groups[held.fold_ids == fold], rows.groups).any()
        assert set(rows.targets) == set(codes)


@pytest.mark.parametrize("n_rows", [3000, 60_000, 600_000])
def test_the_weights_describe_both_new_texts_and_rows_as_they_come(n_rows):
    """Class 1 has a tenth of the texts, each nine times, and so half of the rows."""
    texts = np.append(np.arange(n_rows // 2), n_rows + np.arange(n_rows // 2) // 9)
    held, _ = held_out(texts, 1 * (texts >= n_rows), n_shards=3)
    y, weights = held.examples.targets, held.examples.weights
    assert np.average(y, weights=weights * held.is_new) == pytest.approx(0.1, abs=0.01)
    assert np.average(y, weights=held.weights_as_they_come) == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("n_shards", [1, 4])
def test_large_classes_are_capped_and_then_weighted_up(n_shards):
    codes = np.repeat([0, 1, 2], [200_000, 3000, 100])
    sample = new_rows(np.arange(len(codes)), codes, n_shards)
    assert np.bincount(sample.targets).tolist() == pytest.approx([13_180, 300, 10], rel=0.01)
    shares = np.bincount(sample.targets, sample.weights) / sample.n_rows
    assert shares == pytest.approx(np.bincount(codes) / len(codes), rel=0.01)


def test_duplicates_count_as_one_text_that_their_labels_share():
    sample = new_rows([*range(40), 99, 99, 99, 99], [0, 1] * 20 + [0, 0, 0, 1], n_shards=2)
    assert sorted(sample.weights * 41 / 42) == pytest.approx([0.25, 0.75] + [1] * 40)


def test_in_a_small_set_every_text_takes_a_turn():
    assert [rows.n_rows for rows in held_out(np.arange(1000), np.arange(1000) % 2)[1]] == [800] * 5


def test_a_handful_of_texts_are_all_learnt():
    held, [training] = held_out(np.arange(29), np.arange(29) % 2)
    assert (held.examples.n_rows, training.n_rows) == (0, 29)


def test_queries_are_held_out_whole():
    examples = random_examples(7000)
    held = folds_of(dataset_of(examples, 3), RankingTask(target_stats([examples])))
    is_held = held.left_out.masks(examples) == 1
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
    assert new_rows(np.arange(1_000_000) % 100, np.arange(1_000_000) % 2).n_rows == 100


def test_classes_too_small_for_a_sure_place_keep_their_share_together():
    codes = np.concatenate([np.zeros(4000, int), 1 + np.arange(4000) // 4])
    sample = new_rows(np.arange(8000), codes)
    assert np.average(sample.targets > 0, weights=sample.weights) == pytest.approx(0.5, abs=0.03)
