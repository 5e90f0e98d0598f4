from datetime import date, datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from fastml.features.category_codes import MISSING, UNKNOWN, as_categories

CONTAINERS = {
    "list": list,
    "iterator": iter,
    "objects": lambda cells: np.array(cells, object),
    "pandas": pd.Series,
    "pandas objects": lambda cells: pd.Series(cells, dtype=object),
    "pandas nullable": lambda cells: pd.Series(cells).convert_dtypes(),
    "pandas categories": lambda cells: pd.Series(cells, dtype="category"),
    "pandas array of categories": pd.Categorical,
    "polars": pl.Series,
    "arrow": pa.array,
    "arrow slice": lambda cells: pa.array(cells[:1] + cells).dictionary_encode()[1:],
    "arrow chunks": lambda cells: pa.chunked_array([pa.array(cells)[:2], pa.array(cells)[2:]]),
    "arrow dictionaries": lambda cells: pa.chunked_array(
        [part.dictionary_encode() for part in (pa.array(cells)[:2], pa.array(cells)[2:])]
    ),
}


@pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
@pytest.mark.parametrize(("low", "middle", "high"), [("a", "b", "é"), (0, 7, 9), (-3, 7, 2**40), (0.5, 1.5, 2.5)])
@pytest.mark.parametrize("has_missing", [False, True])
def test_every_container_gives_the_same_codes(container, low, middle, high, has_missing):
    column = as_categories(container([high, low, None if has_missing else low, middle, high]), "x")
    assert column.distinct() == [low, middle, high]
    assert list(map(type, column.distinct())) == [type(low)] * 3
    assert column.codes_in([high, low]).tolist() == [0, 1, MISSING if has_missing else 1, UNKNOWN, 0]
    assert [column.cell(0), column.cell(2)] == [high, None if has_missing else low]


@pytest.mark.parametrize(
    "column",
    [
        pd.Categorical(["b", None], categories=["a", "b"]),
        pl.Series(["b", None], dtype=pl.Enum(["a", "b"])),
        pl.Series(["a", "b", None], dtype=pl.Categorical)[1:],
        np.ma.array(["b", "a"], mask=[False, True]),
    ],
)
def test_only_values_that_occur_count(column):
    assert as_categories(column, "x").distinct() == ["b"]


@pytest.mark.parametrize("column", [[], pa.array([], pa.string()), pa.array([None]), np.array([np.nan]), [pd.NA]])
def test_a_column_may_hold_nothing(column):
    assert as_categories(column, "x").distinct() == []


def test_mixed_values_keep_their_types_and_get_an_order():
    assert as_categories(["b", (1, 2), 3, "3", np.int8(1), 2.0], "x").distinct() == [1, 2, 3, "3", "b", (1, 2)]


def test_dates_are_the_same_in_every_container():
    days = [datetime(2024, 1, 2), None]
    for column in (days, pd.Series(days), pl.Series(days), np.array(days, "M8[ns]"), pl.Series(days).dt.date()):
        assert as_categories(column, "x").codes_in([date(2024, 1, 2)]).tolist() == [0, MISSING]


@pytest.mark.parametrize("junk", ["text", 3, None, {"a": 1}, np.zeros((2, 2)), [[1], [2]], pa.array([[1]])])
def test_junk_is_refused_by_name(junk):
    with pytest.raises((ValueError, TypeError), match="colour"):
        as_categories(junk, "colour")
