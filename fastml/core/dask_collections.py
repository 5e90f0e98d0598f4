"""Splitting Dask series, frames and arrays into aligned partitions, and predicting on them lazily."""

import copy
import pickle
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fastml.core.column_adapter import is_pandas
from fastml.core.estimator import with_threads
from fastml.core.row_indexing import indexable, is_dask
from fastml.core.targets import check_weights
from fastml.runtime.arrays import Array
from fastml.runtime.dask.connection import current_client
from fastml.runtime.dask.executor import DaskExecutor, large_graphs_allowed
from fastml.runtime.executor import Remote

_MAX_INLINE_BYTES = 4 * 10**6  # A smaller pickled model is embedded in each graph.


def _is_array(data: Any) -> bool:
    return type(data).__module__.startswith("dask.array")


def partitions(executor: DaskExecutor, X: Any, **others: Any) -> list[tuple[Remote, ...]]:
    """A tuple for each partition: that of X, then the matching ones of `others`, such as y. None stays None."""
    X = _merge_column_blocks(X)
    columns = {"X": X} | {name: _partitioned_like(X, data, name) for name, data in others.items() if data is not None}
    frames = {name: data for name, data in columns.items() if hasattr(data, "dtypes")}
    columns |= zip(frames, _projected(list(frames.values())), strict=True)
    delayed = list(map(_delayed, columns.values()))
    for name, parts in zip(columns, delayed, strict=True):
        if len(parts) != len(delayed[0]):
            raise ValueError(f"X has {len(delayed[0]):,} partitions, and {name} has {len(parts):,}. Repartition one.")
    remotes, n_parts = executor.compute([part for parts in delayed for part in parts]), len(delayed[0])
    by_name = {name: remotes[k * n_parts : (k + 1) * n_parts] for k, name in enumerate(columns)}
    return list(zip(*(by_name.get(name, [None] * n_parts) for name in ("X", *others)), strict=True))


def check_aligned(X: Any, **others: Any) -> None:
    """Rows are matched by position, but a Dask shuffle or join reorders them. Only the indexes reveal that."""
    for name, data in others.items():
        if is_pandas(X) and is_pandas(data) and len(X) == len(data) and not X.index.equals(data.index):
            raise ValueError(
                f"X and {name} have different indexes, so their rows may not match. Take both from one frame or, to "
                "pair them by position, call reset_index(drop=True) on both."
            )


def _projected(frames: list[Any]) -> list[Any]:
    """Dask frames and series, simplified as one expression so that their sources read only the columns in use.

    They stay as they are if that would change the partitions, on which the model depends, or repeat a step: a second
    read is wasted, and a second shuffle may order y differently from X.
    """
    if len({frame.npartitions for frame in frames}) != 1:
        return frames
    import dask.dataframe

    joint = dask.dataframe.map_partitions(zip, *frames, meta=(None, object), align_dataframes=False)  # Never computed.
    simplified = joint.simplify()
    before, after = (Counter(type(step).__name__ for step in plan.expr.walk()) for plan in (joint, simplified))
    is_repeated = any(after[step] > count for step, count in before.items() if step != "Projection")
    projected = [type(frame)(expr) for frame, expr in zip(frames, simplified.expr.dependencies(), strict=True)]
    return frames if is_repeated or any(new.npartitions != joint.npartitions for new in projected) else projected


def _delayed(data: Any) -> list[Any]:
    # The full optimiser would merge the partitions of a narrow projection, and fuse the read into each of X and y.
    parts = data.to_delayed(optimize_graph=False)
    return parts if isinstance(parts, list) else parts.ravel().tolist()


def _merge_column_blocks(data: Any) -> Any:
    """Rechunk an array so that each block spans all columns. Other collections are returned unchanged."""
    if not _is_array(data) or data.ndim != 2 or data.numblocks[1] == 1:
        return data
    import dask.array

    # Dask's own `rechunk` cannot join every kind of sparse block.
    return dask.array.blockwise(_hstack, "ij", data, "ik", meta=data._meta, new_axes={"j": data.shape[1]})


def _hstack(blocks: list[Any]) -> Any:
    from scipy import sparse

    blocks = list(map(as_scipy, blocks))
    return sparse.hstack(list(map(indexable, blocks)), "csr") if sparse.issparse(blocks[0]) else np.hstack(blocks)


