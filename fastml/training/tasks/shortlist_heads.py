"""The heads of a label tree, whose margins are each row's `SHORTLIST`. Only `probabilities` grows with the labels."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from fastml.runtime.arrays import Array, check_fits, offsets_of
from fastml.solvers.label_tree.beam_search import MAX_LISTED, MIN_MARGIN, with_fillers
from fastml.training.calibration import Calibration
from fastml.training.tasks.classification import ClassHead
from fastml.training.tasks.label_head import Candidates, LabelHead, TopK
from fastml.training.tasks.multilabel import MultilabelHead

_BYTES_FOR_A_RANK = 64  # While `top_k` works.


class ShortlistHead(LabelHead):
    @abstractmethod
    def _probabilities(self, margins: Array) -> tuple[Array, Array]:
        """Those of the listed labels, which fall along a row, and a column with that of any other label."""

    @abstractmethod
    def _is_predicted(self, probabilities: Array, thresholds: Array) -> Array:
        """For listed labels. The threshold is 0 for a label that has none."""

    @property
    def scores_per_row(self) -> int:
        return min(len(self.classes), MAX_LISTED)

    def _thresholds(self, codes: Array) -> Array:
        thresholds = np.zeros(codes.shape)
        for code, limit in self.precision_thresholds.items():
            thresholds[codes == code] = max(limit.threshold, np.finfo(float).tiny)
        return thresholds

    def candidates(self, margins: Array) -> Candidates:
        codes, probabilities = margins["code"].astype(np.intp), self._probabilities(margins)[0]
        return Candidates(codes, probabilities, self._is_predicted(probabilities, self._thresholds(codes)))

    def probabilities(self, margins: Array) -> Array:
        listed, other = self._probabilities(margins)
        table = other.repeat(len(self.classes), axis=1)
        np.put_along_axis(table, margins["code"], listed, axis=1)
        return table

    def probabilities_at(self, margins: Array, codes: Array) -> Array:
        listed, other = self._probabilities(margins)
        return np.where(margins["code"] == codes[:, None], listed, other).max(axis=1)

    def strengths(self, margins: Array, codes: Array) -> Array:
        columns, table = np.full(len(self.classes), len(codes)), np.full((len(margins), len(codes) + 1), MIN_MARGIN)
        columns[codes] = np.arange(len(codes))
        np.put_along_axis(table, columns[margins["code"]], margins["margin"], axis=1)
        return table[:, :-1].clip(-1)  # A label's margin is about -1 where nothing speaks for it.

    def top_k(self, margins: Array, k: int | None) -> TopK:
        codes, (probabilities, other) = margins["code"].astype(np.intp), self._probabilities(margins)
        is_predicted = self._is_predicted(probabilities, self._thresholds(codes))
        if k is None:
            offsets = offsets_of(is_predicted.sum(axis=1))
            return TopK(codes[is_predicted], probabilities[is_predicted], np.zeros(int(offsets[-1]), bool), offsets)
        k, width = (min(size, len(self.classes)) for size in (k, k + len(self.precision_thresholds)))
        if (n_more := width - codes.shape[1]) > 0:
            check_fits(_BYTES_FOR_A_RANK * len(codes) * width, f"The top {k:,} labels", "Ask for fewer.")
            codes = with_fillers(np.pad(codes, [(0, 0), (0, n_more)], constant_values=-1))
            probabilities = np.hstack([probabilities, other.repeat(n_more, axis=1)])
            is_predicted = np.pad(is_predicted, [(0, 0), (0, n_more)])
        is_withheld = (self._thresholds(codes[:, :width]) > 0) & ~is_predicted[:, :width]
        order = np.argsort(is_withheld, axis=1, kind="stable")[:, :k]
        tables = (np.take_along_axis(table, order, axis=1).ravel() for table in (codes, probabilities, is_withheld))
        return TopK._make([*tables, offsets_of(np.full(len(codes), k))])

    def direction(self, code: int) -> Array:
        return (np.arange(len(self.classes)) == code).astype(np.float32)


@dataclass(frozen=True)
class ShortlistClassHead(ShortlistHead, ClassHead):
    """`calibration` gives a softmax over the shortlist. All classes share the chance that it lacks the class."""

    coverage: Calibration  # From the top margin to the two outcomes, missed and listed.

    def _probabilities(self, margins: Array) -> tuple[Array, Array]:
        listed = self.calibration.probabilities(margins["margin"])
        missed = self.coverage.probabilities(margins["margin"][:, :1])[:, :1] * (listed.shape[1] < len(self.classes))
        return (1 - missed) * listed + missed / len(self.classes), missed / len(self.classes)

    def _is_predicted(self, probabilities: Array, thresholds: Array) -> Array:
        ranks = np.where(probabilities[:, 0] >= thresholds[:, 0], 0, (thresholds == 0).argmax(axis=1))
        return ranks[:, None] == np.arange(probabilities.shape[1])

    def predict_codes(self, margins: Array) -> Array:
        return self.top_k(margins, None).codes if self.precision_thresholds else margins["code"][:, 0]


@dataclass(frozen=True)
class ShortlistMultilabelHead(ShortlistHead, MultilabelHead):
    """A row's best label is right more often than its margin alone says, so it has a calibration of its own."""

    top: Calibration

    def _probabilities(self, margins: Array) -> tuple[Array, Array]:
        scores = margins["margin"]
        listed = MultilabelHead.probabilities(self, scores) * (scores > MIN_MARGIN)
        listed[:, 0] = np.maximum(self.top.probabilities(scores[:, :1])[:, 1], listed[:, 1:].max(axis=1, initial=0))
        return listed, np.zeros((len(margins), 1))

    def _is_predicted(self, probabilities: Array, thresholds: Array) -> Array:
        is_predicted = probabilities >= self.threshold
        is_predicted[:, 0] |= not self.may_be_empty
        return is_predicted & (probabilities >= thresholds)
