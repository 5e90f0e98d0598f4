"""Measures of a classifier. Classes are integer codes, and probabilities come as one number for each row."""

from typing import NamedTuple

import numpy as np

from fastml.core.memory import Array

_SMALLEST_PROBABILITY = 1e-15
_CALIBRATION_BINS = 10


class ClassScores(NamedTuple):
    """One entry for each class. A ratio with nothing to divide by is 0."""

    precision: Array
    recall: Array
    f1: Array
    support: Array


def accuracy(true: Array, predicted: Array, weights: Array | None = None) -> float:
    """The share of rows that are predicted rightly."""
    return float(np.average(true == predicted, weights=weights))


def class_counts(true: Array, predicted: Array, n_classes: int, weights: Array | None = None) -> Array:
    """Three rows with a column for each class: how often it is rightly predicted, predicted, and true."""
    is_right = true == predicted
    hits = np.bincount(true[is_right], None if weights is None else weights[is_right], n_classes)
    return np.array([hits, np.bincount(predicted, weights, n_classes), np.bincount(true, weights, n_classes)])


def class_scores(counts: Array) -> ClassScores:
    """Precision, recall, their harmonic mean, and the number or weight of each class's rows, from `class_counts`."""
    hits, claims, support = counts
    return ClassScores(_ratio(hits, claims), _ratio(hits, support), _ratio(2 * hits, claims + support), support)


def macro_f1(true: Array, predicted: Array, n_classes: int, weights: Array | None = None) -> float:
    """The mean F1 of the classes that occur in `true` or in `predicted`."""
    occurs = np.bincount(np.concatenate([true, predicted]), minlength=n_classes) > 0
    return float(class_scores(class_counts(true, predicted, n_classes, weights)).f1[occurs].mean())


def log_loss(probability_of_truth: Array, weights: Array | None = None) -> float:
    """The mean of -ln p, where p is what each row's true class was given. A floor on p keeps it finite."""
    losses = -np.log(np.maximum(probability_of_truth, _SMALLEST_PROBABILITY, dtype=np.float64))
    return float(np.average(losses, weights=weights))


def calibration_error(is_right: Array, confidence: Array) -> float:
    """The mean gap between the top label's probability and its accuracy, in equally wide bins of that probability."""
    return float(np.abs(calibration_gaps(is_right, confidence)).sum() / len(confidence))


def calibration_gaps(is_right: Array, confidence: Array) -> Array:
    """For each bin, the right answers that the probabilities promise, less those that there are."""
    bins = np.minimum((confidence * _CALIBRATION_BINS).astype(np.intp), _CALIBRATION_BINS - 1)
    return np.bincount(bins, confidence - is_right, _CALIBRATION_BINS)


def _ratio(parts: Array, wholes: Array) -> Array:
    return np.divide(parts, wholes, out=np.zeros(len(parts)), where=wholes > 0)
