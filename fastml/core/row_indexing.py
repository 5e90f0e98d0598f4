"""Counting and indexing the rows of lists, arrays, sparse matrices, data frames and dicts of columns."""

import sys
from collections.abc import Mapping, Sequence, Set
from typing import Any

from fastml.core.column_adapter import is_arrow, is_pandas
from fastml.core.errors import listed
from fastml.core.sparse_checks import checked_csr
from fastml.runtime.arrays import Array


def is_sparse(data: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")  # If nobody has imported it, this cannot be one of its matrices.
    return sparse is not None and sparse.issparse(data)


def is_dask(data: Any) -> bool:
    """Whether `data` is a Dask collection, without importing Dask."""
    return type(data).__module__.startswith("dask.") and hasattr(data, "npartitions")


def refuse_dask(data: Any, taker: str = "This") -> None:
    if is_dask(data):
        raise ValueError(f"{taker} does not take Dask data. Call compute(), or pass one computed partition at a time.")


def count_rows(named: Mapping[str, Any]) -> int:
    """The number of rows, which must be the same in all the inputs that are not None."""
    counts = {name: _length(data, name) for name, data in named.items() if data is not None}
    if not counts:
        raise ValueError("There is no data: pass a list, an array, a data frame or a dict of columns.")
    (first, n_rows), *others = counts.items()
    for name, count in others:
        if count != n_rows:
            raise ValueError(f"{first} has {n_rows:,} rows, but {name} has {count:,}.")
    return n_rows


def _length(data: Any, name: str) -> int:
    refuse_dask(data)
    if getattr(data, "shape", ()):
        return int(data.shape[0])
    if hasattr(data, "__array__") and not hasattr(data, "shape") and not hasattr(data, "__len__"):
        return _length(data.__array__(), name)
    if isinstance(data, Mapping):
        return count_rows({f"{name}[{key!r}]": column for key, column in data.items()})
    if isinstance(data, str | bytes | Set) or hasattr(data, "shape") or not hasattr(data, "__len__"):
        raise ValueError(
            f"{name} must be a list, an array, a data frame or a dict of columns, not a {type(data).__name__}."
        )
    return len(data)


def indexable(data: Any) -> Any:
    """`data` in a form that `take` accepts. Sparse matrices become CSR."""
    if is_sparse(data):
        return checked_csr(data)
    if isinstance(data, Mapping) and any(map(is_sparse, data.values())):
        return {name: indexable(column) for name, column in data.items()}
    return data


def take(data: Any, rows: Array) -> Any:
    """The rows at these positions, in the same kind of container. A pandas index is ignored."""
    if data is None:
        return None
    if isinstance(data, Mapping):
        return {name: take(column, rows) for name, column in data.items()}
    if isinstance(data, Sequence):
        return [data[row] for row in rows.tolist()]
    if is_arrow(data):
        return _without_views(data).take(rows)
    return data.iloc[rows] if is_pandas(data) else data[rows]


def align_by_label(values: Any, name: str, *axes: Sequence[Any]) -> Any:
    """A pandas series or frame as an array in the order of the labels in `axes`. Anything else stays as it is."""
    if not is_pandas(values) or values.ndim > len(axes):
        return values
    array = values.to_numpy()
    for axis, (labels, wanted) in enumerate(zip(map(list, values.axes), axes, strict=False)):
        place_of = {label: place for place, label in enumerate(labels)}
        if len(labels) == len(wanted) and all(label in place_of for label in wanted):
            array = array.take([place_of[label] for label in wanted], axis)
        elif labels != list(range(len(labels))):  # A default RangeIndex means by position.
            raise ValueError(
                f"The labels of {name} must be {listed(wanted)}, in any order, not {listed(labels)}. "
                f"To go by position, pass {name}.to_numpy()."
            )
    return array


def _without_views(data: Any) -> Any:
    """Cast string views, which Polars exports, to large strings: Arrow's `take` does not support them."""
    import pyarrow as pa

    def plain(kind: Any) -> Any:
        if pa.types.is_list(kind) or pa.types.is_large_list(kind):
            return pa.large_list(pa.large_string()) if kind.value_type == pa.string_view() else kind
        return pa.large_string() if kind == pa.string_view() else kind

    if isinstance(data, pa.Table | pa.RecordBatch):
        return data.cast(pa.schema([field.with_type(plain(field.type)) for field in data.schema], data.schema.metadata))
    return data.cast(plain(data.type))
