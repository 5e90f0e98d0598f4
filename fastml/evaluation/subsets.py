"""Taking rows from whatever holds them, and giving them back in the same kind of container."""

from collections.abc import Mapping, Sequence
from typing import Any

from fastml.core.containers import is_sparse
from fastml.core.memory import Array


def indexable(data: Any) -> Any:
    """`data` in a form that `take` accepts. Sparse matrices become CSR."""
    if is_sparse(data):
        if hasattr(data, "indptr"):  # SciPy trusts the indices, and its check may change the matrix that it is run on.
            type(data)((data.data, data.indices, data.indptr), shape=data.shape).check_format()
        return data.tocsr()
    return data


def take(data: Any, rows: Array) -> Any:
    """The rows at these positions, whatever a data frame's own index says."""
    if data is None:
        return None
    if isinstance(data, Mapping):
        return {name: take(column, rows) for name, column in data.items()}
    if isinstance(data, Sequence):
        return [data[row] for row in rows.tolist()]
    if hasattr(data, "to_pylist"):
        return _without_views(data).take(rows)
    return data.iloc[rows] if hasattr(data, "iloc") else data[rows]


def _without_views(data: Any) -> Any:
    """Arrow cannot take rows from string views, which is how Polars hands over its strings."""
    import pyarrow as pa

    def plain(kind: Any) -> Any:
        if pa.types.is_list(kind) or pa.types.is_large_list(kind):
            return pa.large_list(pa.large_string()) if kind.value_type == pa.string_view() else kind
        return pa.large_string() if kind == pa.string_view() else kind

    if isinstance(data, pa.Table | pa.RecordBatch):
        return data.cast(pa.schema([field.with_type(plain(field.type)) for field in data.schema], data.schema.metadata))
    return data.cast(plain(data.type))
