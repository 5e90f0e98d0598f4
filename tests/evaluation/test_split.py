from collections import Counter
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn import model_selection as oracle

from fastml import train_test_split

NUMBERS = np.arange(20)
TEXTS = [f"row {number}" for number in NUMBERS]
FRAME = {"number": NUMBERS, "text": TEXTS, "tags": [[text] for text in TEXTS]}
CONTAINERS = {
    "list": (NUMBERS.tolist(), list),
    "array": (NUMBERS[:, None], np.ravel),
    "dict": (FRAME, lambda part: part["number"]),
    "pandas column": (pd.Series(NUMBERS, index=NUMBERS[::-1]), list),
    "pandas frame": (pd.DataFrame(FRAME, index=NUMBERS[::-1]), lambda part: part["number"]),
    "polars column": (pl.Series(NUMBERS), list),
    "polars frame": (pl.DataFrame(FRAME), lambda part: part["number"]),
    "arrow column": (pa.chunked_array([NUMBERS[:7], NUMBERS[7:]]), np.asarray),
    "arrow views": (pa.chunked_array([TEXTS], pa.string_view()), lambda part: [*map(TEXTS.index, part.to_pylist())]),
    "arrow table": (pa.table(pl.DataFrame(FRAME)), lambda part: part["number"].to_pylist()),
    "arrow batch": (pa.record_batch(FRAME), lambda part: part["number"].to_pylist()),
}


@pytest.mark.parametrize("kind", CONTAINERS)
def test_every_container_is_split_at_the_same_rows_and_keeps_its_type(kind):
    container, numbers_of = CONTAINERS[kind]
    *parts, train, test = train_test_split(container, NUMBERS)
    assert [type(part) for part in parts] == [type(container)] * 2
    assert [list(numbers_of(part)) for part in parts] == [train.tolist(), test.tolist()]
    assert sorted([*train, *test]) == NUMBERS.tolist()


@pytest.mark.parametrize("flavour", ["matrix", "array"])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "dia", "dok", "lil"])
def test_sparse_rows_of_any_format_stay_sparse(layout, flavour):
    _, test, _, rows = train_test_split(getattr(sparse, f"{layout}_{flavour}")(np.diag(NUMBERS)), NUMBERS)
    np.testing.assert_array_equal(test.toarray(), np.diag(NUMBERS)[rows])


def test_a_broken_sparse_matrix_is_refused():
    X = sparse.csc_array(np.eye(4))
    X.indices[0] = 99
    with pytest.raises(ValueError, match="indices"):
        train_test_split(X)


@pytest.mark.parametrize(
    "sizes",
    [{}, {"test_size": 0.33}, {"test_size": 3}, {"train_size": 0.61}, {"train_size": 4, "test_size": 0.2}],
    ids=str,
)
def test_sizes_match_scikit_learn(sizes):
    ours, theirs = train_test_split(NUMBERS, **sizes), oracle.train_test_split(NUMBERS, **sizes)
    assert list(map(len, ours)) == list(map(len, theirs))


def test_the_seed_decides_the_rows_unless_they_are_not_shuffled():
    assert train_test_split(TEXTS) == train_test_split(TEXTS) != train_test_split(TEXTS, random_state=1)
    assert train_test_split(TEXTS, shuffle=False) == oracle.train_test_split(TEXTS, shuffle=False)


@pytest.mark.parametrize("seed", range(10))
def test_each_class_is_within_a_row_of_its_share(seed):
    rng = np.random.default_rng(seed)
    labels, n_test = rng.zipf(1.5, 300), int(rng.integers(1, 300))
    _, test = train_test_split(labels, test_size=n_test, stratify=labels, random_state=seed)
    assert len(test) == n_test
    assert all(abs((test == label).sum() - size * n_test / 300) < 1 for label, size in Counter(labels).items())


def test_label_sets_go_by_their_rarest_label_and_tables_by_their_rows():
    sets, table = [["common", "rare"]] * 4 + [["common"]] * 92 + [[]] * 4, np.c_[NUMBERS % 2, NUMBERS % 5]
    for seed in range(5):
        _, test = train_test_split(sets, stratify=sets, random_state=seed)
        assert (test.count(["common", "rare"]), test.count([])) == (1, 1)
        _, test = train_test_split(table, stratify=table, test_size=0.5, random_state=seed)
        assert len(np.unique(test, axis=0)) == 10


