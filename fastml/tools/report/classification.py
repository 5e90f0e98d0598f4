"""The page of a classifier, for one label in each row or for sets of them."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from fastml.core.labels import Labels
from fastml.core.losses import expand_binary_scores
from fastml.evaluation.label_matching import LabelMatcher
from fastml.evaluation.metrics import wilson_interval
from fastml.evaluation.split_keys import rows_of
from fastml.runtime.arrays import Array
from fastml.tools.report import class_tables, curves
from fastml.tools.report.markup import Html, clipped, name, percent, tag
from fastml.tools.report.summary import summary
from fastml.tools.report.thresholds import threshold_table
from fastml.tools.report.top_rows import Claims
from fastml.tools.report.top_words import WordSample
from fastml.tools.report.worst_errors import Mistake, Mistakes
from fastml.training.fitted_model import FittedModel

_MOST_TRUE_LABELS = 8


class LabelFindings:
    """A single label is treated as a set of one. Both come as pairs of a row and a label's code."""

    def __init__(self, model: FittedModel) -> None:
        self._head, self._names, self._is_multilabel = model.label_head, model.label_names, model.task == "multilabel"
        self._spellings, n_classes = LabelMatcher(self._head.classes, self._names), len(self._names)
        self._answers = Claims()  # One for each row: its answer, or the most probable label of a set.
        self._pairs = Claims()  # One for each pair of a row and a label.
        self._by_class = [Claims() for _ in range(n_classes)] if n_classes <= curves.MOST_CURVES else []
        self._confusions = csr_array((n_classes + 1, n_classes), dtype=np.int64)  # Unseen labels share the last row.
        self._support = np.zeros(n_classes + 1, np.int64)
        self._guards = self._head.precision_thresholds
        self._guarded_claims = np.zeros((len(self._guards), 2), np.int64)  # The right ones, and all.
        self._mistakes, self._sample = Mistakes(model), WordSample(model)

    def add(self, X: Any, probabilities: Array, decided: Array, labels: Labels) -> None:
        n_rows, n_classes = probabilities.shape
        rows, codes = rows_of(labels), self._spellings.codes_of_names(labels)[labels.codes]
        known, everyone = np.minimum(codes, n_classes), np.arange(n_rows)
        is_true = np.zeros((n_rows, n_classes + 1), bool)
        is_true[rows, known] = True

        if self._is_multilabel:
            answers, is_wrong = probabilities.argmax(axis=1), decided & ~is_true[:, :-1]
            is_missed = is_true & ~np.pad(decided, [(0, 0), (0, 1)])
            self._confusions += csr_array(is_missed).astype(np.int64).T @ csr_array(is_wrong)
            blunders = np.where(is_wrong, probabilities, -1).argmax(axis=1)
            is_mistaken = is_wrong.any(axis=1)
        else:
            answers = blunders = decided
            self._confusions += csr_array((np.ones(n_rows, np.int64), (known, decided)), self._confusions.shape)
            is_mistaken = known != decided
        confidence = probabilities[everyone, answers]
        self._answers.add(confidence, confidence[is_true[everyone, answers]])
        self._pairs.add(probabilities, probabilities[is_true[:, :-1]])
        for code, claims in enumerate(self._by_class):
            claims.add(probabilities[:, code], probabilities[is_true[:, code], code])
        for tally, code in zip(self._guarded_claims, self._guards, strict=True):
            is_named = decided[:, code] if self._is_multilabel else decided == code
            tally += np.count_nonzero(is_true[is_named, code]), np.count_nonzero(is_named)

        def mistake(row: int) -> Mistake:
            true = codes[slice(*np.searchsorted(rows, [row, row + 1]))].tolist()
            return self._mistake(int(blunders[row]), probabilities[row], true)

        self._mistakes.add(X, np.where(is_mistaken, probabilities[everyone, blunders], -np.inf), mistake)
        self._sample.add(X, -self._turns(rows, known, n_rows))

    def sections(self, report: Any, scores: dict[str, Any]) -> list[Html | None]:
        if self._is_multilabel:
            score, noun, reliability = "precision at 1", "Labels", curves.reliability(self._pairs, "label")
            note = "The rows in which one label was missed, and another was wrongly named."
            confusions = [class_tables.commonest_confusions(self._confusions, self._names, note)]
        else:
            score, noun, reliability = "accuracy", "Classes", curves.reliability(self._answers, "answer")
            confusions = [class_tables.confusion_matrix(self._confusions, self._names)]
            if len(self._names) > curves.MOST_CURVES:
                note = "Classes that are often taken for each other may be worth merging, or defining more sharply."
                confusions.append(class_tables.commonest_confusions(self._confusions, self._names, note))
        charts = [
            curves.precision_against_recall(self._pairs, self._by_class, scores["per_class"]),
            reliability,
            curves.accuracy_against_coverage(self._answers, score),
        ]
        return [
            self._summary(scores),
            threshold_table([self._names[code] for code in self._guards], self._guards.values(), self._guarded_claims),
            tag("div", class_tables.class_table(scores, noun), confusions, class_="tables"),
            tag("div", charts, class_="charts"),
            self._strongest_words(),
            self._mistakes.section("Most confident mistakes", "the wrong answer"),
        ]

    def _turns(self, rows: Array, codes: Array, n_rows: int) -> Array:
        """How many earlier rows had each row's rarest label. Rows with low turns make an even sample of the labels."""
        order = np.argsort(codes, kind="stable")
        rows, codes = rows[order], codes[order]
        turns = np.full(n_rows, float(2**53))
        np.minimum.at(turns, rows, (self._support[codes] + np.arange(len(codes)) - np.searchsorted(codes, codes)) * 1.0)
        self._support += np.bincount(codes, minlength=len(self._support))
        return turns

    def _mistake(self, answer: int, probabilities: Array, true: list[int]) -> Mistake:
        names = [name(self._spellings.names[code]) for code in true[:_MOST_TRUE_LABELS]]
        truth = Html(", ".join(names + ["…"] * (len(true) > len(names)))) if true else tag("i", "no label")
        rival = None if self._is_multilabel or true[0] >= len(self._names) else true[0]

        def factors() -> Array:
            lead = self._head.direction
            return lead(answer) if rival is None else lead(answer) - lead(rival)

        remark = f"probability {percent(probabilities[answer])}"
        if not self._is_multilabel and probabilities.max() > probabilities[answer]:
            remark += f", as {clipped(self._names[probabilities.argmax()], 40)} was held back"
        return Mistake(name(self._names[answer]), truth, remark, factors)

    def _summary(self, scores: dict[str, Any]) -> Html:
        key, n_rows = "precision_at_1" if self._is_multilabel else "accuracy", scores["examples"]
        low, high = wilson_interval(scores[key] * n_rows, n_rows)
        commonest = class_tables.by_size(scores["per_class"])[0]
        remark = f"95% confidence interval: {percent(low)} to {percent(high)}"
        rival = ["Majority baseline: always ", name(commonest, 40)]
        baseline = scores["per_class"][commonest]["support"] / n_rows
        return summary(scores, key, percent(scores[key]), remark, rival, baseline)

    def _strongest_words(self) -> Html | None:
        codes = class_tables.listed(self._support[:-1])

        def strengths(margins: Array) -> Array:
            if self._is_multilabel:
                return margins[:, codes]
            return expand_binary_scores(margins)[:, codes] - expand_binary_scores(margins).mean(axis=1, keepdims=True)

        return self._sample.section([name(self._names[code]) for code in codes], strengths, "each label")
