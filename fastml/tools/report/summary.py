"""The top of the page: the main metric beside its baseline, and every other metric."""

from typing import Any

from fastml.evaluation.formatting import METRIC_TITLES, format_metric, titled_metrics
from fastml.tools.report.markup import Content, Html, bar, tag


def summary(scores: dict[str, Any], key: str, headline: str, remark: str, title: Content, baseline: float) -> Html:
    """`key` names the main metric. `baseline` is its value for the baseline that `title` describes."""
    scale = (max(scores[key], baseline) or 1) if key == "rmse" else 1  # The other metrics lie from 0 to 1.
    bars = (
        tag("div", tag("span", model), tag("b", format_metric(key, value)), bar(value / scale, kind))
        for model, value, kind in [("This model", scores[key], "bar"), (title, baseline, "bar rival")]
    )
    tiles = (
        tag("div", tag("dt", heading), tag("dd", format_metric(name, scores[name])))
        for name, heading in titled_metrics(scores).items()
        if name != key
    )
    main = tag("h2", METRIC_TITLES[key]), tag("p", headline, class_="headline"), tag("p", remark, class_="note")
    return tag("section", tag("div", main), tag("div", bars, class_="race"), tag("dl", tiles), id="summary")
