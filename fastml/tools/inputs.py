"""A file or a pipe as the X of a model, in runs of rows that stay small however many labels there are."""

from collections.abc import Iterator, Sequence
from io import BufferedIOBase
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from fastml.core.rows import Csr
from fastml.io.arrow_arrays import number_array, string_array
from fastml.io.batches import TableBatch
from fastml.io.column_spec import ColumnSpec, kept_columns
from fastml.io.formats import read_batches
from fastml.io.source import File, Pipe
from fastml.io.svmlight import SparseBatch, is_svmlight, is_table_or_folder, svmlight_batches
from fastml.io.text_lines import piped_lines
from fastml.io.writers import NamedColumns
from fastml.runtime.threads import thread_count
from fastml.training.fitted_model import FittedModel
from fastml.training.local.svmlight_rows import rows_of

PathOrPipe: TypeAlias = Path | BufferedIOBase

_MOST_SCORES = 2**21


def input_runs(
    model: FittedModel, source: PathOrPipe, wanted: ColumnSpec, encoding: str, n_parts: int
) -> Iterator[tuple[Any, NamedColumns]]:
    """Every row, as X and the kept columns. Each batch that is read is cut into at least `n_parts` runs."""
    check_kind(model, [source] if isinstance(source, Path) else [], wanted._replace(keep=(), needs_fixed_types=False))
    if model.reads_text:
        batches = text_batches(source, wanted._replace(model_columns=model.table_featurizer.columns), encoding)
        tables: Iterator[tuple[Any, NamedColumns]] = ((batch.inputs, batch.kept) for batch in batches)
    else:
        tables = _numeric_batches(source, wanted, encoding, thread_count(model.n_jobs))
    for inputs, kept in tables:
        for X, start, stop in cut_rows(model, inputs, n_parts):
            yield X, {name: column[start:stop] for name, column in kept.items()}


def text_batches(source: PathOrPipe, wanted: ColumnSpec, encoding: str) -> Iterator[TableBatch]:
    wanted = wanted._replace(needs_labels=False)
    return read_batches(source, wanted, encoding) if isinstance(source, Path) else piped_lines(source, wanted, encoding)


def _numeric_batches(
    source: PathOrPipe, wanted: ColumnSpec, encoding: str, n_threads: int
) -> Iterator[tuple[Csr, NamedColumns]]:
    lines = File(source, encoding) if isinstance(source, Path) else Pipe(source, "standard input", encoding)
    kept = kept_columns(lines, ["label", "qid"], wanted)

    def column(batch: SparseBatch, name: str) -> pa.Array:
        if name == "label":
            return string_array(batch.label_cells())
        if batch.query_ids is None:
            raise lines.error("--keep names 'qid', but the rows have no query ids.")
        return number_array(np.asarray(batch.query_ids))

    def with_kept(batch: SparseBatch) -> tuple[Csr, NamedColumns]:
        return rows_of(batch), {name: column(batch, name) for name in kept}

    return svmlight_batches(lines, n_threads if isinstance(source, Path) else 1, with_kept)


def check_kind(model: FittedModel, files: Sequence[Path], wanted: ColumnSpec) -> None:
    for file in files:
        if model.reads_text and wanted == ColumnSpec() and is_svmlight(file):
            raise ValueError(f"{file}: This is an svmlight file, but the model reads texts.")
        if not model.reads_text and is_table_or_folder(file):
            raise ValueError(f"{file}: The model reads svmlight files, and this is a table or a folder.")
    if not model.reads_text and wanted != ColumnSpec():
        raise ValueError("The model reads svmlight files, which have no columns to name.")


def cut_rows(model: FittedModel, inputs: Csr | list[pa.Array], n_parts: int = 1) -> Iterator[tuple[Any, int, int]]:
    """At least one run as X, with where it starts and stops. `n_parts` of them have a bounded number of scores."""
    n_rows = inputs.n_rows if isinstance(inputs, Csr) else len(inputs[0])
    n_labels = len(model.label_head.classes) if model.is_classifier else 1
    size = max(1, -(-min(n_rows, _MOST_SCORES // n_labels) // n_parts))
    for start in range(0, n_rows or isinstance(inputs, list), size):
        stop = min(start + size, n_rows)
        if isinstance(inputs, Csr):
            yield inputs.between(start, stop), start, stop
        else:
            yield model.table_featurizer.as_table([column[start:stop] for column in inputs]), start, stop
