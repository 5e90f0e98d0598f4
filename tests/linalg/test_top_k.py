import numpy as np
import pytest

from fastml.linalg.top_k import top_k


def naive_top_k(scores, k):
    return [sorted(range(len(row)), key=lambda j: (-row[j], j))[:k] for row in scores.tolist()]


@pytest.mark.parametrize("k", [1, 2, 5, 36, 37, 100])
@pytest.mark.parametrize(
    "values", [[0.0], [-np.inf, -0.0, 0.0, 1.0, np.inf], np.linspace(-1, 1, 1000)], ids=["equal", "ties", "distinct"]
)
def test_it_matches_a_full_sort(k, values):
    scores = np.random.default_rng(k).choice(values, (50, 37))
    for table in scores, np.sort(scores), scores.T, scores.astype(np.float32):
        assert top_k(table, k).tolist() == naive_top_k(table, k)


def test_nan_comes_last():
    assert top_k(np.array([[np.nan, 1, np.nan, 2]]), 3).tolist() == [[3, 1, 0]]


@pytest.mark.parametrize(("shape", "expected"), [((0, 4), (0, 2)), ((3, 0), (3, 0))])
def test_an_empty_table_gives_an_empty_result(shape, expected):
    assert top_k(np.zeros(shape), 2).shape == expected