@pytest.mark.parametrize("train_size", [None, 0.3])
@pytest.mark.parametrize("seed", range(5))
def test_groups_stay_whole_and_sizes_count_rows(seed, train_size):
    groups = np.random.default_rng(seed).integers(40, size=1000).astype(str)
    train, test = train_test_split(groups, groups=groups, test_size=0.2, train_size=train_size, random_state=seed)
    assert not set(train) & set(test)
    assert len(test) == np.isin(groups, test).sum() == pytest.approx(200, abs=15)
    assert len(train) == (1000 - len(test) if train_size is None else pytest.approx(300, abs=15))


DAYS = np.random.default_rng(0).integers(12, size=80)
MOMENTS = [datetime(2024, 2, 25) + timedelta(int(day)) for day in DAYS]
TIMES = {
    "numbers": DAYS / 7,
    "datetimes": MOMENTS,
    "dates among datetimes": [moment.date() if row % 2 else moment for row, moment in enumerate(MOMENTS)],
    "numpy": np.array(MOMENTS, "datetime64[ns]"),
    "pandas with a zone": pd.Series(MOMENTS).dt.tz_localize("Asia/Tokyo"),
    "pandas periods": pd.Series(MOMENTS).dt.to_period("D"),
    "polars": pl.Series(MOMENTS).dt.date(),
    "arrow": pa.array(MOMENTS),
    "spellings": [moment.isoformat(" T"[row % 2])[: (10, 16, 19)[row % 3]] for row, moment in enumerate(MOMENTS)],
    "months": np.array([f"2024-{day + 1:02}" for day in DAYS]),
    "offsets": [f"2024-01-01T{day + row % 9:02}:00+{row % 9:02}:00" for row, day in enumerate(DAYS)],
}


@pytest.mark.parametrize("kind", TIMES)
def test_training_is_strictly_earlier_at_the_nearest_cut(kind):
    train, test = train_test_split(DAYS, time=TIMES[kind])
    assert train.max() < test.min()
    assert [*train, *test] == sorted(DAYS)
    assert abs(len(test) - 20) == min(abs((day <= DAYS).sum() - 20) for day in DAYS)


def test_the_hour_that_repeats_is_in_order():
    zone = ZoneInfo("Europe/Paris")
    time = [datetime(2024, 10, 27, 2, 10, tzinfo=zone, fold=1), datetime(2024, 10, 27, 2, 50, tzinfo=zone)]
    assert train_test_split(["late", "early"], time=time) == [["early"], ["late"]]


def test_time_keeps_the_latest_training_rows_and_cuts_no_group():
    assert train_test_split(range(9), time=range(9), train_size=2, test_size=3) == [[4, 5], [6, 7, 8]]
    assert train_test_split(range(6), time=range(6), groups=list("aabcbc")) == [[0, 1], [2, 3, 4, 5]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"test_size": 1.0}, "test_size must be"),
        ({"test_size": 3}, "3 rows cannot be split into 0 to train"),
        ({"test_size": 2, "train_size": 2}, "cannot be split"),
        ({"stratify": [1, 2]}, "array 1 has 3 rows, but stratify has 2"),
        ({"stratify": "label"}, "stratify must be a list"),
        ({"stratify": ["a", None, "b"]}, "stratify is missing in row 1"),
        ({"stratify": [["a"], "b", []]}, "stratify .*'b' in row 1"),
        ({"stratify": [1, 1, 2], "groups": [1, 2, 3]}, "cannot be combined"),
        ({"groups": [1, 1, 1]}, "at least two groups"),
        ({"groups": np.array([1, 2, np.nan])}, "groups is missing in row 2"),
        ({"time": [5, 5, 5]}, "No moment divides"),
        ({"time": [1, 2, 3], "groups": [1, 2, 1]}, "groups overlap"),
        ({"time": ["2024-01-01", "3/4/2024", "2024"]}, "time is '3/4/2024' in row 1"),
        ({"time": ["2024-01-01T00:00Z", "2024-01-02", "2024-01-03"]}, "time zone"),
        ({"time": [1, 2, date(2024, 1, 1)]}, "all numbers"),
        ({"time": np.array(["2024", "NaT", "2025"], "datetime64[Y]")}, "time is missing in row 1"),
        ({"time": list(np.array(["2024", "NaT", "2025"], "datetime64[Y]"))}, "time is missing in row 1"),
        ({"random_state": -1}, "random_state must be"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        train_test_split([1, 2, 3], **options)
