"""Writing svmlight files. Arrow prints each number with the fewest digits that read back exactly."""

import os
from collections.abc import Collection
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastml.core.checks import MAX_COLUMNS, check_rows
from fastml.core.labels import from_indicators, unique_label_sets
from fastml.core.parameters import FLAG
from fastml.core.row_indexing import is_sparse
from fastml.core.rows import row_blocks
from fastml.io.svmlight.stream import holds_svmlight
from fastml.io.writers import open_output
from fastml.runtime.arrays import Array, offsets_of
from fastml.runtime.files import StrPath, check_replaceable
from fastml.runtime.threads import parallel_stream, thread_count

_BLOCK_ENTRIES = 2**16


def write_svmlight(
    path: StrPath, X: Any, y: Any, *, query_id: Any = None, zero_based: bool = True, n_jobs: int | None = None
) -> None:
    """Write an svmlight (LIBSVM) file that reads back exactly. An extension such as `.gz` compresses it.

    y holds a number for each row, or a list of numbers for each row, or is a matrix of 0 and 1 with a column for each
    label. `query_id` holds an integer for each row. Column j is index j, or j + 1 if `zero_based` is False.
    An existing file is replaced only if it holds svmlight rows.
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"The file's path comes first, as in write_svmlight(path, X, y), not a {type(path).__name__}.")
    FLAG.check("zero_based", zero_based)
    n_threads, base = thread_count(n_jobs), 0 if zero_based else 1
    rows = check_rows(X, n_threads)
    if rows.n_columns + base > MAX_COLUMNS:
        raise ValueError(f"The last column's index would be past the limit of {MAX_COLUMNS - 1}. Keep zero_based=True.")
    labels, label_offsets = _labels(y)
    if len(label_offsets) - 1 != rows.n_rows:
        raise ValueError(f"X has {rows.n_rows:,} rows, but y has {len(label_offsets) - 1:,}.")
    query_ids = None if query_id is None else _query_ids(query_id, rows.n_rows)

    def lines(block: range) -> pa.Buffer:
        offsets = label_offsets[block.start : block.stop + 1]
        prefixes = _joined(_as_text(labels[offsets[0] : offsets[-1]]), offsets - offsets[0], ",")
        if query_ids is not None:
            prefixes = pc.binary_join_element_wise(prefixes, _as_text(query_ids[block.start : block.stop]), " qid:")
        return _lines(prefixes, rows.between(block.start, block.stop).sparse().matrix().sorted_indices(), base)

    check_replaceable(path, "an svmlight file", holds_svmlight)
    with open_output(path) as stream:
        for text in parallel_stream(lines, row_blocks(rows, _BLOCK_ENTRIES), n_threads):
            stream.write(text)


def _labels(y: Any) -> tuple[Array, Array]:
    """The concatenated labels of all rows, and each row's offset."""
    shape: tuple[int, ...] = getattr(y, "shape", ())
    if is_sparse(y) or (len(shape) == 2 and shape[1] != 1):
        names, codes, offsets = from_indicators(y)
        assert offsets is not None
        return unique_label_sets(names, codes, offsets).codes, offsets  # That sorts each row's labels.
    values = np.asarray(y).ravel() if shape else y
    if not _is_list(values):
        raise ValueError(f"y must hold a label, or a list of labels, for each row. It is a {type(y).__name__}.")
    offsets = np.arange(len(values) + 1)
    if all(map(_is_list, values)):
        values, offsets = chain.from_iterable(values), offsets_of(np.array([len(row) for row in values], np.intp))
    if not isinstance(values, np.ndarray) or values.dtype == object:
        values = np.array([np.nan if _is_list(label) else label for label in values])
    if values.dtype.kind not in "biuf" or not np.isfinite(values).all():
        raise ValueError("y must hold a finite number for each row, or a list of them for each row. Number the labels.")
    if values.dtype.kind in "iu" and ((values > 2**53) | (values < -(2**53))).any():
        raise ValueError("y holds whole numbers past 2 ** 53, which float64 would change. Number the labels from 0.")
    return values.astype(np.float64), offsets


def _is_list(value: Any) -> bool:
    return isinstance(value, Collection) and not isinstance(value, str | bytes)


def _query_ids(query_id: Any, n_rows: int) -> Array:
    given = np.asarray(query_id)
    if given.shape == (n_rows,) and given.dtype.kind in "iuf":
        with np.errstate(invalid="ignore"):
            query_ids = given.astype(np.int64)
        if (query_ids == given).all():
            return query_ids
    raise ValueError(f"query_id must hold a 64-bit whole number for each of the {n_rows:,} rows of X.")


def _lines(prefixes: pa.Array, X: Any, base: int) -> pa.Buffer:
    # float32 is printed as the float64 of the same value, so that it is exact in either type.
    entries = pc.binary_join_element_wise(_as_text(X.indices + base), _as_text(X.data.astype(np.float64)), ":")
    lines = pc.utf8_rtrim(pc.binary_join_element_wise(prefixes, _joined(entries, X.indptr, " "), " "), " ")
    lines = pc.if_else(pc.equal(lines, ""), f" {base}:0", lines)  # Readers skip a blank line.
    ended = pc.binary_join_element_wise(lines, "", "\n")
    return _joined(ended, np.array([0, len(ended)]), "")[0].as_buffer()


def _as_text(numbers: Array) -> pa.Array:
    return pa.array(numbers).cast(pa.string())


def _joined(words: pa.Array, offsets: Array, separator: str) -> pa.Array:
    return pc.binary_join(pa.ListArray.from_arrays(offsets.astype(np.int32), words), separator)
