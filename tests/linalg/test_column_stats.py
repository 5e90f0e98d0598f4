import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

from fastml.core.checks import check_rows
from fastml.linalg.column_stats import ColumnStats, weighted_scaler

RNG = np.random.default_rng(0)
TABLE = np.column_stack([RNG.normal(50, 2, 200), RNG.normal(0, 9, 200) * (RNG.random(200) < 0.2), np.zeros(200)])


@pytest.mark.parametrize("layout", [np.asarray, csr_array])
def test_both_scalers_standardise_dense_columns_and_keep_sparse_ones_sparse(layout):
    rows, nonzeros = check_rows(layout(TABLE)), TABLE[TABLE[:, 1] != 0, 1]
    stats = ColumnStats(ColumnStats.of(rows.between(0, 70)).sums + ColumnStats.of(rows.between(70, 200)).sums)
    assert_allclose(stats.nonzero_moments(slice(1, 2)), [[nonzeros.mean()], [nonzeros.var()]])
    expected = (TABLE - [TABLE[:, 0].mean(), 0, 0]) / [TABLE[:, 0].std(), np.mean(nonzeros**2) ** 0.5, 1]
    for scaler in stats.scaler(with_mean=True), weighted_scaler(rows, np.ones(200), 1):
        assert_allclose(scaler.transform(rows).sparse().matrix().toarray(), expected, atol=1e-9)
