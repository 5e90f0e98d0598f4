"""Reading a column that has a vector in each cell."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np

from fastml.core.column_adapter import as_column, as_list, is_arrow, is_column
from fastml.core.row_indexing import refuse_dask
from fastml.runtime.arrays import Array

RowError: TypeAlias = Callable[[str, int], ValueError]  # From a message and the index of the row.

MAX_DIMENSIONS = 2**14  # The widest common embeddings have 4,096.


def as_vectors(cells: Any, name: str, error: RowError) -> Array:
    """A float32 matrix. A cell that holds no vector gives a row of NaN, since the caller may yet drop that row.

    A cell is a sequence of numbers, or one that is printed, such as "[0.1, 0.2]". A matrix is taken as it is.
    """
    refuse_dask(cells)
    with np.errstate(over="ignore"):  # `check_vectors` refuses the infinity.
        values, lengths = _flattened(cells, name)
    is_present = lengths > 0
    width = int(lengths[is_present.argmax()]) if is_present.any() else 1
    if (is_uneven := is_present & (lengths != width)).any():
        row = int(is_uneven.argmax())
        raise error(f"The vector in {name!r:.80} has {lengths[row]:,} numbers, and those above it {width:,}.", row)
    if width > MAX_DIMENSIONS:
        raise error(f"The vector in {name!r:.80} has more numbers than the limit of {MAX_DIMENSIONS:,}.", 0)
    if is_present.all():
        return values.reshape(-1, width)
    vectors = np.full((len(lengths), width), np.nan, np.float32)
    vectors[is_present] = values.reshape(-1, width)
    return vectors


def check_vectors(vectors: Array, name: str, error: RowError) -> Array:
    if not (is_valid := np.isfinite(vectors).all(axis=1)).all():
        problem = f"The cell in {name!r:.80} is no list of numbers, or it holds NaN, null or infinity."
        raise error(f"{problem} Every row needs a whole vector.", int(is_valid.argmin()))
    return vectors


def error_in_row(problem: str, row: int) -> ValueError:
    return ValueError(f"Row {row}: {problem}")


def _flattened(cells: Any, name: str) -> tuple[Array, Array]:
    """All the numbers, and how many each cell has."""
    if isinstance(cells, np.ndarray) and cells.ndim == 2 and cells.dtype.kind in "biuf":
        return cells.astype(np.float32, copy=False).ravel(), np.full(len(cells), cells.shape[1])
    if not is_column(cells):
        raise ValueError(f"The column {name!r:.80} must have a vector for each row.")
    if is_arrow(column := as_column(cells)) and _has_number_lists(column):
        column = column.combine_chunks() if hasattr(column, "chunks") else column
        values = column.flatten().cast("float32", safe=False).fill_null(np.nan)
        return np.from_dlpack(values), np.from_dlpack(column.value_lengths().fill_null(0))
    vectors = list(map(_vector, as_list(column)))
    return np.concatenate([np.zeros(0, np.float32), *vectors]), np.fromiter(map(len, vectors), int, len(vectors))


def _has_number_lists(column: Any) -> bool:
    from pyarrow import types

    item = getattr(column.type, "value_type", None)
    return types.is_nested(column.type) and item is not None and (types.is_floating(item) or types.is_integer(item))


def _vector(cell: Any) -> Array:
    if isinstance(cell, str):
        cell = cell.strip().strip("[]").replace(",", " ").split() if cell.lstrip().startswith("[") else None
    with suppress(TypeError, ValueError, OverflowError):
        if (vector := np.asarray(cell, np.float32)).ndim == 1:
            return vector
    return np.zeros(0, np.float32)
