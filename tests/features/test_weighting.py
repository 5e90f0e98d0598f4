import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array
from sklearn.preprocessing import normalize

from fastml.features.weighting import NORM_POWERS, scale_and_normalize
from fastml.runtime.arrays import read_only
from tests.core.naive import random_table


@pytest.mark.parametrize("norm", NORM_POWERS)
@pytest.mark.parametrize(
    "column_weights", [None, read_only(np.arange(40, dtype=np.float32))], ids=["plain", "weighted"]
)
def test_weighting_and_normalisation_match_scikit_learn(norm, column_weights):
    table = random_table(6, 40, np.float32)
    expected = table if column_weights is None else table * column_weights
    matrix = csr_array(table)
    indptr, indices, out = matrix.indptr.astype(np.uint64), matrix.indices.astype(np.uint32), np.empty_like(matrix.data)
    scale_and_normalize(indptr, indices, matrix.data, column_weights, NORM_POWERS[norm], 0.0, out)
    matrix.data = out
    assert_allclose(matrix.toarray(), normalize(expected, norm) if norm else expected, rtol=1e-5)
