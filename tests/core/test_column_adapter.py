import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from fastml.core.column_adapter import as_array, as_column, as_list, as_python, is_arrow, is_column

CELLS = ["a", "é", "a"]
IN_ARROW_MEMORY = [pa.array(CELLS), pa.chunked_array([CELLS]), pl.Series(CELLS), pd.Series(CELLS, dtype="str")]
IN_NUMPY_MEMORY = [np.array(CELLS), pd.Series(CELLS, dtype=object)]
OTHERS = [CELLS, tuple(CELLS), np.ma.array(CELLS), pd.Categorical(CELLS), pl.Series(CELLS, dtype=pl.Object)]


@pytest.mark.parametrize("column", IN_ARROW_MEMORY + IN_NUMPY_MEMORY + OTHERS)
def test_every_library_gives_the_same_cells(column):
    assert is_column(column)
    assert as_list(column) == as_array(column).tolist() == list(map(as_python, column)) == CELLS


def test_a_column_stays_in_its_own_memory():
    assert all(is_arrow(as_column(column)) for column in IN_ARROW_MEMORY)
    assert all(as_column(column) is column for column in [*IN_NUMPY_MEMORY, CELLS])
    assert [as_column(column) for column in OTHERS] == [CELLS] * len(OTHERS)


@pytest.mark.parametrize("data", ["ab", b"ab", {"a": 1}, {"a"}, 3, np.eye(2), pa.table({"a": [1]})])
def test_strings_mappings_sets_and_tables_are_not_columns(data):
    assert not is_column(data)


def test_lists_keep_their_types_in_an_array():
    assert as_array([1, "1"]).tolist() == [1, "1"]
    assert (as_array([[1, 2]]).shape, as_array([[1, 2]], lists_as_objects=True).shape) == ((1, 2), (1,))


@pytest.mark.parametrize(("column", "loaded"), [("('a',)", []), ("__import__('pyarrow').nulls(1)", ["pyarrow"])])
def test_no_other_library_is_imported(column, loaded):
    script = f"from fastml.core.column_adapter import *; as_list({column}), as_array({column})"
    script += "; import sys; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert sorted({"pandas", "polars", "pyarrow"} & set(modules)) == loaded
