"""The pages of a regressor and of a ranker."""

from typing import Any

import numpy as np

from fastml.evaluation.accumulators import RankingAccumulator, RegressionAccumulator
from fastml.evaluation.formatting import format_metric
from fastml.evaluation.metrics import Z_95
from fastml.runtime.arrays import Array
from fastml.tools.report.charts import Chart, ChartAxis
from fastml.tools.report.markup import Html, percent, tag
from fastml.tools.report.summary import summary
from fastml.tools.report.top_rows import Shortlist
from fastml.tools.report.top_words import WordSample
from fastml.tools.report.worst_errors import Mistake, Mistakes
from fastml.training.fitted_model import FittedModel

_SAMPLE, _MOST_DOTS = 10_000, 1000
_FEWEST_FOR_AN_INTERVAL = 30


class NumberFindings:
    def __init__(self, model: FittedModel) -> None:
        self._model, self._rng = model, np.random.default_rng(0)
        self._points = Shortlist[tuple[float, float]](_SAMPLE)
        self._mistakes, self._sample = Mistakes(model), WordSample(model)

    def add(self, X: Any, predicted: Array, true: Array) -> None:
        def mistake(row: int) -> Mistake:
            answer, truth = float(predicted[row]), float(true[row])
            factors = self._model.head.direction(0) * np.sign(answer - truth)
            return Mistake(f"{answer:,.6g}", f"{truth:,.6g}", f"off by {answer - truth:+,.6g}", lambda: factors)

        lots = self._rng.random(len(true))
        self._points.offer(lots, lambda row: (predicted[row], true[row]))
        self._sample.add(X, lots)
        self._mistakes.add(X, np.where(predicted == true, -np.inf, np.abs(predicted - true)), mistake)

    def sections(self, report: RegressionAccumulator, scores: dict[str, Any]) -> list[Html | None]:
        points, remark = np.array(self._points.items), "The root of the mean squared error. Lower is better."
        axis = ChartAxis.of_numbers("predicted", points[:_MOST_DOTS])
        scatter = Chart(axis, axis._replace(title="true"))
        scatter.line([axis.low, axis.high], [axis.low, axis.high], "ideal")
        for predicted, true in points[:_MOST_DOTS].tolist():
            scatter.dot(predicted, true, 2, "cloud")
        errors = points[:, 0] - points[:, 1]
        spread = _histogram(errors, ChartAxis.of_numbers("predicted less true", errors), 24, "rows")

        def drawn(n_rows: int) -> str:
            return f" The chart shows {n_rows:,} rows, drawn at random." * (scores["examples"] > n_rows)

        charts = [
            scatter.figure(
                "fit", "True against predicted", "An exact answer lies on the diagonal." + drawn(_MOST_DOTS)
            ),
            spread.figure("errors", "Errors", "Answers to the right of 0 are too high." + drawn(_SAMPLE)),
        ]
        unit, headline = self._model.head.direction(0).item(), format_metric("rmse", scores["rmse"])
        return [
            summary(scores, "rmse", headline, remark, "Baseline: always the mean", report.baseline_rmse()),
            tag("div", charts, class_="charts"),
            self._sample.section(
                ["higher", "lower"], lambda margins: margins * [unit, -unit], "a high or a low number"
            ),
            self._mistakes.section("Largest errors", "the error"),
        ]


class RankFindings:
    def __init__(self, model: FittedModel) -> None:
        self._shuffled, self._rng = RankingAccumulator(), np.random.default_rng(0)

    def add(self, X: Any, scores: Array, relevance: Array, query_ids: Array) -> None:
        self._shuffled.add(self._rng.random(len(scores)), relevance, query_ids)

    def sections(self, report: RankingAccumulator, scores: dict[str, Any]) -> list[Html | None]:
        by_query, mean = report.by_query(), scores["ndcg_at_10"]
        remark = "Too few queries for a confidence interval"
        if len(by_query) >= _FEWEST_FOR_AN_INTERVAL:
            reach = Z_95 * by_query.std(ddof=1) / len(by_query) ** 0.5
            remark = f"95% confidence interval: {max(mean - reach, 0):.4f} to {min(mean + reach, 1):.4f}"
        chart = _histogram(by_query, ChartAxis("NDCG@10", is_share=False), 10, "queries")
        caption = "A perfect order scores 1. A query with no relevant row scores 0, whatever its order."
        baseline = self._shuffled.scores()["ndcg_at_10"]
        return [
            summary(scores, "ndcg_at_10", f"{mean:.4f}", remark, "Baseline: a random order", baseline),
            tag("div", chart.figure("queries", "Scores of the queries", caption), class_="charts"),
        ]


def _histogram(values: Array, axis: ChartAxis, n_bins: int, noun: str) -> Chart:
    counts, edges = np.histogram(np.clip(values, axis.low, axis.high), n_bins, (axis.low, axis.high))
    shares = counts / len(values)
    chart = Chart(axis, ChartAxis.of_shares(f"share of the {noun}", 0, shares.max()))
    for left, right, share in zip(edges, edges[1:], shares, strict=False):
        chart.column(left, right, share, "column", f"{left:.4g} to {right:.4g}: {percent(share)}")
    return chart
