"""Validating sequences and encoding them as flat codes with offsets, and splitting results into sequences again."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any

import numpy as np

from fastml.core.column_adapter import as_list, is_pandas, is_polars
from fastml.core.errors import counted
from fastml.features.category_codes import Categories, as_categories
from fastml.runtime.arrays import Array, offsets_of


@dataclass(frozen=True)
class Sequences:
    """Sequence i is the tokens from `offsets[i]` up to `offsets[i + 1]`."""

    tokens: Categories
    offsets: Array


def as_rows(X: Any, name: str) -> list[Any]:
    """The items of a list, an array or a column, not yet validated."""
    if isinstance(X, str | bytes | Mapping | Set) or not isinstance(X, Iterable) or hasattr(X, "columns"):
        raise ValueError(f"{name} must be a list of sequences, such as [['a', 'b'], ['c']], not {X!r:.60}.")
    if isinstance(X, np.ndarray):
        if X.ndim == 2 and X.shape[1] == 1 and len(X) > 1:
            raise ValueError(f"{name} is a single column, but each row is a sequence. For one sequence, pass {name}.T.")
        return X.tolist() if np.ma.isMaskedArray(X) else list(X)
    column: Any = X  # Nested lists convert slowly through Arrow, so pandas and Polars convert their own.
    return column.to_list() if is_polars(column) or is_pandas(column) else as_list(column)


def as_lists(X: Any, name: str) -> tuple[list[Any], Array]:
    """The validated sequences, and their offsets when concatenated."""
    rows = as_rows(X, name)
    if not set(map(type, rows)) <= {list, tuple}:
        rows = [_check_sequence(row, f"Sequence {number} of {name}") for number, row in enumerate(rows)]
    return rows, offsets_of(np.fromiter(map(len, rows), np.int64, len(rows))).view(np.int64)


def _check_sequence(row: Any, name: str) -> Any:
    if type(row) is np.ndarray and row.ndim == 1:
        return row
    if isinstance(row, str | bytes):
        raise ValueError(
            f"{name} is the string {row!r:.60}, not a list. Pass text.split() for words, list(text) for characters, "
            "or [tokens] for a single sequence."
        )
    if isinstance(row, Mapping | Set) or not hasattr(row, "__len__") or getattr(row, "ndim", 1) != 1:
        raise ValueError(f"{name} must be a list or a 1-D array, not {row!r:.60}. For one sequence, pass [sequence].")
    return as_rows(row, name)


def as_sequences(X: Any, name: str = "X") -> Sequences:
    """Sequences of hashable values. None and NaN are missing."""
    rows, offsets = as_lists(X, name)
    is_numeric = all(type(row) is np.ndarray and row.dtype == rows[0].dtype and row.dtype.kind in "iuf" for row in rows)
    tokens = np.concatenate(rows) if rows and is_numeric else chain.from_iterable(rows)
    return Sequences(as_categories(tokens, name), offsets)


def as_tags(y: Any, offsets: Array) -> tuple[list[Any], Array]:
    """The distinct tags, and each token's index among them."""
    given = as_sequences(y, "y")
    lengths, n_tags = np.diff(offsets), np.diff(given.offsets)
    if len(n_tags) != len(lengths):
        raise ValueError(f"X has {counted(len(lengths), 'sequence')}, but y has {len(n_tags):,}.")
    if (n_tags != lengths).any():
        number = np.argmax(n_tags != lengths)
        in_x, in_y = counted(int(lengths[number]), "token"), counted(int(n_tags[number]), "tag")
        raise ValueError(f"Sequence {number} has {in_x} in X, but {in_y}.")
    tags = given.tokens.distinct()
    codes = given.tokens.codes_in(tags)
    if (codes < 0).any():
        raise ValueError(f"y has no tag for {describe_position(int(codes.argmin()), offsets)}.")
    return tags, codes


def start_flags(offsets: Array) -> Array:
    """Whether each token starts a sequence, with a trailing True for the end."""
    is_start = np.zeros(offsets[-1] + 1, np.bool_)
    is_start[offsets] = True
    return is_start


def describe_position(token: int, offsets: Array) -> str:
    number = int(np.searchsorted(offsets, token, "right")) - 1
    return f"position {token - int(offsets[number])} of sequence {number}"


def split_sequences(items: Any, offsets: Array) -> list[Any]:
    return [items[start:stop] for start, stop in pairwise(offsets.tolist())]


def to_values(codes: Array, values: Sequence[Any], offsets: Array) -> list[list[Any]]:
    """The values that the codes stand for, in a list for each sequence."""
    return split_sequences(np.fromiter(values, object, len(values))[codes].tolist(), offsets)


def accuracy(predicted: Array, known: list[Any], y: Any, offsets: Array) -> float:
    """The fraction of tokens whose tag in `y` is `known[predicted]`."""
    tags, codes = as_tags(y, offsets)
    if not len(codes):
        raise ValueError("There are no tokens to score.")
    positions = Categories(tags, codes).codes_in(known)
    if (positions < 0).all():
        raise ValueError(f"No tag of y, such as {tags[0]!r}, is among the model's, such as {known[0]!r}.")
    return float(np.mean(positions == predicted))


def check_saved_values(values: list[Any], name: str) -> list[Any]:
    """Validate the states, symbols or tags of a model file."""
    if not values or None in values or len(set(values)) != len(values):
        raise ValueError(f"{name} must be distinct values other than None")
    return values
