"""The counts of multinomial naive Bayes on Dask: each block counts its rows, and a tree reduction sums them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastml.core.containers import is_sparse
from fastml.core.dask_collections import check_partition_weights, in_partition
from fastml.core.rows import Rows
from fastml.core.targets import check_labels, encode_labels, look_up_codes
from fastml.linalg.dask_rows import added, dask_rows, group_sums
from fastml.models.bayes.feature_counts import zero_counts
from fastml.runtime.arrays import Array
from fastml.runtime.dask.connection import dask_executor


class SummedClasses(NamedTuple):
    classes: Array
    weights: Array
    counts: Array  # Classes by columns.
    column_names: Array | None


def count_on_cluster(X: Any, y: Any, sample_weight: Any, checked: Callable[[Rows], Rows]) -> SummedClasses:
    if y is None:
        check_labels(y, 0)
    with dask_executor() as executor:
        rows = dask_rows(executor, X, y=y, sample_weight=sample_weight)
        blocks = list(zip(rows.numbers, rows.blocks, rows.others, strict=True))
        found = [executor.submit(in_partition, at, _classes, block, own_y) for at, block, (own_y, _) in blocks]
        classes = executor.reduce(_all_classes, found, fan_in=32)
        sums = [executor.submit(in_partition, at, _count, block, *own, classes, checked) for at, block, own in blocks]
        totals = [executor.reduce(added, [executor.item(own, k) for own in sums]) for k in range(2)]
        classes, weights, table = executor.results([classes, *totals])
    counts = zero_counts(len(classes), rows.n_columns)
    if is_sparse(table):
        table.toarray(out=counts)
    else:
        counts[:] = table
    return SummedClasses(classes, weights, counts, rows.names)


def _classes(rows: Rows, y: Any) -> Array:
    return encode_labels(check_labels(y, rows.n_rows))[0]


def _all_classes(*parts: Array) -> Array:
    is_text = [own.dtype.kind in "OUS" for own in parts]
    labels = np.concatenate(parts, dtype=None if all(is_text) or not any(is_text) else object)
    return encode_labels(check_labels(labels, len(labels)))[0]


def _count(rows: Rows, y: Any, weights: Any, classes: Array, checked: Callable[[Rows], Rows]) -> tuple[Array, Any]:
    own, codes = encode_labels(check_labels(y, rows.n_rows))
    codes, weights = look_up_codes(classes, own)[codes], check_partition_weights(weights, rows.n_rows)
    return np.bincount(codes, weights, len(classes)), group_sums(checked(rows), codes, weights, len(classes))
