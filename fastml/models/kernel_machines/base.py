"""Base classes of the kernel machines: the choice of a kernel, and the model Σⱼ cⱼ·k(itemⱼ, x) + b."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from fastml.core.checks import checked_squared_norms, column_names
from fastml.core.estimator import Classifier, Regressor
from fastml.core.fitted_rows import RowEstimator, restored_width
from fastml.core.model_file import State
from fastml.core.parameters import FINITE, FUNCTION, NON_NEGATIVE, NONE, POSITIVE, Rule, one_of, parameter
from fastml.core.rows import BLOCK_ENTRIES, Dense, Rows, in_precision
from fastml.core.targets import check_labels, check_two_classes, encode_labels
from fastml.linalg.centering import weighted_moments
from fastml.linalg.column_stats import ColumnScaler, capping_factors, needs_scaling, smallest_relevant, weighted_scaler
from fastml.linalg.pairwise.kernels import DEGREE, KERNEL_NAME, named_kernel
from fastml.models.kernel_machines.basis import (
    TEXT_KERNELS,
    Basis,
    CallableBasis,
    Items,
    Objects,
    PrecomputedBasis,
    RowBasis,
    TextBasis,
    check_kernel_values,
    check_objects,
    check_texts,
    restored_basis,
)
from fastml.models.linear.base import finite_scores
from fastml.runtime.arrays import Array
from fastml.runtime.blas import single_threaded_blas

KERNEL = KERNEL_NAME | one_of(*TEXT_KERNELS, "precomputed") | FUNCTION
_OPTIONS = NONE | Rule("a dict", lambda x: isinstance(x, Mapping))
_MAX_FLOAT32_OFFSET = 100  # ‖mean‖² over the total variance. Here, float32 products lose two of their seven digits.
_ROWS_CHECKED, _MAX_ASYMMETRY = 64, 1e-3
_MAX_BLOCK_BYTES, _MAX_BLOCK_ROWS = 2**27, 2048


class ScaleLimits(NamedTuple):
    """How far apart the columns' scales may be under the linear kernel, whose sums would hide the smaller ones.

    If a column exceeds `max_ratio` times the smallest relevant scale, all are capped at √max_ratio times that scale.
    """

    # Beside columns of unit scale, SMO and least squares solved a column of scale 100, and failed at 30,000.
    max_ratio: float = 1000.0
    min_scale: float = 1.0  # Smaller columns count as this large, or the penalty would shrink the capped ones.
    can_center: bool = True

    def scaler(self, rows: Rows, n_threads: int) -> ColumnScaler | None:
        means, inverse_scales = weighted_scaler(rows, np.ones(rows.n_rows), n_threads)
        magnitudes = np.hypot(means, 1 / inverse_scales)
        scales = 1 / inverse_scales if self.can_center else magnitudes
        smallest = max(smallest_relevant(scales, rows.n_rows), self.min_scale)
        if magnitudes.max() <= self.max_ratio * smallest:
            return None
        limit = self.max_ratio**0.5 * smallest
        return ColumnScaler(means * (np.abs(means) > limit) * self.can_center, capping_factors(scales, limit))


class KernelMachine(RowEstimator):
    kernel: str | Callable[..., Any] = parameter("rbf", KERNEL)
    gamma: float | str = parameter("scale", NON_NEGATIVE | one_of("scale", "auto"))
    degree: int = parameter(3, DEGREE)
    coef0: float = parameter(0.0, FINITE)
    kernel_params: Mapping[str, Any] | None = parameter(None, _OPTIONS)
    cache_size: float = parameter(512, POSITIVE)

    @property
    def support_vectors_(self) -> Any:
        """A copy of the items that the model compares with. For a precomputed kernel, their positions."""
        self._check_fitted()
        return self._basis.items.matrix()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = not tags.input_tags.pairwise
        return tags

    @property
    def _cache_bytes(self) -> int:
        return int(self.cache_size * 2**20)

    def _block_rows(self, n_values: int) -> int:
        """How many rows of `n_values` numbers to work on at a time."""
        return min(max(min(self._cache_bytes, _MAX_BLOCK_BYTES) // (8 * n_values), 1), _MAX_BLOCK_ROWS)

    def _training_basis(self, X: Any) -> Basis:
        self._check_params()
        options = dict(self.kernel_params or {})
        if callable(self.kernel):
            is_matrix = len(getattr(X, "shape", ())) == 2
            return CallableBasis(self._training_rows(X) if is_matrix else check_objects(X), self.kernel, options)
        _, defaults = TEXT_KERNELS.get(self.kernel, (None, {}))
        if unknown := options.keys() - defaults.keys():
            known = " and ".join(defaults) or "nothing"
            raise ValueError(f"kernel_params holds {unknown.pop()!r}, but {self.kernel!r} takes {known} from there.")
        if self.kernel in TEXT_KERNELS:
            return TextBasis(check_texts(X), self.kernel, defaults | options, self._n_threads).checked()
        rows = self._training_rows(X)
        if self.kernel == "precomputed":
            if rows.n_rows != rows.n_columns:
                raise ValueError(f"A precomputed kernel must be square, not {rows.n_rows} by {rows.n_columns}.")
            return PrecomputedBasis(Objects(np.arange(rows.n_rows, dtype=np.int64)), _symmetric(_kernel_table(rows)))
        norms, scaler = checked_squared_norms(rows, self._n_threads), None
        if self.kernel == "linear" and (limits := self._scale_limits()) and needs_scaling(rows, norms):
            scaler = limits.scaler(rows, self._n_threads)
        if scaler:  # Prediction does not centre the rows, so there an offset needs float64.
            rows = scaler.transform(in_precision(rows, np.float64) if scaler.offsets.any() else rows)
        if self.kernel != "rbf" and rows.data.dtype == np.float32 and _needs_float64(rows, self._n_threads):
            rows = in_precision(rows, np.float64)
        gamma = _gamma_for(self.gamma, rows) if isinstance(self.gamma, str) else self.gamma
        return RowBasis(rows, named_kernel(self.kernel, gamma, self.degree, self.coef0), self._n_threads, scaler)

    def _scale_limits(self) -> ScaleLimits | None:
        return ScaleLimits()

    def _set_model(self, X: Any, basis: Basis, coefficients: Array, intercepts: Array) -> None:
        """`coefficients` is outputs by items."""
        self.dual_coef_: Array = np.ascontiguousarray(finite_scores(coefficients))
        self.intercept_: Array = intercepts
        if isinstance(basis, RowBasis) and basis.scaler:
            basis, constants = basis.unscaled()
            self.intercept_ = intercepts - self._weighted_sums(constants[None])[0]
        self._basis = basis
        if isinstance(basis, PrecomputedBasis) and basis.table is not None:
            self._basis = dataclasses.replace(basis, table=None)  # Only training needs the Gram matrix.
            self._keep_columns(len(basis.table), None)
        elif not isinstance(basis.items, Objects):
            self._keep_columns(basis.items.n_columns, column_names(X))
        else:
            for name in "n_features_in_", "feature_names_in_":
                vars(self).pop(name, None)

    def _set_support(self, X: Any, basis: Basis, support: Array, coefficients: Array, intercepts: Array) -> None:
        """Keep some of the training items. A constant model keeps one, so that prediction has no special case."""
        if not len(support):
            support, coefficients = np.zeros(1, np.intp), np.zeros((len(coefficients), 1))
        self._set_model(X, basis.take(support), coefficients, intercepts)
        self.support_: Array = support.astype(np.int32)

    def _matching_items(self, X: Any) -> Items:
        self._check_fitted()
        if isinstance(self._basis, TextBasis):
            return check_texts(X)
        if isinstance(self._basis, CallableBasis) and isinstance(self._basis.items, Objects):
            return check_objects(X)
        rows = self._matching_rows(X)
        if isinstance(self._basis, PrecomputedBasis):
            _kernel_table(rows)
        return rows

    def _width(self) -> int:
        return self._basis.items.n_columns if isinstance(self._basis, RowBasis) else self.n_features_in_

    def _map(self, items: Items, function: Callable[[Array], Array], n_extra_values: int = 0) -> Array:
        """Concatenate `function` of each block of kernel values. It may allocate `n_extra_values` numbers a row."""
        blocks = self._basis.blocks(items, self._block_rows(len(self._basis) + n_extra_values), self._n_threads)
        with single_threaded_blas(), np.errstate(over="ignore", invalid="ignore"):
            return np.concatenate([function(values) for _, values in blocks])

    def _precision_for(self, items: Items) -> np.dtype[Any]:
        return np.result_type(self._basis.dtype, np.float64 if isinstance(items, Objects) else items.data.dtype)

    def _scores(self, X: Any) -> Array:
        items = self._matching_items(X)
        dtype = self._precision_for(items)
        return finite_scores(self._map(items, lambda K: (self._weighted_sums(K) + self.intercept_).astype(dtype)))

    def _weighted_sums(self, values: Array) -> Array:
        """Σⱼ cⱼ·valuesⱼ for each row of kernel values and each output."""
        return values @ self.dual_coef_.T

    def _state(self) -> dict[str, Any]:
        return super()._state() | {
            "n_columns": getattr(self, "n_features_in_", None),
            "basis": self._basis.saved(),
            "coefficients": self.dual_coef_,
            "intercepts": self.intercept_,
            "support": getattr(self, "support_", None),
        }

    def _restore(self, state: State) -> None:
        width = None if state["n_columns"] is None else restored_width(state)
        self._basis = restored_basis(state.value("basis", dict), width, self._n_threads)
        n_coefficients, n_intercepts = self._output_sizes()
        self.dual_coef_ = state.array("coefficients", (n_coefficients, len(self._basis)), np.float64)
        self.intercept_ = state.array("intercepts", (n_intercepts,), np.float64)
        if state["support"] is not None:
            self.support_ = state.array("support", (len(self._basis),), np.int32)
        if width is not None:
            self._restore_columns(state, width)

    def _output_sizes(self) -> tuple[int, int]:
        """The lengths of `dual_coef_` and `intercept_`."""
        return 1, 1


class KernelClassifier(KernelMachine, Classifier):
    """One output for each class, or a single one for the second of two classes."""

    def decision_function(self, X: Any) -> Array:
        """Each class's score. With two classes there is one score, which is positive for the second."""
        scores = self._scores(X)
        return scores.ravel() if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> Array:
        """The class with the highest score."""
        scores = self.decision_function(X)
        return self.classes_[scores.argmax(axis=1) if scores.ndim == 2 else (scores > 0).astype(np.intp)]

    def _state(self) -> dict[str, Any]:
        return super()._state() | {"classes": self.classes_}

    def _restore(self, state: State) -> None:
        self.classes_: Array = state.array("classes", (None,))
        check_two_classes(self.classes_)
        super()._restore(state)

    def _output_sizes(self) -> tuple[int, int]:
        return (1, 1) if len(self.classes_) == 2 else (len(self.classes_),) * 2


