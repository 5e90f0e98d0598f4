from contextlib import closing

import numpy as np
import pytest

from fastml.features.counting import TokenRules, count_ngrams
from fastml.features.fingerprints import fingerprints
from fastml.runtime.spill import SpillFile
from fastml.training.examples import concatenate
from tests.training.rows import as_tuples, random_examples


@pytest.mark.parametrize("seed", range(20))
def test_taking_slicing_joining_and_storing_keep_every_row_whole(seed):
    rng = np.random.default_rng(seed)
    parts = [random_examples(rng.integers(0, 30), has_sets=rng.random() < 0.5, seed=seed + k) for k in range(4)]
    expected = [row for part in parts for row in as_tuples(part)]
    joined, order = concatenate(parts), rng.integers(0, len(expected), 50)
    assert as_tuples(joined) == expected
    assert as_tuples(joined.take(order)) == [expected[row] for row in order]
    start, stop = sorted(rng.integers(0, len(expected) + 1, 2))
    with closing(SpillFile()) as spill:
        assert as_tuples(joined.spilled_to(spill).between(start, stop)) == expected[start:stop]


def test_duplicates_share_a_fingerprint():
    prints = fingerprints(count_ngrams(["", "A b", "", "a  B", "b a", "", "a b a b"], TokenRules((1, 2)))).tolist()
    assert [prints.index(value) for value in prints] == [0, 1, 0, 1, 4, 0, 6]
