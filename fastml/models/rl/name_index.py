"""The mapping between the user's names for states or actions and their array indices."""

from collections.abc import Iterable, Mapping, Set
from numbers import Integral
from typing import Any

import numpy as np

from fastml.core.lazy import lazy
from fastml.runtime.arrays import Array

MAX_NAMES = 2**31 - 1


class NameIndex:
    """Hashable names, indexed from 0. Consecutive integers stay a `range`, which takes no memory."""

    def __init__(self, kind: str, values: Any) -> None:
        """`kind` is "state" or "action". `values` lists them, or is their number."""
        if isinstance(values, Integral):
            values = range(int(values))
        elif not isinstance(values, range) or values.step != 1:
            if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
                raise ValueError(f"{kind}s must be a number or a list of names, not {values!r:.60}.")
            values = tuple(map(to_hashable, values))
            if all(type(value) is int and value == values[0] + i for i, value in enumerate(values)) and values:
                values = range(values[0], values[-1] + 1)
        self.kind = kind
        self.values: range | tuple[Any, ...] = values
        if not values or values[MAX_NAMES:]:
            raise ValueError(f"There must be from 1 to {MAX_NAMES:,} {kind}s. If they are ids, pass them as strings.")
        if isinstance(values, tuple) and len(self._index_by_name) < len(values):
            raise ValueError(f"Two {kind}s have the same name.")

    def __len__(self) -> int:
        return len(self.values)

    @lazy
    def _index_by_name(self) -> dict[Any, int]:
        return {value: index for index, value in enumerate(self.values)}

    def find(self, name: Any) -> int:
        """The index of `name`, or -1."""
        name, values = name if type(name) is int else to_hashable(name), self.values
        if isinstance(values, tuple):
            return self._index_by_name.get(name, -1)
        is_known = isinstance(name, int | float) and values.start <= name < values.stop and name % 1 == 0
        return int(name) - values.start if is_known else -1

    def index_of(self, name: Any) -> int:
        if (index := self.find(name)) < 0:
            first, last = self.values[0], self.values[-1]
            raise ValueError(f"Unknown {self.kind} {name!r:.60}. Known ones run from {first!r:.60} to {last!r:.60}.")
        return index

    def indices_of(self, names: Any) -> Array:
        if isinstance(names, str | Mapping | Set) or not isinstance(names, Iterable):
            raise ValueError(f"Expected a list of {self.kind}s, not {names!r:.60}.")
        if isinstance(names, np.ndarray) and isinstance(self.values, range) and _is_integer_vector(names):
            for extreme in names.min(), names.max():
                self.index_of(extreme)
            return names.astype(np.int64) - self.values.start
        return np.fromiter(map(self.index_of, names), np.int64)

    def names_at(self, indices: Array) -> Array:
        if isinstance(self.values, range):
            return indices + self.values.start
        return np.fromiter(self.values, object, len(self))[indices]

    def extended(self, names: list[Any]) -> "NameIndex":
        """This index, with the unknown ones of `names` appended."""
        if not (new := [name for name in names if self.find(name) < 0]):
            return self
        if isinstance(self.values, range) and self.values.start == 0 and _are_indices(new):
            return NameIndex(self.kind, max(new) + 1)
        return NameIndex(self.kind, [*self.values, *new])

    def serialize(self) -> Any:
        """The form that `restore_name_index` reads."""
        return (self.values.start, self.values.stop) if isinstance(self.values, range) else list(self.values)


def restore_name_index(kind: str, saved: Any) -> NameIndex:
    return NameIndex(kind, range(*saved) if isinstance(saved, tuple) else saved)


def infer_name_index(kind: str, distinct: list[Any], given: Any) -> NameIndex:
    """Index the `given` names, or else those found in data. Non-negative integers index themselves, gaps included."""
    found = max(distinct) + 1 if _are_indices(distinct) else distinct
    return NameIndex(kind, found if given is None else given)


def _is_integer_vector(names: Array) -> bool:
    return names.dtype.kind in "iu" and names.ndim == 1 and len(names) > 0


def _are_indices(names: list[Any]) -> bool:
    return all(type(name) is int and name >= 0 for name in names)


def to_hashable(name: Any) -> Any:
    name = name.tolist() if isinstance(name, np.ndarray | np.generic) else name
    return tuple(map(to_hashable, name)) if isinstance(name, list) else name
