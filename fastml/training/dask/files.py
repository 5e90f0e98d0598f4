"""Files as a source for training on a cluster. The workers read them, each a piece at a time."""

import copy
import math
import os
import re
import socket
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fastml.core.column_adapter import Columns
from fastml.core.errors import DataFileError, collected_warnings, warn
from fastml.core.labels import Labels
from fastml.features.blocks.category import group_ids
from fastml.features.featurizer import TableFeaturizer
from fastml.io import partitions
from fastml.io.column_spec import ColumnSpec
from fastml.io.file_versions import FileVersion
from fastml.io.partitions import ByteRanges, FilePartition
from fastml.io.svmlight import is_svmlight
from fastml.io.targets.label_checks import LabelChecker
from fastml.io.targets.labelled_batches import FileState, LabelledBatch, check_distinct_files, file_batches
from fastml.runtime.dask.executor import DaskExecutor
from fastml.runtime.dask.tasks import raise_if_cancelled
from fastml.runtime.executor import Remote
from fastml.runtime.files import StrPath, described
from fastml.runtime.progress import Advance
from fastml.training.dask.source import MAX_PARTITION_BYTES, DaskSource
from fastml.training.dask.unfeaturized_rows import PartSummary, RawPart, RawRows, raw_part
from fastml.training.tasks.base import TaskSpec

PIECE_BYTES = 2**26
# Fewer partitions need fewer rounds, and more of them keep more workers busy.
_MIN_PARTITION_BYTES, _USUAL_PARTITION_BYTES = 2**22, 2**27
_FEW_PARTITIONS, _MANY_PARTITIONS = 8, 512


class _ReadOptions(NamedTuple):
    column_spec: ColumnSpec
    task: str | None
    encoding: str
    has_model: bool = False

    def batches(self, piece: FilePartition, state: FileState) -> Iterator[LabelledBatch]:
        return file_batches(piece.opened(), self.column_spec, self.task, self.encoding, state, has_model=self.has_model)


class _PieceReport(NamedTuple):
    summary: PartSummary
    state: FileState
    checker: LabelChecker
    warnings: list[tuple[type[Warning], str]]


def open_files(
    executor: DaskExecutor,
    paths: Sequence[StrPath],
    valid: Sequence[StrPath] | None,
    column_spec: ColumnSpec,
    task: str | None,
    encoding: str,
) -> tuple[DaskSource, Columns | None]:
    """A source with the errors and warnings of one machine, and the columns that the first file has settled."""
    wholes, valid_wholes = (_visible_files(executor, files, encoding) if files else [] for files in (paths, valid))
    options = _ReadOptions(column_spec, task, encoding)
    [first] = _split(executor, wholes[:1], options)
    columns = executor.result(executor.submit(_columns, first[0], options))

    def read_training(featurizer: TableFeaturizer, spec: TaskSpec, advance: Advance) -> RawRows:
        later = options._replace(column_spec=column_spec._replace(model_columns=columns))
        files = [(first, options), *((pieces, later) for pieces in _split(executor, wholes[1:], later))]
        rows, checker = _read_all(executor, paths, files, featurizer, spec, advance)
        checker.check(described(paths), columns)
        return rows

    def read_validation(featurizer: TableFeaturizer, spec: TaskSpec, advance: Advance) -> RawRows:
        later = _ReadOptions(ColumnSpec(model_columns=columns), spec.validation_name, encoding, has_model=bool(columns))
        files = [(pieces, later) for pieces in _split(executor, valid_wholes, later)]
        return _read_all(executor, valid or [], files, featurizer, spec, advance)[0]

    return DaskSource(read_training, read_validation if valid else None, _n_partitions), columns


