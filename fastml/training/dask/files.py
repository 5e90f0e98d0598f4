"""Files as a source for training on a cluster. The workers read them, each a piece at a time."""

import copy
import math
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fastml.core.columns import Columns
from fastml.core.errors import DataFileError, warn
from fastml.core.files import StrPath, described
from fastml.core.labels import Labels
from fastml.core.progress import Advance
from fastml.distributed.cluster import Cluster
from fastml.distributed.tasks import collected_warnings, leave_if_cancelled
from fastml.features.featurizer import TableFeaturizer
from fastml.io import pieces
from fastml.io.columns import Wanted
from fastml.io.label_names import LabelNames
from fastml.io.labelled import FileNotes, Labelled, check_distinct, file_batches
from fastml.io.pieces import Piece, Stretches
from fastml.io.svmlight import is_svmlight
from fastml.runtime.executor import Remote
from fastml.training.dask.raw_rows import PartSummary, RawPart, RawRows, raw_part
from fastml.training.dask.source import MAX_PARTITION_BYTES, DaskSource
from fastml.training.tasks.base import TaskSpec

PIECE_BYTES = 2**26
# Fewer partitions need fewer rounds, and more of them keep more workers busy.
_MIN_PARTITION_BYTES, _USUAL_PARTITION_BYTES = 2**22, 2**27
_FEW_PARTITIONS, _MANY_PARTITIONS = 8, 512


class _ReadOptions(NamedTuple):
    wanted: Wanted
    task: str | None
    encoding: str


class _PieceReport(NamedTuple):
    summary: PartSummary
    notes: FileNotes
    names: LabelNames
    warnings: list[tuple[type[Warning], str]]


def open_files(
    executor: Cluster,
    paths: Sequence[StrPath],
    valid: Sequence[StrPath] | None,
    wanted: Wanted,
    task: str | None,
    encoding: str,
) -> tuple[DaskSource, Columns | None]:
    """A source with the errors and warnings of one machine, and the columns that the first file has settled."""
    for own in filter(None, (paths, valid)):
        _check_visible(executor, own)
    options = _ReadOptions(wanted, task, encoding)
    [first] = _cut(executor, paths[:1], options)
    columns = executor.result(executor.submit(_columns, first[0], options))

    def read_training(featurizer: TableFeaturizer, spec: TaskSpec, advance: Advance) -> RawRows:
        later = options._replace(wanted=wanted._replace(remembered=columns))
        files = [(first, options), *((own, later) for own in _cut(executor, paths[1:], later))]
        rows, names = _read_all(executor, paths, files, featurizer, spec, advance, is_for_model=False)
        names.check(described(paths), columns)
        return rows

    def read_validation(featurizer: TableFeaturizer, spec: TaskSpec, advance: Advance) -> RawRows:
        own, paths = _ReadOptions(Wanted(remembered=columns), spec.validation_name, encoding), valid or []
        files = [(cuts, own) for cuts in _cut(executor, paths, own)]
        return _read_all(executor, paths, files, featurizer, spec, advance, is_for_model=bool(columns))[0]

    return DaskSource(read_training, read_validation if valid else None, _n_partitions), columns


