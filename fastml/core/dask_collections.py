"""Dask's series, frames and arrays as partitions, and lazy predictions for them."""

import copy
import pickle
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fastml.core.columns import is_pandas
from fastml.core.containers import is_dask
from fastml.core.estimator import with_threads
from fastml.core.targets import check_weights
from fastml.runtime.arrays import Array
from fastml.runtime.dask.connection import current_client
from fastml.runtime.dask.executor import DaskExecutor, large_graphs_allowed
from fastml.runtime.executor import Remote

_SMALL_MODEL = 4 * 10**6


def _is_array(data: Any) -> bool:
    return type(data).__module__.startswith("dask.array")


def partitions(executor: DaskExecutor, X: Any, **others: Any) -> list[tuple[Remote, ...]]:
    """For each partition of X, itself and its share of the others, such as y. What is None stays None."""
    X = whole_rows(X)
    columns = {"X": X} | {name: _cut_like(X, data, name) for name, data in others.items() if data is not None}
    frames = {name: data for name, data in columns.items() if hasattr(data, "dtypes")}
    columns |= zip(frames, _projected(list(frames.values())), strict=True)
    delayed = list(map(_delayed, columns.values()))
    for name, own in zip(columns, delayed, strict=True):
        if len(own) != len(delayed[0]):
            raise ValueError(f"X has {len(delayed[0]):,} partitions, and {name} has {len(own):,}. Cut them alike.")
    remotes, n_parts = executor.compute([part for own in delayed for part in own]), len(delayed[0])
    by_name = {name: remotes[k * n_parts : (k + 1) * n_parts] for k, name in enumerate(columns)}
    return list(zip(*(by_name.get(name, [None] * n_parts) for name in ("X", *others)), strict=True))


def check_aligned(X: Any, **others: Any) -> None:
    """Rows pair up by position, but Dask keeps no order in a shuffle or a join. Only the indexes can tell."""
    for name, data in others.items():
        are_indexed = all(is_pandas(own) for own in (X, data))
        if are_indexed and len(X) == len(data) and not X.index.equals(data.index):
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
    before, after = (Counter(type(step).__name__ for step in own.expr.walk()) for own in (joint, simplified))
    is_repeated = any(after[step] > count for step, count in before.items() if step != "Projection")
    projected = [type(frame)(own) for frame, own in zip(frames, simplified.expr.dependencies(), strict=True)]
    return frames if is_repeated or any(own.npartitions != joint.npartitions for own in projected) else projected


def _delayed(data: Any) -> list[Any]:
    # The full optimiser would merge the partitions of a narrow projection, and fuse the read into each of X and y.
    parts = data.to_delayed(optimize_graph=False)
    return parts if isinstance(parts, list) else parts.ravel().tolist()


def whole_rows(data: Any) -> Any:
    """An array whose blocks span all columns, or any other collection as it is."""
    if not _is_array(data) or data.ndim != 2 or data.numblocks[1] == 1:
        return data
    import dask.array

    # Dask's own `rechunk` cannot join every kind of sparse block.
    return dask.array.blockwise(_side_by_side, "ij", data, "ik", meta=data._meta, new_axes={"j": data.shape[1]})


def _side_by_side(blocks: list[Any]) -> Any:
    from scipy import sparse

    blocks = list(map(as_matrix, blocks))
    return sparse.hstack(blocks, "csr") if sparse.issparse(blocks[0]) else np.concatenate(blocks, axis=1)


def _cut_like(X: Any, data: Any, name: str) -> Any:
    is_cut = _is_array(X) and not np.isnan(X.shape[0])
    if is_dask(data) and not (is_cut and _is_array(data) and not np.isnan(data.shape[0])):
        return whole_rows(data)
    if not is_cut:
        raise ValueError(f"X is on Dask, so {name} must be too, in the same partitions. It is a {type(data).__name__}.")
    import dask.array

    data = data if is_dask(data) else dask.array.from_array(np.asarray(data), chunks=-1)
    if data.shape[:1] != X.shape[:1]:
        raise ValueError(f"There are {X.shape[0]:,} rows, but {name} has the shape {data.shape}.")
    return data.rechunk((X.chunks[0], *data.shape[1:]))


def as_matrix(block: Any) -> Any:
    """A block of the package `sparse` as SciPy's, and any other as it is."""
    return block.to_scipy_sparse() if hasattr(block, "to_scipy_sparse") else block


def check_partition_weights(weights: Any, n_rows: int) -> Array:
    """As `check_weights`, but one partition may well have no weight at all."""
    is_weightless = np.shape(weights) == (n_rows,) and np.asarray(weights).dtype.kind in "biuf" and not np.any(weights)
    return np.zeros(n_rows) if is_weightless else check_weights(weights, n_rows)


def predict_lazily(model: Any, method: str, X: Any, dtype: DTypeLike, columns: Any = None) -> Any:
    """`method` of the model as it is now, for each partition: one value a row, or one for each of `columns`.

    An array gives an array. A series or a frame gives a series or a frame with the same index.
    """
    shared, dtype = _shared(with_threads(copy.copy(model), 1)), np.dtype(dtype)
    if _is_array(X):
        import dask.array

        X, widths = whole_rows(X), {} if columns is None else {"k": len(columns)}
        meta = np.empty((0, *widths.values()), dtype)
        arguments = shared, None, method, None, meta, None, X, "ij"[: X.ndim]
        return dask.array.blockwise(
            _answers, "i" + "".join(widths), *arguments, new_axes=widths, meta=meta, concatenate=True, dtype=dtype
        )
    if not hasattr(X, "_meta"):
        raise ValueError(f"X must be a Dask series, frame or array, not a {type(X).__name__}.")
    empty = np.empty((0,) if columns is None else (0, len(columns)), dtype)
    meta = _indexed(empty, X._meta.index, columns)
    return X.map_partitions(_indexed_answers, shared, method, _Blank(empty, columns), meta=meta, enforce_metadata=False)


class _Blank:
    """The answer for no rows, in a form that Dask does not try to align with the partitions."""

    def __init__(self, values: Any, columns: Any) -> None:
        self.values, self.columns = values, columns


def _shared(model: Any) -> Any:
    """One task for all partitions. A large model goes to the cluster now, and not again with each graph."""
    from dask.delayed import delayed

    frozen = pickle.dumps(model, pickle.HIGHEST_PROTOCOL)
    if len(frozen) < _SMALL_MODEL or (client := current_client()) is None:
        return delayed(pickle.loads)(frozen)
    with large_graphs_allowed():
        return delayed(client.submit(pickle.loads, frozen))


def _answers(model: Any, method: str, empty: Any, block: Any) -> Any:
    if not block.shape[0]:
        return empty
    answers = getattr(model, method)(as_matrix(block))
    return np.fromiter(answers, object, len(answers)) if isinstance(answers, list) else answers.astype(empty.dtype)


def _indexed_answers(partition: Any, model: Any, method: str, blank: _Blank) -> Any:
    return _indexed(_answers(model, method, blank.values, partition), partition.index, blank.columns)


def _indexed(values: Any, index: Any, columns: Any) -> Any:
    import pandas as pd

    return pd.Series(values, index, values.dtype) if columns is None else pd.DataFrame(values, index, columns)


def in_partition(number: int, function: Callable[..., Any], *arguments: Any) -> Any:
    """Say in an error which partition it is about, since its row numbers count from there."""
    try:
        return function(*arguments)
    except ValueError as error:
        raise ValueError(f"Partition {number}: {error}") from None
