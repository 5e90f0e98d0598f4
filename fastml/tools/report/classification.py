"""The report of a classifier, single-label or multi-label."""

from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from fastml.core.labels import Labels
from fastml.evaluation.label_matching import LabelMatcher
from fastml.evaluation.metrics import wilson_interval
from fastml.evaluation.split_inputs import rows_of
from fastml.runtime.arrays import Array, offsets_of
from fastml.tools.report import class_tables, curves
from fastml.tools.report.markup import Html, clipped, percent, tag, user_text
from fastml.tools.report.summary import summary
from fastml.tools.report.top_words import TopWords
from fastml.tools.report.worst_errors import ErrorCase, WorstErrors
from fastml.training.fitted_model import FittedModel
from fastml.training.tasks.multilabel import has_labels

_MAX_TRUE_LABELS = 8


class ClassificationReport:
    """A single label is treated as a set of one. Both come as pairs of a row and a label's code."""

    def __init__(self, model: FittedModel) -> None:
        self._head, self._names, self._is_multilabel = model.label_head, model.label_names, model.task == "multilabel"
        self._matcher, n_classes = LabelMatcher(self._head.classes, self._names), len(self._names)
        self._top = curves.Histogram()  # Each row's prediction, or the most probable label of its set.
        self._pooled = curves.Histogram()  # Every pair of a row and a label.
        self._by_class = [curves.Histogram() for _ in range(n_classes)] if n_classes <= curves.MAX_CURVES else []
        self._confusions = csr_array((n_classes + 1, n_classes), dtype=np.int64)  # Unseen labels share the last row.
        self._support = np.zeros(n_classes + 1, np.int64)
        self._thresholds = self._head.precision_thresholds
        self._threshold_counts = np.zeros((len(self._thresholds), 2), np.int64)  # Correct predictions, and all.
        self._errors, self._words = WorstErrors(model), TopWords(model)

    def add(self, X: Any, margins: Array, labels: Labels) -> None:
        listed, probabilities, is_predicted = self._head.candidates(margins)
        n_rows, n_classes = len(listed), len(self._names)
        rows, codes = rows_of(labels), self._matcher.codes(labels)
        known, all_rows, offsets = (
            np.minimum(codes, n_classes),
            np.arange(n_rows),
            offsets_of(np.bincount(rows, None, n_rows)),
        )
        is_true = has_labels(offsets, known, listed)

        is_false_positive, shape = is_predicted & ~is_true, (n_rows, n_classes + 1)
        worst = np.where(is_false_positive, probabilities, -1).argmax(axis=1)
        if self._is_multilabel:
            top, truth = probabilities.argmax(axis=1), csr_array((np.ones(len(rows), bool), (rows, known)), shape)
            missed = truth.astype(np.int64) - _indicators(listed, is_predicted & is_true, shape)
            self._confusions += missed.T @ _indicators(listed, is_false_positive, (n_rows, n_classes))
        else:
            top = is_predicted.argmax(axis=1)
            self._confusions += csr_array(
                (np.ones(n_rows, np.int64), (known, listed[all_rows, top])), self._confusions.shape
            )
        confidence = probabilities[all_rows, top]
        self._top.add(confidence, confidence[is_true[all_rows, top]])
        # A known label outside a shortlist still counts against recall.
        unlisted = np.zeros(len(np.unique((rows * n_classes + codes)[codes < n_classes])) - np.count_nonzero(is_true))
        self._pooled.add(np.append(probabilities, unlisted), np.append(probabilities[is_true], unlisted))
        for code, histogram in enumerate(self._by_class):
            histogram.add(probabilities[listed == code], probabilities[is_true & (listed == code)])
        for counts, code in zip(self._threshold_counts, self._thresholds, strict=True):
            is_right = is_true[is_predicted & (listed == code)]
            counts += np.array([is_right.sum(), len(is_right)])

        def case_at(row: int) -> ErrorCase:
            true = codes[offsets[row] : offsets[row + 1]].tolist()
            return self._error_case(int(worst[row]), listed[row], probabilities[row], true)

        severities = np.where(is_false_positive.any(axis=1), probabilities[all_rows, worst], -np.inf)
        self._errors.add(X, severities, case_at)
        self._words.add(X, -self._rank_within_label(rows, known, n_rows))

    def sections(self, metrics: Any, scores: dict[str, Any]) -> list[Html | None]:
        if self._is_multilabel:
            score, heading, reliability = "precision at 1", "Labels", curves.reliability_diagram(self._pooled, "label")
            note = "The rows in which one label was missed, and another was wrongly named."
            confusions = [class_tables.top_confusions(self._confusions, self._names, note)]
        else:
            score, heading, reliability = "accuracy", "Classes", curves.reliability_diagram(self._top, "answer")
            confusions = [class_tables.confusion_matrix(self._confusions, self._names)]
            if len(self._names) > curves.MAX_CURVES:
                note = "Classes that are often taken for each other may be worth merging, or defining more sharply."
                confusions.append(class_tables.top_confusions(self._confusions, self._names, note))
        precision_recall = curves.precision_recall(self._pooled, self._by_class, scores["per_class"])
        charts = precision_recall, reliability, curves.accuracy_coverage(self._top, score)
        return [
            self._summary(scores),
            class_tables.threshold_table(self._names, self._thresholds, self._threshold_counts),
            tag("div", class_tables.class_table(scores, heading), confusions, class_="tables"),
            tag("div", charts, class_="charts"),
            self._strongest_words(),
            self._errors.section("Most confident mistakes", "the wrong answer"),
        ]

    def _rank_within_label(self, rows: Array, codes: Array, n_rows: int) -> Array:
        """For each row, how many earlier rows had its rarest label. The lowest ranks make a balanced sample."""
        order = np.argsort(codes, kind="stable")
        rows, codes = rows[order], codes[order]
        ranks = np.full(n_rows, float(2**53))
        np.minimum.at(ranks, rows, (self._support[codes] + np.arange(len(codes)) - np.searchsorted(codes, codes)) * 1.0)
        self._support += np.bincount(codes, minlength=len(self._support))
        return ranks

    def _error_case(self, rank: int, listed: Array, probabilities: Array, true: list[int]) -> ErrorCase:
        predicted = int(listed[rank])
        names = [user_text(self._matcher.names[code]) for code in true[:_MAX_TRUE_LABELS]]
        truth = Html(", ".join(names + ["…"] * (len(true) > len(names)))) if true else tag("i", "no label")
        true_code = None if self._is_multilabel or true[0] >= len(self._names) else true[0]

        def direction() -> Array:
            return self._head.direction(predicted) - (0 if true_code is None else self._head.direction(true_code))

        remark = f"probability {percent(probabilities[rank])}"
        if not self._is_multilabel and probabilities.max() > probabilities[rank]:
            remark += f", as {clipped(self._names[listed[probabilities.argmax()]], 40)} was held back"
        return ErrorCase(user_text(self._names[predicted]), truth, remark, direction)

    def _summary(self, scores: dict[str, Any]) -> Html:
        key, n_rows = "precision_at_1" if self._is_multilabel else "accuracy", scores["examples"]
        low, high = wilson_interval(scores[key] * n_rows, n_rows)
        majority = class_tables.by_support(scores["per_class"])[0]
        remark = f"95% confidence interval: {percent(low)} to {percent(high)}"
        title = ["Majority baseline: always ", user_text(majority, 40)]
        baseline = scores["per_class"][majority]["support"] / n_rows
        return summary(scores, key, percent(scores[key]), remark, title, baseline)

    def _strongest_words(self) -> Html | None:
        codes = class_tables.listed_codes(self._support[:-1])
        strengths = partial(self._head.strengths, codes=codes)
        return self._words.section([user_text(self._names[code]) for code in codes], strengths, "each label")


def _indicators(codes: Array, is_set: Array, shape: tuple[int, int]) -> csr_array:
    return csr_array((np.ones(np.count_nonzero(is_set), np.int64), (is_set.nonzero()[0], codes[is_set])), shape)
