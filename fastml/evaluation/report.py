"""Judging a text classifier on a file, a few megabytes at a time."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastml.core.memory import Array
from fastml.evaluation import metrics

_MOST_PROBABILITIES = 2**22


class Model(Protocol):
    @property
    def classes_(self) -> Array: ...

    def predict_proba(self, texts: Any, /) -> Array: ...


class Outcomes(NamedTuple):
    """What the metrics need of each row, in place of all its probabilities."""

    true: Array
    predicted: Array
    confidence: Array
    probability_of_truth: Array
    probability_of_last: Array


def probabilities_in_runs(model: Model, texts: Any) -> Iterator[Array]:
    """`model.predict_proba(texts)`, in runs of rows that stay small however many classes there are."""
    n_rows = max(1, _MOST_PROBABILITIES // len(model.classes_))
    for start in range(0, len(texts), n_rows):
        yield model.predict_proba(texts[start : start + n_rows])


def report(model: Model, parts: Iterable[tuple[Any, Array]]) -> dict[str, Any]:
    """The scores of `model` on (texts, labels as a file spells them), as plain values that JSON can hold."""
    codes = _Codes(model.classes_.tolist())
    runs = [run for texts, labels in parts for run in _outcomes(model, texts, codes.of(labels))]
    rows = Outcomes(*map(np.concatenate, zip(*runs, strict=True)))
    n_known, n_classes = len(model.classes_), len(codes.names)
    scores: dict[str, Any] = {
        "examples": len(rows.true),
        "accuracy": metrics.accuracy(rows.true, rows.predicted),
        "macro_f1": metrics.macro_f1(rows.true, rows.predicted, n_classes),
        "log_loss": metrics.log_loss(rows.probability_of_truth),
        "calibration_error": metrics.calibration_error(rows.true == rows.predicted, rows.confidence),
    }
    if n_known == 2:
        is_positive = rows.true == 1
        has_both = is_positive.any() and not is_positive.all()
        for measure in metrics.roc_auc, metrics.average_precision:
            scores[measure.__name__] = measure(is_positive, rows.probability_of_last) if has_both else None
    columns = metrics.class_scores(rows.true, rows.predicted, n_classes)._asdict()
    scores["per_class"] = {
        name: {measure: values[code].item() for measure, values in columns.items()}
        for code, name in enumerate(codes.names)
    }
    scores["unseen_labels"] = codes.names[n_known:]
    return scores


def _outcomes(model: Model, texts: Any, codes: Array) -> Iterator[Outcomes]:
    for probabilities in probabilities_in_runs(model, texts):
        n_rows, n_known = probabilities.shape
        true, codes = codes[:n_rows], codes[n_rows:]
        of_truth = np.where(true < n_known, probabilities[np.arange(n_rows), np.minimum(true, n_known - 1)], 0)
        yield Outcomes(true, probabilities.argmax(1), probabilities.max(1), of_truth, probabilities[:, -1].copy())


class _Codes:
    """Numbers a file's labels: first the model's classes, then those that it has never seen."""

    def __init__(self, classes: list[Any]) -> None:
        self.names = list(map(str, classes))
        self._by_value = {value: code for code, value in enumerate(classes) if not isinstance(value, str)}
        # A file's labels come without the spaces around them, which classes from Python may have.
        self._by_name = {name.strip(): code for code, name in enumerate(self.names)}
        self._by_name |= {name: code for code, name in enumerate(self.names)}

    def of(self, labels: Array) -> Array:
        for label in dict.fromkeys(labels):
            if label not in self._by_name:
                self._by_name[label] = self._new_spelling(label)
        return np.fromiter(map(self._by_name.__getitem__, labels), np.intp, len(labels))

    def _new_spelling(self, label: str) -> int:
        with suppress(KeyError, ValueError):  # Numbers and booleans from Python have several spellings in files.
            return self._by_value[float({"false": "0", "true": "1"}.get(label.lower(), label))]
        self.names.append(label)
        return len(self.names) - 1
