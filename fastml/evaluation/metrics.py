"""Measures of a classifier. Classes are integer codes, and probabilities come as one number for each row."""

from typing import NamedTuple

import numpy as np

from fastml.core.memory import Array
from fastml.core.metrics import divide_or_zero, f1_from_counts

_MIN_PROBABILITY = 1e-15
_CALIBRATION_BINS = 10
Z_95 = 1.959963984540054  # 95% of a normal distribution lies within this many standard deviations of its mean.


class ClassScores(NamedTuple):
    """One entry for each class. A ratio with nothing to divide by is 0."""

    precision: Array
    recall: Array
    f1: Array
    support: Array


def accuracy(true: Array, predicted: Array, weights: Array | None = None) -> float:
    """The share of rows that are predicted rightly."""
    return float(np.average(true == predicted, weights=weights))


def wilson_interval(n_correct: float, n_rows: float) -> tuple[float, float]:
    """Wilson's 95% interval for a share. Unlike the normal one, it keeps some width when every row is right."""
    center = n_correct + Z_95**2 / 2
    half_width = Z_95 * (n_correct * (n_rows - n_correct) / n_rows + Z_95**2 / 4) ** 0.5
    return max((center - half_width) / (n_rows + Z_95**2), 0.0), min((center + half_width) / (n_rows + Z_95**2), 1.0)


def class_counts(true: Array, predicted: Array, n_classes: int, weights: Array | None = None) -> Array:
    """Three rows with a column for each class: how often it is rightly predicted, predicted, and true."""
    is_correct = true == predicted
    true_positives = np.bincount(true[is_correct], None if weights is None else weights[is_correct], n_classes)
    return np.array([true_positives, np.bincount(predicted, weights, n_classes), np.bincount(true, weights, n_classes)])


def class_scores(counts: Array) -> ClassScores:
    """Precision, recall, their harmonic mean, and the number or weight of each class's rows, from `class_counts`."""
    true_positives, n_predicted, support = counts
    precision, recall = divide_or_zero(true_positives, n_predicted), divide_or_zero(true_positives, support)
    return ClassScores(precision, recall, f1_from_counts(*counts), support)


def macro_f1(true: Array, predicted: Array, n_classes: int, weights: Array | None = None) -> float:
    """The mean F1 of the classes that occur in `true` or in `predicted`."""
    occurs = np.bincount(np.concatenate([true, predicted]), minlength=n_classes) > 0
    return float(class_scores(class_counts(true, predicted, n_classes, weights)).f1[occurs].mean())


def log_loss(true_class_probability: Array, weights: Array | None = None) -> float:
    """The mean of -ln p, where p is what each row's true class was given. A floor on p keeps it finite."""
    losses = -np.log(np.maximum(true_class_probability, _MIN_PROBABILITY, dtype=np.float64))
    return float(np.average(losses, weights=weights))


def calibration_error(is_correct: Array, confidence: Array) -> float:
    """The mean gap between the top label's probability and its accuracy, in equally wide bins of that probability."""
    return float(np.abs(calibration_residuals(is_correct, confidence)).sum() / len(confidence))


def calibration_residuals(is_correct: Array, confidence: Array) -> Array:
    """For each bin, the right answers that the probabilities promise, less those that there are."""
    bins = np.minimum((confidence * _CALIBRATION_BINS).astype(np.intp), _CALIBRATION_BINS - 1)
    return np.bincount(bins, confidence - is_correct, _CALIBRATION_BINS)
