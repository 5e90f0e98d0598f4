"""Multi-label classification by binary relevance, with one calibration and one decision threshold for all labels."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy import uint64

from fastml.core.labels import entry_rows
from fastml.core.losses import platt_targets
from fastml.core.metrics import f1_from_counts
from fastml.runtime.arrays import Array
from fastml.runtime.jit import kernel
from fastml.solvers.output_targets import MultilabelOutputs
from fastml.training.calibration import Calibration, CalibrationPrior, calibrate
from fastml.training.examples import Examples
from fastml.training.target_stats import TargetStats
from fastml.training.tasks.base import MAX_MARGINS, MIN_CALIBRATION_ROWS, Task
from fastml.training.tasks.label_head import LabelHead, check_labels_are_known, log_odds

_MIN_VALIDATION_ROWS = 200  # Each row gives a margin for every label, so few rows suffice.
_BINS_IN_A_UNIT, _MAX_BIN = 100, 3000  # Margins are binned to 0.01, within ±30.
# Nearly all margins are those of absent labels, and lie around the lowest knot. These heuristic multiples add knots.
_EXTRA_KNOTS = 1.5, 1.25, 0.75
_THRESHOLDS = np.linspace(0.01, 0.99, 99)
_SMOOTHING = np.array([1, 2, 3, 4, 5, 4, 3, 2, 1])  # A triangular window over F1, of ±0.04 in the threshold.


class MultilabelScores(NamedTuple):
    """Metrics on validation rows, beside those of always predicting the most frequent label."""

    examples: int
    precision_at_1: float
    micro_f1: float
    majority_precision_at_1: float
    majority_micro_f1: float


@dataclass(frozen=True)
class MultilabelHead(LabelHead):
    """`calibration` is that of any one label, as the two classes absent and present."""

    task = "multilabel"

    threshold: float
    may_be_empty: bool  # If every training row had a label, so does every prediction.

    @property
    def n_outputs(self) -> int:
        return len(self.classes)

    def probabilities(self, margins: Array) -> Array:
        absent, present = self.calibration.offsets
        return 1 / (1 + np.exp(np.minimum(absent - present - self.calibration.curve(margins), 700)))

    def is_predicted(self, probabilities: Array) -> Array:
        is_predicted = probabilities >= self.threshold
        if not self.may_be_empty:
            is_predicted[np.arange(len(is_predicted)), probabilities.argmax(axis=1)] = True
        for code, limit in self.precision_thresholds.items():
            is_predicted[:, code] &= probabilities[:, code] >= limit.threshold
        return is_predicted

    def predicted(self, probabilities: Array) -> tuple[Array, Array]:
        rows, codes = np.nonzero(self.is_predicted(probabilities))
        return rows, codes[np.lexsort([-probabilities[rows, codes], rows])]

    def predict(self, margins: Array) -> list[list[Any]]:
        top = self.top_k(margins, None)
        labels = self.classes[top.codes].tolist()
        return [labels[start:stop] for start, stop in pairwise(top.offsets.tolist())]

    def direction(self, code: int) -> Array:
        return (np.arange(self.n_outputs) == code).astype(np.float64)


HeadT = TypeVar("HeadT", bound=MultilabelHead)


class MultilabelTask(Task):
    """`names` starts with the `n_labels` that occur in training. `recoding` maps the ingested codes into `names`."""

    metrics: tuple[str, ...] = "micro_f1", "precision_at_1", "macro_f1", "accuracy"
    is_multilabel = True

    def __init__(self, stats: TargetStats, names: Array, n_labels: int, recoding: Array) -> None:
        super().__init__(stats)
        if not n_labels:
            raise ValueError("Training needs labels, but every row's list is empty.")
        self._names, self._recoding, self.n_outputs, self.classes = names, recoding, n_labels, names[:n_labels]
        self.label_counts = np.zeros(len(recoding))
        self.label_counts[recoding] = stats.by_label(len(recoding))[0]

    @property
    def max_validation_rows(self) -> int:
        return max(2 * MAX_MARGINS // self.n_outputs, _MIN_VALIDATION_ROWS)

    @property
    def base_margins(self) -> Array:
        return log_odds(self.label_counts[: self.n_outputs] / (self.stratum_sizes[0] + 1))

    def finalize(self, examples: Examples) -> Examples:
        targets = self._recoding[examples.targets]
        return super().finalize(examples)._replace(offsets=examples.target_offsets(), targets=targets)

    def class_sizes(self, examples: Examples) -> Array:
        sizes = super().class_sizes(examples).astype(float)
        np.minimum.at(sizes, entry_rows(examples.target_offsets()), self.label_counts[examples.targets[:]])
        return sizes

    def outputs(self, examples: Examples, costs: Array, group: slice) -> MultilabelOutputs:
        bits, n_outputs = np.empty(examples.n_rows, np.int64), group.stop - group.start
        _set_bits(examples.target_offsets(), examples.targets, group.start, n_outputs, bits)
        return MultilabelOutputs(bits, costs, n_outputs)

    def calibrate(self, margins: Array, examples: Examples, prior: CalibrationPrior) -> MultilabelHead:
        y = self._is_true(np.arange(self.n_outputs), examples)
        calibration = calibrate_binned(margins, y, examples.weights, prior)
        return self._with_threshold(
            MultilabelHead(self.classes, calibration, 0.5, self._may_be_empty), margins, y, examples
        )

    @property
    def _may_be_empty(self) -> bool:
        return 0 in self._stats.set_sizes

    def _with_threshold(self, head: HeadT, margins: Array, y: Array, examples: Examples) -> HeadT:
        """`y` says which of the head's candidates are true."""
        return replace(head, threshold=_best_threshold(head, margins, y, examples)) if examples.n_rows else head

    def evaluate(self, head: MultilabelHead, margins: Array, examples: Examples) -> MultilabelScores:
        codes, probabilities, is_predicted = head.candidates(margins)
        y, n_true, weights, total = (
            self._is_true(codes, examples),
            _n_true(examples),
            examples.weights,
            examples.weights.sum(),
        )
        majority_hits = weights @ self._is_true(self.label_counts.argmax(0, keepdims=True), examples)[:, 0]
        scores = (
            weights @ y[np.arange(len(y)), probabilities.argmax(axis=1)] / total,
            f1_from_counts(weights @ (is_predicted & y).sum(axis=1), weights @ is_predicted.sum(axis=1), n_true),
            majority_hits / total,
            f1_from_counts(majority_hits, total, n_true),
        )
        return MultilabelScores(len(y), *map(float, scores))

    def check_validation_targets(self, examples: Examples) -> None:
        check_labels_are_known(examples, self._names, self.n_outputs)

    def why_not_calibrate_on(self, examples: Examples) -> str | None:
        return f"they are fewer than {MIN_CALIBRATION_ROWS}" if examples.n_rows < MIN_CALIBRATION_ROWS else None

    def _is_true(self, codes: Array, examples: Examples) -> Array:
        return has_labels(examples.target_offsets(), examples.targets, codes)


