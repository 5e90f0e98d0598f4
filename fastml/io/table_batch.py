"""The batch of rows that every table reader yields."""

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from fastml.core.column_adapter import Columns
from fastml.core.errors import DataFileError
from fastml.core.labels import LabelEncoder
from fastml.io.arrow_arrays import filtered
from fastml.runtime.arrays import Array

Cell: TypeAlias = str | tuple[str, ...]  # The text of a cell, or of each item of a list. "" if missing.
RowError: TypeAlias = Callable[[str, int], DataFileError]  # (message, index of the row in its batch)


class DictColumn(NamedTuple):
    """A dictionary-encoded column: row i holds `values[codes[i]]`, so Python handles each value only once."""

    values: Sequence[Cell]  # Each occurs in some row.
    codes: Array

    @classmethod
    def of(cls, cells: Sequence[Cell]) -> "DictColumn":
        encoder = LabelEncoder()
        codes = encoder.encode(cells)
        return cls(encoder.names, codes)

    def row_mask(self, value_mask: Sequence[bool] | Array) -> Array:
        """Expand a mask over `values` to a mask over the rows."""
        return np.asarray(value_mask, bool)[self.codes]

    def filtered(self, mask: Array) -> "DictColumn":
        used, codes = np.unique(self.codes[mask], return_inverse=True)
        return DictColumn([self.values[code] for code in used.tolist()], codes)


class TableBatch(NamedTuple):
    """Consecutive rows of a file."""

    inputs: list[pa.Array]  # Large strings without nulls: the text columns, and then the category columns.
    columns: Columns | None  # None if the file does not name its columns, and the user did not number them.
    error: RowError
    labels: DictColumn | None = None
    weights: DictColumn | None = None
    groups: pa.Array | None = None  # Large strings without nulls.
    has_header: bool = False  # Whether `columns` came from a header row, which may be repeated.
    separator: bytes | None = None
    kept: Mapping[str, pa.Array] = MappingProxyType({})  # Columns to copy to the output of a prediction.

    def filtered(self, mask: Array) -> "TableBatch":
        return self._replace(
            inputs=[filtered(column, mask) for column in self.inputs],
            error=lambda problem, row: self.error(problem, int(np.flatnonzero(mask)[row])),
            labels=self.labels and self.labels.filtered(mask),
            weights=self.weights and self.weights.filtered(mask),
            groups=None if self.groups is None else filtered(self.groups, mask),
        )


def row_error(error: Callable[[str, int | str], DataFileError], locate: Callable[[int], int | str]) -> RowError:
    """Adapt `Source.error` to a batch's row indices. `locate` may be slow: it runs only for an error."""
    return lambda problem, row: error(problem, locate(row))


def cell_text(cell: object) -> str:
    """A JSON or Parquet value as a CSV file would hold it."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, bytes):
        return cell.decode()
    if cell is None or cell != cell:  # NaN marks a missing value too.
        return ""
    return str(cell).lower() if isinstance(cell, bool) else str(cell)
