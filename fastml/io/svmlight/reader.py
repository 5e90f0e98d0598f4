"""Reading an svmlight file as SciPy matrices, whole or in batches."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, overload

import numpy as np
import scipy.sparse
from numpy.typing import DTypeLike

from fastml.core.checks import MAX_COLUMNS
from fastml.core.parameters import FLAG, FLOAT_TYPE, NONE, integer
from fastml.io.line_blocks import File
from fastml.io.svmlight import SparseBatch, svmlight_batches
from fastml.io.svmlight.stream import size_header
from fastml.runtime.arrays import Array, offsets_of
from fastml.runtime.files import StrPath
from fastml.runtime.threads import thread_count


class _Chunk(NamedTuple):
    """Validated rows without their text. Row lengths, unlike offsets, can be concatenated as they are."""

    lengths: Array
    indices: Array
    data: Array
    label_counts: Array
    labels: Array
    query_ids: Array
    width: int

    @property
    def is_multilabel(self) -> bool:
        return bool((self.label_counts != 1).any())


@overload
def read_svmlight(path: StrPath, *, batch_size: int, **options: Any) -> Iterator[tuple[Any, ...]]: ...
@overload
def read_svmlight(path: StrPath, *, batch_size: None = None, **options: Any) -> tuple[Any, ...]: ...
def read_svmlight(  # type: ignore[misc]
    path: StrPath,
    *,
    n_features: int | None = None,
    dtype: DTypeLike = np.float64,
    multilabel: bool | None = None,
    query_id: bool = False,
    zero_based: bool = True,
    batch_size: int | None = None,
    n_jobs: int | None = None,
) -> tuple[Any, ...] | Iterator[tuple[Any, ...]]:
    """Read an svmlight (LIBSVM) file, plain or compressed, as `X, y`, or with `query_id` as `X, y, query_ids`.

    X is CSR with sorted indices. Index j is column j, or column j - 1 if `zero_based` is False, and the values of a
    repeated index are summed. X has `n_features` columns, by default as many as the highest index needs, or as a
    first line of "rows features labels" states, if that is more.
    y is float64, or a list of sorted tuples if `multilabel` is True. None means True if a row has no label or several.

    With `batch_size`, the result is an iterator of such tuples, of that many rows each but for the last. So that all
    batches agree, the file is read twice, unless both `n_features` and `multilabel` are given.
    """
    (NONE | integer(1, MAX_COLUMNS)).check("n_features", n_features)
    FLOAT_TYPE.check("dtype", dtype)
    (NONE | FLAG).check("multilabel", multilabel)
    FLAG.check("query_id", query_id)
    FLAG.check("zero_based", zero_based)
    (NONE | integer(1)).check("batch_size", batch_size)
    n_threads, file, base = thread_count(n_jobs), File(path, "utf-8"), 0 if zero_based else 1
    width = n_features or _stated_width(file)

    def chunks() -> Iterator[_Chunk]:
        check = partial(_checked, n_features=n_features, multilabel=multilabel, query_id=query_id, base=base)
        return svmlight_batches(file, n_threads, check, dtype)

    if batch_size is None:
        rows = _concatenate(list(chunks()), dtype)
        return _result(rows, max(width, rows.width), multilabel or rows.is_multilabel, query_id)
    is_multilabel = bool(multilabel)
    if n_features is None or multilabel is None:
        for chunk in chunks():
            width, is_multilabel = max(width, chunk.width), is_multilabel or chunk.is_multilabel
        n_features, multilabel = width, is_multilabel  # Enforced in the second pass, in case the file has changed.
    return (_result(rows, width, is_multilabel, query_id) for rows in _rebatch(chunks(), batch_size, dtype))


def _stated_width(file: File) -> int:
    """The header's count of features, which gives a training and a test file the same width."""
    n_features = header.n_features if (header := size_header(file)) else 1
    if n_features > MAX_COLUMNS:
        raise file.error(f"The first line states {n_features:,} features, and the limit is {MAX_COLUMNS:,}.")
    return max(n_features, 1)


def _checked(batch: SparseBatch, n_features: int | None, multilabel: bool | None, query_id: bool, base: int) -> _Chunk:
    indices = batch.indices.view(np.int32)
    if base:
        indices -= base
        if indices.min(initial=0) < 0:
            raise batch.entry_error("The index 0 has no column. Leave out zero_based=False.", int(indices.argmin()))
    width = int(indices.max(initial=0)) + 1
    if n_features is not None and width > n_features:
        position = int(np.argmax(indices >= n_features))
        remedy = "Raise n_features" + ("." if base else ", or pass zero_based=False if the indices start at 1.")
        raise batch.entry_error(f"The index {indices[position] + base} is past {n_features=}. {remedy}", position)
    counts = np.ones(batch.n_rows, np.int32) if batch.label_offsets is None else np.diff(batch.label_offsets)
    if not (multilabel is None or multilabel or batch.label_offsets is None):
        row = int(np.argmax(counts != 1))
        raise batch.error(f"The row has {counts[row]} labels, not one. Pass multilabel=True.", row)
    if query_id and batch.query_ids is None:
        raise batch.error("The row has no qid. Leave out query_id=True.", 0)
    query_ids = np.empty(0, np.int64) if batch.query_ids is None else batch.query_ids
    lengths = np.diff(batch.indptr).astype(np.int32)
    return _Chunk(lengths, indices, batch.data, counts.astype(np.int32, copy=False), batch.labels, query_ids, width)


def _concatenate(chunks: list[_Chunk], dtype: DTypeLike) -> _Chunk:
    """Empties `chunks`, so that each array is freed as soon as it is copied."""
    dtypes = (np.int32, np.int32, dtype, np.int32, np.float64, np.int64)
    empty = _Chunk._make([*(np.empty(0, part) for part in dtypes), 1])
    *parts, widths = map(list, zip(empty, *chunks, strict=True))
    chunks.clear()
    return _Chunk._make([*(np.concatenate(parts.pop(0)) for _ in dtypes), max(widths)])


def _rebatch(chunks: Iterable[_Chunk], size: int, dtype: DTypeLike) -> Iterator[_Chunk]:
    """The same rows, `size` at a time."""
    pending, n_pending = [], 0
    for chunk in chunks:
        entries, labels = offsets_of(chunk.lengths), offsets_of(chunk.label_counts)
        start, n_rows = 0, len(chunk.lengths)
        while start < n_rows:
            stop = min(start + size - n_pending, n_rows)
            rows, span = slice(start, stop), slice(entries[start], entries[stop])
            targets = chunk.label_counts[rows], chunk.labels[labels[start] : labels[stop]], chunk.query_ids[rows]
            pending.append(_Chunk(chunk.lengths[rows], chunk.indices[span], chunk.data[span], *targets, chunk.width))
            start, n_pending = stop, (n_pending + stop - start) % size
            if not n_pending:
                yield _concatenate(pending, dtype)
    if pending:
        yield _concatenate(pending, dtype)


def _result(rows: _Chunk, width: int, is_multilabel: bool, query_id: bool) -> tuple[Any, ...]:
    indptr = offsets_of(rows.lengths).astype(np.int32 if len(rows.data) < 2**31 else np.int64)
    X = scipy.sparse.csr_matrix((rows.data, rows.indices, indptr), shape=(len(rows.lengths), width))
    X.has_canonical_format = True
    y: Any = rows.labels
    if is_multilabel:
        labels = rows.labels.tolist()
        y = [tuple(sorted(labels[start:stop])) for start, stop in pairwise(offsets_of(rows.label_counts).tolist())]
    return (X, y, rows.query_ids) if query_id else (X, y)
