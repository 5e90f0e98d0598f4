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
from fastml.io.strings import selected

Cell: TypeAlias = str | tuple[str, ...]  # As it is spelled, or a list of such. A missing one is "".
RowError: TypeAlias = Callable[[str, int], DataFileError]  # From a problem and a row's position in its batch.


class Cells(NamedTuple):
    """A column in which row i holds `values[codes[i]]`, so that Python need see each value only once."""

    values: Sequence[Cell]  # Each occurs in some row.
    codes: Array

    @classmethod
    def of(cls, cells: Sequence[Cell]) -> "Cells":
        encoder = LabelEncoder()
        codes = encoder.encode(cells)
        return cls(encoder.names, codes)

    def rows_with(self, is_marked: Sequence[bool] | Array) -> Array:
        """For each row, whether its value is marked."""
        return np.asarray(is_marked, bool)[self.codes]

    def selected(self, is_kept: Array) -> "Cells":
        used, codes = np.unique(self.codes[is_kept], return_inverse=True)
        return Cells([self.values[code] for code in used.tolist()], codes)


class Batch(NamedTuple):
    """Consecutive rows of a file."""

    inputs: list[pa.Array]  # Large strings without nulls: the text columns, and then the category columns.
    columns: Columns | None  # None if the file does not name its columns, and the user did not number them.
    error: RowError
    labels: Cells | None = None
    weights: Cells | None = None
    has_header: bool = False  # Whether `columns` came from a row, which may occur again.
    separator: bytes | None = None
    kept: Mapping[str, pa.Array] = MappingProxyType({})  # Columns to pass on to the output of a prediction.

    def selected(self, is_kept: Array) -> "Batch":
        return self._replace(
            inputs=[selected(column, is_kept) for column in self.inputs],
            error=lambda problem, row: self.error(problem, int(np.flatnonzero(is_kept)[row])),
            labels=self.labels and self.labels.selected(is_kept),
            weights=self.weights and self.weights.selected(is_kept),
        )


def placed(error: Callable[[str, int | str], DataFileError], place_of: Callable[[int], int | str]) -> RowError:
    """A file's `error` for the rows of a batch. A row's place is worked out only if it is needed."""
    return lambda problem, row: error(problem, place_of(row))


def spelling(cell: object) -> str:
    """A cell of a typed format as a CSV file would hold it."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, bytes):
        return cell.decode()
    if cell is None or cell != cell:  # NaN marks a missing value too.
        return ""
    return str(cell).lower() if isinstance(cell, bool) else str(cell)
