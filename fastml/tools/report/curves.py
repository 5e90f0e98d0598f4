"""The three charts of a classifier's probabilities."""

from typing import Any

import numpy as np

from fastml.core.errors import counted
from fastml.evaluation.metrics import wilson_interval
from fastml.tools.report.charts import Chart, ChartAxis
from fastml.tools.report.class_tables import by_size
from fastml.tools.report.markup import Html, clipped, name, percent, table, tag
from fastml.tools.report.top_rows import Claims

MOST_CURVES = 4
_MOST_DOTS = 100
_THRESHOLDS = 0.5, 0.7, 0.9, 0.99


def precision_against_recall(pooled: Claims, by_class: list[Claims], per_class: dict[str, Any]) -> Html:
    """A curve for each class or, if there are too many to tell apart, one for all."""
    chart, legend = Chart(ChartAxis("recall"), ChartAxis("precision")), []

    def mark(label: str, radius: float, kind: str) -> None:
        precision, recall = per_class[label]["precision"], per_class[label]["recall"]
        hint = f"{clipped(label, 80)}: precision {percent(precision)}, recall {percent(recall)}"
        chart.dot(recall, precision, radius, kind, hint)

    if not by_class:
        largest = [label for label in by_size(per_class) if per_class[label]["support"]]
        for label in largest[:_MOST_DOTS]:
            mark(label, 2 + 4 * (per_class[label]["support"] / per_class[largest[0]]["support"]) ** 0.5, "cloud")
        _draw_curve(chart, pooled, sum(own["support"] for own in per_class.values()), "s0")
        dots = "a label" if len(largest) <= _MOST_DOTS else f"one of the {_MOST_DOTS} commonest labels"
        caption = f"The line pools all labels as the threshold falls. Each dot is {dots}, sized by its rows."
    else:
        for number, (own, label) in enumerate(zip(by_class, per_class, strict=False)):
            if per_class[label]["support"]:
                _draw_curve(chart, own, per_class[label]["support"], f"s{number}")
                mark(label, 4.5, f"s{number}")
                legend.append(tag("li", name(label, 40), class_=f"s{number}"))
        caption = "Each line follows one label as its threshold falls. The dot is where the model stands."
    key = tag("ul", legend, class_="legend") if legend else None
    return chart.figure("precision-recall", "Precision against recall", caption, key)


def _draw_curve(chart: Chart, claims: Claims, support: int, kind: str) -> None:
    counts, hits = claims.from_the_top()
    chart.line(np.append(0, hits / max(support, 1)), np.append(hits[0] / counts[0], hits / counts), kind)


def reliability(claims: Claims, noun: str) -> Html:
    """`noun` is what one claim is called."""
    chart = Chart(ChartAxis("stated probability"), ChartAxis("share that is right"))
    counts, hits, sums = claims.in_tenths()
    used = np.flatnonzero(counts)
    for tenth in used:
        chart.column(tenth / 10, (tenth + 1) / 10, counts[tenth] / counts.sum(), "shade")
    chart.line([0, 1], [0, 1], "ideal")
    stated, right = sums[used] / counts[used], hits[used] / counts[used]
    chart.line(stated, right, "s0")
    for x, y, count, n_right in zip(stated, right, counts[used], hits[used], strict=True):
        chart.line([x, x], list(wilson_interval(n_right, count)), "s0 whisker")
        chart.dot(x, y, 3.5, "s0", f"{counted(int(count), noun)}: {percent(x)} stated, {percent(y)} right")
    caption = (
        "Below the diagonal, the model is too sure of itself. Whiskers are 95% intervals. "
        f"Grey columns show where the {noun}s fall."
    )
    return chart.figure("reliability", "Reliability", caption)


def accuracy_against_coverage(answers: Claims, score: str) -> Html:
    """`answers` has one claim for each row, and `score` names the share of them that is true."""
    counts, hits = answers.from_the_top()
    coverage, accuracy = np.append(0, counts / counts[-1]), np.append(hits[0] / counts[0], hits / counts)
    lowest = min(accuracy[coverage >= 0.02].min(), 0.95)  # The first few rows are noise, and must not set the scale.
    chart = Chart(ChartAxis("rows answered"), ChartAxis.of_shares(score, lowest, 1))
    chart.line(coverage, accuracy, "s0")
    rows = []
    for threshold in _THRESHOLDS:
        count, n_right = answers.reaching(threshold)
        if count:
            rows.append([f"{threshold} or more", percent(count / counts[-1]), percent(n_right / count)])
            chart.dot(count / counts[-1], n_right / count, 3.5, "s0", f"probability {rows[-1][0]}")
    caption = "If the model answered only where it is surest, and passed on the other rows."
    cuts = table("cuts", ["probability", "answered", "right"], rows) if rows else None
    return chart.figure("coverage", "Accuracy against coverage", caption, cuts)