class KernelRegressor(KernelMachine, Regressor):
    def predict(self, X: Any) -> Array:
        """k(X, support_vectors_) @ dual_coef_[0] + intercept_[0]"""
        return self._scores(X).ravel()


def classes_and_codes(y: Any, n_items: int) -> tuple[Array, Array]:
    classes, codes = encode_labels(check_labels(y, n_items))
    check_two_classes(classes)
    return classes, codes


def _kernel_table(rows: Rows) -> Array:
    if not isinstance(rows, Dense):
        raise ValueError("A precomputed kernel must be a dense array, not a sparse matrix.")
    return check_kernel_values(rows.table())


def _symmetric(table: Array) -> Array:
    """A few rows are enough to catch a matrix against other items, or one whose rows alone were shuffled."""
    step = len(table) // _ROWS_CHECKED + 1
    if np.abs(table[::step] - table[:, ::step].T).max() > _MAX_ASYMMETRY * np.abs(table[::step]).max():
        raise ValueError("A precomputed kernel must be symmetric, with the training items in one order on both sides.")
    return table


def _needs_float64(rows: Rows, n_threads: int) -> bool:
    """Whether the mean is so far from zero that float32 inner products would round the rows' differences away."""
    centering, squares = weighted_moments(rows, np.ones(rows.n_rows), n_threads)
    return bool(rows.n_rows * (centering.means @ centering.means) > _MAX_FLOAT32_OFFSET * squares.sum())


def _gamma_for(rule: str, rows: Rows) -> float:
    """The rule "scale" is 1 / (columns × the variance of all cells), which is close to 1 for rows of unit norm."""
    if rule == "auto":
        return 1 / rows.n_columns
    n_cells = rows.n_rows * rows.n_columns
    mean = np.float64(rows.data.sum(dtype=np.float64)) / n_cells
    parts = np.array_split(rows.data, len(rows.data) // BLOCK_ENTRIES + 1)
    squares = sum(np.square(part - mean).sum() for part in parts) + (n_cells - len(rows.data)) * mean**2
    return float(rows.n_rows / squares) if squares > 1e-290 else 1.0
