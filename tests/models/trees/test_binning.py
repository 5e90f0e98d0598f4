import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

from fastml.core.checks import check_rows
from fastml.models.trees.binning import bin_at, bin_matrix
from fastml.models.trees.radix_sort import RADIX_SIZE, sort_keys
from tests.models.trees.naive import awkward_table


@pytest.mark.parametrize("size", [0, 1, 24, 25, 300, 5000])
@pytest.mark.parametrize(("low", "high", "stride"), [(7, 8, 1), (65530, 65540, 1), (0, 8, 2**29), (0, 2**32, 1)])
def test_keys_sort_as_numbers_do(size, low, high, stride):
    keys = np.random.default_rng(size).integers(low, high, size, np.uint64) * np.uint64(stride) << np.uint64(32)
    keys |= np.arange(size, dtype=np.uint64)
    expected = np.sort(keys)
    sort_keys(keys, np.empty_like(keys), np.empty(RADIX_SIZE, np.uint64))
    assert_array_equal(keys, expected)


def bins_of(binned):
    binned = binned._replace(ranges=binned.ranges.view(np.recarray))  # As kernels see it.
    return np.array([[bin_at(binned, i, c) for c in range(len(binned.features))] for i in range(binned.n_rows)])


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("max_bins", [None, 2, 9])
def test_each_value_lies_in_its_bin_and_bins_ascend(seed, max_bins):
    X, _ = awkward_table(seed)
    binned = bin_matrix(check_rows(X, allow_nan=True), 2, max_bins)
    found, values = bins_of(binned), np.where(np.isnan(X), np.inf, X)[:, binned.features]
    assert ((binned.bin_min[found] <= values) & (values <= binned.bin_max[found])).all()
    assert_array_equal(found == binned.ranges["zero"], values == 0)
    assert_array_equal(found == binned.ranges["missing"], values == np.inf)
    for first, _, _, end in binned.ranges.tolist():
        assert (binned.bin_max[first : end - 1] < binned.bin_min[first + 1 : end]).all()
        assert (binned.bin_min[first:end] == binned.bin_max[first:end]).all() or end - first <= max_bins + 3
    assert (np.diff(binned.entries.astype(np.int64) >> 32) >= 0).all()
    assert_array_equal(binned.entries >> 32, found[binned.entries & 2**32 - 1, binned.bin_column[binned.entries >> 32]])


def test_bins_have_equal_frequency_and_a_common_value_has_its_own():
    values = np.concatenate([np.arange(1.0, 1001), np.full(1000, 500.5)])
    binned = bin_matrix(check_rows(values[:, None]), 1, 21)
    sizes = np.bincount(bins_of(binned)[:, 0])[1:]
    assert len(sizes) == 21
    assert sizes.max() == 1000
    assert np.sort(sizes)[-2] <= 100


def test_few_values_are_never_merged_however_rare():
    values = np.repeat([1.0, 2, 3, 4], [1, 1, 500, 1])
    assert_array_equal(bin_matrix(check_rows(values[:, None]), 1, 4).bin_min, [0, 1, 2, 3, 4])


def test_among_many_bins_only_sparse_columns_get_fewer():
    X = np.random.default_rng(0).random((1000, 170))  # 100 bins for each column are over 16,384 in all.
    X[100:, -1] = 0
    ranges = bin_matrix(check_rows(X), 1, 100).ranges
    assert (ranges["end"] - ranges["first"] - 1).tolist() == [100] * 169 + [10]


def test_stored_zeros_and_rare_columns_are_left_out():
    X = sp.csr_array(([0.0, 1, 2, -0.0, 3], [0, 5, 9, 0, 9], [0, 3, 5]), (2, 2**31 - 1))
    assert bin_matrix(check_rows(X), 1).features.tolist() == [5, 9]
    assert bin_matrix(check_rows(X), 1, 255, 2).features.tolist() == [9]
