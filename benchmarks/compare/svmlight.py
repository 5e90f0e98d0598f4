"""`read_svmlight` against scikit-learn's reader."""

import bz2
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.datasets import load_svmlight_file

import fastml
from benchmarks.compare.data import Data
from benchmarks.compare.measure import THREADS, timed
from benchmarks.compare.report import TIMING_COLUMNS, Table, Target, timing_cells
from benchmarks.suites.svmlight import USUAL_ROWS, VALUES, write_generated

_PUBLIC = {"a9a": {}, "yeast_train.txt": {"multilabel": True}, "mq2008_test.qid": {}}


def reading(data: Data) -> Table:
    table = Table(
        "read_svmlight",
        "A plain file to float64 CSR rows. The peer is scikit-learn's `load_svmlight_file`, which has one thread. "
        f"The generated files have {USUAL_ROWS // data.every:,} rows of 20 features.",
        ["Data", "Size", *TIMING_COLUMNS, "Results"],
    )
    for path, options in _files(data):
        fastml.read_svmlight(path, **options)
        ours = tuple(timed(partial(fastml.read_svmlight, path, n_jobs=n_jobs, **options)) for n_jobs in (THREADS, 1))
        peer = timed(partial(load_svmlight_file, path, zero_based=True, **options))
        (X, y), (peer_X, peer_y) = ours[0].result, peer.result
        is_equal = X.shape == peer_X.shape and (peer_X != X).nnz == 0 and bool(np.all(y == peer_y))
        results = Target("equal" if is_equal else "different", is_equal)
        table.add(path.name, f"{path.stat().st_size / 1e6:.1f} MB", *timing_cells(ours, peer.seconds, 5), results)
    return table


def _files(data: Data) -> Iterator[tuple[Path, dict[str, bool]]]:
    for values in VALUES:
        write_generated(path := data.scratch / values, values, USUAL_ROWS // data.every)
        yield path, {}
    for name, options in _PUBLIC.items():
        (path := data.scratch / name).write_bytes(
            bz2.decompress((data.folder / "svmlight" / f"{name}.bz2").read_bytes())
        )
        yield path, options
