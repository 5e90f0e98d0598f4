"""½‖w‖² + Σ loss, in float64 and with no code of any solver. Weights have one row for each output."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from scipy.sparse import csr_matrix
from scipy.special import logsumexp

Loss: TypeAlias = Callable[[np.ndarray, np.ndarray], float]


def objective(loss: Loss, X: csr_matrix, y: np.ndarray, weights: np.ndarray) -> float:
    weights = np.asarray(weights, np.float64)
    return float((weights**2).sum() / 2 + loss(X @ weights.T, y))


def squared_hinge(scores: np.ndarray, y: np.ndarray) -> float:
    return (np.maximum(0, 1 - _margins(scores, y)) ** 2).sum()


def logistic(scores: np.ndarray, y: np.ndarray) -> float:
    return np.logaddexp(0, -_margins(scores, y)).sum()


def multinomial(scores: np.ndarray, y: np.ndarray) -> float:
    return (logsumexp(scores, axis=1) - scores[np.arange(len(y)), y]).sum()


def _margins(scores: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Each class against the rest. A single column is class 1 against class 0."""
    positive_classes = np.arange(scores.shape[1]) if scores.shape[1] > 1 else 1
    return np.where(y[:, None] == positive_classes, scores, -scores)