def _n_partitions(n_bytes: int) -> int:
    """A power of two, or a multiple of eight, so that most clusters can share them out evenly."""
    if n_bytes < _FEW_PARTITIONS * _MIN_PARTITION_BYTES:
        return 1 << (n_bytes // (2 * _MIN_PARTITION_BYTES)).bit_length()
    wanted = max(min(n_bytes / _USUAL_PARTITION_BYTES, _MANY_PARTITIONS), n_bytes / MAX_PARTITION_BYTES)
    return _FEW_PARTITIONS * math.ceil(wanted / _FEW_PARTITIONS)


def _visible_files(executor: DaskExecutor, paths: Sequence[StrPath], encoding: str) -> list[FilePartition]:
    """Any worker may be given any piece, so all must see the same files. The client need not."""
    absolutes = [str(Path(path).absolute()) for path in paths]
    seen = sorted(executor.client.run(_versions, absolutes, on_error="ignore").items())
    for worker, (_, versions) in seen:
        for path, absolute, version, usual in zip(paths, absolutes, versions, seen[0][1][1], strict=True):
            if isinstance(version, str):
                raise DataFileError(
                    f"{path}: The worker {worker} cannot read {absolute}: {version}. Put it where every worker can."
                )
            if version.size != usual.size:
                raise DataFileError(f"{path}: The workers {seen[0][0]} and {worker} see files of different sizes.")
    executor.result(executor.submit(_check_kinds, absolutes))
    by_host = [frozenset((host, versions[at]) for _, (host, versions) in seen) for at in range(len(paths))]
    files = zip(absolutes, paths, by_host, strict=True)
    return [FilePartition(absolute, str(path), encoding, versions=versions) for absolute, path, versions in files]


def _versions(absolutes: list[str]) -> tuple[str, list[FileVersion | str]]:
    def version(path: Path) -> FileVersion | str:
        try:
            status = path.stat()
        except OSError as error:
            return str(error.strerror)
        if not (path.is_file() or path.is_dir()):
            return "It is no ordinary file"
        if not os.access(path, os.R_OK):
            return "Permission denied"
        return FileVersion.of(status)._replace(size=status.st_size * path.is_file())

    return socket.gethostname(), [version(Path(absolute)) for absolute in absolutes]


def _check_kinds(absolutes: list[str]) -> None:
    check_distinct_files(absolutes)
    if is_svmlight(absolutes[0]):
        raise DataFileError(f"{absolutes[0]}: A cluster learns from texts, not from svmlight files. Use one machine.")


def _read_all(
    executor: DaskExecutor,
    paths: Sequence[StrPath],
    files: list[tuple[list[FilePartition], _ReadOptions]],
    featurizer: TableFeaturizer,
    spec: TaskSpec,
    advance: Advance,
) -> tuple[RawRows, LabelChecker]:
    def start(piece: FilePartition, options: _ReadOptions, state: FileState) -> list[Remote]:
        return executor.items(executor.submit(_read, piece, options, featurizer, state), 2)

    started = [[start(piece, options, FileState()) for piece in pieces] for pieces, options in files]
    rows, checker = RawRows(spec), LabelChecker(files[0][1].task)
    for path, (pieces, options), remotes in zip(paths, files, started, strict=True):
        state, issued = FileState(), set[str]()
        for piece, (part, remote) in zip(pieces, remotes, strict=True):  # In order, so the first bad row is named.
            if (report := _report_after(executor, remote, state)) is None:
                earlier = FileState()
                earlier.numbers = copy.deepcopy(state.numbers)
                part, remote = start(piece, options, earlier)
                report = executor.result(remote)
            _merge_state(state, report.state)
            checker.merge(report.checker)
            rows.add(part, report.summary)
            _warn_once(report.warnings, issued)
            advance(report.summary.n_rows)
        state.report(path)
    return rows, checker


def _split(executor: DaskExecutor, wholes: list[FilePartition], options: _ReadOptions) -> list[list[FilePartition]]:
    plans = executor.results(executor.map(_plan_pieces, wholes, options.column_spec, PIECE_BYTES))

    def scan(plan: ByteRanges) -> list[Remote]:
        path = plan.whole.path
        return [executor.submit(partitions.scan_range, path, span, plan.quotes, plan.first_row) for span in plan.spans]

    pairs = [(plan, scan(plan) if isinstance(plan, ByteRanges) else []) for plan in plans]
    return [partitions.resolve_partitions(plan, executor.results(scans)) if scans else plan for plan, scans in pairs]


def _plan_pieces(whole: FilePartition, column_spec: ColumnSpec, n_bytes: int) -> ByteRanges | list[FilePartition]:
    with collected_warnings():  # Reading gives them again.
        return partitions.plan_partitions(whole, column_spec, n_bytes)


def _columns(piece: FilePartition, options: _ReadOptions) -> Columns | None:
    state = FileState()
    with collected_warnings():
        next(options.batches(piece, state), None)
    return state.columns


def _read(
    piece: FilePartition, options: _ReadOptions, featurizer: TableFeaturizer, earlier: FileState
) -> tuple[RawPart | None, _PieceReport]:
    state, checker = copy.deepcopy(earlier), LabelChecker(options.task)

    def encoded(batches: Iterator[LabelledBatch]) -> Iterator[Any]:
        for batch in batches:
            raise_if_cancelled()
            if isinstance(batch.targets, Labels):
                checker.add(batch.targets, [cell.strip() for cell in batch.cells if isinstance(cell, str)])
            yield featurizer.encode(batch.inputs), batch.targets, batch.weights, group_ids(batch.groups)

    with collected_warnings() as warnings:
        part, summary = raw_part(encoded(options.batches(piece, state)))
    return part, _PieceReport(summary, state, checker, warnings)


def _report_after(executor: DaskExecutor, remote: Remote, state: FileState) -> _PieceReport | None:
    """None if the piece must be read again, because earlier rows have settled whether a comma is a decimal mark."""
    try:
        report = executor.result(remote)
    except DataFileError:
        if any(column.conflicts_with(None) for column in state.numbers):
            return None
        raise
    pairs = zip(state.numbers, report.state.numbers, strict=True)
    return None if any(column.conflicts_with(later) for column, later in pairs) else report


def _merge_state(state: FileState, later: FileState) -> None:
    for column, parser in zip(state.numbers, later.numbers, strict=True):
        column.merge(parser)
    state.counts += later.counts
    state.columns, state.separator = later.columns or state.columns, later.separator or state.separator


def _warn_once(warnings: list[tuple[type[Warning], str]], issued: set[str]) -> None:
    """The pieces of a file repeat a warning, at most with other line numbers."""
    for category, message in warnings:
        if (kind := re.sub(r", line \d+:", "", message)) not in issued:
            issued.add(kind)
            warn(category, message)
