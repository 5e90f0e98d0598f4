import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import pairwise

import fastml
from fastml.core.checks import check_rows
from fastml.linalg.pairwise.kernels import named_kernel
from tests.linalg.pairwise import naive

pytestmark = pytest.mark.usefixtures("small_tiles")
CASES = [
    ("linear", {}),
    ("cosine", {}),
    ("rbf", {}),
    ("rbf", {"gamma": 0.3}),
    ("poly", {}),
    ("polynomial", {"gamma": 0.1, "degree": 6, "coef0": -0.5}),
    ("sigmoid", {}),
    ("tanh", {"gamma": 0.5, "coef0": 0}),
]


@pytest.mark.parametrize(("metric", "params"), CASES)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("is_sparse", [True, False])
def test_they_match_scikit_learn(metric, params, dtype, is_sparse):
    X, Y = (naive.text_like(n, dtype=dtype, seed=n) for n in (170, 300))
    X, Y = (X, Y) if is_sparse else (X.toarray(), Y.toarray())
    tolerance = 2e-5 if dtype == np.float32 else 1e-11
    for other in Y, None:
        found = fastml.pairwise_kernels(X, other, metric, **params)
        tables = naive.table(X), naive.table(X if other is None else other)
        assert found.dtype == dtype
        expected = pairwise.pairwise_kernels(*tables, metric.replace("tanh", "sigmoid"), **params)
        assert_allclose(found, expected, rtol=tolerance, atol=tolerance)
    assert_array_equal(found, found.T)


def test_the_quadratic_kernel_is_a_dot_product_of_six_features():
    X = np.random.default_rng(0).normal(size=(20, 2))
    (a, b), root = X.T, np.sqrt(2)
    features = np.column_stack([a**0, root * a, root * b, a**2, root * a * b, b**2])
    assert_allclose(fastml.pairwise_kernels(X, metric="poly", gamma=1, coef0=1, degree=2), features @ features.T)


@pytest.mark.parametrize("layout", [sp.csr_array, np.asarray])
def test_rbf_sees_small_distances_far_from_zero(layout):
    X = layout(np.float32([[10000, 1], [10000, 2], [0, 0], [1, 0], [0, 0]]))
    assert_allclose(fastml.pairwise_kernels(X, metric="rbf", gamma=1)[0, :3], [1, np.exp(-1), 0], rtol=1e-6)


@pytest.mark.parametrize("name", ["linear", "cosine", "rbf", "poly", "tanh"])
def test_the_diagonal_is_that_of_the_matrix(name):
    rows, kernel = check_rows(naive.text_like(20)), named_kernel(name, 0.1, 3, 0.5)
    matrix = kernel.matrix(rows, kernel.prepared(rows, 1), 1, np.empty((20, 20)))
    assert_allclose(kernel.diagonal(rows, 1), np.diag(matrix))


def test_a_function_gets_two_rows():
    assert fastml.pairwise_kernels([[1, 2], [3, 0]], metric=lambda x, y: np.minimum(x, y).sum()).tolist() == [
        [3, 1],
        [1, 3],
    ]


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"gamma": 1}, "'linear' takes no gamma"),
        ({"metric": "rbf", "gamma": -1}, "gamma must be"),
        ({"metric": "poly", "degree": 2.5}, "degree must be"),
        ({"metric": "poly", "degree": 900}, "overflows"),
        ({"metric": "chi2"}, "metric must be"),
    ],
)
def test_mistakes(params, message):
    with pytest.raises(ValueError, match=message):
        fastml.pairwise_kernels([[10.0, 2.0]], **params)


def test_a_matrix_too_large_for_memory_is_refused_with_its_size():
    with pytest.raises(MemoryError, match=r"would take 4,000\.0 GB"):
        fastml.pairwise_kernels(sp.csr_array((1_000_000, 5), dtype=np.float32), metric="rbf")
