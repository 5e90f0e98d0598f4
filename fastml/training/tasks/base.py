"""What every kind of target has in common. A task turns targets into outputs to train, and margins into answers."""

from typing import Any, Protocol

import numpy as np

from fastml.core.display import listed
from fastml.core.errors import counted, warn
from fastml.core.labels import Labels
from fastml.core.memory import Array
from fastml.linear.outputs import GroupOutputs
from fastml.training.calibration import CalibrationPrior
from fastml.training.examples import Examples, Part
from fastml.training.target_stats import Counted, target_stats

MAX_SCORES = 2**21  # Of held-out rows. Calibration takes about a hundred bytes for each.
FEWEST_TO_CALIBRATE = 100
_FEWEST_TO_SCORE = 2000
LEAST_WEIGHT = 1e-30


class ValidationSetError(ValueError):
    """The fault lies with the held-out rows that the user supplied."""


class Task:
    """It is made once all training rows have arrived, from their targets and weights."""

    n_outputs = 1
    classes: Array  # If the targets are labels.
    metrics: tuple[str, ...] = ()  # Those that it can be tuned for, the usual one first.
    is_regression = is_multilabel = False
    calibrates_on_supplied = True

    def __init__(self, parts: Counted) -> None:
        self._census = target_stats(parts)
        self.stratum_sizes = np.array([self._census.n_rows])
        if not self.stratum_sizes[0]:
            raise ValueError("Training needs rows, but the data has no rows with a weight above 0.")

    @property
    def most_held_out(self) -> int:
        return max(MAX_SCORES // self.n_outputs, _FEWEST_TO_SCORE)

    @property
    def usual_scores(self) -> Array:
        """For each output, the constant with the lowest logistic loss or, in regression, squared error."""
        return np.zeros(1)

    def admit(self, examples: Examples) -> Examples:
        """Rows as they arrived, with their targets in final form and weights of about 1."""
        return examples._replace(weights=np.maximum(examples.weights / self._census.mean_weight, LEAST_WEIGHT))

    def strata(self, examples: Examples) -> Array:
        """The kinds of rows that must each have their share of the held-out ones."""
        return np.zeros(examples.n_rows, np.int32)

    def costs(self, examples: Examples) -> Array:
        """How much each row's loss counts. The mean is 1."""
        return examples.weights

    def outputs(self, examples: Examples, costs: Array, group: slice) -> GroupOutputs:
        raise NotImplementedError

    def head(self, margins: Array, held: Examples, expected: CalibrationPrior) -> Any:
        """What turns margins into answers, fitted on those of some held-out rows, or of none."""
        raise NotImplementedError

    def scores(self, head: Any, margins: Array, held: Examples) -> Any:
        raise NotImplementedError

    def check_supplied(self, held: Examples) -> None:
        """Refuse the user's held-out rows, or warn of them, if their targets are not those of training."""

    def flaw_for_calibration(self, held: Examples) -> str | None:
        """Why a head that is fitted on the user's held-out rows could not be trusted."""
        return None


class TaskSpec(Protocol):
    """What receives the targets, until it is known what task they make."""

    def examples(self, part: Part) -> Examples: ...

    def task(self, parts: Counted) -> Task: ...


def check_labels_are_known(held: Examples, names: Array, n_known: int) -> None:
    """The first `n_known` of `names` are those of training."""
    unseen = held.targets[held.targets >= n_known]
    if len(unseen) == len(held.targets):
        raise ValidationSetError(
            f"None of the held-out rows has a label of training, such as {names.tolist()[0]!r:.60}."
        )
    if len(unseen):
        shown = listed(names[np.unique(unseen)].tolist())
        warn(
            UserWarning,
            f"Held-out labels that training never saw count as errors, {counted(len(unseen), 'time')}: {shown}",
        )


def log_odds(shares: Array) -> Array:
    shares = np.clip(shares, 1e-9, 1 - 1e-9)
    return np.log(shares / (1 - shares))


def weighted_examples(part: Part, targets: Array, weights: Array | None) -> Examples:
    """A row without weight is left out here, so that it does not shape the vocabulary either."""
    offsets = part.targets.offsets if isinstance(part.targets, Labels) else None
    if weights is None:
        return Examples(*part.counts, offsets, targets, np.ones(len(part.groups)), part.groups)
    examples = Examples(*part.counts, offsets, targets, weights, part.groups)
    return examples if weights.all() else examples.take(np.flatnonzero(weights))
