from collections import Counter
from contextlib import closing

import numpy as np
import pytest

from fastml.core.progress import unseen
from fastml.training.budget import Budget
from fastml.training.shards import ShardWriter
from tests.training.rows import as_tuples, random_examples

PARTS = [random_examples(300, has_sets=k > 6, seed=k, first=300 * k) for k in range(10)]


def piled(room, *, min_rows=1, most=10**6, n_threads=2, keeps_groups=False):
    with closing(ShardWriter(Budget(room, 60_000, 0, 0), 0, n_threads, keeps_groups=keeps_groups)) as pile:
        for part in PARTS:
            pile.add(part)
        keys = pile.commonest_keys(min_rows, most).keys.tolist()
        shards = pile.shards(lambda examples: examples, 1, unseen)
        return keys, shards.is_on_disk, list(shards.visit(lambda _, shard: as_tuples(shard)))


@pytest.mark.parametrize("room", [1, 200_000, 10**9])
def test_every_row_arrives_once_and_unchanged(room):
    _, is_on_disk, shards = piled(room)
    assert sorted(row for shard in shards for row in shard) == [row for part in PARTS for row in as_tuples(part)]
    assert is_on_disk == (len(shards) > 5) == (room < 10**9)


@pytest.mark.parametrize("room", [1, 10**9])
@pytest.mark.parametrize(("min_rows", "most"), [(1, 10**6), (2, 10**6), (1, 40)])
def test_the_commonest_keys_are_exact(room, min_rows, most):
    counts = Counter(key for part in PARTS for key in part.indices.tolist())
    expected = sorted((key for key in counts if counts[key] >= min_rows), key=lambda key: (counts[key], key))
    assert piled(room, min_rows=min_rows, most=most)[0] == expected[::-1][:most]


def test_each_shard_is_a_sample_of_the_whole_file_whatever_the_threads():
    shards = piled(1)[2]
    assert [np.mean([row[0] for row in shard]) for shard in shards] == pytest.approx([1500] * len(shards), rel=0.12)
    assert shards == piled(1, n_threads=1)[2] == piled(1, n_threads=7)[2]


def test_a_query_stays_in_one_shard():
    groups = [{row[1] for row in shard} for shard in piled(1, keeps_groups=True)[2]]
    assert len(groups) > 5
    assert sum(map(len, groups)) == len(set().union(*groups))
