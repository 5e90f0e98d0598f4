import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.metrics.pairwise import rbf_kernel

from fastml import (
    KernelMatchingPursuitClassifier,
    KernelMatchingPursuitRegressor,
    RBFNetworkClassifier,
    RBFNetworkRegressor,
)
from fastml.models.kernel_machines.rbf_network import medoids
from tests.models.kernel_machines.problems import rings, wave

BLOBS = np.repeat([[0.0, 0], [10, 0], [0, 10]], 30, axis=0) + np.random.default_rng(0).normal(size=(90, 2))


def naive_pursuit(gram, targets, size):
    def error(columns):
        features = np.c_[gram[:, columns], np.ones(len(gram))]
        return np.sum((features @ np.linalg.lstsq(features, targets)[0] - targets) ** 2)

    chosen = []
    for _ in range(size):
        chosen.append(min(set(range(len(gram))) - set(chosen), key=lambda j: error([*chosen, j])))
    return chosen


def test_pursuit_adds_the_function_that_best_fits_the_residual():
    X, y = wave(80)
    model, gram = KernelMatchingPursuitRegressor(gamma=1, alpha=0, n_nonzero_coefs=8).fit(X, y), rbf_kernel(X, gamma=1)
    assert model.support_.tolist() == naive_pursuit(gram, y, 8)
    peer = LinearRegression().fit(gram[:, model.support_], y)
    assert_allclose([*model.dual_coef_[0], *model.intercept_], [*peer.coef_, peer.intercept_], rtol=1e-5)


def test_classes_share_their_functions():
    X, y = rings(80, 3)
    model = KernelMatchingPursuitClassifier(gamma=1, alpha=0, n_nonzero_coefs=6).fit(X, y)
    assert model.support_.tolist() == naive_pursuit(rbf_kernel(X, gamma=1), 2 * np.eye(3)[y] - 1, 6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_pursuit_ends_when_the_functions_are_dependent(dtype):
    X, y = wave()
    model = KernelMatchingPursuitRegressor(kernel="linear", alpha=0).fit(X.astype(dtype), y)
    assert len(model.support_) <= 3  # Two span the plane. A third may lower the least penalty.
    assert_allclose(model.predict(X), LinearRegression().fit(X, y).predict(X), atol=1e-3)
    assert_allclose(KernelMatchingPursuitRegressor().fit(X.astype(dtype), 0 * y + 7).predict(X), 7)


def test_a_few_candidates_are_fitted_to_all_rows():
    X, y = wave()
    model = KernelMatchingPursuitRegressor(gamma=1, alpha=0.5, n_candidates=20, n_nonzero_coefs=20).fit(X, y)
    features = rbf_kernel(X, model.support_vectors_, gamma=1)
    assert_allclose(model.predict(X), Ridge(0.5).fit(features, y).predict(features), atol=1e-6)
    with pytest.raises(ValueError, match="Raise n_candidates"):
        model.set_params(n_nonzero_coefs=21).fit(X, y)


def test_a_network_is_ridge_regression_on_its_centres():
    X, y = wave()
    model = RBFNetworkRegressor(gamma=1, n_centers=20, alpha=0.5, cache_size=0.01).fit(X, y)
    features = rbf_kernel(X, model.centers_, gamma=1)
    assert_allclose(model.predict(X), Ridge(alpha=0.5).fit(features, y).predict(features))


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
def test_centres_are_the_clusters_means(layout):
    centres = RBFNetworkClassifier(n_centers=3).fit(layout(BLOBS), np.arange(90) // 30).centers_
    assert sp.issparse(centres) == (layout is sp.csr_array)
    assert_allclose(np.sort(sp.csr_array(centres).toarray(), 0), np.sort(BLOBS.reshape(3, 30, 2).mean(axis=1), 0))


def test_medoids_are_the_items_nearest_those_means():
    blobs = BLOBS.reshape(3, 30, 2)
    nearest = np.linalg.norm(blobs - blobs.mean(axis=1, keepdims=True), axis=2).argmin(axis=1)
    assert_array_equal(medoids(BLOBS @ BLOBS.T, 3, np.random.default_rng(0)), nearest + np.arange(3) * 30)
    assert len(medoids(np.ones((9, 9)), 3, np.random.default_rng(0))) == 1


@pytest.mark.parametrize("seed", range(5))
def test_pursuit_among_nearly_equal_functions_stays_stable(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(2000, 2))
    y = np.sin(X[:, 0]) + 0.3 * rng.normal(size=2000)
    assert KernelMatchingPursuitRegressor().fit(X[:1000], y[:1000]).score(X[1000:], y[1000:]) > 0.78
    X *= [1, 1000]
    assert KernelMatchingPursuitRegressor(alpha=0).fit(X, y).score(X, y) > 0
