"""Files that the workers read, each a piece at a time."""

import copy
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fastml.core.columns import Columns
from fastml.core.errors import DataFileError, warn
from fastml.core.files import StrPath, described
from fastml.core.labels import Labels
from fastml.core.progress import progress_bar
from fastml.distributed.cluster import Cluster, Remote
from fastml.distributed.tasks import collected_warnings, leave_if_cancelled
from fastml.features.counting import TokenRules
from fastml.io import pieces
from fastml.io.columns import Wanted
from fastml.io.label_names import LabelNames
from fastml.io.labelled import FileNotes, Labelled, check_distinct, file_batches
from fastml.io.pieces import Piece, Stretches
from fastml.io.svmlight import is_svmlight
from fastml.text.on_dask.arrivals import Arrival, Arrivals, Receipt, arrival_of
from fastml.text.reader import TextReader

PIECE_BYTES = 2**26


class FileReading(NamedTuple):
    """How a data set's files are read."""

    wanted: Wanted
    task: str | None
    encoding: str
    rules: TokenRules


class _PieceReport(NamedTuple):
    receipt: Receipt
    notes: FileNotes
    names: LabelNames
    warnings: list[tuple[type[Warning], str]]


def check_visible(cluster: Cluster, paths: Sequence[StrPath]) -> None:
    """Any worker may be given any piece, so all must see the same files. The client need not."""
    places = [str(Path(path).absolute()) for path in paths]
    seen = sorted(cluster.client.run(_sizes, places, on_error="ignore").items())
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
    cluster.result(cluster.submit(_check_kinds, places))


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


def read_files(
    cluster: Cluster,
    paths: Sequence[StrPath],
    how: FileReading,
    arrivals: Arrivals,
    *,
    verbose: bool,
    is_held_out: bool = False,
) -> Columns | None:
    """Fill `arrivals`, with the errors and warnings of one machine. The first file settles the columns."""
    wholes = [Piece(str(Path(path).absolute()), str(path), how.encoding) for path in paths]
    is_for_model = how.wanted.remembered is not None
    [first] = _cut(cluster, wholes[:1], how.wanted)
    columns = how.wanted.remembered or cluster.result(cluster.submit(_columns, first[0], how))
    later = how._replace(wanted=how.wanted._replace(remembered=columns))
    files = [(first, how), *((own, later) for own in _cut(cluster, wholes[1:], later.wanted))]

    def start(piece: Piece, reading: FileReading, notes: FileNotes) -> list[Remote]:
        return cluster.items(cluster.submit(_read, piece, reading, columns, notes, is_for_model), 2)

    started, names = [[start(piece, own, FileNotes()) for piece in cuts] for cuts, own in files], LabelNames(how.task)
    with progress_bar("Reading", None, "rows", wanted=verbose) as advance:
        for path, (cuts, reading), remotes in zip(paths, files, started, strict=True):
            notes, said = FileNotes(), set[str]()
            for piece, (arrival, remote) in zip(cuts, remotes, strict=True):  # In order, so the first bad row is named.
                if (report := _report_after(cluster, remote, notes)) is None:
                    earlier = FileNotes()
                    earlier.numbers = copy.deepcopy(notes.numbers)
                    arrival, remote = start(piece, reading, earlier)
                    report = cluster.result(remote)
                _absorb(notes, report.notes)
                names.absorb(report.names)
                arrivals.add(arrival, report.receipt)
                _warn_once(report.warnings, said)
                advance(report.receipt.n_rows)
            notes.report(path)
    if not is_held_out:
        names.check(described(paths), columns)
    return columns


def _cut(cluster: Cluster, wholes: list[Piece], wanted: Wanted) -> list[list[Piece]]:
    outlines = cluster.results([cluster.submit(_outline, whole, wanted, PIECE_BYTES) for whole in wholes])
    scans = [
        [cluster.submit(pieces.scan, own.whole.path, span, own.quotes, own.first_row) for span in own.spans]
        if isinstance(own, Stretches)
        else []
        for own in outlines
    ]
    return [
        pieces.pieces_of(own, cluster.results(remotes)) if remotes else own
        for own, remotes in zip(outlines, scans, strict=True)
    ]


def _outline(whole: Piece, wanted: Wanted, n_bytes: int) -> Stretches | list[Piece]:
    with collected_warnings():  # Reading gives them again.
        return pieces.outline(whole, wanted, n_bytes)


def _columns(piece: Piece, how: FileReading) -> Columns | None:
    notes = FileNotes()
    with collected_warnings():
        next(file_batches(piece.opened(), how.wanted, how.task, how.encoding, notes, is_for_model=False), None)
    return notes.columns


def _read(
    piece: Piece, how: FileReading, columns: Columns | None, earlier: FileNotes, is_for_model: bool
) -> tuple[Arrival | None, _PieceReport]:
    notes, names, reader = copy.deepcopy(earlier), LabelNames(how.task), TextReader(how.rules, columns)

    def checked(batches: Iterator[Labelled]) -> Iterator[Any]:
        for batch in batches:
            leave_if_cancelled()
            if isinstance(batch.targets, Labels):
                names.add(batch.targets, [cell.strip() for cell in batch.cells if isinstance(cell, str)])
            yield reader.checked(batch.inputs), batch.targets, batch.weights

    with collected_warnings() as warnings:
        batches = file_batches(piece.opened(), how.wanted, how.task, how.encoding, notes, is_for_model=is_for_model)
        arrival, receipt = arrival_of(checked(batches))
    return arrival, _PieceReport(receipt, notes, names, warnings)


def _report_after(cluster: Cluster, remote: Remote, notes: FileNotes) -> _PieceReport | None:
    """None if the piece must be read again, because earlier rows have settled whether 1,250 is more than 2."""
    try:
        report = cluster.result(remote)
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
