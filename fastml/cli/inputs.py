"""A file as the X and the targets of a model, in runs of rows that stay small however many labels there are."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from fastml.cli.standard_input import file_or_standard_input
from fastml.core.labels import Labels
from fastml.core.rows import Csr
from fastml.io.column_spec import ColumnSpec
from fastml.io.source import File
from fastml.io.svmlight import is_svmlight, svmlight_batches
from fastml.io.targets.labelled import labelled_batches
from fastml.runtime.arrays import Array
from fastml.runtime.threads import thread_count
from fastml.tools.inputs import check_kind, cut_rows, text_batches
from fastml.tools.near_duplicates import stacked
from fastml.training.fitted_model import FittedModel
from fastml.training.local.svmlight_rows import labelled_rows, rows_of


class Run(NamedTuple):
    X: Any
    targets: Any
    query_ids: Array | None


def labelled_runs(model: FittedModel, files: Sequence[Path], wanted: ColumnSpec, encoding: str) -> Iterator[Run]:
    check_kind(model, files, wanted)
    if model.reads_text:
        wanted = wanted._replace(model_columns=model.table_featurizer.columns)
        batches = labelled_batches(files, wanted, _reading_task(model), encoding)
        runs: Iterator[Any] = ((batch.inputs, batch.targets, None) for batch in batches)
    else:
        runs = labelled_rows(files, model.task, thread_count(model.n_jobs), tuple, encoding=encoding)
    for inputs, targets, query_ids in runs:
        for X, start, stop in cut_rows(model, inputs):
            own = targets.between(start, stop) if isinstance(targets, Labels) else targets[start:stop]
            yield Run(X, own, None if query_ids is None else query_ids[start:stop])


def whole_input(file: Path | None, text: tuple[str, ...], encoding: str, n_threads: int) -> pa.ChunkedArray | Csr:
    """Every row at once, for a command that has no model to say what to expect. Several text columns are joined."""
    if file and not text and is_svmlight(file):
        parts = list(svmlight_batches(File(file, encoding), n_threads, rows_of))
        whole = stacked(parts) if parts else None
    else:
        texts = [
            _joined(batch.inputs) for batch in text_batches(file_or_standard_input(file), ColumnSpec(text), encoding)
        ]
        whole = pa.chunked_array(texts) if texts else None
    if whole is None:
        raise ValueError(f"{file or 'standard input'}: There are no rows.")
    return whole


def _joined(columns: list[pa.Array]) -> pa.Array:
    if len(columns) == 1:
        return columns[0]
    from pyarrow import compute  # It is slow to import.

    return compute.binary_join_element_wise(*columns, pa.scalar(" ", pa.large_string()))


def _reading_task(model: FittedModel) -> str | None:
    """A multi-label model splits cells at commas, unless its own labels hold some."""
    has_commas = model.task == "multilabel" and "," in "".join(model.label_names)
    return None if has_commas else model.task
