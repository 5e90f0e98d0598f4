"""Trees, forests and AdaBoost against scikit-learn's, and gradient boosting against LightGBM's and XGBoost's."""

import functools
import pickle
from typing import Any

import numpy as np
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.ensemble import AdaBoostClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier, XGBRegressor

import fastml
from benchmarks.compare import tables
from benchmarks.compare.data import TF_IDF, Data
from benchmarks.compare.measure import THREADS, Timed, run_python, timed, timed_once
from benchmarks.compare.report import TIMING_COLUMNS, Table, Target, at_least, at_most, duration, timing_cells
from benchmarks.compare.tables import Labelled

_FIT_A_FOREST = "import pickle, sys, fastml; fastml.RandomForestClassifier().fit(*pickle.load(open(sys.argv[1], 'rb')))"
_SCORE_COLUMNS = ("Test score", "Peer's", "Prediction time", "Peer's")
_ROUNDS_OF_A_SLOW_PEER = 10


def exact_trees(data: Data) -> Table:
    table = Table(
        "Trees and AdaBoost",
        "Fitting with default settings, on float32 TF-IDF rows of imdb's single words. The peer is scikit-learn, "
        "which uses one thread for these. So does fastml, except to sort the columns. The score is the accuracy.",
        ["Model", *TIMING_COLUMNS, *_SCORE_COLUMNS],
    )
    rows, stumps = _rows(data, "imdb"), {"n_estimators": 200}
    table.add(
        "A full tree", *_compare(fastml.DecisionTreeClassifier(), DecisionTreeClassifier(random_state=0), rows, 3)
    )
    peer = AdaBoostClassifier(**stumps, random_state=0)
    table.add("AdaBoost, 200 stumps", *_compare(fastml.AdaBoostClassifier(**stumps), peer, rows, 5))
    return table


def forests(data: Data) -> Table:
    table = Table(
        "Random forests",
        "100 trees with default settings, on imdb's single words and on one-hot encoded Adult. The peer is "
        "scikit-learn, with the same threads. The peak is that of a process that reads the rows and fits.",
        ["Data", *TIMING_COLUMNS, *_SCORE_COLUMNS, "Peak memory"],
    )
    for name, floor in ("imdb", 3), ("Adult", 2):
        rows, peer = _rows(data, name), RandomForestClassifier(n_jobs=THREADS, random_state=0)
        cells = _compare(fastml.RandomForestClassifier(), peer, rows, floor)
        (data.scratch / "rows.pickle").write_bytes(pickle.dumps(tuple(rows[0])))
        peak = run_python("-c", _FIT_A_FOREST, data.scratch / "rows.pickle").peak_mb
        table.add(name, *cells, at_most(peak, 1000, "{:.0f} MB"))
    return table


def boosting(data: Data) -> Table:
    table = Table(
        "Gradient boosting",
        "100 trees of 31 leaves at a learning rate of 0.1, with at most 255 bins and the same threads. The peer is "
        "the fastest of XGBoost and LightGBM's row-wise and column-wise modes. On imdb's single words, the choice is "
        f"extrapolated from {_ROUNDS_OF_A_SLOW_PEER} rounds and from one. The score is the accuracy or, on housing, "
        "the RMSE.",
        ["Data", *TIMING_COLUMNS, *_SCORE_COLUMNS, "Fastest peer"],
    )
    for name, floor in ("imdb", 1), ("Adult", 0.67), ("housing", 0.67):
        rows, is_regression = _rows(data, name), name == "housing"
        peers = _boosters(is_regression)
        fastest = min(peers, key=lambda peer: _seconds_to_boost(peers[peer], rows[0], is_slow=name == "imdb"))
        model = fastml.GradientBoostingRegressor() if is_regression else fastml.GradientBoostingClassifier()
        table.add(name, *_compare(model, peers[fastest](n_estimators=100), rows, floor), fastest)
    return table


@functools.cache
def _rows(data: Data, name: str) -> tuple[Labelled, Labelled]:
    if name != "imdb":
        return tables.one_hot(*(tables.adult if name == "Adult" else tables.housing)(data))
    splits = data.splits(name)
    vectorizer = TfidfVectorizer(**TF_IDF | {"ngram_range": (1, 1)}, dtype=np.float32).fit(splits[0].texts)
    return tuple(Labelled(vectorizer.transform(texts), np.unique(y, return_inverse=True)[1]) for texts, y in splits)


def _boosters(is_regression: bool) -> dict[str, Any]:
    lightgbm, xgboost = (LGBMRegressor, XGBRegressor) if is_regression else (LGBMClassifier, XGBClassifier)
    shared = {"learning_rate": 0.1, "max_bin": 255, "n_jobs": THREADS}
    return {
        "LightGBM, row-wise": functools.partial(lightgbm, **shared, num_leaves=31, force_row_wise=True, verbose=-1),
        "LightGBM, column-wise": functools.partial(lightgbm, **shared, num_leaves=31, force_col_wise=True, verbose=-1),
        "XGBoost": functools.partial(xgboost, **shared, max_leaves=31, max_depth=0, grow_policy="lossguide"),
    }


def _seconds_to_boost(booster: Any, train: Labelled, is_slow: bool) -> float:
    if not is_slow:
        return timed(booster(n_estimators=100).fit, *train).seconds
    one, some = (timed_once(booster(n_estimators=n).fit, *train).seconds for n in (1, _ROUNDS_OF_A_SLOW_PEER))
    return one + (some - one) * 99 / (_ROUNDS_OF_A_SLOW_PEER - 1)


def _compare(model: Any, peer: Any, rows: tuple[Labelled, Labelled], floor: float) -> list[object]:
    """The cells under `TIMING_COLUMNS` and `_SCORE_COLUMNS`."""
    train, test = rows
    model.fit(train.X[::20], train.y[::20]).predict(test.X[:1])  # This compiles.
    alone, threaded = (timed(model.set_params(n_jobs=n_jobs).fit, *train) for n_jobs in (1, THREADS))
    seconds = timed(peer.fit, *train).seconds
    ours, theirs = timed(model.predict, test.X), timed(peer.predict, test.X)
    scores = _scores(ours, theirs, test.y)
    return [*timing_cells((threaded, alone), seconds, floor), *scores, duration(ours.seconds), duration(theirs.seconds)]


def _scores(ours: Timed, theirs: Timed, y: np.ndarray) -> tuple[Target, str]:
    if y.dtype.kind == "f":
        error, peer_error = (np.sqrt(np.mean((run.result - y) ** 2)) for run in (ours, theirs))
        return at_most(error, 1.02 * peer_error, "{:,.0f}"), f"{peer_error:,.0f}"
    accuracy, peer_accuracy = (np.mean(run.result == y) for run in (ours, theirs))
    return at_least(accuracy, peer_accuracy - 0.005, "{:.4f}"), f"{peer_accuracy:.4f}"
