"""Probability thresholds that hold a label's precision on new rows, by fixed-sequence testing.

Thresholds are tried in falling order. At each, an exact binomial test asks whether the rows above it could come from
a lower precision than the wanted one. A sequence stops at the first that could, so it errs no more often than a single
test does (Angelopoulos et al. 2021, "Learn then Test"). One early false positive would end it, so several sequences
start at different depths, with a Bonferroni correction.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fastml.core.errors import counted, listed, warn
from fastml.core.labels import Labels, entry_rows
from fastml.core.parameters import NONE, PROPER_FRACTION, Rule
from fastml.evaluation.label_matching import LabelMatcher
from fastml.runtime.arrays import Array
from fastml.training.examples import Examples
from fastml.training.tasks.base import Task

PRECISION = NONE | Rule(
    "a dict from labels to numbers between 0 and 1",
    lambda x: isinstance(x, Mapping) and all(map(PROPER_FRACTION.allows, x.values())),
)
_N_SEQUENCES, _ALPHA = 5, 0.01  # Together they give 95% confidence.
_DEEPEST_START = 0.8  # As a share of the label's rows. A heuristic: few models are still precise at a higher recall.
_NEVER = 2.0  # A threshold that no probability reaches.
_ROUNDING = 1e-9


class PrecisionThreshold(NamedTuple):
    """A label is predicted only from this `threshold` on. The metrics are from rows that no fit has seen."""

    wanted: float
    threshold: float
    is_assured: bool  # Whether the precision is at least the wanted one, with 95% confidence.
    precision: float | None  # None if no row reached the threshold.
    recall: float | None  # None if no row has the label.
    examples: int  # Distinct rows.
    support: int  # Those with the label.


def precision_targets(precision: Mapping[Any, float], task: Task) -> dict[int, float]:
    """The wanted precisions, by the labels' positions in `classes`. A label may be spelled as in a file."""
    classes = task.classes
    codes = LabelMatcher(classes, None).codes_of_names(Labels(list(precision), np.zeros(0, np.int32))).tolist()
    for label, code in zip(precision, codes, strict=True):
        if code >= len(classes):
            raise ValueError(f"The precision is for {label!r:.60}, but the labels are {listed(classes.tolist())}.")
    if len(set(codes)) < len(codes):
        raise ValueError(f"The precision is given twice for one label, among {list(precision)}.")
    if len(codes) == len(classes) and not task.is_multilabel:
        raise ValueError(
            "One class must be left without a precision, to take the doubtful rows. "
            "To leave those unanswered, require a minimum confidence when you predict."
        )
    return dict(sorted(zip(codes, map(float, precision.values()), strict=True)))


def fit_thresholds(
    targets: dict[int, float], probabilities: Array, examples: Examples, classes: Array
) -> dict[int, PrecisionThreshold]:
    """`probabilities` has a column for each of `targets`, which is 0 where the model would not predict the label."""
    rows, thresholds = entry_rows(examples.target_offsets()), {}
    _, firsts, groups, n_copies = np.unique(examples.groups, return_index=True, return_inverse=True, return_counts=True)
    totals = np.bincount(groups, examples.weights)
    for (code, wanted), scores in zip(targets.items(), probabilities[firsts].T, strict=True):
        positives = rows[examples.targets == code]
        y = np.bincount(groups[positives], examples.weights[positives], len(totals)) / totals
        thresholds[code] = choose_threshold(wanted, scores, y, totals / n_copies, n_copies)
        if not thresholds[code].is_assured:
            _warn_of(thresholds[code], classes.tolist()[code])
    return thresholds


def choose_threshold(
    wanted: float, scores: Array, y: Array, weights: Array, n_copies: Array | int = 1
) -> PrecisionThreshold:
    """For distinct rows. Those with a score of 0 are never predicted, and `y` is 1 for those that have the label."""
    from scipy.special import betainc

    order = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores)]
    ends = np.flatnonzero(np.diff(scores[order], append=0))  # No threshold separates equal scores.
    hits, totals, squares = (terms[order].cumsum()[ends] for terms in (y * weights, weights, weights**2))
    thresholds, precisions, support = scores[order][ends], np.minimum(hits / totals, 1), np.count_nonzero(y)
    # Kish's effective sample size. Heavy rows below the threshold count too, since they might have been above it.
    n_rows = totals / np.maximum(squares / totals, squares[-1:] / totals[-1:])
    is_significant = (hits > 0) & (betainc(precisions * n_rows, (1 - precisions) * n_rows + 1, wanted) <= _ALPHA)
    # Duplicates are no further evidence in favour. But a false positive that recurs here will recur in use.
    holds_with_copies = ((y - wanted) * weights * n_copies)[order].cumsum()[ends] >= -_ROUNDING

    min_rows = _min_rows(wanted)
    depths = np.geomspace(min_rows, max(_DEEPEST_START * support, min_rows), _N_SEQUENCES)
    starts = np.minimum(np.searchsorted(np.maximum.accumulate(n_rows), depths - 1e-6), max(len(ends) - 1, 0))
    stops = np.append(np.flatnonzero(~(is_significant & holds_with_copies)), len(ends))
    reached = stops[np.searchsorted(stops, starts)]
    passing = reached[reached > starts] - 1
    is_assured = bool(len(passing))
    if not is_assured:  # Fall back on a threshold that both the calibration and these rows support.
        passing = np.flatnonzero((thresholds >= wanted) & (precisions >= wanted) & holds_with_copies)
    if not len(passing):
        threshold = wanted if not len(ends) or thresholds[0] < wanted else _NEVER
        return PrecisionThreshold(wanted, threshold, False, None, 0.0 if support else None, len(scores), int(support))
    last = passing.max()
    recall = float(hits[last] / (y @ weights))
    return PrecisionThreshold(
        wanted, float(thresholds[last]), is_assured, float(precisions[last]), recall, len(scores), int(support)
    )


def _min_rows(wanted: float) -> int:
    """The fewest predicted rows that pass the test, if none is a false positive."""
    return math.ceil(math.log(_ALPHA) / math.log(wanted))


def _warn_of(limit: PrecisionThreshold, label: Any) -> None:
    min_rows, rows = _min_rows(limit.wanted), counted(limit.support, "held-out row")
    if limit.support < min_rows:
        reason = f"There are too few rows to tell: {rows} with that label, where it takes at least {min_rows:,}."
    else:
        reason = f"Either the model makes too many mistakes, or {rows} with that label are too few rows to tell."
    warn(
        UserWarning,
        f"No threshold is sure to give {label!r:.60} a precision of {limit.wanted:g}, so it gets a cautious guess. "
        f"{reason} Add rows, or ask for a lower precision.",
    )
