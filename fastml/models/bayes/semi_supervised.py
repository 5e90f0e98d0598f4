"""Semi-supervised multinomial naive Bayes by EM (Nigam, McCallum, Thrun and Mitchell 2000).

It maximises Σ log p(labelled row, its class) + weight · Σ log p(unlabelled row) + smoothing · Σ log p(column | class).
Hard EM replaces p(unlabelled row) by the largest p(unlabelled row, class).
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from fastml.core.losses import softmax
from fastml.core.rows import Rows
from fastml.linalg.weight_tiles import transposed_multiplier
from fastml.models.bayes.counting import logs
from fastml.models.bayes.feature_counts import FeatureCounts, add_feature_counts, zero_counts
from fastml.models.bayes.naive_base import LabelBatch
from fastml.runtime.arrays import Array

# The usual five folds, as in scikit-learn.
_N_FOLDS = 5
# Below this fraction of the initial diversity, EM counts as collapsing into one class. A heuristic, for fits with too
# few labels to validate on: a higher value would also reject harmless shifts in the class balance.
_MIN_DIVERSITY = 0.8


class EmIterate(NamedTuple):
    """The model after some iterations."""

    table: FeatureCounts
    expected_counts: Array  # The expected class counts of the unlabelled rows.
    log_priors: Array
    diversity: float  # The effective number of predicted classes among them: the inverse Simpson index.
    objectives: list[float]  # Before the first iteration, and after each.


@dataclass(frozen=True)
class SemiSupervisedEm:
    labelled: Rows
    unlabelled: Rows
    is_soft: bool
    weight: float
    smoothing: float
    priors_from: Callable[[Array], Array]
    tol: float
    n_threads: int

    def select_n_iter(self, batch: LabelBatch, max_iter: int) -> int:
        """The number of iterations with the best cross-validated accuracy on the labelled rows.

        A rising objective need not mean better predictions: EM may drift from classes to topics, or collapse into one
        class. A collapse is detected without labels, of which there may be too few for validation.
        """
        diversities = (model.diversity for model in self.iterates(batch, max_iter))
        floor = _MIN_DIVERSITY * next(diversities)
        if not (max_iter := sum(1 for _ in takewhile(floor.__le__, diversities))):
            return 0
        folds, correct = _folds(batch), np.zeros(max_iter + 1)
        for fold in range(folds.max() + 1):
            val_rows = np.flatnonzero(folds == fold)
            rows, train = self.labelled.take(val_rows), batch._replace(weights=batch.weights * (folds != fold))
            # Restore each class's total weight. With few rows, EM could empty a class that lost one to the fold.
            remaining = np.maximum(train.class_counts, np.finfo(float).tiny)[batch.codes]
            train = train._replace(weights=train.weights / remaining * batch.class_counts[batch.codes])
            fold_correct = np.empty_like(correct)
            for n_iter, model in enumerate(self.iterates(train, max_iter)):
                predicted = (model.table.log_likelihoods(rows, self.n_threads) + model.log_priors).argmax(axis=1)
                fold_correct[n_iter:] = batch.weights[val_rows] @ (predicted == batch.codes[val_rows])
            correct += fold_correct
        return max_iter - int(correct[::-1].argmax())

    def iterates(self, batch: LabelBatch, max_iter: int) -> Iterator[EmIterate]:
        """The supervised model, and then the model after each iteration, until convergence or `max_iter`."""
        n_classes, n_threads = len(batch.classes), self.n_threads
        counts, class_counts = zero_counts(n_classes, self.labelled.n_columns, n_tables=8), batch.class_counts
        add_feature_counts(self.labelled, batch.rows_by_class(), batch.weights, counts, n_threads)
        count_features = transposed_multiplier(self.unlabelled, n_classes, n_threads)
        pseudo_counts = np.add(counts.T, self.smoothing, order="C")
        table, expected_counts, objectives = FeatureCounts(counts, self.smoothing), np.zeros(n_classes), list[float]()
        while True:
            log_priors = logs(self.priors_from(class_counts + expected_counts))
            resp, unlabelled_term = self._e_step(table, log_priors)
            feature_term = np.einsum("jc,jc->", pseudo_counts, table.logs(n_threads))
            class_term = class_counts @ np.nan_to_num(log_priors, neginf=0)
            objectives = [*objectives, float(feature_term + class_term + self.weight * unlabelled_term)]
            yield EmIterate(table, expected_counts, log_priors, _diversity(resp), objectives)
            tol = self.tol * self.weight * len(resp)
            if len(objectives) > max_iter or (len(objectives) > 1 and objectives[-1] - objectives[-2] <= tol):
                return
            expected_counts = self.weight * resp.sum(axis=0)
            table = FeatureCounts(np.add(counts, count_features(self.weight * resp).T, order="C"), self.smoothing)

    def _e_step(self, table: FeatureCounts, log_priors: Array) -> tuple[Array, float]:
        """The unlabelled rows' responsibilities, and their term of the objective."""
        joint = table.log_likelihoods(self.unlabelled, self.n_threads) + log_priors
        resp = softmax(joint) if self.is_soft else 1.0 * (joint.argmax(axis=1)[:, None] == np.arange(len(log_priors)))
        return resp, (joint.max(axis=1) - np.log(resp.max(axis=1))).sum()


def _diversity(resp: Array) -> float:
    sizes = np.bincount(resp.argmax(axis=1)) / len(resp)
    return float(1 / (sizes @ sizes))


def _folds(batch: LabelBatch) -> Array:
    """Stratified folds, assigned round-robin. The only row of a class gets -1, and is never validated on."""
    folds = np.full(len(batch.codes), -1)
    eligible = [row for rows in batch.rows_by_class() if len(rows) > 1 for row in rows.tolist()]
    folds[eligible] = np.arange(len(eligible)) % _N_FOLDS
    return folds
