"""Naive Bayes for categorical features."""

from contextlib import suppress
from typing import Any

import numpy as np

from fastml.core.errors import warn
from fastml.core.fitted_rows import TableEstimator
from fastml.core.lazy import lazy
from fastml.core.model_file import State
from fastml.features.category_codes import UNKNOWN, Categories, sorted_distinct
from fastml.features.category_table_checks import as_category_table, check_category_table
from fastml.models.bayes.counting import count_cells, normalized
from fastml.models.bayes.naive_base import DiscreteNaiveBayes, LabelBatch, restored_counts, restored_smoothing
from fastml.runtime.arrays import Array, check_fits

_MIN_UNKNOWN_TO_WARN = 30  # A heuristic: fewer values may all be unseen by chance.


class _CategoryTable:
    """One column's `counts`, of the shape (classes, values)."""

    def __init__(self, values: list[Any], counts: Array, smoothing: float) -> None:
        self.values, self.counts, self.smoothing = values, counts, smoothing
        self.position = {value: code for code, value in enumerate(values)}
        # The negative codes MISSING and UNKNOWN index the last two rows, whose zeros leave the scores unchanged.
        self.log_proba = np.zeros((len(values) + 2, len(counts)))
        self.log_proba[:-2] = np.log(normalized(counts, smoothing)).T

    def codes_of(self, column: Categories) -> Array:
        """An unseen value stands for the one known value that differs only in case, surrounding spaces or type."""
        unseen = (value for value in column.values if value not in self.position)
        found = {value: codes[0] for value in unseen if len(codes := self._respelt(value)) == 1}
        return column.codes_in(self.position | found if found else self.position)

    def _respelt(self, value: Any) -> list[int]:
        if not isinstance(value, str):
            return self._by_spelling.get(value, [])
        spelt = [self.position[number]] if (number := _number_in(value)) in self.position else []
        return self._by_spelling.get(value.strip().casefold(), spelt)

    @lazy
    def _by_spelling(self) -> dict[Any, list[int]]:
        """The codes of the known strings, by their plain form and by the number that they spell."""
        codes: dict[Any, list[int]] = {}
        for code, value in enumerate(self.values):
            if isinstance(value, str):
                for key in {value.strip().casefold(), _number_in(value)} - {None}:
                    codes.setdefault(key, []).append(code)
        return codes

    def updated(self, column: Categories, batch: LabelBatch, smoothing: float) -> "_CategoryTable":
        weighted = column if batch.weights.all() else Categories(column.values, column.codes[batch.weights > 0])
        values, n_classes = sorted_distinct([*self.values, *weighted.distinct()]), len(batch.classes)
        check_fits(32 * n_classes * len(values), f"{len(values):,} categories in {n_classes:,} classes", "Merge some.")
        position, counts = {value: code for code, value in enumerate(values)}, np.zeros((n_classes, len(values)))
        counts[:, [position[value] for value in self.values]] = self.counts
        count_cells(np.array([batch.codes, column.codes_in(position)], np.int32), (0, 1), batch.weights, counts)
        return _CategoryTable(values, counts, smoothing)


def _number_in(value: str) -> float | None:
    """The number or boolean that a string spells."""
    for parse in int, float:
        with suppress(ValueError):
            return parse(value)
    return {"true": True, "false": False}.get(value.strip().lower())


class CategoricalNB(TableEstimator, DiscreteNaiveBayes):
    """Naive Bayes for categorical columns of strings, numbers or other values.

    X is a data frame, a dict of columns, a list of dicts, an array or a list of rows. Missing values and categories
    unseen in training are ignored, unless they differ from a known one only in case, surrounding spaces or type.

    Args:
        alpha: Additive smoothing. 0 is treated as 1e-10, so that no row can rule out every class.
        fit_prior: Estimate the class priors. Otherwise they are uniform.
        class_prior: Fixed class priors, in the order of `classes_`.

    Attributes:
        classes_: The labels, sorted.
        class_count_, class_log_prior_: Each class's total sample weight, and its log prior.
        categories_, n_categories_: For each column, its sorted values, and their number.
        category_count_, feature_log_prob_: For each column, counts and log p(value | class), as (classes, values).

    >>> days = {"sky": ["sun", "sun", "rain"], "wind": ["calm", None, "gale"]}
    >>> CategoricalNB().fit(days, ["walk", "walk", "read"]).predict([{"sky": "snow", "wind": "gale"}]).tolist()
    ['read']
    """

    @property
    def categories_(self) -> list[list[Any]]:
        self._check_fitted()
        return [list(table.values) for table in self._tables]

    @property
    def n_categories_(self) -> Array:
        self._check_fitted()
        return np.array([len(table.values) for table in self._tables])

    @property
    def category_count_(self) -> list[Array]:
        self._check_fitted()
        return [table.counts for table in self._tables]

    @property
    def feature_log_prob_(self) -> list[Array]:
        self._check_fitted()
        return [table.log_proba[:-2].T for table in self._tables]

    def _check_batch(self, X: Any, is_first: bool) -> tuple[Any, int]:
        self._check_params()
        columns, names = as_category_table(X) if is_first else (self._matching_columns(X), self._column_names)
        return (columns, names), len(columns[0])

    def _fit_batch(self, X: Any, rows: Any, batch: LabelBatch) -> None:
        (columns, names), empty = rows, _CategoryTable([], np.zeros((len(batch.classes), 0)), self._smoothing)
        previous = zip([empty] * len(columns) if batch.is_first else self._tables, columns, strict=True)
        self._tables: list[_CategoryTable] = [
            table.updated(column, batch, self._smoothing) for table, column in previous
        ]
        self._set_classes(batch)
        self._keep_columns(len(columns), names)

    def _matching_columns(self, X: Any) -> list[Categories]:
        return check_category_table(type(self).__name__, X, len(self._tables), self._column_names)

    def _log_likelihoods(self, X: Any) -> Array:
        columns = self._matching_columns(X)
        scores = np.zeros((len(columns[0]), len(self.classes_)))
        for j, (table, column) in enumerate(zip(self._tables, columns, strict=True)):
            codes = table.codes_of(column)
            if table.values and codes.max() < 0 and np.count_nonzero(codes == UNKNOWN) >= _MIN_UNKNOWN_TO_WARN:
                name = j if self._column_names is None else self._column_names[j]
                warn(
                    UserWarning,
                    f"The column {name!r} is ignored, since none of its values was seen in training. It has "
                    f"{column.cell(int(codes.argmin()))!r:.40}, unlike the known {table.values[0]!r:.40}.",
                )
            scores += table.log_proba.take(codes, axis=0)
        return scores

    def _state(self) -> dict[str, Any]:
        tables = [{"values": table.values, "counts": table.counts} for table in self._tables]
        return super()._state() | self._class_state() | {"tables": tables, "smoothing": self._tables[0].smoothing}

    def _restore(self, state: State) -> None:
        self._restore_classes(state)
        self._tables = []
        for table in map(State, state.value("tables", list)):
            counts = restored_counts(table, "counts", (len(self.classes_), len(table.value("values", list))))
            self._tables.append(_CategoryTable(table["values"], counts, restored_smoothing(state)))
        self._restore_columns(state, len(self._tables))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = tags.input_tags.string = tags.input_tags.allow_nan = True
        tags.input_tags.sparse = False
        return tags