def has_labels(offsets: Array, labels: Array, codes: Array) -> Array:
    """Whether row i, whose labels start at `offsets[i]`, has each of `codes[i]`. One row of codes serves all rows."""
    codes = np.broadcast_to(codes, (len(offsets) - 1, codes.shape[-1]))
    out, flags = np.empty(codes.shape, bool), np.zeros(max(codes.max(initial=0), labels.max(initial=0)) + 1, bool)
    _look_up(offsets, labels.astype(np.intp), codes.astype(np.int32, order="C"), flags, out)
    return out


@kernel
def _look_up(offsets: Array, labels: Array, codes: Array, flags: Array, out: Array) -> None:
    for i in range(len(out)):
        for p in range(offsets[i], offsets[i + 1]):
            flags[labels[p]] = True
        for k in range(codes.shape[1]):
            out[i, k] = flags[codes[i, k]]
        for p in range(offsets[i], offsets[i + 1]):
            flags[labels[p]] = False


def _n_true(examples: Examples) -> float:
    """The total weight of the rows' labels, including unknown ones."""
    return float(examples.weights @ np.diff(examples.target_offsets()))


@kernel
def _set_bits(offsets: Array, codes: Array, first: int, n_outputs: int, out: Array) -> None:
    for i in range(len(out)):
        bits = 0
        for p in range(offsets[i], offsets[i + 1]):
            bits |= 1 << (codes[p] - first) if uint64(codes[p] - first) < uint64(n_outputs) else 0
        out[i] = bits


def calibrate_binned(margins: Array, y: Array, weights: Array, prior: CalibrationPrior) -> Calibration:
    """Every pair of a row and a label is one binary example. There are millions, so they are binned by margin."""
    if not y.size:
        return prior.default(2)
    prior = prior._replace(knots=tuple(sorted([*prior.knots, *np.multiply(prior.knots[0], _EXTRA_KNOTS)])))
    bins = np.clip(np.rint(margins * _BINS_IN_A_UNIT), -_MAX_BIN, _MAX_BIN).astype(np.intp) + _MAX_BIN
    masses = np.bincount((2 * bins + y).ravel(), np.repeat(weights, y.shape[1]))
    filled = np.flatnonzero(masses)
    bins, codes = np.divmod(filled, 2)
    targets = platt_targets(codes, np.bincount(codes, masses[filled], 2))
    return calibrate((bins[:, None] - _MAX_BIN) / _BINS_IN_A_UNIT, targets, masses[filled], prior)


def _best_threshold(head: MultilabelHead, margins: Array, y: Array, examples: Examples) -> float:
    """The threshold with the best micro-F1, after smoothing the curve so that the choice does not follow noise."""
    _, probabilities, is_forced = replace(head, threshold=np.inf).candidates(margins)
    weights, n_true = examples.weights, _n_true(examples)
    rows, labels = np.nonzero(is_forced | (probabilities >= _THRESHOLDS[0]))
    n_passed = np.searchsorted(_THRESHOLDS, np.where(is_forced[rows, labels], 1, probabilities[rows, labels]), "right")
    n_hits, n_predicted = (
        np.bincount(n_passed, masses, len(_THRESHOLDS) + 1)[::-1].cumsum()[::-1][1:]
        for masses in (weights[rows] * y[rows, labels], weights[rows])
    )
    padded = np.pad(f1_from_counts(n_hits, n_predicted, n_true), len(_SMOOTHING) // 2, "edge")
    smoothed = np.convolve(padded, _SMOOTHING / _SMOOTHING.sum(), "valid")
    best = _THRESHOLDS[smoothed >= smoothed.max() - 1e-9]
    return round(float(best[np.abs(best - 0.5).argmin()]), 2)
