"""Measures over every threshold of a two-class score, in bounded memory."""

import numpy as np

from fastml.core.memory import Array

_MAX_SCORES = 2**20


class ScoreHistogram:
    """The positive and negative rows at each distinct score. Past about a million scores, neighbours are merged."""

    def __init__(self) -> None:
        self._scores, self._counts = np.empty(0), np.empty((2, 0))  # By rising score. Negatives, then positives.
        self._pending: list[tuple[Array, Array]] = []
        self._n_pending = 0

    def add(self, is_positive: Array, scores: Array, weights: Array | None = None) -> None:
        counts = np.array([~is_positive, is_positive])
        self._pending.append((np.array(scores), counts if weights is None else counts * weights))
        self._n_pending += len(scores)
        if self._n_pending > max(len(self._scores), _MAX_SCORES // 16):
            self._flush()

    def roc_auc(self) -> float | None:
        """The chance that a positive row outscores a negative one, ties counting half. None unless both occur."""
        negatives, positives = self._descending()
        if not (negatives.any() and positives.any()):
            return None
        outscoring = positives.cumsum() - positives / 2
        return float(outscoring @ negatives / (positives.sum() * negatives.sum()))

    def average_precision(self) -> float | None:
        """The mean, over positive rows, of the precision among rows that score as high. None unless both occur."""
        negatives, positives = self._descending()
        if not (negatives.any() and positives.any()):
            return None
        return float(np.average(positives.cumsum() / (positives + negatives).cumsum(), weights=positives))

    def _descending(self) -> Array:
        self._flush(merge=False)
        return self._counts[:, self._counts.any(axis=0)][:, ::-1]

    def _flush(self, *, merge: bool = True) -> None:
        scores, counts = map(np.hstack, zip((self._scores, self._counts), *self._pending, strict=True))
        self._pending, self._n_pending = [], 0
        self._scores, inverse = np.unique(scores, return_inverse=True)
        self._counts = np.array([np.bincount(inverse, kind) for kind in counts])
        if merge and len(self._scores) > _MAX_SCORES:
            self._merge_neighbors()

    def _merge_neighbors(self) -> None:
        """Lay the scores end to end, each as long as its shares of both kinds of row, and merge within equal cells.

        A score that crosses a cell's edge stays apart, so common ties and the rows of a rare kind keep their places.
        """
        totals = self._counts.sum(axis=1, keepdims=True)
        ends = (self._counts / np.where(totals > 0, totals, 1)).sum(axis=0).cumsum()
        # Precision hangs on a row's rank from the top, so the highest scores are drawn longer.
        rows = self._counts.sum(axis=0)
        ends += 1 - np.log1p(rows.sum() - rows.cumsum()) / np.log1p(rows.sum())
        bins = (ends * (_MAX_SCORES // 8)).astype(np.intp)
        is_first = np.diff(bins, prepend=-1) > 0
        is_first[1:] = is_first[1:] | is_first[:-1]
        firsts = np.flatnonzero(is_first)
        self._scores = self._scores[firsts + np.diff(firsts, append=len(bins)) // 2]
        self._counts = np.add.reduceat(self._counts, firsts, axis=1)