def _partitioned_like(X: Any, data: Any, name: str) -> Any:
    can_rechunk = _is_array(X) and not np.isnan(X.shape[0])  # Its chunk sizes are known.
    if is_dask(data) and not (can_rechunk and _is_array(data) and not np.isnan(data.shape[0])):
        return _merge_column_blocks(data)
    if not can_rechunk:
        raise ValueError(f"X is on Dask, so {name} must be too, in the same partitions. It is a {type(data).__name__}.")
    import dask.array

    data = data if is_dask(data) else dask.array.from_array(np.asarray(data), chunks=-1)
    if data.shape[:1] != X.shape[:1]:
        raise ValueError(f"There are {X.shape[0]:,} rows, but {name} has the shape {data.shape}.")
    return data.rechunk((X.chunks[0], *data.shape[1:]))


def as_scipy(block: Any) -> Any:
    """Convert a PyData `sparse` block to a SciPy matrix. Other blocks are returned unchanged."""
    return block.to_scipy_sparse() if hasattr(block, "to_scipy_sparse") else block


def check_partition_weights(weights: Any, n_rows: int) -> Array:
    """As `check_weights`, but all the sample weights of one partition may be zero."""
    is_all_zero = np.shape(weights) == (n_rows,) and np.asarray(weights).dtype.kind in "biuf" and not np.any(weights)
    return np.zeros(n_rows) if is_all_zero else check_weights(weights, n_rows)


def predict_lazily(model: Any, method: str, X: Any, dtype: DTypeLike, columns: Any = None) -> Any:
    """Apply `method` of a snapshot of the model to each partition. A row gets one value, or one for each of `columns`.

    An array gives an array. A series or a frame gives a series or a frame with the same index.
    """
    shared, dtype = _delayed_model(with_threads(copy.copy(model), 1)), np.dtype(dtype)
    empty = np.empty((0,) if columns is None else (0, len(columns)), dtype)
    if _is_array(X):
        import dask.array

        X, widths = _merge_column_blocks(X), {} if columns is None else {"k": len(columns)}
        args = "i" + "".join(widths), shared, None, method, None, empty, None, X, "ij"[: X.ndim]
        return dask.array.blockwise(_predict_block, *args, new_axes=widths, meta=empty, concatenate=True, dtype=dtype)
    if not hasattr(X, "_meta"):
        raise ValueError(f"X must be a Dask series, frame or array, not a {type(X).__name__}.")
    meta, wrapped = _to_pandas(empty, X._meta.index, columns), _EmptyResult(empty, columns)
    return X.map_partitions(_predict_partition, shared, method, wrapped, meta=meta, enforce_metadata=False)


class _EmptyResult:
    """The prediction for zero rows, wrapped so that Dask does not try to align it with the partitions."""

    def __init__(self, values: Any, columns: Any) -> None:
        self.values, self.columns = values, columns


def _delayed_model(model: Any) -> Any:
    """The model as one task that all partitions share. A large one is sent once, now, and not with each graph."""
    from dask.delayed import delayed

    pickled = pickle.dumps(model, pickle.HIGHEST_PROTOCOL)
    if len(pickled) < _MAX_INLINE_BYTES or (client := current_client()) is None:
        return delayed(pickle.loads)(pickled)
    with large_graphs_allowed():
        return delayed(client.submit(pickle.loads, pickled))


def _predict_block(model: Any, method: str, empty: Any, block: Any) -> Any:
    if not block.shape[0]:
        return empty
    output = getattr(model, method)(as_scipy(block))
    return np.fromiter(output, object, len(output)) if isinstance(output, list) else output.astype(empty.dtype)


def _predict_partition(partition: Any, model: Any, method: str, empty: _EmptyResult) -> Any:
    return _to_pandas(_predict_block(model, method, empty.values, partition), partition.index, empty.columns)


def _to_pandas(values: Any, index: Any, columns: Any) -> Any:
    import pandas as pd

    return pd.Series(values, index, values.dtype) if columns is None else pd.DataFrame(values, index, columns)


def in_partition(number: int, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function`, and name the partition in any `ValueError`, whose row numbers are relative to it."""
    try:
        return function(*arguments)
    except ValueError as error:
        raise ValueError(f"Partition {number}: {error}") from None
