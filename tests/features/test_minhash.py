import re

import numpy as np
import pytest

from fastml.features.counting import Counts, TokenRules
from fastml.features.duplicates import duplicate_clusters
from fastml.features.featurizer import TableFeaturizer
from fastml.features.fingerprints import WORDING, find_sorted, mix64, with_wording
from fastml.features.minhash import MinHashIndex, Sketches, unite
from fastml.features.texts import encode
from fastml.runtime.arrays import offsets_of
from tests.auto.corpus import corpus


def sketches_of(rows, idf, columns=None):
    indices = np.concatenate(rows).astype(np.uint32)
    counts = Counts(offsets_of(np.array(list(map(len, rows)))), indices, np.ones(len(indices), np.float32))
    return Sketches.of(counts, np.arange(len(rows)), idf, columns, 2)


def clusters(texts):
    return duplicate_clusters(TableFeaturizer.for_columns(None, TokenRules((1, 2))), texts, None, 2)


@pytest.mark.parametrize("n_shared", [0, 10, 25, 40])
def test_hashes_agree_as_often_as_the_weighted_jaccard_similarity_says(n_shared):
    rng = np.random.default_rng(n_shared)
    idf = rng.integers(0, 256, 80 * 300, np.uint8)
    weights, left = (idf / 255) ** 3, np.arange(80 * 300).reshape(300, 80)[:, :40]
    right = left + 40 - n_shared
    first, second = sketches_of(left, idf), sketches_of(right, idf)
    exact = [
        weights[np.intersect1d(*pair)].sum() / weights[np.union1d(*pair)].sum()
        for pair in zip(left, right, strict=True)
    ]
    assert (first.hashes == second.hashes).mean() == pytest.approx(np.mean(exact), abs=0.02)
    assert first.weights == pytest.approx(weights[left].sum(axis=1), rel=1e-5)


def test_a_sketch_ignores_the_order_and_the_numbering_of_the_columns():
    rng = np.random.default_rng(0)
    idf, columns, row = rng.integers(0, 256, 100, np.uint8), rng.permutation(100), rng.permutation(100)[:30]
    assert (sketches_of([row], idf, columns).hashes == sketches_of([columns[row][::-1]], idf).hashes).all()


def test_a_query_finds_the_original_of_an_edited_row_and_none_for_a_new_one():
    idf, rows = np.full(40_000, 255, np.uint8), np.arange(20_000).reshape(500, 40)
    index, own = MinHashIndex.of(sketches_of(rows, idf))
    assert set(own.rows.flat) == {-1}
    assert index.query(sketches_of(rows[:, 5:], idf), 2).rows.max(axis=1).tolist() == list(range(500))
    assert set(index.query(sketches_of(rows + 20_000, idf), 2).rows.flat) == {-1}


def test_a_chain_of_similar_rows_does_not_become_one_cluster():
    rows = np.arange(40) + 4 * np.arange(1000)[:, None]
    index, matches = MinHashIndex.of(sketches_of(rows, np.full(5000, 255, np.uint8)))
    leaders = unite(np.arange(1000), index.sketches, matches, matches.rows >= 0)
    assert 3 < np.bincount(leaders).max() < 30


@pytest.mark.parametrize("n_texts", [40, 3000])
def test_unrelated_texts_stay_apart_even_under_one_long_signature(n_texts):
    signature = " ".join(f"legal{at}" for at in range(60))
    assert len(set(clusters([f"{text} {signature}" for text in corpus(n_texts)[0]]))) >= 0.98 * n_texts


def test_clusters_do_not_depend_on_the_order_of_the_rows():
    texts = [f"{prefix} {text}" for text in corpus(500)[0] for prefix in ("", "Re: >", "Fwd: see below")]
    found = clusters(texts)
    assert found.tolist() == clusters(texts[::-1])[::-1].tolist()
    assert len(set(found)) == pytest.approx(500, abs=10)


@pytest.mark.parametrize("seed", range(5))
def test_texts_share_their_wording_if_only_numbers_case_and_punctuation_differ(seed):
    rng = np.random.default_rng(seed)
    texts = ["".join(rng.choice(list("aAé17 .#"), rng.integers(6))) for _ in range(500)]
    hashes = with_wording(rng.integers(2**64, size=500, dtype=np.uint64), [encode(texts)]) & WORDING
    words = ["".join(word for word in re.findall(r"\w+", text.lower()) if not word.isdigit()) for text in texts]
    expected = [word or at for at, word in enumerate(words)]
    assert len(set(hashes)) == len(set(expected)) == len(set(zip(hashes, expected, strict=True)))


@pytest.mark.parametrize("n_keys", [0, 1, 1000])
def test_find_sorted(n_keys):
    hashes = mix64(np.random.default_rng(0).integers(3000, size=5000).astype(np.uint64))
    keys = np.unique(hashes)[:n_keys]
    positions = {key: at for at, key in enumerate(keys.tolist())}
    assert find_sorted(keys, hashes).tolist() == [positions.get(value, -1) for value in hashes.tolist()]
