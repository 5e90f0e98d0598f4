"""The counts of multinomial naive Bayes on Dask: each block counts its rows, and a tree reduction sums them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastml.core.dask_collections import check_partition_weights, in_partition
from fastml.core.row_indexing import is_sparse
from fastml.core.rows import Rows
from fastml.core.targets import check_labels, encode_labels, look_up_codes
from fastml.linalg.dask_rows import dask_rows, group_sums, sum_parts
from fastml.models.bayes.feature_counts import zero_counts
from fastml.runtime.arrays import Array
from fastml.runtime.dask.connection import dask_executor
from fastml.runtime.executor import WIDE_FAN_IN


def count_on_dask(
    X: Any, y: Any, sample_weight: Any, check: Callable[[Rows], Rows]
) -> tuple[Array, Array, Array, Array | None]:
    """The sorted classes, their total weights, the counts as (classes, columns), and the column names."""
    if y is None:
        check_labels(y, 0)  # Raises the usual error for a missing y.
    with dask_executor() as executor:
        rows = dask_rows(executor, X, y=y, sample_weight=sample_weight)
        blocks = list(zip(rows.numbers, rows.blocks, rows.others, strict=True))
        block_classes = [executor.submit(in_partition, i, _classes, block, labels) for i, block, (labels, _) in blocks]
        classes = executor.reduce(_merge_classes, block_classes, fan_in=WIDE_FAN_IN)
        sums = [executor.submit(in_partition, i, _count, block, *others, classes, check) for i, block, others in blocks]
        totals = [executor.reduce(sum_parts, [executor.item(pair, k) for pair in sums]) for k in range(2)]
        classes, weights, table = executor.results([classes, *totals])
    counts = zero_counts(len(classes), rows.n_columns)
    if is_sparse(table):
        table.toarray(out=counts)
    else:
        counts[:] = table
    return classes, weights, counts, rows.names


def _classes(rows: Rows, y: Any) -> Array:
    return encode_labels(check_labels(y, rows.n_rows))[0]


def _merge_classes(*parts: Array) -> Array:
    """The union of the blocks' classes. Mixed types stay objects, since NumPy would turn numbers into strings."""
    is_text = [part.dtype.kind in "OUS" for part in parts]
    labels = np.concatenate(parts, dtype=None if all(is_text) or not any(is_text) else object)
    return encode_labels(check_labels(labels, len(labels)))[0]


def _count(rows: Rows, y: Any, weights: Any, classes: Array, check: Callable[[Rows], Rows]) -> tuple[Array, Any]:
    block_classes, codes = encode_labels(check_labels(y, rows.n_rows))
    codes, weights = look_up_codes(classes, block_classes)[codes], check_partition_weights(weights, rows.n_rows)
    return np.bincount(codes, weights, len(classes)), group_sums(check(rows), codes, weights, len(classes))
