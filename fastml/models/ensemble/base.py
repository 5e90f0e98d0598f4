"""The base of bagging and AdaBoost, whose members may be any object with `fit` and `predict`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastml.core.checks import check_rows, column_names
from fastml.core.estimator import Classifier, Regressor, clone
from fastml.core.fitted_rows import RowEstimator, restored_width
from fastml.core.model_file import State
from fastml.core.parameters import NONE, SEED, Rule, Seed, parameter
from fastml.core.row_indexing import count_rows, indexable, is_sparse, take
from fastml.core.rows import Rows
from fastml.core.targets import look_up_codes
from fastml.features.category_table_checks import holds_only_numbers
from fastml.models.trees.decision_tree import DecisionTreeClassifier, DecisionTreeRegressor
from fastml.runtime.arrays import Array

_ESTIMATOR = NONE | Rule(
    "an estimator with fit and predict",
    lambda x: hasattr(x, "fit") and hasattr(x, "predict") and not isinstance(x, type),
)


@dataclass(frozen=True)
class EnsembleInput:
    """X as validated `rows` or, if it is not numeric or its column names matter, as the `raw` input."""

    rows: Rows | None
    raw: Any = None

    def __len__(self) -> int:
        return count_rows({"X": self.raw}) if self.rows is None else self.rows.n_rows

    def subset(self, samples: Array | None = None, columns: Array | None = None) -> Any:
        """Some rows and columns, by default all. Validated rows are copied, since a member may keep or change them."""
        if self.rows is None:
            return self.raw if samples is None else take(self.raw, samples)
        matrix = (self.rows if samples is None else self.rows.take(samples)).matrix()
        return matrix if columns is None else matrix[:, columns]

    def fit_sample(self, member: Any, y: Array, counts: Array, rng: np.random.Generator, columns: Any = None) -> None:
        """Fit `member` on the rows, each repeated by its count, shuffled."""
        drawn = rng.permutation(np.repeat(np.arange(len(counts)), counts))
        member.fit(self.subset(drawn, columns), y[drawn])


class BaseEnsemble(RowEstimator):
    """An ensemble of clones of `estimator`. Input that is not a numeric matrix is left to them to validate."""

    estimator: Any = parameter(None, _ESTIMATOR, positional=True)
    random_state: Seed = parameter(0, SEED)
    _allows_nan = True  # Members may still refuse NaN.

    def _training_input(self, X: Any, needs_rows: bool = False) -> EnsembleInput:
        self._check_params()
        # fastml's kernel machines also take texts, and another library's pipeline may need the column names.
        is_fastml, is_array = isinstance(self.estimator, RowEstimator), is_sparse(X) or type(X) is np.ndarray
        needs_rows = needs_rows or self.estimator is None or is_tree(self.estimator)
        if needs_rows or ((is_fastml or is_array) and holds_only_numbers(X) and np.ndim(X) == 2):
            return EnsembleInput(check_rows(X, self._n_threads, allow_nan=True))
        return EnsembleInput(None, indexable(X))

    def _matching_input(self, X: Any) -> EnsembleInput:
        self._check_fitted()
        if hasattr(self, "n_features_in_"):
            return EnsembleInput(self._matching_rows(X))
        return EnsembleInput(None, indexable(X))

    def _set_input(self, X: Any, inputs: EnsembleInput) -> None:
        for name in "n_features_in_", "feature_names_in_":
            vars(self).pop(name, None)
        if inputs.rows is not None:
            self._keep_columns(inputs.rows.n_columns, column_names(X))

    def _state(self) -> dict[str, Any]:
        return super()._state() | {"n_columns": getattr(self, "n_features_in_", None)}

    def _restored_members(self, state: State) -> list[Any]:
        members, kind = state.value("members", list), Classifier if isinstance(self, Classifier) else Regressor
        if not members or not all(isinstance(member, kind) and member.__sklearn_is_fitted__() for member in members):
            raise ValueError("its members are not fitted estimators of the right kind")
        return members

    def _restore_input(self, state: State) -> None:
        if state["n_columns"] is not None:
            self._restore_columns(state, restored_width(state))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        if hasattr(self.estimator, "__sklearn_tags__"):
            tags.input_tags = self.estimator.__sklearn_tags__().input_tags
        return tags


def is_tree(estimator: Any) -> bool:
    """Whether the members can share one binned matrix. A subclass cannot, since it may override `fit`."""
    return type(estimator) in (DecisionTreeClassifier, DecisionTreeRegressor)


def seeded_clone(estimator: Any, seed: int) -> Any:
    """An unfitted clone with `seed` as every `random_state`, including those of nested estimators."""
    member = clone(estimator)
    if hasattr(member, "get_params") and hasattr(member, "set_params"):
        member.set_params(**{name: seed for name in member.get_params() if name.split("__")[-1] == "random_state"})
    return member


def predicted_codes(member: Any, X: Any, classes: Array) -> Array:
    """A member's predicted labels, as indices into `classes`."""
    codes = look_up_codes(classes, np.asarray(member.predict(X)).ravel())
    if codes.shape != (count_rows({"X": X}),) or codes.min() < 0:
        raise ValueError(f"{type(member).__name__} must predict one of the labels in y for each row. Use a classifier.")
    return codes
