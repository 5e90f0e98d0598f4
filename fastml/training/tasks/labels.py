"""Numbering labels as they arrive, and telling at the end whether they are classes or sets."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastml.core.errors import counted, warn
from fastml.core.labels import Labels, owners
from fastml.core.memory import Array
from fastml.core.targets import check_two_classes
from fastml.training.examples import Examples, Part
from fastml.training.target_stats import Counted, TargetStats, target_stats
from fastml.training.tasks.base import Task, ValidationSetError, weighted_examples
from fastml.training.tasks.classification import ClassificationTask
from fastml.training.tasks.multilabel import MAX_LABELS, MultilabelTask


class LabelSpec:
    """`is_multilabel` may be left open. Then a list of labels means yes or, with `lists_may_be_single`, a long one."""

    def __init__(
        self,
        class_weight: Mapping[Any, float] | str | None,
        is_multilabel: bool | None = None,
        *,
        lists_may_be_single: bool = False,
    ) -> None:
        self._class_weight, self._is_multilabel = class_weight, is_multilabel
        self._lists_may_be_single = lists_may_be_single
        self._code_of: dict[Any, int] = {}

    @property
    def names(self) -> list[Any]:
        return list(self._code_of)

    def codes(self, names: list[Any]) -> Array:
        """The numbers of some labels. New ones get the next."""
        codes = np.array([self._code_of.setdefault(name, len(self._code_of)) for name in names], np.int32)
        if len(self._code_of) > MAX_LABELS:
            raise ValueError(
                f"There are more than {MAX_LABELS:,} different labels, such as {names[-1]!r:.40}. "
                "That looks like the wrong column, or like numbers that call for regression."
            )
        return codes

    def examples(self, part: Part) -> Examples:
        labels, weights = part.targets, part.weights
        assert isinstance(labels, Labels)
        codes = self.codes(labels.names)
        if isinstance(self._class_weight, Mapping):
            is_wanted = np.array([self._class_weight.get(name, 1) > 0 for name in labels.names], np.float64)
            is_wanted = is_wanted[labels.codes]
            if labels.offsets is not None:
                is_wanted = 1.0 * (np.bincount(owners(labels.offsets), 1 - is_wanted, labels.n_rows) == 0)
            weights = is_wanted * (1 if weights is None else weights)
        return weighted_examples(part, codes[labels.codes], weights)

    def task(self, parts: Counted) -> Task:
        names, census = self.names, target_stats(parts)
        if len({isinstance(name, str) for name in names}) > 1:
            raise ValidationSetError(
                "The labels of training and of the held-out rows must be all strings or all numbers."
            )
        sizes, _ = census.by_code(len(names))
        # The sorted classes come first, and then the labels that only held-out rows have.
        order = sorted(range(len(names)), key=lambda code: (sizes[code] == 0, names[code]))
        ordered, recoding = _as_array([names[code] for code in order]), np.argsort(order).astype(np.int32)
        classes = ordered[: np.count_nonzero(sizes)]
        if self._has_sets(census):
            if self._class_weight is not None:
                raise ValueError("class_weight needs one label for each row. Weight the rows instead.")
            return MultilabelTask([census], ordered, len(classes), recoding)
        if n_unlabelled := census.n_rows - int(sizes.sum()):
            warn(UserWarning, f"Left out {counted(n_unlabelled, 'row')} with no label.")
        check_two_classes(classes)
        return ClassificationTask([census], ordered, len(classes), recoding, self._class_weight)

    def _has_sets(self, census: TargetStats) -> bool:
        if self._is_multilabel is not None or not self._lists_may_be_single:
            return bool(census.set_sizes if self._is_multilabel is None else self._is_multilabel)
        return max(census.set_sizes, default=0) > 1


def _as_array(names: list[Any]) -> Array:
    return np.array(names, object if names and isinstance(names[0], str | bytes) else None)
