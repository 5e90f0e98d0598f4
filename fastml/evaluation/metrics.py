"""Classification metrics. Classes are integer codes, and each row comes with one probability."""

import numpy as np

from fastml.core.metrics import divide_or_zero, f1_from_counts
from fastml.runtime.arrays import Array

_MIN_PROBABILITY = 1e-15  # Keeps the log loss finite.
_CALIBRATION_BINS = 10
Z_95 = 1.959963984540054  # The 97.5% quantile of the standard normal distribution.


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
