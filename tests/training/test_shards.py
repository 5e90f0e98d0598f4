from collections import Counter
from contextlib import closing

import numpy as np
import pytest

from fastml.runtime.progress import no_progress
from fastml.training.budget import Budget
from fastml.training.local.shards import ShardWriter
from tests.training.rows import as_tuples, random_examples

PARTS = [random_examples(300, has_sets=k > 6, seed=k, first=300 * k) for k in range(10)]


def written(room, *, min_df=1, max_features=10**6, n_threads=2, by_group=False):
    with closing(ShardWriter(Budget(room, 60_000, 0, 0), 0, n_threads, by_group=by_group)) as writer:
        for part in PARTS:
            writer.add(part)
        keys = writer.most_frequent_keys(min_df, max_features).keys.tolist()
        shards = writer.shards(lambda examples: examples, 1, no_progress)
        return keys, shards.is_on_disk, list(shards.visit(lambda _, shard: as_tuples(shard)))


@pytest.mark.parametrize("room", [1, 200_000, 10**9])
def test_every_row_arrives_once_and_unchanged(room):
    _, is_on_disk, shards = written(room)
    assert sorted(row for shard in shards for row in shard) == [row for part in PARTS for row in as_tuples(part)]
    assert is_on_disk == (len(shards) > 5) == (room < 10**9)


@pytest.mark.parametrize("room", [1, 10**9])
@pytest.mark.parametrize(("min_df", "max_features"), [(1, 10**6), (2, 10**6), (1, 40)])
def test_the_most_frequent_keys_are_exact(room, min_df, max_features):
    counts = Counter(key for part in PARTS for key in part.indices.tolist())
    expected = sorted((key for key in counts if counts[key] >= min_df), key=lambda key: (counts[key], key))
    assert written(room, min_df=min_df, max_features=max_features)[0] == expected[::-1][:max_features]


def test_each_shard_is_a_sample_of_the_whole_file_whatever_the_threads():
    shards = written(1)[2]
    assert [np.mean([row[0] for row in shard]) for shard in shards] == pytest.approx([1500] * len(shards), rel=0.12)
    assert shards == written(1, n_threads=1)[2] == written(1, n_threads=7)[2]


def test_a_query_stays_in_one_shard():
    groups = [{row[1] for row in shard} for shard in written(1, by_group=True)[2]]
    assert len(groups) > 5
    assert sum(map(len, groups)) == len(set().union(*groups))
