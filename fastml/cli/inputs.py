"""A file as the X and the targets of a model, in runs of rows that stay small however many labels there are."""

import sys
from collections.abc import Iterator, Sequence
from io import BufferedIOBase
from pathlib import Path
from typing import Any, NamedTuple, cast

import click
import pyarrow as pa

from fastml.cli.output import note
from fastml.core.labels import Labels
from fastml.core.memory import Array
from fastml.core.rows import Csr
from fastml.core.threads import thread_count
from fastml.io.columns import Wanted
from fastml.io.formats import read_batches
from fastml.io.labelled import labelled_batches
from fastml.io.lines import piped_lines
from fastml.io.source import File, Pipe
from fastml.io.svmlight import has_other_name, is_svmlight, svmlight_batches
from fastml.pipeline.kinds import task_of
from fastml.sparse.files import labelled_rows, rows_of
from fastml.text.likeness import stacked
from fastml.text.model import TextModel

_MOST_SCORES = 2**21


class Run(NamedTuple):
    X: Any
    targets: Any
    query_ids: Array | None


def labelled_runs(model: Any, files: Sequence[Path], wanted: Wanted, encoding: str) -> Iterator[Run]:
    _check_kind(model, files, wanted)
    if isinstance(model, TextModel):
        batches = labelled_batches(files, wanted._replace(remembered=model.columns_), _reading_task(model), encoding)
        runs: Iterator[Any] = ((batch.inputs, batch.targets, None) for batch in batches)
    else:
        runs = labelled_rows(files, task_of(model), thread_count(model.n_jobs), tuple, encoding=encoding)
    for inputs, targets, query_ids in runs:
        for X, start, stop in _cut(model, inputs):
            own = targets.between(start, stop) if isinstance(targets, Labels) else targets[start:stop]
            yield Run(X, own, None if query_ids is None else query_ids[start:stop])


def input_runs(model: Any, file: Path | None, wanted: Wanted, encoding: str) -> Iterator[Any]:
    """Every row of a file, or of standard input."""
    _check_kind(model, [file] if file else [], wanted)
    if isinstance(model, TextModel):
        batches: Iterator[Any] = _text_batches(file, wanted._replace(remembered=model.columns_), encoding)
    else:
        batches = _numeric_batches(file, thread_count(model.n_jobs), encoding)
    return (X for inputs in batches for X, _, _ in _cut(model, inputs))


def whole_input(file: Path | None, text: tuple[str, ...], encoding: str, n_threads: int) -> pa.ChunkedArray | Csr:
    """Every row at once, for a command that has no model to say what to expect. Several text columns are joined."""
    if file and not text and is_svmlight(file):
        parts = list(_numeric_batches(file, n_threads, encoding))
        whole = stacked(parts) if parts else None
    else:
        texts = list(map(_joined, _text_batches(file, Wanted(text), encoding)))
        whole = pa.chunked_array(texts) if texts else None
    if whole is None:
        raise ValueError(f"{file or 'standard input'}: There are no rows.")
    return whole


def _joined(columns: list[pa.Array]) -> pa.Array:
    if len(columns) == 1:
        return columns[0]
    from pyarrow import compute  # It is slow to import.

    return compute.binary_join_element_wise(*columns, pa.scalar(" ", pa.large_string()))


def _text_batches(file: Path | None, wanted: Wanted, encoding: str) -> Iterator[list[pa.Array]]:
    wanted = wanted._replace(needs_labels=False)
    tables = read_batches(file, wanted, encoding) if file else piped_lines(_standard_input(), wanted, encoding)
    return (batch.inputs for batch in tables)


def _numeric_batches(file: Path | None, n_threads: int, encoding: str) -> Iterator[Csr]:
    if file:
        return svmlight_batches(File(file, encoding), n_threads, rows_of)
    return svmlight_batches(Pipe(_standard_input(), "standard input", encoding), 1, rows_of)


def _standard_input() -> BufferedIOBase:
    if sys.stdin.isatty():
        note("Type one row in each line. Ctrl-D ends.")
    return cast(BufferedIOBase, sys.stdin.buffer)


def _reading_task(model: Any) -> str | None:
    """A multi-label model splits cells at commas, unless its own labels hold some."""
    has_commas = task_of(model) == "multilabel" and any("," in str(label) for label in model.classes_.tolist())
    return None if has_commas else task_of(model)


def _check_kind(model: Any, files: Sequence[Path], wanted: Wanted) -> None:
    for file in files:
        if isinstance(model, TextModel) and wanted == Wanted() and is_svmlight(file):
            raise ValueError(f"{file}: This is an svmlight file, but the model reads texts.")
        if not isinstance(model, TextModel) and has_other_name(file):
            raise ValueError(f"{file}: The model reads svmlight files, and this is a table or a folder.")
    if not isinstance(model, TextModel) and wanted != Wanted():
        raise click.UsageError("The model reads svmlight files, which have no columns to name.")


def _cut(model: Any, inputs: Csr | list[pa.Array]) -> Iterator[tuple[Any, int, int]]:
    n_rows = inputs.n_rows if isinstance(inputs, Csr) else len(inputs[0])
    size = max(1, _MOST_SCORES // len(getattr(model, "classes_", [0])))
    for start in range(0, n_rows, size):
        stop = min(start + size, n_rows)
        if isinstance(inputs, Csr):
            yield inputs.between(start, stop), start, stop
        else:
            names = model.columns_.inputs if model.columns_ else ["text"]
            yield {name: column[start:stop] for name, column in zip(names, inputs, strict=True)}, start, stop
