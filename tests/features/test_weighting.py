import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from scipy.special import rel_entr
from sklearn.preprocessing import normalize

from fastml.core.checks import check_rows
from fastml.core.memory import read_only
from fastml.features.weighting import NORM_POWERS, class_divergence, weigh
from tests.core.naive import random_table


def naive_divergence(is_held, codes):
    counts = np.array([is_held[codes == c].sum(axis=0) for c in range(codes.max() + 1)])
    sizes = counts.sum(axis=1, keepdims=True) + 1
    shares = sizes / sizes.sum()
    return rel_entr((counts + 2 * shares) / (counts.sum(axis=0) + 2), shares).sum(axis=0)


def labelled_rows(n_rows, n_columns, n_classes):
    rng = np.random.default_rng(0)
    codes = rng.choice(n_classes, n_rows, p=rng.dirichlet(np.ones(n_classes)))
    is_held = rng.random((n_rows, n_columns)) < rng.random((n_classes, n_columns))[codes]
    is_held[:, 0] = False
    return is_held, check_rows(csr_array(is_held * np.float32(0.5))), codes


@pytest.mark.parametrize("n_classes", [2, 50])
def test_divergence_counts_only_the_members(n_classes):
    is_held, rows, codes = labelled_rows(90, 30, n_classes)
    members = np.flatnonzero(np.arange(90) % 3)
    divergence, frequencies = class_divergence(rows, members, codes, n_threads=1)
    assert_allclose(divergence, naive_divergence(is_held[members], codes[members]), atol=1e-7)
    assert_array_equal(frequencies, is_held[members].sum(axis=0))
    assert (divergence > 0).all()


def test_divergence_does_not_depend_on_threads():
    is_held, rows, codes = labelled_rows(3000, 1000, 5)
    first, *others = (class_divergence(rows, np.arange(3000), codes, n_threads)[0] for n_threads in (1, 2, 7))
    assert_allclose(first, naive_divergence(is_held, codes), atol=1e-7)
    assert_array_equal(others, [first, first])


@pytest.mark.parametrize("norm", NORM_POWERS)
@pytest.mark.parametrize(
    "column_weights", [None, read_only(np.arange(40, dtype=np.float32))], ids=["plain", "weighted"]
)
def test_weigh(norm, column_weights):
    table = random_table(6, 40, np.float32)
    expected = table if column_weights is None else table * column_weights
    matrix = csr_array(table)
    indptr, indices, out = matrix.indptr.astype(np.uint64), matrix.indices.astype(np.uint32), np.empty_like(matrix.data)
    weigh(indptr, indices, matrix.data, column_weights, NORM_POWERS[norm], out)
    matrix.data = out
    assert_allclose(matrix.toarray(), normalize(expected, norm) if norm else expected, rtol=1e-5)
