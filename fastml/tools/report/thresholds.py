"""The labels that have a precision to keep, and whether they keep it on the test rows."""

from collections.abc import Iterable

from fastml.evaluation.metrics import wilson_interval
from fastml.runtime.arrays import Array
from fastml.tools.report.markup import Content, Html, folded_table, name, percent, section, tag
from fastml.training.precision import PrecisionThreshold


def threshold_table(labels: list[str], guards: Iterable[PrecisionThreshold], claims: Array) -> Html | None:
    """`claims` has how often each label was rightly named, and how often in all."""
    if not labels:
        return None
    rows = [
        [name(label), f"{guard.wanted:g}", _threshold(guard), _finding(guard.wanted, *own)]
        for label, guard, own in zip(labels, guards, claims.tolist(), strict=True)
    ]
    note = (
        "These labels are held back below a probability, which gives up recall for precision. "
        "The scores and mistakes on this page follow that rule."
    )
    header = ["label", "wanted precision", "named from", "here (95% interval)"]
    return section("thresholds", "Thresholds", note, folded_table("thresholds", header, rows))


def _threshold(guard: PrecisionThreshold) -> str:
    return "never" if guard.threshold > 1 else f"{guard.threshold:.4g}" + " (a guess)" * (not guard.is_assured)


def _finding(wanted: float, n_right: int, n_named: int) -> Content:
    if not n_named:
        return tag("i", "not named")
    low, high = wilson_interval(n_right, n_named)
    finding = f"{percent(n_right / n_named)} ({percent(low)} to {percent(high)})"
    return [finding, " ", tag("b", "falls short")] if high < wanted else finding
