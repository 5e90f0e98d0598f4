import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

from fastml.core.checks import check_rows
from fastml.core.rows import BLOCK_ENTRIES
from fastml.linalg.weight_tiles import (
    multiply,
    output_groups,
    read_only_tile,
    transposed_multiplier,
    unpadded,
    zero_tile,
)
from tests.core.naive import random_table


def normal(*shape, dtype=np.float64):
    return np.random.default_rng(1).normal(size=shape).astype(dtype)


@pytest.mark.parametrize(
    ("layout", "dtype", "n_outputs"),
    [
        *((csr_array, np.float32, n_outputs) for n_outputs in (1, 2, 3, 7, 9, 13, 16, 20, 50)),
        (csr_array, np.float64, 1),
        (np.asarray, np.float64, 1),
        (np.asarray, np.float64, 3),
        (np.asarray, np.float32, 20),
    ],
)
def test_product(layout, dtype, n_outputs):
    table, weights = random_table(9, 70, dtype), normal(70, n_outputs, dtype=dtype)
    product = multiply(check_rows(layout(table)), read_only_tile(weights))
    assert_allclose(product, table @ weights, atol=200 * np.finfo(dtype).eps, strict=True)


@pytest.mark.parametrize(
    ("layout", "n_outputs"), [(csr_array, 1), (csr_array, 3), (csr_array, 20), (np.asarray, 1), (np.asarray, 40)]
)
def test_transposed_product_starts_afresh_on_each_call(layout, n_outputs):
    table, factors = random_table(9, 70), normal(9, n_outputs)
    factors[3], factors[4, 1:] = 0, 0
    multiply_transposed = transposed_multiplier(check_rows(layout(table)), n_outputs, n_threads=1)
    first, second = multiply_transposed(factors), multiply_transposed(2 * factors)
    assert_allclose(first, table.T @ factors, atol=1e-12)
    assert_array_equal(second, 2 * first)


def test_products_of_many_blocks_do_not_depend_on_threads():
    table = random_table(3 * BLOCK_ENTRIES // 64, 64)
    rows, weights, factors = check_rows(table), normal(64, 1), normal(len(table), 1)
    products = [multiply(rows, read_only_tile(weights), n_threads) for n_threads in (1, 2, 7)]
    transposed = [transposed_multiplier(rows, 1, n_threads)(factors) for n_threads in (1, 2, 7)]
    for (first, *others), expected in [(products, table @ weights), (transposed, table.T @ factors)]:
        assert_allclose(first, expected, atol=1e-9)
        assert_array_equal(others, [first, first])


@pytest.mark.parametrize("n_outputs", [1, 3, 16, 17, 33, 736])
def test_tiles_and_groups_cover_every_output(n_outputs):
    tile = zero_tile(5, n_outputs, np.float32)
    assert tile.values.shape[1] % len(tile.lanes) == 0
    assert tile.values.ctypes.data % 64 == 0
    assert_array_equal(unpadded(tile, n_outputs), np.zeros((5, n_outputs), np.float32), strict=True)

    groups = [range(n_outputs)[group] for group in output_groups(n_outputs)]
    assert [k for group in groups for k in group] == list(range(n_outputs))
    assert max(map(len, groups)) - min(map(len, groups)) <= 1
