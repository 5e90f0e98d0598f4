"""A classifier's precision-recall curves, reliability diagram and accuracy-coverage curve."""

from typing import Any

import numpy as np

from fastml.core.errors import counted
from fastml.evaluation.metrics import wilson_interval
from fastml.runtime.arrays import Array
from fastml.tools.report.charts import Chart, ChartAxis
from fastml.tools.report.class_tables import by_support
from fastml.tools.report.markup import Html, clipped, percent, table, tag, user_text

MAX_CURVES = 4
_MAX_DOTS = 100
_THRESHOLDS = 0.5, 0.7, 0.9, 0.99
_N_BINS = 10_000


class Histogram:
    """Predicted probabilities in narrow bins: each bin's count, its correct predictions, and its sum."""

    def __init__(self) -> None:
        self.counts, self.hits, self.sums = np.zeros((3, _N_BINS))

    def add(self, probabilities: Array, of_correct: Array) -> None:
        bins = _bins(probabilities.ravel())
        self.counts += np.bincount(bins, minlength=_N_BINS)
        self.sums += np.bincount(bins, probabilities.ravel(), _N_BINS)
        self.hits += np.bincount(_bins(of_correct), minlength=_N_BINS)

    def cumulative(self) -> tuple[Array, Array]:
        """The numbers of all and of correct predictions above a threshold, as it falls past each non-empty bin."""
        is_used = self.counts > 0
        return self.counts[is_used][::-1].cumsum(), self.hits[is_used][::-1].cumsum()

    def at_least(self, threshold: float) -> tuple[int, int]:
        first = round(threshold * _N_BINS)
        return int(self.counts[first:].sum()), int(self.hits[first:].sum())

    def in_ten_bins(self) -> Array:
        return np.array([self.counts, self.hits, self.sums]).reshape(3, 10, -1).sum(axis=2)


def _bins(probabilities: Array) -> Array:
    return np.minimum((probabilities * _N_BINS).astype(np.intp), _N_BINS - 1)


def precision_recall(pooled: Histogram, by_class: list[Histogram], per_class: dict[str, Any]) -> Html:
    """A curve for each class or, if there are too many to tell apart, one for all."""
    chart, legend = Chart(ChartAxis("recall"), ChartAxis("precision")), []

    def mark(label: str, radius: float, kind: str) -> None:
        precision, recall = per_class[label]["precision"], per_class[label]["recall"]
        tooltip = f"{clipped(label, 80)}: precision {percent(precision)}, recall {percent(recall)}"
        chart.dot(recall, precision, radius, kind, tooltip)

    if not by_class:
        largest = [label for label in by_support(per_class) if per_class[label]["support"]]
        for label in largest[:_MAX_DOTS]:
            mark(label, 2 + 4 * (per_class[label]["support"] / per_class[largest[0]]["support"]) ** 0.5, "cloud")
        _draw_curve(chart, pooled, sum(scores["support"] for scores in per_class.values()), "s0")
        dots = "a label" if len(largest) <= _MAX_DOTS else f"one of the {_MAX_DOTS} commonest labels"
        caption = f"The line pools all labels as the threshold falls. Each dot is {dots}, sized by its rows."
    else:
        for number, (histogram, label) in enumerate(zip(by_class, per_class, strict=False)):
            if per_class[label]["support"]:
                _draw_curve(chart, histogram, per_class[label]["support"], f"s{number}")
                mark(label, 4.5, f"s{number}")
                legend.append(tag("li", user_text(label, 40), class_=f"s{number}"))
        caption = "Each line follows one label as its threshold falls. The dot is where the model stands."
    key = tag("ul", legend, class_="legend") if legend else None
    return chart.figure("precision-recall", "Precision against recall", caption, key)


def _draw_curve(chart: Chart, histogram: Histogram, support: int, kind: str) -> None:
    counts, hits = histogram.cumulative()
    chart.line(np.append(0, hits / max(support, 1)), np.append(hits[0] / counts[0], hits / counts), kind)


def reliability_diagram(histogram: Histogram, noun: str) -> Html:
    """`noun` is what the page calls one prediction."""
    chart = Chart(ChartAxis("stated probability"), ChartAxis("share that is right"))
    counts, hits, sums = histogram.in_ten_bins()
    used = np.flatnonzero(counts)
    for tenth in used:
        chart.column(tenth / 10, (tenth + 1) / 10, counts[tenth] / counts.sum(), "shade")
    chart.line([0, 1], [0, 1], "ideal")
    confidence, accuracy = sums[used] / counts[used], hits[used] / counts[used]
    chart.line(confidence, accuracy, "s0")
    for x, y, count, n_correct in zip(confidence, accuracy, counts[used], hits[used], strict=True):
        chart.line([x, x], list(wilson_interval(n_correct, count)), "s0 whisker")
        chart.dot(x, y, 3.5, "s0", f"{counted(int(count), noun)}: {percent(x)} stated, {percent(y)} right")
    caption = (
        "Below the diagonal, the model is too sure of itself. Whiskers are 95% intervals. "
        f"Grey columns show where the {noun}s fall."
    )
    return chart.figure("reliability", "Reliability", caption)


def accuracy_coverage(histogram: Histogram, score: str) -> Html:
    """`histogram` has each row's top prediction, and `score` is the title of their accuracy."""
    counts, hits = histogram.cumulative()
    coverage, accuracy = np.append(0, counts / counts[-1]), np.append(hits[0] / counts[0], hits / counts)
    lowest = min(accuracy[coverage >= 0.02].min(), 0.95)  # The first few rows are noise, and must not set the scale.
    chart = Chart(ChartAxis("rows answered"), ChartAxis.of_percentages(score, lowest, 1))
    chart.line(coverage, accuracy, "s0")
    rows = []
    for threshold in _THRESHOLDS:
        count, n_correct = histogram.at_least(threshold)
        if count:
            rows.append([f"{threshold} or more", percent(count / counts[-1]), percent(n_correct / count)])
            chart.dot(count / counts[-1], n_correct / count, 3.5, "s0", f"probability {rows[-1][0]}")
    caption = "If the model answered only where it is surest, and passed on the other rows."
    cuts = table("cuts", ["probability", "answered", "right"], rows) if rows else None
    return chart.figure("coverage", "Accuracy against coverage", caption, cuts)