def _n_partitions(n_bytes: int) -> int:
    """A power of two, or a multiple of eight, so that most clusters can share them out evenly."""
    if n_bytes < _FEW_PARTITIONS * _MIN_PARTITION_BYTES:
        return 1 << (n_bytes // (2 * _MIN_PARTITION_BYTES)).bit_length()
    wanted = max(min(n_bytes / _USUAL_PARTITION_BYTES, _MANY_PARTITIONS), n_bytes / MAX_PARTITION_BYTES)
    return _FEW_PARTITIONS * math.ceil(wanted / _FEW_PARTITIONS)


def _check_visible(executor: Cluster, paths: Sequence[StrPath]) -> None:
    """Any worker may be given any piece, so all must see the same files. The client need not."""
    places = [str(Path(path).absolute()) for path in paths]
    seen = sorted(executor.client.run(_sizes, places, on_error="ignore").items())
    for worker, sizes in seen:
        for path, place, size, usual in zip(paths, places, sizes, seen[0][1], strict=True):
            if isinstance(size, str):
                raise DataFileError(
                    f"{path}: The worker {worker} cannot read {place}: {size}. Put it where every worker can."
                )
            if size != usual:
                raise DataFileError(
                    f"{path}: The workers {seen[0][0]} and {worker} see files of different sizes there."
                )
    executor.result(executor.submit(_check_kinds, places))


def _sizes(places: list[str]) -> list[int | str]:
    def size(path: Path) -> int | str:
        try:
            status = path.stat()
        except OSError as error:
            return str(error.strerror)
        if not (path.is_file() or path.is_dir()):
            return "It is no ordinary file"
        return status.st_size * path.is_file() if os.access(path, os.R_OK) else "Permission denied"

    return [size(Path(place)) for place in places]


def _check_kinds(places: list[str]) -> None:
    check_distinct(places)
    if is_svmlight(places[0]):
        raise DataFileError(f"{places[0]}: A cluster learns from texts, not from svmlight files. Use one machine.")


def _read_all(
    executor: Cluster,
    paths: Sequence[StrPath],
    files: list[tuple[list[Piece], _ReadOptions]],
    featurizer: TableFeaturizer,
    spec: TaskSpec,
    advance: Advance,
    *,
    is_for_model: bool,
) -> tuple[RawRows, LabelNames]:
    def start(piece: Piece, options: _ReadOptions, notes: FileNotes) -> list[Remote]:
        return executor.items(executor.submit(_read, piece, options, featurizer, notes, is_for_model), 2)

    started = [[start(piece, options, FileNotes()) for piece in cuts] for cuts, options in files]
    rows, names = RawRows(spec), LabelNames(files[0][1].task)
    for path, (cuts, options), remotes in zip(paths, files, started, strict=True):
        notes, said = FileNotes(), set[str]()
        for piece, (part, remote) in zip(cuts, remotes, strict=True):  # In order, so the first bad row is named.
            if (report := _report_after(executor, remote, notes)) is None:
                earlier = FileNotes()
                earlier.numbers = copy.deepcopy(notes.numbers)
                part, remote = start(piece, options, earlier)
                report = executor.result(remote)
            _absorb(notes, report.notes)
            names.absorb(report.names)
            rows.add(part, report.summary)
            _warn_once(report.warnings, said)
            advance(report.summary.n_rows)
        notes.report(path)
    return rows, names


def _cut(executor: Cluster, paths: Sequence[StrPath], options: _ReadOptions) -> list[list[Piece]]:
    wholes = [Piece(str(Path(path).absolute()), str(path), options.encoding) for path in paths]
    outlines = executor.results([executor.submit(_outline, whole, options.wanted, PIECE_BYTES) for whole in wholes])
    scans = [
        [executor.submit(pieces.scan, own.whole.path, span, own.quotes, own.first_row) for span in own.spans]
        if isinstance(own, Stretches)
        else []
        for own in outlines
    ]
    return [
        pieces.pieces_of(own, executor.results(remotes)) if remotes else own
        for own, remotes in zip(outlines, scans, strict=True)
    ]


def _outline(whole: Piece, wanted: Wanted, n_bytes: int) -> Stretches | list[Piece]:
    with collected_warnings():  # Reading gives them again.
        return pieces.outline(whole, wanted, n_bytes)


def _columns(piece: Piece, options: _ReadOptions) -> Columns | None:
    notes = FileNotes()
    with collected_warnings():
        next(
            file_batches(piece.opened(), options.wanted, options.task, options.encoding, notes, is_for_model=False),
            None,
        )
    return notes.columns


def _read(
    piece: Piece, options: _ReadOptions, featurizer: TableFeaturizer, earlier: FileNotes, is_for_model: bool
) -> tuple[RawPart | None, _PieceReport]:
    notes, names = copy.deepcopy(earlier), LabelNames(options.task)

    def encoded(batches: Iterator[Labelled]) -> Iterator[Any]:
        for batch in batches:
            leave_if_cancelled()
            if isinstance(batch.targets, Labels):
                names.add(batch.targets, [cell.strip() for cell in batch.cells if isinstance(cell, str)])
            yield featurizer.encode(batch.inputs), batch.targets, batch.weights

    with collected_warnings() as warnings:
        batches = file_batches(
            piece.opened(), options.wanted, options.task, options.encoding, notes, is_for_model=is_for_model
        )
        part, summary = raw_part(encoded(batches))
    return part, _PieceReport(summary, notes, names, warnings)


def _report_after(executor: Cluster, remote: Remote, notes: FileNotes) -> _PieceReport | None:
    """None if the piece must be read again, because earlier rows have settled whether 1,250 is more than 2."""
    try:
        report = executor.result(remote)
    except DataFileError:
        if any(column.is_at_odds_with(None) for column in notes.numbers):
            return None
        raise
    pairs = zip(notes.numbers, report.notes.numbers, strict=True)
    return None if any(column.is_at_odds_with(later) for column, later in pairs) else report


def _absorb(notes: FileNotes, later: FileNotes) -> None:
    for column, own in zip(notes.numbers, later.numbers, strict=True):
        column.absorb(own)
    notes.counts += later.counts
    notes.columns, notes.separator = later.columns or notes.columns, later.separator or notes.separator


def _warn_once(warnings: list[tuple[type[Warning], str]], said: set[str]) -> None:
    """The pieces of a file repeat a warning, at most with other line numbers."""
    for category, message in warnings:
        if (kind := re.sub(r", line \d+:", "", message)) not in said:
            said.add(kind)
            warn(category, message)
