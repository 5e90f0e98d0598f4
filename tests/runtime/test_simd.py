import numba
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastml.runtime.simd import (
    add_scaled,
    flag_mask,
    load,
    load_uint64,
    prefetch,
    soft_threshold,
    store,
    trailing_zeros,
)


# Not `kernel`, whose disk cache would miss an edit to this file.
@numba.njit(boundscheck=True)
def triple_and_shrink(values, first, lanes):
    prefetch(values, 10**9)
    vector = load(values, first, lanes)
    store(values, first, soft_threshold(add_scaled(vector, 2, vector), 4))


@pytest.mark.parametrize(("width", "dtype"), [(1, np.float64), (12, np.float32)])
def test_only_the_chosen_lanes_change(width, dtype):
    values = np.arange(-7, 8, dtype=dtype)
    expected, chosen = values.copy(), slice(1, 1 + width)
    expected[chosen] = np.sign(values[chosen]) * np.maximum(abs(3 * values[chosen]) - 4, 0)
    triple_and_shrink(values, 1, (0,) * width)
    assert_array_equal(values, expected)


@numba.njit(boundscheck=True)
def read_bytes(data, first):
    flagged = flag_mask(data, first, np.uint8(4))
    return load_uint64(data, first), flagged, trailing_zeros(flagged), trailing_zeros(np.uint64(0))


def test_bytes_are_read_from_any_place():
    data = np.random.default_rng(0).integers(0, 256, 70, np.uint8)
    flagged = np.flatnonzero(data[3:67] & 4).tolist()
    assert read_bytes(data, 3) == (
        int.from_bytes(data[3:11], "little"),
        sum(1 << bit for bit in flagged),
        flagged[0],
        64,
    )


def test_bounds_checks_cover_the_last_lane():
    with pytest.raises(IndexError):
        triple_and_shrink(np.zeros(20, np.float32)[:12], 1, (0,) * 12)
