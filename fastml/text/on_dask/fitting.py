"""The two ways in: files that the workers read, and Dask collections."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from fastml.core.containers import is_dask
from fastml.core.files import StrPath
from fastml.distributed.collections import partitions
from fastml.io.columns import Wanted
from fastml.text.on_dask.arrivals import Arrivals
from fastml.text.on_dask.files import FileReading as FileReading
from fastml.text.on_dask.files import check_visible, read_files
from fastml.text.on_dask.frames import Targets, choose_reader, read_partitions
from fastml.text.on_dask.training import ClusterJob, train
from fastml.text.reader import TextReader
from fastml.training.driver import Trained
from fastml.training.model import naming
from fastml.training.tasks.labels import LabelSpec

# Fewer partitions need fewer rounds, and more of them feed more workers. The model must not depend on the workers.
_SMALL_PARTITION, _USUAL_PARTITION, _LARGE_PARTITION = 2**22, 2**27, 2**29
_FEW_PARTITIONS, _MANY_PARTITIONS = 8, 512


def fit_files(
    job: ClusterJob, paths: Sequence[StrPath], valid: Sequence[StrPath] | None, how: FileReading
) -> tuple[TextReader, Trained]:
    with naming(paths, valid):
        return _fit_files(job, paths, valid, how)


def _fit_files(
    job: ClusterJob, paths: Sequence[StrPath], valid: Sequence[StrPath] | None, how: FileReading
) -> tuple[TextReader, Trained]:
    cluster, rows, held, verbose = job.cluster, Arrivals(job.intake), None, job.settings.verbose
    for own in filter(None, (paths, valid)):
        check_visible(cluster, own)
    columns = read_files(cluster, paths, how, rows, verbose=verbose)
    if valid is not None:
        has_commas = isinstance(job.intake, LabelSpec) and "," in "".join(job.intake.names)
        task = "multilabel" if rows.has_sets and not has_commas else how.task  # Its cells may hold what lists did.
        wanted, held = Wanted(remembered=columns), Arrivals(job.intake)
        read_files(cluster, valid, how._replace(wanted=wanted, task=task), held, verbose=verbose, is_held_out=True)
    reader = TextReader(how.rules, columns)
    return reader, train(job, reader, rows, held, _n_partitions(rows.n_bytes))


def _n_partitions(n_bytes: int) -> int:
    """A power of two, or a multiple of eight, so that most clusters can share them out evenly."""
    if n_bytes < _FEW_PARTITIONS * _SMALL_PARTITION:
        return 1 << (n_bytes // (2 * _SMALL_PARTITION)).bit_length()
    wanted = max(min(n_bytes / _USUAL_PARTITION, _MANY_PARTITIONS), n_bytes / _LARGE_PARTITION)
    return _FEW_PARTITIONS * math.ceil(wanted / _FEW_PARTITIONS)


def fit_collections(
    job: ClusterJob,
    data: tuple[Any, Any, Any],
    valid: Any,
    new_reader: Callable[..., TextReader],
    targets: Targets,
) -> tuple[TextReader, Trained]:
    """`data` is X, y and the weights."""
    cluster, (X, y, weights), rows, held = job.cluster, data, Arrivals(job.intake), None
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if valid is not None and is_dask(valid[1]) and not is_dask(valid[0]):
        raise ValueError("The y of valid is on Dask, so its X must be too, in the same partitions.")
    parts = partitions(cluster, X, y=y, sample_weight=weights)
    reader, n_partitions = choose_reader(cluster, parts, new_reader), len(parts)
    read_partitions(cluster, parts, reader, targets, rows)
    if valid is not None:
        own = partitions(cluster, valid[0], y=valid[1]) if is_dask(valid[0]) else [tuple(map(cluster.constant, valid))]
        read_partitions(cluster, own, reader, targets, held := Arrivals(job.intake))
    return reader, train(job, reader, rows, held, max(n_partitions, rows.n_bytes // _LARGE_PARTITION))
