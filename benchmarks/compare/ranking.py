"""`SGDRanker` against a linear SVM on all pairs."""

from collections.abc import Callable

import numpy as np
from sklearn.datasets import load_svmlight_file
from sklearn.model_selection import GroupKFold
from sklearn.svm import LinearSVC

import fastml
from benchmarks.compare.data import Data
from benchmarks.compare.measure import Timed, timed
from benchmarks.compare.report import Table, at_least, duration
from fastml.core.ranking import ndcg_by_query

_N_SPLITS, _N_FOLDS = 5, 5


def pairwise_svm(X: np.ndarray, y: np.ndarray, ids: np.ndarray, seed: int) -> np.ndarray:
    """The weights of `LinearSVC` on the differences of all pairs, half of them negated to make two classes."""
    parts = []
    for query in np.unique(ids):
        members = np.flatnonzero(ids == query)
        better, worse = np.nonzero(y[members, None] > y[members])
        parts.append(X[members[better]] - X[members[worse]])
    differences = np.concatenate(parts)
    signs = np.resize([1.0, -1.0], len(differences))
    return LinearSVC(fit_intercept=False, random_state=seed).fit(differences * signs[:, None], signs).coef_[0]


def _ranker(X: np.ndarray, y: np.ndarray, ids: np.ndarray, seed: int) -> np.ndarray:
    return fastml.SGDRanker(random_state=seed).fit(X, y, ids).coef_


def _cross_validated(learn: Callable[..., np.ndarray], X: np.ndarray, y: np.ndarray, ids: np.ndarray) -> Timed:
    """The mean time of a fit, and the mean NDCG@10 of the validation queries."""
    seconds, ndcgs = [], []
    for seed in range(_N_SPLITS):
        for train, test in GroupKFold(_N_FOLDS, shuffle=True, random_state=seed).split(X, groups=ids):
            fitted = timed(learn, X[train], y[train], ids[train], seed)
            seconds.append(fitted.seconds)
            ndcgs.extend(ndcg_by_query(y[test], X[test] @ fitted.result, ids[test]))
    return Timed(np.mean(seconds), np.mean(ndcgs))


def against_all_pairs(data: Data) -> Table:
    table = Table(
        "SGDRanker",
        f"NDCG@10 over {_N_SPLITS} splits of the queries into {_N_FOLDS} folds, and the time of one fit. The peer "
        "enumerates all pairs and fits scikit-learn's `LinearSVC` to their differences. Both use their defaults and "
        "one thread. A query with no relevant row counts as 0.",
        ["Data", "fastml", "Peer", "NDCG@10", "Peer's NDCG@10"],
    )
    X, y, ids = load_svmlight_file(data.folder / "svmlight" / "mq2008_test.qid.bz2", query_id=True)
    ours, peer = (_cross_validated(learn, X.toarray(), y, ids) for learn in (_ranker, pairwise_svm))
    ndcg = at_least(ours.result, peer.result - 0.01, "{:.4f}")
    table.add("MQ2008", duration(ours.seconds), duration(peer.seconds), ndcg, f"{peer.result:.4f}")
    return table
