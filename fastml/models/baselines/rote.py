"""Rote learning: a lookup table from each training input to its class counts."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import pairwise
from operator import length_hint
from typing import Any, Self

import numpy as np

from fastml.core.checks import check_columns, check_rows
from fastml.core.column_adapter import as_list, is_arrow
from fastml.core.estimator import Classifier
from fastml.core.fitted_rows import TableEstimator, restored_width
from fastml.core.model_file import State
from fastml.core.parameters import FUNCTION, NONE, parameter
from fastml.core.row_indexing import is_sparse
from fastml.core.rows import Rows
from fastml.core.targets import is_missing
from fastml.features.category_codes import MISSING, Categories, as_categories, check_column
from fastml.features.category_table_checks import as_category_table, check_category_table
from fastml.models.baselines.majority import count_labels, restored_labels
from fastml.models.bayes.counting import count_cells, normalized
from fastml.models.bayes.naive_base import restored_counts
from fastml.runtime.arrays import Array, check_fits

_VALUES, _TABLE, _SPARSE = "a list of values", "a table", "a sparse matrix"
# The weight of the class priors in each prediction: enough to break ties, and too little to show.
_TIE_BREAK = 1e-12


class RoteClassifier(TableEstimator, Classifier):
    """Predicts the most frequent class seen with an identical input, or the most frequent overall for a new input.

    An input is a text or another value of a list or column, or a table's row as a tuple. A sparse matrix's row is a
    tuple of (column, value) pairs. Ties go to the class that is more frequent overall.

    Args:
        abstraction: A function that maps each input first. Inputs with equal results count as the same.
            A model file cannot hold a function.

    Attributes:
        classes_: The labels, sorted.
        class_prior_: Each class's fraction of the total sample weight.

    >>> model = RoteClassifier(lambda address: address[-3:]).fit(["a@b.com", "c@d.org", "e@f.org"], [1, 0, 0])
    >>> model.predict(["x@y.com", "x@y.net"]).tolist()
    [1, 0]
    """

    abstraction: Callable[[Any], Hashable] | None = parameter(None, NONE | FUNCTION, positional=True)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Count the labels of each input."""
        self._check_params()
        kind, names = _kind_of(X), None
        if kind == _TABLE:
            columns, names = as_category_table(X)
            inputs, width = self._encode(_table_inputs(columns)), len(columns)
        elif kind == _SPARSE:
            inputs, width = self._encode(_sparse_inputs(rows := check_rows(X))), rows.n_columns
        else:
            inputs, width = self._encode(X), 1
        classes, codes, weights, priors = count_labels(len(inputs), y, sample_weight)
        known = [value for value in dict.fromkeys(inputs.values) if value is not None]
        check_fits(16 * len(known) * len(classes), f"{len(known):,} inputs with {len(classes):,} labels", "Use fewer.")
        counts, seen = np.zeros((len(known) + 1, len(classes))), inputs.codes_in(known)
        seen[seen == MISSING] = len(known)  # A missing value is an input like any other.
        count_cells(np.array([seen, codes], np.int32), (0, 1), weights, counts)
        self._set_fitted(classes, priors, kind, known, counts)
        self._keep_columns(width, names)
        return self

    def predict(self, X: Any) -> Array:
        """The most frequent class for each input."""
        codes = self.predict_proba(X).argmax(axis=1)
        return self.classes_[codes]

    def predict_proba(self, X: Any) -> Array:
        """The class proportions among the training rows with the same input, or the priors for a new input."""
        self._check_fitted()
        codes = self._encode(self._matching_inputs(X)).codes_in(self._position)
        counts = self._counts[np.maximum(codes, MISSING)] * (codes >= MISSING)[:, None]
        proba = np.where(counts.any(axis=1, keepdims=True), normalized(counts, 0), self.class_prior_)
        return proba + _TIE_BREAK * (self.class_prior_ - proba)

    def _matching_inputs(self, X: Any) -> Any:
        owner, width, kind = type(self).__name__, self.n_features_in_, _kind_of(X)
        if self._kind == _SPARSE:
            check_columns(owner, X, (rows := check_rows(X)).n_columns, width, None)
            return _sparse_inputs(rows)
        if kind != self._kind and not (self._kind == _VALUES and isinstance(X, list | tuple)):
            raise ValueError(f"The model was fitted on {self._kind}, but X is {kind}. Reshape your data to match.")
        return _table_inputs(check_category_table(owner, X, width, self._column_names)) if self._kind == _TABLE else X

    def _encode(self, inputs: Any) -> Categories:
        if self.abstraction is None and not isinstance(inputs, list | tuple):
            return as_categories(inputs, "X")
        check_column(inputs, "X")
        cells = as_list(inputs) if is_arrow(inputs) else inputs  # An abstraction gets NumPy's scalars as they are.
        values = [tuple(cell) if isinstance(cell, list) else cell for cell in cells]
        if self.abstraction is None:
            return as_categories(values, "X")
        mapped = [None if is_missing(value) else self.abstraction(value) for value in values]
        return as_categories(mapped, "the abstraction's results")

    def _set_fitted(self, classes: Array, priors: Array, kind: str, known: list[Any], counts: Array) -> None:
        self.classes_, self.class_prior_, self._kind, self._counts = classes, priors, kind, counts
        self._position = {value: code for code, value in enumerate(known)}

    def _state(self) -> dict[str, Any]:
        labels = {"classes": self.classes_, "priors": self.class_prior_, "n_columns": self.n_features_in_}
        return super()._state() | labels | {"kind": self._kind, "inputs": list(self._position), "counts": self._counts}

    def _restore(self, state: State) -> None:
        (classes, priors), known = restored_labels(state), state.value("inputs", list)
        counts = restored_counts(state, "counts", (len(known) + 1, len(classes)))
        self._set_fitted(classes, priors, state.value("kind", str), known, counts)
        self._restore_columns(state, restored_width(state))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.allow_nan = True
        return tags


def _kind_of(X: Any) -> str:
    if is_sparse(X):
        return _SPARSE
    if isinstance(X, Sequence):
        is_table = len(X) > 0 and isinstance(X[0], list | tuple | Mapping | np.ndarray)
        if is_table and isinstance(X[0], list | tuple):  # Unless they differ in length, as lists of tokens do.
            is_table = len(set(map(length_hint, X))) == 1
    else:
        is_table = isinstance(X, Mapping) or len((X if hasattr(X, "shape") else np.asarray(X)).shape) > 1
    return _TABLE if is_table else _VALUES


def _sparse_inputs(rows: Rows) -> list[tuple[tuple[int, float], ...]]:
    matrix = rows.sparse().matrix()
    matrix.eliminate_zeros()
    matrix.sort_indices()
    pairs = list(zip(matrix.indices.tolist(), matrix.data.tolist(), strict=True))
    return [tuple(pairs[start:stop]) for start, stop in pairwise(matrix.indptr.tolist())]


def _table_inputs(columns: list[Categories]) -> list[tuple[Any, ...]]:
    return list(zip(*map(_cells, columns), strict=True))


def _cells(column: Categories) -> list[Any]:
    return list(map([*column.values, None].__getitem__, column.codes.tolist()))
