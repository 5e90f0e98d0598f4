"""EM for multinomial naive Bayes, in which the hidden variables are the classes of some rows.

It raises Σ log p(labelled row, its class) + weight · Σ log p(other row) + smoothing · Σ log p(column | class).
Hard EM has the likeliest class's p(other row, class) in place of p(other row).
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import NamedTuple

import numpy as np

from fastml.bayes.counting import logs
from fastml.bayes.naive import LabelBatch
from fastml.bayes.word_table import WordTable, add_words, zero_counts
from fastml.core.losses import softmax
from fastml.core.memory import Array
from fastml.core.rows import Rows
from fastml.core.tiles import transposed_multiplier

_N_FOLDS = 5
_LEAST_SPREAD = 0.8  # A round that keeps less of the first model's spread has begun to put all rows in one class.


class WordRound(NamedTuple):
    """The model after some rounds."""

    table: WordTable
    expected_rows: Array  # What the unlabelled rows add to each class.
    log_priors: Array
    spread: float  # How many classes of equal size its answers for the unlabelled rows amount to.
    objectives: list[float]  # Before the first round, and after each.


@dataclass(frozen=True)
class WordEM:
    labelled: Rows
    unlabelled: Rows
    is_soft: bool
    weight: float
    smoothing: float
    priors_from: Callable[[Array], Array]
    tol: float
    n_threads: int

    def rounds(self, batch: LabelBatch, most_rounds: int) -> Iterator[WordRound]:
        """From the model of the labelled rows alone, until the objective levels off."""
        return islice(self._all_rounds(batch), most_rounds + 1)

    def helpful_rounds(self, batch: LabelBatch, most_rounds: int) -> int:
        """The number of rounds after which held-out labels are predicted best.

        A rising objective does not mean better answers: EM may drift from classes to topics, or put all rows in one.
        The second is seen without labels, of which there may be too few to hold any out.
        """
        spreads = (model.spread for model in self.rounds(batch, most_rounds))
        least = _LEAST_SPREAD * next(spreads)
        if not (most_rounds := sum(1 for _ in takewhile(least.__le__, spreads))):
            return 0
        folds, hits = _folds(batch), np.zeros(most_rounds + 1)
        for fold in range(folds.max() + 1):
            held = np.flatnonzero(folds == fold)
            rows, rest = self.labelled.take(held), batch._replace(weights=batch.weights * (folds != fold))
            # Among few rows, a class that lent one would be too small to ever get it back.
            left = np.maximum(rest.class_counts, np.finfo(float).tiny)[batch.codes]
            rest = rest._replace(weights=rest.weights / left * batch.class_counts[batch.codes])
            own = np.empty_like(hits)
            for n_rounds, model in enumerate(self.rounds(rest, most_rounds)):
                predicted = (model.table.log_likelihoods(rows, self.n_threads) + model.log_priors).argmax(axis=1)
                own[n_rounds:] = batch.weights[held] @ (predicted == batch.codes[held])
            hits += own
        return most_rounds - int(hits[::-1].argmax())

    def _all_rounds(self, batch: LabelBatch) -> Iterator[WordRound]:
        n_classes, n_threads = len(batch.classes), self.n_threads
        counts, class_counts = zero_counts(n_classes, self.labelled.n_columns, n_tables=8), batch.class_counts
        add_words(self.labelled, batch.members(), batch.weights, counts, n_threads)
        count_words = transposed_multiplier(self.unlabelled, n_classes, n_threads)
        pseudo_counts = np.add(counts.T, self.smoothing, order="C")
        table, expected_rows, objectives = WordTable(counts, self.smoothing), np.zeros(n_classes), list[float]()
        while True:
            log_priors = logs(self.priors_from(class_counts + expected_rows))
            shares, of_unlabelled = self._expect(table, log_priors)
            of_words = np.einsum("jc,jc->", pseudo_counts, table.logs(n_threads))
            of_classes = class_counts @ np.nan_to_num(log_priors, neginf=0)
            objectives = [*objectives, float(of_words + of_classes + self.weight * of_unlabelled)]
            yield WordRound(table, expected_rows, log_priors, _spread(shares), objectives)
            if len(objectives) > 1 and objectives[-1] - objectives[-2] <= self.tol * self.weight * len(shares):
                return
            expected_rows = self.weight * shares.sum(axis=0)
            table = WordTable(np.add(counts, count_words(self.weight * shares).T, order="C"), self.smoothing)

    def _expect(self, table: WordTable, log_priors: Array) -> tuple[Array, float]:
        """Each unlabelled row's share in each class, and what those rows add to the objective."""
        joint = table.log_likelihoods(self.unlabelled, self.n_threads) + log_priors
        shares = softmax(joint) if self.is_soft else 1.0 * (joint.argmax(axis=1)[:, None] == np.arange(len(log_priors)))
        return shares, (joint.max(axis=1) - np.log(shares.max(axis=1))).sum()


def _spread(shares: Array) -> float:
    sizes = np.bincount(shares.argmax(axis=1)) / len(shares)
    return float(1 / (sizes @ sizes))


def _folds(batch: LabelBatch) -> Array:
    """Each class's rows are dealt to the folds in turn. Its only row is in none, which is -1."""
    folds = np.full(len(batch.codes), -1)
    dealt = [row for members in batch.members() if len(members) > 1 for row in members.tolist()]
    folds[dealt] = np.arange(len(dealt)) % _N_FOLDS
    return folds
