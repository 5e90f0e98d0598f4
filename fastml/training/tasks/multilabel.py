"""The task of naming any number of labels for each row."""

from typing import NamedTuple

import numpy as np
from numpy import uint64

from fastml.core.jit import kernel
from fastml.core.labels import owners
from fastml.core.losses import smoothed_targets
from fastml.core.memory import Array
from fastml.linear.outputs import Memberships
from fastml.training.calibration import Calibration, CalibrationPrior, calibrate
from fastml.training.examples import Examples
from fastml.training.precision import PrecisionThreshold
from fastml.training.target_stats import Counted
from fastml.training.tasks.base import FEWEST_TO_CALIBRATE, MAX_SCORES, Task, check_labels_are_known, log_odds

MAX_LABELS = 50_000
_FEWEST_HELD_OUT = 200
_BINS_IN_A_UNIT, _FARTHEST_BIN = 100, 3000
_MORE_BENDS = 1.5, 1.25, 0.75
_THRESHOLDS = np.linspace(0.01, 0.99, 99)
_SMOOTHING = np.array([1, 2, 3, 4, 5, 4, 3, 2, 1])


class MultilabelScores(NamedTuple):
    """Scores on rows that the model had not seen, beside those of always naming the commonest label."""

    examples: int
    precision_at_1: float
    micro_f1: float
    majority_precision_at_1: float
    majority_micro_f1: float


class MultilabelHead(NamedTuple):
    classes: Array
    calibration: Calibration  # Of any one label, as two classes: absent and present.
    threshold: float
    may_be_empty: bool  # If no training row was without labels, no answer is.
    guards: dict[int, PrecisionThreshold] | None = None

    @property
    def n_outputs(self) -> int:
        return len(self.classes)

    def probabilities(self, margins: Array) -> Array:
        absent, present = self.calibration.offsets
        return 1 / (1 + np.exp(np.minimum(absent - present - self.calibration.curve(margins), 700)))

    def is_named(self, probabilities: Array) -> Array:
        """Whether each label is part of each row's answer."""
        is_chosen = probabilities >= self.threshold
        if not self.may_be_empty:
            is_chosen[np.arange(len(is_chosen)), probabilities.argmax(axis=1)] = True
        for code, guard in (self.guards or {}).items():
            is_chosen[:, code] &= probabilities[:, code] >= guard.threshold
        return is_chosen

    def lead(self, code: int) -> Array:
        """The factors of the outputs in a label's margin."""
        return (np.arange(self.n_outputs) == code).astype(np.float64)


