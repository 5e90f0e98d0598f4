import copy
import pickle

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

from fastml.core.checks import check_rows
from fastml.core.rows import column, row_blocks, span, squared_norms
from tests.core.naive import random_table

pytestmark = pytest.mark.parametrize("layout", [csr_array, np.asarray])


def test_both_layouts_are_read_in_one_way(layout):
    table = random_table(5, 7)
    rows = check_rows(layout(table))
    for i, expected in enumerate(table):
        start, stop = span(rows, i)
        entries = {column(rows, p, int(start)): rows.data[p] for p in range(start, stop)}
        assert [entries.get(j, 0) for j in range(7)] == expected.tolist()


def test_squared_norms_of_float32_do_not_overflow(layout):
    table = random_table(5, 70, np.float32) * np.float32(1e30)
    assert_allclose(squared_norms(check_rows(layout(table)), 1), (table.astype(float) ** 2).sum(axis=1))


def test_blocks_hold_each_row_once(layout):
    blocks = row_blocks(check_rows(layout(random_table(100, 10))), entries=100)
    assert len(blocks) > 4
    assert [i for block in blocks for i in block] == list(range(100))


def test_copies_need_no_compilation_of_their_own(layout):
    rows = check_rows(layout(random_table(5, 7)))
    for copied in pickle.loads(pickle.dumps(rows)), copy.deepcopy(rows):
        assert numba.typeof(copied) == numba.typeof(rows)
        assert copied.data.tolist() == rows.data.tolist()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("members", [[3, 0, 3, -1], [True, False, False, True, True], np.zeros(0, int)])
def test_take_selects_rows_as_numpy_does(layout, dtype, members):
    table = random_table(5, 7).astype(dtype)
    taken = check_rows(layout(table)).take(np.array(members))
    assert taken.data.dtype == dtype
    np.testing.assert_array_equal(csr_array(taken.matrix()).toarray(), table[members])
