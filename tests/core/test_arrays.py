import numpy as np
import pytest

from fastml.runtime.arrays import aligned_empty, aligned_zeros, offsets_of


@pytest.mark.parametrize(("shape", "alignment"), [((3, 5), 64), ((2**18, 3), 2**21)])
def test_aligned_zeros(shape, alignment):
    array = aligned_zeros(shape, np.float32)
    assert (array.shape, array.dtype, array.ctypes.data % alignment, array.any()) == (shape, np.float32, 0, False)


def test_large_empty_vector_starts_on_a_huge_page():
    array = aligned_empty(2**20 + 1, np.uint32)
    assert (array.shape, array.dtype, array.ctypes.data % 2**21) == ((2**20 + 1,), np.uint32, 0)


def test_offsets_do_not_wrap():
    assert offsets_of(np.array([2**31 - 1, 0, 2**31 - 1], np.int32)).tolist() == [0, 2**31 - 1, 2**31 - 1, 2**32 - 2]
