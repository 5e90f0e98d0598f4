"""The top of the page: the main score beside its baseline, and every other score."""

from typing import Any

from fastml.evaluation.formatting import METRIC_TITLES, format_metric
from fastml.tools.report.markup import Content, Html, bar, tag


def summary(scores: dict[str, Any], key: str, headline: str, remark: str, rival: Content, baseline: float) -> Html:
    """`key` names the main score, and `baseline` is what the `rival` gets."""
    scale = (max(scores[key], baseline) or 1) if key == "rmse" else 1  # The other scores are shares.
    race = (
        tag("div", tag("span", who), tag("b", format_metric(key, value)), bar(value / scale, kind))
        for who, value, kind in [("This model", scores[key], "bar"), (rival, baseline, "bar rival")]
    )
    tiles = (
        tag("div", tag("dt", METRIC_TITLES[name]), tag("dd", format_metric(name, value)))
        for name, value in scores.items()
        if name in METRIC_TITLES and name != key and value is not None
    )
    main = tag("h2", METRIC_TITLES[key]), tag("p", headline, class_="headline"), tag("p", remark, class_="note")
    return tag("section", tag("div", main), tag("div", race, class_="race"), tag("dl", tiles), id="summary")
