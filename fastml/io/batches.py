"""What the reader of every format yields."""

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from fastml.core.columns import Columns
from fastml.core.errors import DataFileError
from fastml.core.labels import LabelEncoder
from fastml.core.memory import Array
from fastml.io.strings import filtered

Cell: TypeAlias = str | tuple[str, ...]  # As it is spelled, or a list of such. A missing one is "".
RowError: TypeAlias = Callable[[str, int], DataFileError]  # From a problem and a row's position in its batch.


class DictColumn(NamedTuple):
    """A column in which row i holds `values[codes[i]]`, so that Python need see each value only once."""

    values: Sequence[Cell]  # Each occurs in some row.
    codes: Array

    @classmethod
    def of(cls, cells: Sequence[Cell]) -> "DictColumn":
        encoder = LabelEncoder()
        codes = encoder.encode(cells)
        return cls(encoder.names, codes)

    def row_mask(self, value_mask: Sequence[bool] | Array) -> Array:
        """For each row, whether its value is marked."""
        return np.asarray(value_mask, bool)[self.codes]

    def filtered(self, mask: Array) -> "DictColumn":
        used, codes = np.unique(self.codes[mask], return_inverse=True)
        return DictColumn([self.values[code] for code in used.tolist()], codes)


class Batch(NamedTuple):
    """Consecutive rows of a file."""

    inputs: list[pa.Array]  # Large strings without nulls: the text columns, and then the category columns.
    columns: Columns | None  # None if the file does not name its columns, and the user did not number them.
    error: RowError
    labels: DictColumn | None = None
    weights: DictColumn | None = None
    has_header: bool = False  # Whether `columns` came from a row, which may occur again.
    separator: bytes | None = None
    kept: Mapping[str, pa.Array] = MappingProxyType({})  # Columns to pass on to the output of a prediction.

    def filtered(self, mask: Array) -> "Batch":
        return self._replace(
            inputs=[filtered(column, mask) for column in self.inputs],
            error=lambda problem, row: self.error(problem, int(np.flatnonzero(mask)[row])),
            labels=self.labels and self.labels.filtered(mask),
            weights=self.weights and self.weights.filtered(mask),
        )


def row_error(error: Callable[[str, int | str], DataFileError], place_of: Callable[[int], int | str]) -> RowError:
    """A file's `error` for the rows of a batch. A row's place is worked out only if it is needed."""
    return lambda problem, row: error(problem, place_of(row))


def cell_text(cell: object) -> str:
    """A cell of a typed format as a CSV file would hold it."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, bytes):
        return cell.decode()
    if cell is None or cell != cell:  # NaN marks a missing value too.
        return ""
    return str(cell).lower() if isinstance(cell, bool) else str(cell)
