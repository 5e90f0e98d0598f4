"""ROC AUC and average precision over a stream of scores, in bounded memory."""

import numpy as np

from fastml.runtime.arrays import Array

_MAX_SCORES = 2**20


class ScoreHistogram:
    """Counts of negative and positive rows by score. Exact up to `_MAX_SCORES` distinct scores, then binned."""

    def __init__(self) -> None:
        self._scores, self._counts = np.empty(0), np.empty((2, 0))  # Ascending. Negatives, then positives.
        self._pending: list[tuple[Array, Array]] = []
        self._n_pending = 0

    def add(self, is_positive: Array, scores: Array, weights: Array | None = None) -> None:
        counts = np.array([~is_positive, is_positive])
        self._pending.append((np.array(scores), counts if weights is None else counts * weights))
        self._n_pending += len(scores)
        if self._n_pending > max(len(self._scores), _MAX_SCORES // 16):
            self._flush()
            if len(self._scores) > _MAX_SCORES:
                self._merge_neighbors()

    def roc_auc(self) -> float | None:
        """The probability that a positive row outscores a negative one, ties counting half. None for one class."""
        negatives, positives = self._descending()
        if not (negatives.any() and positives.any()):
            return None
        outscoring = positives.cumsum() - positives / 2
        return float(outscoring @ negatives / (positives.sum() * negatives.sum()))

    def average_precision(self) -> float | None:
        """The mean, over positive rows, of the precision at that row's score. None for one class."""
        negatives, positives = self._descending()
        if not (negatives.any() and positives.any()):
            return None
        return float(np.average(positives.cumsum() / (positives + negatives).cumsum(), weights=positives))

    def _descending(self) -> Array:
        self._flush()
        return self._counts[:, self._counts.any(axis=0)][:, ::-1]

    def _flush(self) -> None:
        scores, counts = map(np.hstack, zip((self._scores, self._counts), *self._pending, strict=True))
        self._pending, self._n_pending = [], 0
        self._scores, inverse = np.unique(scores, return_inverse=True)
        self._counts = np.array([np.bincount(inverse, kind) for kind in counts])

    def _merge_neighbors(self) -> None:
        """Merge adjacent scores into bins of equal mass, with both classes normalised to the same total.

        A score that straddles a bin edge stays separate, which preserves large ties and the ranks of a rare class.
        """
        totals = self._counts.sum(axis=1, keepdims=True)
        ends = (self._counts / np.where(totals > 0, totals, 1)).sum(axis=0).cumsum()
        # Precision is most sensitive to the top ranks, so the highest scores get finer bins.
        rows = self._counts.sum(axis=0)
        ends += 1 - np.log1p(rows.sum() - rows.cumsum()) / np.log1p(rows.sum())
        bins = (ends * (_MAX_SCORES // 8)).astype(np.intp)
        is_first = np.diff(bins, prepend=-1) > 0
        is_first[1:] = is_first[1:] | is_first[:-1]
        firsts = np.flatnonzero(is_first)
        self._scores = self._scores[firsts + np.diff(firsts, append=len(bins)) // 2]
        self._counts = np.add.reduceat(self._counts, firsts, axis=1)
