"""Measures of a classifier. Classes are integer codes, and probabilities come as one number for each row."""

from typing import NamedTuple

import numpy as np

from fastml.core.memory import Array

_SMALLEST_PROBABILITY = 1e-15


class ClassScores(NamedTuple):
    """One entry for each class. A ratio with nothing to divide by is 0."""

    precision: Array
    recall: Array
    f1: Array
    support: Array


def accuracy(true: Array, predicted: Array, weights: Array | None = None) -> float:
    """The share of rows that are predicted rightly."""
    return float(np.average(true == predicted, weights=weights))


def class_scores(true: Array, predicted: Array, n_classes: int, weights: Array | None = None) -> ClassScores:
    """Precision, recall, their harmonic mean, and the number or weight of each class's rows."""
    is_right = true == predicted
    hits = np.bincount(true, is_right if weights is None else is_right * weights, n_classes)
    support, claims = np.bincount(true, weights, n_classes), np.bincount(predicted, weights, n_classes)
    return ClassScores(_ratio(hits, claims), _ratio(hits, support), _ratio(2 * hits, claims + support), support)


def macro_f1(true: Array, predicted: Array, n_classes: int, weights: Array | None = None) -> float:
    """The mean F1 of the classes that occur in `true` or in `predicted`."""
    occurs = np.bincount(np.concatenate([true, predicted]), minlength=n_classes) > 0
    return float(class_scores(true, predicted, n_classes, weights).f1[occurs].mean())


def log_loss(probability_of_truth: Array) -> float:
    """The mean of -ln p, where p is what each row's true class was given. A floor on p keeps it finite."""
    return float(np.mean(-np.log(np.maximum(probability_of_truth, _SMALLEST_PROBABILITY, dtype=np.float64))))


def calibration_error(is_right: Array, confidence: Array, n_bins: int = 10) -> float:
    """The mean gap between the top label's probability and its accuracy, in equally wide bins of that probability."""
    bins = np.minimum((confidence * n_bins).astype(np.intp), n_bins - 1)
    return float(np.abs(np.bincount(bins, confidence - is_right)).sum() / len(bins))


def roc_auc(is_positive: Array, scores: Array) -> float:
    """The chance that a positive row outscores a negative one, ties counting half. Both kinds must occur."""
    positives, negatives = _counts_by_falling_score(is_positive, scores)
    outscoring = positives.cumsum() - positives / 2
    return float(outscoring @ negatives / (positives.sum() * negatives.sum()))


def average_precision(is_positive: Array, scores: Array) -> float:
    """The mean, over the positive rows, of the precision among all rows that score at least as high."""
    positives, negatives = _counts_by_falling_score(is_positive, scores)
    return float(np.average(positives.cumsum() / (positives + negatives).cumsum(), weights=positives))


def _counts_by_falling_score(is_positive: Array, scores: Array) -> tuple[Array, Array]:
    _, ranks = np.unique(-scores, return_inverse=True)
    positives = np.bincount(ranks, is_positive)
    return positives, np.bincount(ranks) - positives


def _ratio(parts: Array, wholes: Array) -> Array:
    return np.divide(parts, wholes, out=np.zeros(len(parts)), where=wholes > 0)
