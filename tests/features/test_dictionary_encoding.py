import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from fastml.features.category_codes import as_categories
from fastml.features.dictionary_encoding import MAX_DISTINCT, MIN_CELLS, factorize_bytes

# Around each length at which the fingerprint changes, and long ones that differ only in the middle or at the end.
WORDS = ["é", "a\0b", *(f"{'x' * n}{end}" for n in (0, 5, 6, 7, 8, 15, 16) for end in ("", "y", "z"))]
WORDS += [f"{'x' * 9}{middle}{'x' * 9}" for middle in "yz"]


def long_list(values):
    return [values[i] for i in np.random.default_rng(0).integers(len(values), size=MIN_CELLS + 3)]


def assert_holds(column, cells):
    found = as_categories(column, "x")
    assert [found.cell(row) for row in range(len(found))] == cells
    assert len(found.distinct()) == len(set(cells) - {None})
    assert len(set(found.values) - {None}) == len([value for value in found.values if value is not None])


@pytest.mark.parametrize(
    "container",
    [
        lambda cells: np.array(cells, object),
        lambda cells: np.array([cell and cell[:1] + cell[1:] for cell in cells], object),
        lambda cells: np.repeat(np.array(cells, object), 2)[::2],
        lambda cells: pa.array(["other"] * 3 + cells, pa.large_string())[3:],
        lambda cells: pa.chunked_array([cells[:9], cells[9:]], pa.large_string()),
        lambda cells: pa.array(["other", *cells], pa.string_view())[1:],
        pa.array,
        pd.Series,
        pl.Series,
    ],
)
@pytest.mark.parametrize("values", [WORDS, [*WORDS, None], [*WORDS[:17], None]], ids=["full", "missing", "short"])
def test_long_columns_of_strings(container, values):
    assert_holds(container(long_list(values)), long_list(values))


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        (WORDS, str),
        (["a", "b"], str),
        (["abcd", "abce", "bbcd"], str),
        ([b"abc", b"a"], bytes),
        ([True, False], bool),
        ([-1, 7, 2**40], int),
        ([0.0, -0.0, 0.5, None], np.float32),
        ([1, 1.0, "1", None], object),
        (range(-MAX_DISTINCT, 5), int),
    ],
)
def test_long_arrays(values, dtype):
    assert_holds(np.array(long_list(values), dtype), long_list(values))


def test_cells_with_one_fingerprint_stay_apart():
    low, high = bytes(8), bytes(7) + b"\x80"  # The fingerprint of 8 bytes loses their top bit.
    first_rows, codes = factorize_bytes(np.arange(4) * 8, np.frombuffer(low + high + low, np.uint8))
    assert (first_rows.tolist(), codes.tolist()) == ([0, 1], [0, 1, 0])


@pytest.mark.parametrize(("offset", "letter"), [(10**9, b"a"), (5, b"\xff")])
def test_a_faulty_arrow_column_is_refused(offset, letter):
    offsets = np.arange(MIN_CELLS + 1)
    offsets[5] = offset
    column = pa.LargeStringArray.from_buffers(MIN_CELLS, pa.py_buffer(offsets), pa.py_buffer(letter * MIN_CELLS))
    with pytest.raises(pa.ArrowInvalid):
        as_categories(column, "x")
