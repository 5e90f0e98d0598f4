"""The side of a model that deals in labels."""

from collections.abc import Mapping
from itertools import chain, pairwise
from typing import Any

import numpy as np

from fastml.core.containers import is_dask, refuse_dask
from fastml.core.estimator import Classifier
from fastml.core.labels import Labels, as_labels, owners
from fastml.core.memory import Array, offsets_of
from fastml.core.model_file import State
from fastml.core.parameters import CLASS_WEIGHT, NONE, SHARE, one_of, parameter, whole
from fastml.core.targets import check_two_classes, check_weights
from fastml.distributed.collections import lazily
from fastml.training.calibration import Calibration
from fastml.training.driver import Goals
from fastml.training.model import PipelineModel
from fastml.training.precision import PRECISION, restore_guards
from fastml.training.tasks.classification import ClassHead, ClassificationScores
from fastml.training.tasks.labels import LabelSpec
from fastml.training.tasks.multilabel import MultilabelHead, MultilabelScores

TASK = NONE | one_of("classify", "multilabel")


class CalibratedClassifier(PipelineModel, Classifier):
    class_weight: Mapping[Any, float] | str | None = parameter(None, CLASS_WEIGHT)
    precision: Mapping[Any, float] | None = parameter(None, PRECISION)

    def predict(self, X: Any) -> Any:
        """Each row's most probable label, unless `precision` holds that back.

        A multi-label model gives a list of labels, the most probable first.
        """
        self._check_fitted()
        if is_dask(X):
            return lazily(self, "predict", X, object if self.is_multilabel_ else self.classes_.dtype)
        if self.is_multilabel_:
            return list(chain.from_iterable(self._from_margins(self._label_lists, X)))
        return np.concatenate(self._from_margins(lambda margins: self.classes_[self._head.answers(margins)], X))

    def predict_proba(self, X: Any) -> Array:
        """Each label's probability, in the order of `classes_`. In a multi-label model they need not sum to 1."""
        self._check_fitted()
        if is_dask(X):
            return lazily(self, "predict_proba", X, np.float64, self.classes_)
        return np.concatenate(self._from_margins(self._head.probabilities, X))

    def predict_top(self, X: Any, k: int) -> tuple[Array, Array]:
        """Each row's `k` most probable labels, or all if there are fewer, and their probabilities.

        A label that `precision` holds back comes after all the others.
        """
        self._check_fitted()
        whole(1).check("k", k)
        parts = self._from_margins(lambda margins: self._top(self._head.probabilities(margins), k), X)
        codes, probabilities = map(np.concatenate, zip(*parts, strict=True))
        return self.classes_[codes], probabilities

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows whose label is predicted or, for a multi-label model, micro-F1."""
        refuse_dask(X, "score")
        self._check_fitted()
        if not self.is_multilabel_:
            return super().score(X, y, sample_weight)
        predicted = self.predict(X)
        truth, weights = as_labels(y, len(predicted)), check_weights(sample_weight, len(predicted))
        if truth.names and isinstance(truth.names[0], str) != isinstance(self.classes_[0], str):
            raise ValueError("Either y or the model's labels are strings, but not both, so no row could match.")
        rows = np.arange(len(predicted)) if truth.offsets is None else owners(truth.offsets)
        is_hit = [truth.names[code] in predicted[row] for row, code in zip(rows, truth.codes, strict=True)]
        total = weights[rows].sum() + weights @ list(map(len, predicted))
        return float(2 * weights[rows] @ is_hit / total) if total else 0.0

    def decide(self, probabilities: Array) -> Array:
        """For the result of a single-label model's `predict_proba`, the place in `classes_` of each row's answer."""
        self._check_fitted()
        if self.is_multilabel_:
            raise ValueError("decide needs a model that names one class. A multi-label model has is_chosen.")
        return self._head.choose(self._checked(probabilities))

    def is_chosen(self, probabilities: Array) -> Array:
        """For the result of a multi-label model's `predict_proba`, whether `predict` names each label."""
        self._check_fitted()
        if not self.is_multilabel_:
            raise ValueError("is_chosen needs a multi-label model. This one names the most probable class.")
        SHARE.check("threshold_", self.threshold_)
        return self._head._replace(threshold=self.threshold_).is_named(self._checked(probabilities))

    def _checked(self, probabilities: Any) -> Array:
        table = np.asarray(probabilities, np.float64)
        if table.shape[1:] != self.classes_.shape:
            raise ValueError(f"probabilities must have the shape (rows, {len(self.classes_)}), not {table.shape}.")
        return table

    def _is_held_back(self, probabilities: Array) -> Array:
        """Whether each label has a precision to keep, and is no part of the row's answer."""
        is_guarded = np.isin(np.arange(len(self.classes_)), list(self._head.guards or ()))
        is_named = self.is_chosen if self.is_multilabel_ else self._head.is_named
        return is_guarded & ~is_named(probabilities)

    def _top(self, probabilities: Array, k: int) -> tuple[Array, Array]:
        """The places in `classes_` of each row's first `k` labels, and their probabilities."""
        merits = probabilities - 2 * self._is_held_back(probabilities) if self.guards_ else probabilities
        codes = _largest(merits, k)
        return codes, np.take_along_axis(probabilities, codes, axis=1)

    def _label_lists(self, margins: Array) -> list[list[Any]]:
        probabilities = self._head.probabilities(margins)
        codes, offsets = ranked_codes(probabilities, self.is_chosen(probabilities))
        labels = self.classes_[codes].tolist()
        return [labels[start:stop] for start, stop in pairwise(offsets.tolist())]

    def _targets(self, y: Any, n_rows: int) -> Labels:
        return as_labels(y, n_rows)

    def _intake(self, task: str | None = None, *, lists_may_be_single: bool = False) -> LabelSpec:
        is_multilabel = None if task is None else task == "multilabel"
        return LabelSpec(self.class_weight, is_multilabel, lists_may_be_single=lists_may_be_single)

    def _goals(self) -> Goals:
        return super()._goals()._replace(precision=self.precision)

    def _keep_head(self, head: ClassHead | MultilabelHead) -> None:
        self._head, self.classes_, self.is_multilabel_ = head, head.classes, isinstance(head, MultilabelHead)
        self.threshold_ = head.threshold if isinstance(head, MultilabelHead) else None
        labels = head.classes.tolist()
        self.guards_ = {labels[code]: guard for code, guard in (head.guards or {}).items()}

    def _state(self) -> dict[str, Any]:
        own = {"classes": self.classes_, **self._head.calibration._asdict()}
        if self._head.guards:
            own["guards"] = {code: guard._asdict() for code, guard in self._head.guards.items()}
        if self.is_multilabel_:
            SHARE.check("threshold_", self.threshold_)
            own |= {"threshold": self.threshold_, "may_be_empty": self._head.may_be_empty}
        return super()._state() | own

    def _restore(self, state: State) -> None:
        classes = state.array("classes", (None,))
        saved_guards = state.value("guards", dict) if "guards" in state else {}
        guards = restore_guards(saved_guards, len(classes), is_multilabel="threshold" in state)
        if "threshold" not in state:
            check_two_classes(classes)
            self._keep_head(ClassHead(classes, Calibration.restore(state, len(classes)), guards))
        elif len(classes) and SHARE.allows(state["threshold"]):
            rule = state["threshold"], state.value("may_be_empty", bool)
            self._keep_head(MultilabelHead(classes, Calibration.restore(state, 2), *rule, guards))
        else:
            raise ValueError("the labels or their threshold are missing")
        self._restore_trained(
            state, self._head.n_outputs, MultilabelScores if self.is_multilabel_ else ClassificationScores
        )


def _largest(merits: Array, k: int) -> Array:
    """The columns of each row's `k` largest values. Of two equal ones, the first wins."""
    least = np.partition(merits, -min(k, merits.shape[1]), axis=1)[:, -k:][:, :1]
    codes, offsets = ranked_codes(merits, merits >= least)
    return codes[offsets[:-1, None].astype(np.intp) + np.arange(min(k, merits.shape[1]))]


def ranked_codes(probabilities: Array, is_chosen: Array) -> tuple[Array, Array]:
    """The chosen columns, row after row and by falling probability, and where each row's start."""
    rows, codes = np.nonzero(is_chosen)
    order = np.lexsort([-probabilities[rows, codes], rows])
    return codes[order], offsets_of(np.bincount(rows, minlength=len(is_chosen)))
