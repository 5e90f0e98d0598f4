import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from fastml.core.checks import check_rows
from fastml.solvers.pair_sampling import PairSampler, RankedPairs, differences
from fastml.solvers.pairwise_sgd import add_column_moments


@pytest.mark.parametrize("seed", range(4))
def test_each_pair_costs_on_average_what_the_objective_says(seed):
    rng, n_rows, n_draws = np.random.default_rng(seed), 24, 20_000
    relevance, queries = rng.choice([-1, 0.5, 3], n_rows), rng.integers(6, size=n_rows)
    weights = rng.choice([0.0, 1, 1, 3], n_rows)
    are_partners = (queries[:, None] == queries) & (relevance[:, None] != relevance)
    shares = are_partners * weights / np.maximum(are_partners @ weights, 1e-9)[:, None]
    costs = shares * weights[:, None] / weights[weights > 0].mean()

    sampler, found = PairSampler(relevance, queries, weights), np.zeros((n_rows, n_rows))
    pairs = sampler.draw(np.tile(sampler.positions, n_draws), rng)
    np.add.at(found, (pairs.better, pairs.worse), pairs.costs / n_draws)
    assert_allclose(found, (costs + costs.T) * (relevance[:, None] > relevance), rtol=0.05)


def test_weights_far_apart_give_finite_costs():
    sampler = PairSampler(np.array([0, 1]), np.zeros(2), np.array([1e30, 1.0]))
    assert_allclose(sampler.draw(sampler.positions, np.random.default_rng(0)).costs, [2, 2e-30])


def unsorted(table):
    flipped = sp.csr_array(table[:, ::-1])
    return sp.csr_array((flipped.data, table.shape[1] - 1 - flipped.indices, flipped.indptr), table.shape)


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array, unsorted])
@pytest.mark.parametrize(("n_pairs", "n_columns"), [(140_000, 1), (30_000, 6), (3, 300_000)])
def test_differences_and_their_moments_agree_with_numpy(layout, n_pairs, n_columns):
    rng = np.random.default_rng(n_columns)
    table, factors = rng.integers(-1, 3, (9, n_columns)).astype(np.float32), rng.random(n_columns)
    pairs = RankedPairs(*rng.integers(9, size=(2, n_pairs)), rng.random(n_pairs))
    expected = (table[pairs.better] - table[pairs.worse]) * factors

    parts, moments = [], np.zeros((n_columns, 3))
    for block, norms, costs in differences(check_rows(layout(table)), pairs, factors):
        arrays = block.data, block.indices.astype(int), block.indptr.astype(int)
        parts.append((sp.csr_array(arrays, (block.n_rows, n_columns)).toarray(), norms.copy(), costs))
        add_column_moments(block, np.full(n_columns, 1.5), moments)
    found, norms, costs = map(np.concatenate, zip(*parts, strict=True))
    assert len(parts) > 1
    assert_array_equal(found, expected)
    assert_array_equal(costs, pairs.costs)
    assert_allclose(norms, (expected**2).sum(axis=1))
    trimmed = expected * (np.abs(expected) <= 1.5)
    assert_allclose(moments.T, [(trimmed != 0).sum(axis=0), (trimmed**2).sum(axis=0), (trimmed**4).sum(axis=0)])
