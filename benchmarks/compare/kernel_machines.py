"""`SVC` against scikit-learn's, which is LIBSVM."""

from collections.abc import Iterator

import numpy as np
from sklearn.svm import SVC

import fastml
from benchmarks.compare.data import LARGE_SETS, Data, fashion_labels, fashion_mnist, float32_rows
from benchmarks.compare.measure import timed, timed_fastml
from benchmarks.compare.report import TIMING_COLUMNS, Table, at_most, timing_cells

_N_TRAIN, _N_TEST = 8000, 4000
_WHOLE_GRAM_MB, _SMALL_CACHE_MB = 512, 25
_TEXT_FLOOR, _ACCURACY_GAP = 15, 0.003


def support_vectors(data: Data) -> Table:
    table = Table(
        "SVC",
        f"The RBF kernel with both libraries' defaults, on {_N_TRAIN:,} training and {_N_TEST:,} test rows drawn at "
        "random: float32 rows from `TfidfVectorizer`, and dense pixels. The peer is scikit-learn's `SVC`, which has "
        f"one thread. Both get {_WHOLE_GRAM_MB} MB of kernel cache, which holds the whole Gram matrix. The last line "
        f"of each set gives fastml {_SMALL_CACHE_MB} MB, a tenth of that matrix, while the peer keeps it all.",
        ["Data", "Work", *TIMING_COLUMNS, "Accuracy", "Difference from the peer's"],
    )
    for name, floor, (X, y), (X_test, y_test) in _problems(data):
        peer = timed(SVC(cache_size=_WHOLE_GRAM_MB).fit, X, y)
        peer_predict = timed(peer.result.predict, X_test)
        model, small_cache = (fastml.SVC(cache_size=size) for size in (_WHOLE_GRAM_MB, _SMALL_CACHE_MB))
        for work, ours, runs, peer_seconds, target in [
            ("fit", model, timed_fastml(model, "fit", X, y), peer.seconds, floor),
            ("predict", model, timed_fastml(model, "predict", X_test), peer_predict.seconds, floor),
            ("fit, small cache", small_cache, timed_fastml(small_cache, "fit", X, y), peer.seconds, 1),
        ]:
            accuracy = ours.score(X_test, y_test)
            gap = at_most(abs(accuracy - np.mean(peer_predict.result == y_test)), _ACCURACY_GAP, "{:.4f}")
            table.add(name, work, *timing_cells(runs, peer_seconds, target), f"{accuracy:.4f}", gap)
    return table


def _problems(data: Data) -> Iterator[tuple]:
    for name in LARGE_SETS:
        (train, test), (X, X_test) = data.splits(name), float32_rows(data, name)
        yield name, _TEXT_FLOOR, _sample(X, train.labels, _N_TRAIN), _sample(X_test, test.labels, _N_TEST)
    (X, X_test), (y, y_test) = fashion_mnist(), fashion_labels()
    yield "Fashion-MNIST", 1, _sample(X, y, _N_TRAIN // data.every), _sample(X_test, y_test, _N_TEST // data.every)


def _sample(X, y: np.ndarray, size: int) -> tuple:
    members = np.random.default_rng(0).permutation(len(y))[:size]
    return X[members], y[members]