class MultilabelTask(Task):
    """`names` starts with the `n_labels` that training rows have. `recoding` leads from their codes to `names`."""

    metrics = "micro_f1", "precision_at_1", "macro_f1", "accuracy"
    is_multilabel = True

    def __init__(self, parts: Counted, names: Array, n_labels: int, recoding: Array) -> None:
        super().__init__(parts)
        if not n_labels:
            raise ValueError("Training needs labels, but every row's list is empty.")
        self._names, self._recoding, self.n_outputs = names, recoding, n_labels
        self.classes = names[:n_labels]
        self._sizes, self._may_be_empty = np.zeros(len(recoding)), 0 in self._census.set_sizes
        self._sizes[recoding] = self._census.by_code(len(recoding))[0]

    @property
    def most_held_out(self) -> int:
        return max(2 * MAX_SCORES // self.n_outputs, _FEWEST_HELD_OUT)

    @property
    def usual_scores(self) -> Array:
        return log_odds(self._sizes[: self.n_outputs] / (self.stratum_sizes[0] + 1))

    def admit(self, examples: Examples) -> Examples:
        targets = self._recoding[examples.targets]
        return super().admit(examples)._replace(offsets=examples.target_offsets(), targets=targets)

    def outputs(self, examples: Examples, costs: Array, group: slice) -> Memberships:
        bits, n_outputs = np.empty(examples.n_rows, np.int64), group.stop - group.start
        _set_bits(examples.target_offsets(), examples.targets, group.start, n_outputs, bits)
        return Memberships(bits, costs, n_outputs)

    def head(self, margins: Array, held: Examples, expected: CalibrationPrior) -> MultilabelHead:
        head = MultilabelHead(self.classes, expected.line(2), 0.5, self._may_be_empty)
        if not held.n_rows:
            return head
        truth, n_true = self._truth(held)
        # Nearly all pairs lie around the lowest bend, and are enough to place more.
        expected = expected._replace(
            bends=tuple(sorted([*expected.bends, *np.multiply(expected.bends[0], _MORE_BENDS)]))
        )
        head = head._replace(calibration=_calibrate_pairs(margins, truth, held.weights, expected))
        return head._replace(threshold=_best_threshold(head, head.probabilities(margins), truth, held.weights, n_true))

    def scores(self, head: MultilabelHead, margins: Array, held: Examples) -> MultilabelScores:
        (truth, n_true), is_chosen = self._truth(held), head.is_named(head.probabilities(margins))
        total, majority_hits = held.weights.sum(), held.weights @ truth[:, self._sizes.argmax()]
        scores = (
            held.weights @ truth[np.arange(held.n_rows), margins.argmax(axis=1)] / total,
            _f1(held.weights @ (is_chosen & truth).sum(axis=1), held.weights @ is_chosen.sum(axis=1), n_true),
            majority_hits / total,
            _f1(majority_hits, total, n_true),
        )
        return MultilabelScores(held.n_rows, *map(float, scores))

    def check_supplied(self, held: Examples) -> None:
        check_labels_are_known(held, self._names, self.n_outputs)

    def flaw_for_calibration(self, held: Examples) -> str | None:
        return f"they are fewer than {FEWEST_TO_CALIBRATE}" if held.n_rows < FEWEST_TO_CALIBRATE else None

    def _truth(self, held: Examples) -> tuple[Array, float]:
        """Rows by known labels, and the weight of all their labels."""
        truth, rows = np.zeros((held.n_rows, self.n_outputs), bool), owners(held.target_offsets())
        is_known = held.targets < self.n_outputs
        truth[rows[is_known], held.targets[is_known]] = True
        return truth, float(held.weights[rows].sum())


@kernel
def _set_bits(offsets: Array, codes: Array, first: int, n_outputs: int, out: Array) -> None:
    for i in range(len(out)):
        bits = 0
        for p in range(offsets[i], offsets[i + 1]):
            bits |= 1 << (codes[p] - first) if uint64(codes[p] - first) < uint64(n_outputs) else 0
        out[i] = bits


def _calibrate_pairs(margins: Array, truth: Array, weights: Array, expected: CalibrationPrior) -> Calibration:
    """Every pair of a row and a label is a case of two classes. There are millions, so they are counted in bins."""
    bins = np.clip(np.rint(margins * _BINS_IN_A_UNIT), -_FARTHEST_BIN, _FARTHEST_BIN).astype(np.intp) + _FARTHEST_BIN
    masses = np.bincount((2 * bins + truth).ravel(), np.repeat(weights, truth.shape[1]))
    filled = np.flatnonzero(masses)
    bins, codes = np.divmod(filled, 2)
    targets = smoothed_targets(codes, np.bincount(codes, masses[filled], 2))
    return calibrate((bins[:, None] - _FARTHEST_BIN) / _BINS_IN_A_UNIT, targets, masses[filled], expected)


def _best_threshold(head: MultilabelHead, probabilities: Array, truth: Array, weights: Array, n_true: float) -> float:
    """The threshold with the best micro-F1, averaged with its neighbours' so that it does not follow chance."""
    is_forced = head._replace(threshold=np.inf).is_named(probabilities)
    rows, labels = np.nonzero(is_forced | (probabilities >= _THRESHOLDS[0]))
    n_passed = np.searchsorted(_THRESHOLDS, np.where(is_forced[rows, labels], 1, probabilities[rows, labels]), "right")
    hits, claims = (
        np.bincount(n_passed, masses, len(_THRESHOLDS) + 1)[::-1].cumsum()[::-1][1:]
        for masses in (weights[rows] * truth[rows, labels], weights[rows])
    )
    padded = np.pad(_f1(hits, claims, n_true), len(_SMOOTHING) // 2, "edge")
    smoothed = np.convolve(padded, _SMOOTHING / _SMOOTHING.sum(), "valid")
    best = _THRESHOLDS[smoothed >= smoothed.max() - 1e-9]
    return round(float(best[np.abs(best - 0.5).argmin()]), 2)


def _f1(hits: Array | float, claims: Array | float, n_true: float) -> Array:
    return np.divide(2 * hits, np.maximum(claims + n_true, 1e-300))
