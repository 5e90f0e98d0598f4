"""The reports of a regressor and of a ranker."""

from typing import Any

import numpy as np

from fastml.evaluation.accumulators import RankingAccumulator, RegressionAccumulator
from fastml.evaluation.formatting import format_metric
from fastml.evaluation.metrics import Z_95
from fastml.runtime.arrays import Array
from fastml.tools.report.charts import Chart, ChartAxis
from fastml.tools.report.markup import Html, percent, tag
from fastml.tools.report.streaming_top_k import RunningTopK
from fastml.tools.report.summary import summary
from fastml.tools.report.top_words import TopWords
from fastml.tools.report.worst_errors import ErrorCase, WorstErrors
from fastml.training.fitted_model import FittedModel

_SAMPLE_SIZE, _MAX_DOTS = 10_000, 1000
_MIN_QUERIES_FOR_INTERVAL = 30  # The usual rule of thumb for a normal approximation.


class RegressionReport:
    def __init__(self, model: FittedModel) -> None:
        self._model, self._rng = model, np.random.default_rng(0)
        self._points = RunningTopK[tuple[float, float]](_SAMPLE_SIZE)
        self._errors, self._words = WorstErrors(model), TopWords(model)

    def add(self, X: Any, predicted: Array, true: Array) -> None:
        def case_at(row: int) -> ErrorCase:
            value, truth = float(predicted[row]), float(true[row])
            direction = self._model.head.direction(0) * np.sign(value - truth)
            return ErrorCase(f"{value:,.6g}", f"{truth:,.6g}", f"off by {value - truth:+,.6g}", lambda: direction)

        priorities = self._rng.random(len(true))  # The highest make a uniform sample.
        self._points.add(priorities, lambda row: (predicted[row], true[row]))
        self._words.add(X, priorities)
        self._errors.add(X, np.where(predicted == true, -np.inf, np.abs(predicted - true)), case_at)

    def sections(self, metrics: RegressionAccumulator, scores: dict[str, Any]) -> list[Html | None]:
        points, remark = np.array(self._points.items), "The root of the mean squared error. Lower is better."
        axis = ChartAxis.of_numbers("predicted", points[:_MAX_DOTS])
        scatter = Chart(axis, axis._replace(title="true"))
        scatter.line([axis.low, axis.high], [axis.low, axis.high], "ideal")
        for predicted, true in points[:_MAX_DOTS].tolist():
            scatter.dot(predicted, true, 2, "cloud")
        errors = points[:, 0] - points[:, 1]
        histogram = _histogram(errors, ChartAxis.of_numbers("predicted less true", errors), 24, "rows")

        def sampled(n_rows: int) -> str:
            return f" The chart shows {n_rows:,} rows, drawn at random." * (scores["examples"] > n_rows)

        caption = "An exact answer lies on the diagonal." + sampled(_MAX_DOTS)
        fit = scatter.figure("fit", "True against predicted", caption)
        caption = "Answers to the right of 0 are too high." + sampled(_SAMPLE_SIZE)
        residuals = histogram.figure("errors", "Errors", caption)
        unit, headline = self._model.head.direction(0).item(), format_metric("rmse", scores["rmse"])
        return [
            summary(scores, "rmse", headline, remark, "Baseline: always the mean", metrics.baseline_rmse()),
            tag("div", fit, residuals, class_="charts"),
            self._words.section(["higher", "lower"], lambda margins: margins * [unit, -unit], "a high or a low number"),
            self._errors.section("Largest errors", "the error"),
        ]


class RankingReport:
    def __init__(self, model: FittedModel) -> None:
        self._shuffled, self._rng = RankingAccumulator(), np.random.default_rng(0)

    def add(self, X: Any, scores: Array, relevance: Array, query_ids: Array) -> None:
        self._shuffled.add(self._rng.random(len(scores)), relevance, query_ids)

    def sections(self, metrics: RankingAccumulator, scores: dict[str, Any]) -> list[Html | None]:
        by_query, mean = metrics.by_query(), scores["ndcg_at_10"]
        remark = "Too few queries for a confidence interval"
        if len(by_query) >= _MIN_QUERIES_FOR_INTERVAL:
            half_width = Z_95 * by_query.std(ddof=1) / len(by_query) ** 0.5
            remark = f"95% confidence interval: {max(mean - half_width, 0):.4f} to {min(mean + half_width, 1):.4f}"
        chart = _histogram(by_query, ChartAxis("NDCG@10", is_percent=False), 10, "queries")
        caption = "A perfect order scores 1. A query with no relevant row scores 0, whatever its order."
        baseline = self._shuffled.scores()["ndcg_at_10"]
        return [
            summary(scores, "ndcg_at_10", f"{mean:.4f}", remark, "Baseline: a random order", baseline),
            tag("div", chart.figure("queries", "Scores of the queries", caption), class_="charts"),
        ]


def _histogram(values: Array, axis: ChartAxis, n_bins: int, noun: str) -> Chart:
    counts, edges = np.histogram(np.clip(values, axis.low, axis.high), n_bins, (axis.low, axis.high))
    shares = counts / len(values)
    chart = Chart(axis, ChartAxis.of_percentages(f"share of the {noun}", 0, shares.max()))
    for left, right, share in zip(edges, edges[1:], shares, strict=False):
        chart.column(left, right, share, "column", f"{left:.4g} to {right:.4g}: {percent(share)}")
    return chart
