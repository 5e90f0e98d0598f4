import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import rbf_kernel

from fastml.core.checks import check_rows
from fastml.models.kernel_machines.basis import CallableBasis
from fastml.models.kernel_machines.cache import KernelCache
from fastml.models.kernel_machines.streaming_moments import moments_of
from tests.models.kernel_machines.problems import rings

X, _ = rings(90)


@pytest.mark.parametrize(("n_rows", "is_eager"), [(0, True), (7, True), (60, False), (90, False), (90, True)])
def test_any_size_gives_the_gram_matrixs_values(n_rows, is_eager):
    cache = KernelCache(CallableBasis(check_rows(X), rbf_kernel, {}), n_rows * 90 * 8, 1, is_eager=is_eager)
    gram, rng = rbf_kernel(X), np.random.default_rng(n_rows)
    assert cache.is_full == (is_eager and n_rows == 90)
    for size in rng.integers(1, 40, 12):
        indices, weights = rng.permutation(90)[:size], rng.integers(-1, 2, (3, size)) / 2
        expected = weights @ gram[indices][:, np.r_[5:20, 50:90]]
        assert_allclose(cache.combine(indices, weights, [range(5, 20), range(50, 90)], 2), expected, atol=1e-12)
        assert_allclose(cache.submatrix(indices, 1), gram[np.ix_(indices, indices)], atol=1e-12)


def test_only_rows_with_a_weight_are_computed_and_only_once():
    sizes = []
    basis = CallableBasis(check_rows(X), lambda A, B: sizes.append(len(A)) or A @ B.T, {})
    cache = KernelCache(basis, 10 * 90 * 8, 1, is_eager=True)
    for weights in [1.0, 0, 1, 0], [1.0, 1, 1, 0], [2.0, 2, 2, 0]:
        cache.combine(np.arange(4), np.array([weights]), [range(90)], 1)
    assert sizes == [2, 1]


def test_moments_keep_their_digits_far_from_zero():
    features = np.random.default_rng(0).normal(size=(500, 300)) + 1e8
    moments = moments_of(np.array_split(features.copy(), 7), 300, 2)
    assert_allclose(moments.means, features.mean(axis=0), rtol=1e-14)
    assert_allclose(moments.scatter / moments.n_rows, np.cov(features.T, bias=True), atol=1e-9)
