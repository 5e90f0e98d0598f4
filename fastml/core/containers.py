"""What can be told of any container of rows without reading them."""

import sys
from collections.abc import Mapping, Set
from typing import Any


def is_sparse(data: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")  # If nobody has imported it, this cannot be one of its matrices.
    return sparse is not None and sparse.issparse(data)


def count_rows(named: Mapping[str, Any]) -> int:
    """The number of rows, on which all that are not None must agree."""
    counts = {name: _length(data, name) for name, data in named.items() if data is not None}
    if not counts:
        raise ValueError("There is no data: pass a list, an array, a data frame or a dict of columns.")
    (first, n_rows), *others = counts.items()
    for name, count in others:
        if count != n_rows:
            raise ValueError(f"{first} has {n_rows:,} rows, but {name} has {count:,}.")
    return n_rows


def _length(data: Any, name: str) -> int:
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
