"""A numeric Dask array or frame as validated blocks of rows, and their sums by group."""

from typing import Any, NamedTuple

import numpy as np

from fastml.core.checks import check_rows, column_names
from fastml.core.dask_collections import as_scipy, check_aligned, in_partition, partitions
from fastml.core.rows import Csr, Rows, in_precision
from fastml.runtime.arrays import Array
from fastml.runtime.dask.executor import DaskExecutor
from fastml.runtime.executor import Remote


class DaskRows(NamedTuple):
    """The non-empty partitions of X."""

    numbers: list[int]  # Each block's partition number, for error messages.
    blocks: list[Remote]
    others: list[tuple[Remote, ...]]  # Each block's y, sample weights and so on.
    starts: Array  # Each block's first row, and then the number of rows.
    n_columns: int
    dtype: np.dtype[Any]
    names: Array | None


def dask_rows(executor: DaskExecutor, X: Any, **others: Any) -> DaskRows:
    parts = partitions(executor, X, **others)
    blocks = [executor.submit(in_partition, at, _check_block, list(others), *part) for at, part in enumerate(parts)]
    shapes = {at: shape for at, shape in enumerate(executor.results(executor.map(_shape, blocks))) if shape}
    if not shapes:
        raise ValueError("X has 0 sample(s) while a minimum of 1 is required.")
    sizes, widths, dtypes = zip(*shapes.values(), strict=True)
    if len(set(widths)) > 1:
        raise ValueError(f"The blocks of X differ in width, from {min(widths):,} to {max(widths):,} columns.")
    dtype, kept = np.result_type(*set(dtypes)), [blocks[at] for at in shapes]
    executor.pin(kept)
    if len(set(dtypes)) > 1:
        kept = executor.map(in_precision, kept, dtype)
    starts = np.cumsum([0, *sizes])
    return DaskRows(list(shapes), kept, [parts[at][1:] for at in shapes], starts, widths[0], dtype, column_names(X))


def _check_block(names: list[str], block: Any, *others: Any) -> Rows | None:
    check_aligned(block, **dict(zip(names, others, strict=True)))
    return check_rows(as_scipy(block)) if block.shape[0] else None


def _shape(rows: Rows | None) -> tuple[int, int, np.dtype[Any]] | None:
    return rows and (rows.n_rows, rows.n_columns, rows.data.dtype)


def group_sums(rows: Rows, groups: Array, weights: Array, n_groups: int) -> Any:
    """For each group, the weighted sum of its rows in float64. The result is sparse if the rows are."""
    from scipy.sparse import csr_array

    members = csr_array((weights, (groups, np.arange(rows.n_rows))), (n_groups, rows.n_rows))
    if not isinstance(rows, Csr):
        return members @ rows.table()
    arrays = rows.data, rows.indices.view(np.int32), rows.indptr.view(np.int64)
    return members @ csr_array(arrays, (rows.n_rows, rows.n_columns))


def sum_parts(first: Any, *others: Any) -> Any:
    return sum(others, first)
