"""Probability thresholds that hold a label's precision on new rows, by fixed-sequence testing.

Thresholds are tried in falling order. At each, an exact binomial test asks whether the rows above it could come from
a lower precision than the wanted one. A sequence stops at the first that could, so it errs no more often than a single
test does (Angelopoulos et al. 2021, "Learn then Test"). One early false positive would end it, so several sequences
start at different depths, with a Bonferroni correction.

A threshold must pass twice: on the rows as they come, and on the new texts among them, each counted once. It then holds
whether or not texts recur in use. Since both tests must pass, they need no further correction.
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
from fastml.solvers.label_tree.beam_search import MAX_LISTED
from fastml.training.examples import NO_GROUP, Examples
from fastml.training.tasks.base import Task

PRECISION = NONE | Rule(
    "a dict from labels to numbers between 0 and 1",
    lambda x: isinstance(x, Mapping) and all(map(PROPER_FRACTION.allows, x.values())),
)
_N_SEQUENCES, _ALPHA = 5, 0.01  # Together they give 95% confidence.
_DEEPEST_START = 0.8  # As a share of the label's rows. A heuristic: few models are still precise at a higher recall.
_NEVER = 2.0  # A threshold that no probability reaches.


class PrecisionThreshold(NamedTuple):
    """A label is predicted only from this `threshold` on. The metrics are from rows that no fit has seen."""

    wanted: float
    threshold: float
    is_assured: bool  # Whether the precision is at least the wanted one, with 95% confidence.
    precision: float | None  # None if no row reached the threshold.
    recall: float | None  # None if no row has the label.
    examples: int  # Distinct rows that training has no duplicate of.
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
    if task.has_shortlists and len(codes) >= MAX_LISTED:
        raise ValueError(f"A label tree takes a precision for fewer than {MAX_LISTED} labels.")
    return dict(sorted(zip(codes, map(float, precision.values()), strict=True)))


class Evidence(NamedTuple):
    """Rows that test a threshold. Those with a score of 0 are never predicted."""

    scores: Array
    y: Array  # 1 for the rows that have the label.
    weights: Array
    groups: Array | None = None  # The rows of a group may all err together, so they count as one.


def fit_thresholds(
    targets: dict[int, float], probabilities: Array, examples: Examples, is_new: Array, clusters: Array, classes: Array
) -> dict[int, PrecisionThreshold]:
    """`probabilities` has a column for each of `targets`, which is 0 where the model would not predict the label."""
    rows, weights, thresholds = entry_rows(examples.target_offsets()), examples.weights, {}
    groups = np.where(examples.groups == NO_GROUP, np.arange(examples.n_rows, dtype=np.uint64), examples.groups)
    # Near-duplicates are scored apart, so each is a row, with a share of its cluster's weight. They err together.
    new = np.flatnonzero(is_new)
    _, new_clusters, n_copies = np.unique(clusters[new], return_inverse=True, return_counts=True)
    new_groups = np.zeros(len(n_copies), np.uint64)
    new_groups[new_clusters] = groups[new]
    for (code, wanted), scores in zip(targets.items(), probabilities.T, strict=True):
        y = np.bincount(rows[examples.targets == code], minlength=examples.n_rows).astype(float)
        distinct = Evidence(scores[new], y[new], weights[new] / n_copies[new_clusters], new_groups[new_clusters])
        limit = choose_threshold(wanted, distinct, Evidence(scores, y, weights, groups))
        thresholds[code] = limit._replace(examples=len(n_copies), support=len(np.unique(new_clusters[y[new] > 0])))
        if not limit.is_assured:
            _warn_of(thresholds[code], classes.tolist()[code])
    return thresholds


class _Curve(NamedTuple):
    """For each threshold, the rows that reach it."""

    hits: Array
    precisions: Array  # 0 if there are none.
    n_rows: Array  # Kish's effective sample size.

    @classmethod
    def of(cls, rows: Evidence, thresholds: Array) -> "_Curve":
        order = np.argsort(-rows.scores, kind="stable")[: np.count_nonzero(rows.scores)]
        weights, n_above = rows.weights[order], np.searchsorted(-rows.scores[order], -thresholds, "right")
        earlier = 0 if rows.groups is None else _earlier_in_group(weights, rows.groups[order])
        terms = rows.y[order] * weights, weights, weights * (weights + 2 * earlier)
        hits, totals, squares = (np.append(0, term.cumsum()) for term in terms)
        totals = np.maximum(totals, np.finfo(float).tiny)
        # Heavy rows below the threshold count too, since they might have been above it.
        n_rows = totals / np.maximum(squares / totals, squares[-1] / totals[-1]).clip(np.finfo(float).eps)
        return cls(hits[n_above], np.minimum(hits / totals, 1)[n_above], n_rows[n_above])

    def is_significant(self, wanted: float) -> Array:
        from scipy.special import betainc

        n_hits = self.precisions * self.n_rows
        return (self.hits > 0) & (betainc(n_hits, self.n_rows - n_hits + 1, wanted) <= _ALPHA)


def _earlier_in_group(weights: Array, groups: Array) -> Array:
    """For each row, the total weight of the earlier rows of its group."""
    order, earlier = np.argsort(groups, kind="stable"), np.empty_like(weights)
    before = weights[order].cumsum() - weights[order]
    earlier[order] = before - before[np.searchsorted(groups[order], groups[order])]
    return earlier


def choose_threshold(wanted: float, new: Evidence, all_rows: Evidence | None = None) -> PrecisionThreshold:
    """The lowest threshold that passes on both. The metrics are those of the `new` texts."""
    all_rows = all_rows or new
    thresholds, support = np.unique(all_rows.scores[all_rows.scores > 0])[::-1], int(np.count_nonzero(new.y))
    curve, with_repeats = _Curve.of(new, thresholds), _Curve.of(all_rows, thresholds)
    is_significant = curve.is_significant(wanted) & with_repeats.is_significant(wanted)

    min_rows = _min_rows(wanted)
    depths = np.geomspace(min_rows, max(_DEEPEST_START * support, min_rows), _N_SEQUENCES)
    n_rows = np.maximum.accumulate(np.minimum(curve.n_rows, with_repeats.n_rows))
    starts = np.minimum(np.searchsorted(n_rows, depths - 1e-6), max(len(thresholds) - 1, 0))
    stops = np.append(np.flatnonzero(~is_significant), len(thresholds))
    reached = stops[np.searchsorted(stops, starts)]
    passing = reached[reached > starts] - 1
    is_assured = bool(len(passing))
    if not is_assured:  # Fall back on a threshold that both the calibration and these rows support.
        is_precise = ((curve.precisions >= wanted) | (curve.n_rows < 0.5)) & (with_repeats.precisions >= wanted)
        passing = np.flatnonzero((thresholds >= wanted) & is_precise)
    if not len(passing):
        threshold = wanted if not len(thresholds) or thresholds[0] < wanted else _NEVER
        return PrecisionThreshold(wanted, threshold, False, None, 0.0 if support else None, len(new.y), support)
    last = passing.max()
    precision = float(curve.precisions[last]) if curve.hits[last] else None
    recall = float(curve.hits[last] / (new.y @ new.weights)) if support else None
    return PrecisionThreshold(wanted, float(thresholds[last]), is_assured, precision, recall, len(new.y), support)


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
