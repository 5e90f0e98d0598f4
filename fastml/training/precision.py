"""Thresholds that hold a label's precision on new rows.

Going down the rows by their probability, an exact binomial test asks whether those so far could come from a lower
precision than the wanted one. A walk stops at the first that could, so however far it goes, it errs no more often than
one test does (Angelopoulos et al. 2021, "Learn then Test"). One early mistake would end it, so several start at
different depths, and share the risk.
"""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from fastml.core.display import listed
from fastml.core.errors import counted, warn
from fastml.core.labels import Labels, owners
from fastml.core.memory import Array
from fastml.core.parameters import FLAG, NONE, NOT_NEGATIVE, PROPER_SHARE, Rule
from fastml.evaluation.spellings import Spellings
from fastml.training.examples import Examples

PRECISION = NONE | Rule(
    "a dict from labels to numbers between 0 and 1",
    lambda x: isinstance(x, Mapping) and all(map(PROPER_SHARE.allows, x.values())),
)
_N_WALKS, _RISK_OF_A_WALK = 5, 0.01
_DEEPEST_START = 0.8  # As a share of the label's rows.
_NEVER = 2.0
_ROUNDING = 1e-9


class PrecisionThreshold(NamedTuple):
    """A label is named only from this `threshold` on. The scores are from rows that the model never trained on."""

    wanted: float
    threshold: float
    is_assured: bool  # Whether the precision is at least the wanted one, with 95% confidence.
    precision: float | None  # None if no row was named.
    recall: float | None  # None if no row has the label.
    examples: int  # Distinct rows.
    support: int  # Those with the label.


def codes_to_guard(precision: Mapping[Any, float], classes: Array, *, is_multilabel: bool) -> dict[int, float]:
    """The wanted precisions, by the labels' places in `classes`. A label may be spelled as in a file."""
    codes = Spellings(classes, None).codes_of_names(Labels(list(precision), np.zeros(0, np.int32))).tolist()
    for label, code in zip(precision, codes, strict=True):
        if code >= len(classes):
            raise ValueError(f"The precision is for {label!r:.60}, but the labels are {listed(classes.tolist())}.")
    if len(set(codes)) < len(codes):
        raise ValueError(f"The precision is given twice for one label, among {list(precision)}.")
    if len(codes) == len(classes) and not is_multilabel:
        raise ValueError(
            "One class must be left without a precision, to take the doubtful rows. "
            "To leave those unanswered, use predict --min-confidence."
        )
    return dict(sorted(zip(codes, map(float, precision.values()), strict=True)))


def fit_guards(
    wanted: dict[int, float], head: Any, margins: Iterable[Array], unseen: Examples, classes: Array
) -> dict[int, PrecisionThreshold]:
    """`margins` are those of the `unseen` rows, in blocks. A guard only takes back what `head` would name."""
    codes = list(wanted)
    blocks = [(p * head.is_named(p))[:, codes] for p in map(head.probabilities, margins)]
    scores, rows = np.concatenate([np.zeros((0, len(codes))), *blocks]), owners(unseen.target_offsets())
    _, firsts, kinds, copies = np.unique(unseen.groups, return_index=True, return_inverse=True, return_counts=True)
    totals = np.bincount(kinds, unseen.weights)
    guards = {}
    for column, code in enumerate(codes):
        own = rows[unseen.targets == code]
        truth = np.bincount(kinds[own], unseen.weights[own], len(totals)) / totals
        guard = guards[code] = choose_threshold(wanted[code], scores[firsts, column], truth, totals / copies, copies)
        if not guard.is_assured:
            _warn_of(guard, classes.tolist()[code])
    return guards


def choose_threshold(
    wanted: float, scores: Array, truth: Array, weights: Array, copies: Array | int = 1
) -> PrecisionThreshold:
    """Distinct rows, of which those with a score of 0 are never named. `truth` is 1 for those that have the label."""
    from scipy.special import betainc

    order = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores)]
    ends = np.flatnonzero(np.diff(scores[order], append=0))  # No threshold parts equal scores.
    hits, claims, squares = (terms[order].cumsum()[ends] for terms in (truth * weights, weights, weights**2))
    thresholds, precisions, support = scores[order][ends], np.minimum(hits / claims, 1), np.count_nonzero(truth)
    # Uneven weights tell as much as fewer rows would (Kish 1965). Heavy rows further down might have been up here.
    n_rows = claims / np.maximum(squares / claims, squares[-1:] / claims[-1:])
    is_clear = (hits > 0) & (betainc(precisions * n_rows, (1 - precisions) * n_rows + 1, wanted) <= _RISK_OF_A_WALK)
    # Copies are no further evidence in favour. But a row that recurs here will recur in use, and be wrong each time.
    bears_copies = ((truth - wanted) * weights * copies)[order].cumsum()[ends] >= -_ROUNDING

    fewest = _fewest_rows(wanted)
    depths = np.geomspace(fewest, max(_DEEPEST_START * support, fewest), _N_WALKS)
    starts = np.minimum(np.searchsorted(np.maximum.accumulate(n_rows), depths - 1e-6), max(len(ends) - 1, 0))
    stops = np.append(np.flatnonzero(~(is_clear & bears_copies)), len(ends))
    reached = stops[np.searchsorted(stops, starts)]
    places = reached[reached > starts] - 1
    is_assured = bool(len(places))
    if not is_assured:  # Then both the calibration and these rows must at least speak for the threshold.
        places = np.flatnonzero((thresholds >= wanted) & (precisions >= wanted) & bears_copies)
    if not len(places):
        threshold = wanted if not len(ends) or thresholds[0] < wanted else _NEVER
        return PrecisionThreshold(wanted, threshold, False, None, 0.0 if support else None, len(scores), int(support))
    place = places.max()
    recall = float(hits[place] / (truth @ weights))
    return PrecisionThreshold(
        wanted, float(thresholds[place]), is_assured, float(precisions[place]), recall, len(scores), int(support)
    )


def _fewest_rows(wanted: float) -> int:
    """So many named rows pass the test if all are right."""
    return math.ceil(math.log(_RISK_OF_A_WALK) / math.log(wanted))


def _warn_of(guard: PrecisionThreshold, label: Any) -> None:
    fewest, rows = _fewest_rows(guard.wanted), counted(guard.support, "held-out row")
    if guard.support < fewest:
        reason = f"There are too few rows to tell: {rows} with that label, where it takes at least {fewest:,}."
    else:
        reason = f"Either the model makes too many mistakes, or {rows} with that label are too few rows to tell."
    warn(
        UserWarning,
        f"No threshold is sure to give {label!r:.60} a precision of {guard.wanted:g}, so it gets a cautious guess. "
        f"{reason} Add rows, or ask for a lower precision.",
    )


def restore_guards(saved: dict[Any, Any], n_classes: int, *, is_multilabel: bool) -> dict[int, PrecisionThreshold]:
    guards = {code: PrecisionThreshold(**fields) for code, fields in saved.items()}
    for code, guard in guards.items():
        numbers = guard.wanted, guard.threshold, guard.precision or 0, guard.recall or 0, guard.examples, guard.support
        is_sound = FLAG.allows(guard.is_assured) and all(map(NOT_NEGATIVE.allows, numbers))
        if not (is_sound and type(code) is int and 0 <= code < n_classes):
            raise ValueError("a threshold is not valid")
    if len(guards) == n_classes and not is_multilabel:
        raise ValueError("every class has a threshold")
    return guards
