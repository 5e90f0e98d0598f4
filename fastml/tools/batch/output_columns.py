"""A model's answers as the columns of a table."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fastml.core.labels import entry_rows
from fastml.core.parameters import FRACTION, NONE, integer
from fastml.io.arrow_arrays import number_array, string_array
from fastml.io.writers import NamedColumns, Parquet, PlainLines, TableFormat
from fastml.runtime.arrays import Array, offsets_of
from fastml.training.fitted_model import FittedModel
from fastml.training.tasks.labels import TopK

_DECIMALS = 6  # Of a probability in text.
_DIGITS = 9  # Of a number in text. They hold all that the weights know.
_NO_ROWS = TopK(np.zeros(0, np.intp), np.zeros(0), np.zeros(0, bool), np.zeros(1, np.uint64))


class AnswerColumns(NamedTuple):
    columns: dict[str, pa.Array]
    n_abstained: int = 0


class Answerer:
    """From X to the columns `label` and, for a classifier, `probability`, in the form that suits a format."""

    def __init__(self, model: FittedModel, form: TableFormat, top: int | None, min_confidence: float | None) -> None:
        (NONE | integer(1)).check("top", top)
        (NONE | FRACTION).check("min_confidence", min_confidence)
        self._model, self._form, self._top, self._least = model, form, top, min_confidence or 0.0
        if model.is_classifier:
            self._labels = _labels(model, form)
            has_commas = any("," in label for label in model.label_names)
            self._joins_lists = isinstance(form, PlainLines) or not (form.has_types or has_commas)
        elif top is not None or min_confidence is not None:
            flag = "--min-confidence" if top is None else "--top"
            raise ValueError(f"{flag} needs a classifier, and this model predicts numbers.")

    def __call__(self, X: Any | None) -> AnswerColumns:
        """None stands for no rows."""
        if not self._model.is_classifier:
            numbers = np.zeros(0) if X is None else self._model.predict(X).astype(np.float64)
            return AnswerColumns({"label": number_array(numbers if self._is_binary else _rounded(numbers))})
        top = _NO_ROWS if X is None else self._model.top_k(X, self._top)
        is_single = self._top is None and self._model.task == "classify"
        answers = self._single(top) if is_single else self._several(top)
        if isinstance(self._form, PlainLines):
            del answers.columns["probability"]
        if self._joins_lists and not is_single:
            from fastml.io.cell_formatting import comma_joined

            return answers._replace(columns={name: comma_joined(lists) for name, lists in answers.columns.items()})
        return answers

    @property
    def _is_binary(self) -> bool:
        return isinstance(self._form, Parquet)

    def _single(self, top: TopK) -> AnswerColumns:
        is_sure = top.probabilities >= self._least
        columns = {"label": self._named(top.codes, is_sure), "probability": self._shown(top.probabilities)}
        return AnswerColumns(columns, len(is_sure) - int(np.count_nonzero(is_sure)))

    def _several(self, top: TopK) -> AnswerColumns:
        codes, chances, is_withheld, offsets = top
        is_sure, rows = chances >= self._least, entry_rows(offsets)
        if self._least:  # Otherwise a withheld label could be left alone, and look like the prediction.
            is_sure &= ~is_withheld
        n_named, n_sure = (np.bincount(own, minlength=len(offsets) - 1) for own in (rows, rows[is_sure]))
        abstains = (n_sure == 0) & (n_named > 0)  # An empty set is an answer: no label applies.
        ends, mask = number_array(offsets_of(n_sure).astype(np.int32)), number_array(abstains)
        items = {"label": self._named(codes[is_sure]), "probability": self._shown(chances[is_sure])}
        columns = {name: pa.ListArray.from_arrays(ends, values, mask=mask) for name, values in items.items()}
        return AnswerColumns(columns, int(np.count_nonzero(abstains)))

    def _named(self, codes: Array, is_valid: Array | None = None) -> pa.Array:
        """A text format then spells each label once, and not once for each row."""
        indices = number_array(codes.astype(np.int32), is_valid)
        return self._labels.take(indices) if self._is_binary else pa.DictionaryArray.from_arrays(indices, self._labels)

    def _shown(self, chances: Array) -> pa.Array:
        return number_array(chances if self._is_binary else chances.round(_DECIMALS))


def beside(kept: NamedColumns, answers: NamedColumns) -> NamedColumns:
    """The kept columns and then the answers. A name that they share, in any letter case, stays with the answers."""
    taken, columns = {name.casefold() for name in [*kept, *answers]}, {}
    for name, column in kept.items():
        if name.casefold() in answers:
            while name.casefold() in taken:
                name = f"input_{name}"
            taken.add(name.casefold())
        columns[name] = column
    return columns | dict(answers)


def _labels(model: FittedModel, form: TableFormat) -> pa.Array:
    """A model that was given numbers or booleans answers in kind, if the format can."""
    values = model.label_head.classes.tolist()
    if form.has_types and model.spellings is None and isinstance(values[0], int | float):
        typed = np.array(values)
        if typed.dtype != object and typed.tolist() == values:  # No machine type holds some whole numbers.
            return number_array(typed)
    return string_array(model.label_names)


def _rounded(numbers: Array) -> Array:
    # Powers of ten are exact up to 1e22, and one operation on two exact values gives the nearest float.
    shift = np.clip(_DIGITS - 1 - np.floor(np.log10(np.abs(numbers) + (numbers == 0))), -300, 300)
    up, down = 10 ** np.maximum(shift, 0), 10 ** np.maximum(-shift, 0)
    return np.round(numbers * up / down) * down / up
