"""Classification metrics. Classes are integer codes, and each row comes with one probability or score."""

import numpy as np

from fastml.core.metrics import divide_or_zero, f1_from_counts
from fastml.runtime.arrays import Array

_MIN_PROBABILITY = 1e-15  # Keeps the log loss finite.
_CALIBRATION_BINS = 10
Z_95 = 1.959963984540054  # The 97.5% quantile of the standard normal distribution.
_MAX_SCORES = 2**20


def accuracy(true: Array, predicted: Array, weights: Array | None = None) -> float:
    return float(np.average(true == predicted, weights=weights))


def wilson_interval(n_correct: float, n_rows: float) -> tuple[float, float]:
    """Wilson's 95% interval for a proportion. Unlike the normal approximation, it has some width at 0 and 1."""
    center = n_correct + Z_95**2 / 2
    half_width = Z_95 * (n_correct * (n_rows - n_correct) / n_rows + Z_95**2 / 4) ** 0.5
    return max((center - half_width) / (n_rows + Z_95**2), 0.0), min((center + half_width) / (n_rows + Z_95**2), 1.0)


def class_counts(true: Array, predicted: Array, n_classes: int, weights: Array | None = None) -> Array:
    """An array of the shape (3, n_classes): true positives, predicted counts and support."""
    is_correct = true == predicted
    true_positives = np.bincount(true[is_correct], None if weights is None else weights[is_correct], n_classes)
    return np.array([true_positives, np.bincount(predicted, weights, n_classes), np.bincount(true, weights, n_classes)])


def class_scores(counts: Array) -> dict[str, Array]:
    """Each class's precision, recall, F1 and support, from `class_counts`. A ratio whose denominator is 0 is 0."""
    true_positives, n_predicted, support = counts
    precision, recall = divide_or_zero(true_positives, n_predicted), divide_or_zero(true_positives, support)
    return {"precision": precision, "recall": recall, "f1": f1_from_counts(*counts), "support": support}


def macro_f1(true: Array, predicted: Array, n_classes: int, weights: Array | None = None) -> float:
    """The mean F1 of the classes that occur in `true` or in `predicted`."""
    occurs = np.bincount(np.concatenate([true, predicted]), minlength=n_classes) > 0
    return float(f1_from_counts(*class_counts(true, predicted, n_classes, weights))[occurs].mean())


def log_loss(true_class_probability: Array, weights: Array | None = None) -> float:
    """The mean of -ln p, where p is the probability of each row's true class."""
    losses = -np.log(np.maximum(true_class_probability, _MIN_PROBABILITY, dtype=np.float64))
    return float(np.average(losses, weights=weights))


def calibration_error(is_correct: Array, confidence: Array) -> float:
    """Expected calibration error: the mean of |confidence - accuracy| over equal-width bins, weighted by size."""
    return float(np.abs(calibration_residuals(is_correct, confidence)).sum() / len(confidence))


def calibration_residuals(is_correct: Array, confidence: Array) -> Array:
    """For each bin, the expected number of correct predictions minus the observed number."""
    bins = np.minimum((confidence * _CALIBRATION_BINS).astype(np.intp), _CALIBRATION_BINS - 1)
    return np.bincount(bins, confidence - is_correct, _CALIBRATION_BINS)


class ScoreHistogram:
    """ROC AUC and average precision of a stream. Exact up to `_MAX_SCORES` distinct scores, and then binned."""

    def __init__(self) -> None:
        self._scores, self._counts = np.empty(0), np.empty((2, 0))  # Ascending. Counts of negatives, then positives.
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
