"""Choosing the texts on which a model is calibrated and scored, and that it must not have seen."""

from typing import NamedTuple

import numpy as np
from numpy import uint64

from fastml.core.memory import Array
from fastml.evaluation.metrics import accuracy, macro_f1
from fastml.features.counting import Counts

NEVER = -1
_FEWEST_TEXTS = 30
# With fewer texts than this outside the largest class, a tenth of them says too little: every text takes a turn.
_ENOUGH_FOR_ONE_FOLD = 2000
_MOST_HELD_OUT, _MOST_SCORES = 20_000, 2**21


class HeldOut(NamedTuple):
    """Scores on texts that the model had not seen, beside those of always naming the commonest class."""

    examples: int
    accuracy: float
    macro_f1: float
    majority_accuracy: float
    majority_macro_f1: float


def fingerprints(block: Counts) -> Array:
    """A hash of each row's set of keys, which copies of a text share."""
    sums, is_filled = np.zeros(len(block.indptr) - 1, uint64), block.indptr[:-1] < block.indptr[1:]
    sums[is_filled] = np.add.reduceat(block.indices, block.indptr[:-1][is_filled].astype(np.intp), dtype=np.uint32)
    return sums | np.diff(block.indptr) << uint64(32)


def assign_folds(prints: Array, codes: Array, rng: np.random.Generator) -> Array:
    """Each row's fold, or `NEVER`. Copies share a fold, and each class is spread evenly over the folds."""
    _, first_rows, text_of_row = np.unique(prints, return_index=True, return_inverse=True)
    classes, n_classes = codes[first_rows], codes.max() + 1
    if len(classes) < _FEWEST_TEXTS:
        return np.full(len(codes), NEVER)
    sizes = np.bincount(classes, minlength=n_classes)
    period, n_folds = (10, 1) if len(classes) - sizes.max() >= _ENOUGH_FOR_ONE_FOLD else (5, 5)

    order = rng.permutation(len(classes))
    order = order[np.argsort(classes[order], kind="stable")]
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    ranks, folds = places - (np.cumsum(sizes) - sizes)[classes], places % period
    cap = max(min(_MOST_HELD_OUT, _MOST_SCORES // n_classes) // n_classes, 1)
    folds[(folds >= n_folds) | (ranks >= cap * period // n_folds)] = NEVER

    for fold in range(n_folds):  # A class must keep a text to learn from.
        is_left_empty = np.bincount(codes[folds[text_of_row] != fold], minlength=n_classes) == 0
        folds[text_of_row[is_left_empty[codes]]] = NEVER
    return folds[text_of_row]


class Sample:
    """The held-out rows, as a sample of new texts. Copies of a text count as one, or they would outvote the rest."""

    def __init__(self, prints: Array, codes: Array, folds: Array) -> None:
        _, texts, n_copies = np.unique(prints, return_inverse=True, return_counts=True)
        # A text that has several labels keeps a row for each.
        _, firsts, self._kinds = np.unique(texts * (codes.max() + 1) + codes, return_index=True, return_inverse=True)
        self._n_copies, self._codes, self._is_held = n_copies[texts], codes[firsts], folds[firsts] != NEVER
        self.rows, self.codes = firsts[self._is_held], self._codes[self._is_held]

    def weights(self, row_weights: Array) -> Array:
        """Weights for `rows`, under which each class has the share that it has among all texts."""
        weights = np.bincount(self._kinds, row_weights / self._n_copies)
        totals, held = np.bincount(self._codes, weights), weights[self._is_held]
        scaled = held * totals[self.codes] / np.bincount(self.codes, held)[self.codes]
        return scaled / scaled.mean()


def report(codes: Array, predicted: Array, weights: Array, n_classes: int) -> HeldOut:
    guesses = predicted, np.full_like(codes, np.bincount(codes, weights).argmax())
    scores = [(accuracy(codes, guess, weights), macro_f1(codes, guess, n_classes, weights)) for guess in guesses]
    return HeldOut(len(codes), *scores[0], *scores[1])
