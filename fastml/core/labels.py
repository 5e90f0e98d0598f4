"""The labels of many rows, without a Python object for each."""

from typing import Any, NamedTuple

from fastml.core.memory import Array


class Labels(NamedTuple):
    """Row i has the label `names[codes[i]]` or, if there are `offsets`, a set: `codes[offsets[i] : offsets[i + 1]]`."""

    names: list[Any]  # Distinct. Each occurs in some row.
    codes: Array  # int32. A set may be empty, and holds no code twice.
    offsets: Array | None = None  # uint64

    @property
    def n_rows(self) -> int:
        return len(self.codes) if self.offsets is None else len(self.offsets) - 1
