"""What classes and label sets share: top-k prediction, and the check of a validation set's labels."""

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from fastml.core.errors import counted, listed, warn
from fastml.evaluation.label_matching import no_match_message
from fastml.linalg.top_k import top_k
from fastml.runtime.arrays import Array, offsets_of
from fastml.training.calibration import Calibration
from fastml.training.examples import Examples
from fastml.training.precision_thresholds import PrecisionThreshold
from fastml.training.tasks.base import Head, ValidationSetError


class TopK(NamedTuple):
    """Each row's best labels, in order. Those of row i lie from `offsets[i]` to `offsets[i + 1]`."""

    codes: Array  # Positions in `classes`.
    probabilities: Array
    is_withheld: Array  # Whether the label has a precision threshold, and is not predicted.
    offsets: Array

    @classmethod
    def concatenate(cls, parts: "list[TopK]") -> "TopK":
        if len(parts) == 1:
            return parts[0]
        *entries, offsets = zip(*parts, strict=True)
        return cls._make([*map(np.concatenate, entries), offsets_of(np.concatenate(list(map(np.diff, offsets))))])


class Candidates(NamedTuple):
    """Tables with a row's labels that may have a probability worth noting. For a flat model, those are all."""

    codes: Array
    probabilities: Array
    is_predicted: Array


@dataclass(frozen=True)
class LabelHead(Head):
    classes: Array
    calibration: Calibration
    precision_thresholds: dict[int, PrecisionThreshold] = field(default_factory=dict, kw_only=True)  # By code.

    @abstractmethod
    def probabilities(self, margins: Array) -> Array: ...

    @abstractmethod
    def is_predicted(self, probabilities: Array) -> Array:
        """Whether each label is part of each row's prediction."""

    @abstractmethod
    def predicted(self, probabilities: Array) -> tuple[Array, Array]:
        """The rows and the codes of the predicted labels, row by row and by falling probability."""

    @property
    def scores_per_row(self) -> int:
        """How many scores are held for each row. It sets the size of a batch."""
        return len(self.classes)

    def without_thresholds(self) -> Self:
        """A head that withholds no label, so that its `top_k` is in order of probability."""
        return replace(self, precision_thresholds={}) if self.precision_thresholds else self

    def candidates(self, margins: Array) -> Candidates:
        probabilities = self.probabilities(margins)
        codes = np.broadcast_to(np.arange(len(self.classes)), probabilities.shape)
        return Candidates(codes, probabilities, self.is_predicted(probabilities))

    def strengths(self, margins: Array, codes: Array) -> Array:
        """How much each row speaks for each of these labels."""
        return margins[:, codes]

    def probabilities_at(self, margins: Array, codes: Array) -> Array:
        """The probability of one label for each row."""
        return self.probabilities(margins)[np.arange(len(codes)), codes]

    def top_k(self, margins: Array, k: int | None) -> TopK:
        """The `k` most probable labels, with the withheld ones last. None gives the predicted labels."""
        probabilities, is_withheld = self.probabilities(margins), None
        if k is None:
            rows, codes = self.predicted(probabilities)
        else:
            if self.precision_thresholds:
                has_threshold = np.isin(np.arange(len(self.classes)), list(self.precision_thresholds))
                is_withheld = has_threshold & ~self.is_predicted(probabilities)
            table = top_k(probabilities if is_withheld is None else probabilities - 2 * is_withheld, k)
            rows, codes = np.arange(len(table)).repeat(table.shape[1]), table.ravel()
        flags = np.zeros(len(rows), bool) if is_withheld is None else is_withheld[rows, codes]
        return TopK(codes, probabilities[rows, codes], flags, offsets_of(np.bincount(rows, minlength=len(margins))))


def check_labels_are_known(examples: Examples, names: Array, n_known: int) -> None:
    """The first `n_known` of `names` occur in training."""
    unseen = examples.targets[examples.targets >= n_known]
    if len(unseen) == len(examples.targets):
        raise ValidationSetError(no_match_message(names[n_known:].tolist(), names[:n_known].tolist()))
    if len(unseen):
        times, shown = counted(len(unseen), "time"), listed(names[np.unique(unseen)].tolist())
        warn(UserWarning, f"Held-out labels that training never saw count as errors, {times}: {shown}")


def log_odds(shares: Array) -> Array:
    shares = np.clip(shares, 1e-9, 1 - 1e-9)
    return np.log(shares / (1 - shares))
