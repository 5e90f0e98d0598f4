"""Encoding labels as they are read, and deciding at the end whether they are classes or label sets."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fastml.core.errors import counted, warn
from fastml.core.label_format import with_printed_lists
from fastml.core.labels import LabelEncoder, Labels, as_labels, entry_rows, unique_label_sets
from fastml.core.parameters import NONE, one_of
from fastml.core.targets import check_two_classes
from fastml.runtime.arrays import Array
from fastml.training.examples import Examples, HashedBatch
from fastml.training.target_stats import TargetStats
from fastml.training.tasks.base import Task, TaskSpec, ValidationSetError, weighted_examples
from fastml.training.tasks.classification import ClassificationTask
from fastml.training.tasks.multilabel import MultilabelTask

MAX_LABELS = 2_000_000
_TASK = NONE | one_of("classify", "multilabel")


class LabelSpec(TaskSpec):
    """Without a `name`, any list of labels makes the task multi-label. With `needs_two_labels`, only a longer one.

    Labels with the same `key` are one class.
    """

    def __init__(
        self,
        name: str | None = None,
        class_weight: Mapping[Any, float] | str | None = None,
        *,
        needs_two_labels: bool = False,
        key: Callable[[str], str] | None = None,
    ) -> None:
        _TASK.check("task", name)
        self.name, self._class_weight, self._needs_two_labels = name, class_weight, needs_two_labels
        self.encoder, self._has_sets = LabelEncoder(key), False

    @property
    def validation_name(self) -> str | None:
        """If training had lists, the validation file may hold them as cells with commas."""
        return (
            "multilabel"
            if self.name is None and self._has_sets and "," not in "".join(self.encoder.names)
            else self.name
        )

    def check_targets(self, y: Any, n_rows: int) -> Labels:
        return with_printed_lists(as_labels(y, n_rows), self.name)

    def register(self, names: list[Any], has_sets: bool) -> Array:
        """Return the codes of a batch's labels."""
        codes, self._has_sets = self.encoder.encode(names), self._has_sets or has_sets
        if codes.max(initial=0) >= MAX_LABELS:
            raise ValueError(
                f"There are more than {MAX_LABELS:,} different labels, such as {names[-1]!r:.40}. "
                "That looks like the wrong column, or like numbers that call for regression."
            )
        return codes

    def encode(self, batch: HashedBatch) -> Examples:
        labels, weights = batch.targets, batch.weights
        assert isinstance(labels, Labels)
        codes = self.register(labels.names, labels.offsets is not None)
        if labels.offsets is not None and self.encoder.has_aliases:  # A set may hold both 1 and 1.0.
            labels = unique_label_sets(self.encoder.names, codes[labels.codes], labels.offsets)
            batch, codes = batch._replace(targets=labels), np.arange(len(labels.names), dtype=np.int32)
        if isinstance(self._class_weight, Mapping):  # A class weight of 0 drops rows, as a sample weight of 0 does.
            is_kept = np.array([self._class_weight.get(name, 1) > 0 for name in labels.names], np.float64)[labels.codes]
            if labels.offsets is not None:
                is_kept = 1.0 * (np.bincount(entry_rows(labels.offsets), 1 - is_kept, labels.n_rows) == 0)
            weights = is_kept * (1 if weights is None else weights)
        return weighted_examples(batch, codes[labels.codes], weights)

    def resolve(self, stats: TargetStats) -> Task:
        names = self.encoder.names
        if len({isinstance(name, str) for name in names}) > 1:
            raise ValidationSetError("The training and the held-out labels must be all strings or all numbers.")
        counts, _ = stats.by_label(len(names))
        # The sorted classes come first, and then the labels that only validation rows have.
        by_name = np.array(sorted(range(len(names)), key=names.__getitem__), int)
        order = by_name[np.argsort(counts[by_name] == 0, kind="stable")].tolist()
        labels = np.array([names[at] for at in order], object if names and isinstance(names[0], str | bytes) else None)
        recoding, n_classes = np.argsort(order).astype(np.int32), int(np.count_nonzero(counts))
        if self._is_multilabel(stats):
            if self._class_weight is not None:
                raise ValueError("class_weight needs one label for each row. Weight the rows instead.")
            return MultilabelTask(stats, labels, n_classes, recoding)
        if n_unlabelled := stats.n_rows - int(counts.sum()):
            warn(UserWarning, f"Left out {counted(n_unlabelled, 'row')} with no label.")
        check_two_classes(labels[:n_classes])
        return ClassificationTask(stats, labels, n_classes, recoding, self._class_weight)

    def _is_multilabel(self, stats: TargetStats) -> bool:
        if self.name is not None:
            return self.name == "multilabel"
        return max(stats.set_sizes, default=0) > 1 if self._needs_two_labels else bool(stats.set_sizes)
