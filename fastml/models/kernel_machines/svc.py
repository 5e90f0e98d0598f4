"""The C-support vector classifier, with the conventions of LIBSVM and scikit-learn."""

from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any, Self

import numpy as np

from fastml.core.errors import ConvergenceWarning, warn
from fastml.core.model_file import State
from fastml.core.parameters import CLASS_WEIGHT, FLAG, NONE, POSITIVE, SEED, Seed, draw_seed, integer, one_of, parameter
from fastml.core.targets import apply_class_weight, check_weights
from fastml.models.kernel_machines.base import KernelClassifier, ScaleLimits, classes_and_codes
from fastml.models.kernel_machines.basis import Items, RowBasis
from fastml.models.kernel_machines.one_vs_one import OneVsOne, couple_probabilities, fit_slope
from fastml.models.kernel_machines.smo import SmoConfig
from fastml.models.linear.base import finite_scores
from fastml.runtime.arrays import Array

_N_FOLDS = 5  # For the probabilities, as in LIBSVM.
_MIN_STEP_LIMIT, _STEPS_PER_ITEM = 10**7, 100  # LIBSVM's limit.


class SVC(KernelClassifier):
    """Maximises the margin between each pair of classes, in the space of a kernel. The pairs vote.

    Args:
        C: The inverse of the regularisation strength.
        kernel: "rbf", "linear", "poly", "tanh" or "cosine" for rows of numbers; "string" or "tree" for texts;
            "precomputed"; or a function of two collections that returns their matrix.
        gamma: "scale" is 1 / (columns × the variance of X), about 1 for TF-IDF rows. "auto" is 1 / columns.
        degree, coef0: As in `pairwise_kernels`.
        kernel_params: Options for "string", "tree" or a function.
        cache_size: The memory for kernel values, in MB.
        probability: Also fit `predict_proba`, on five folds that `random_state` draws. It changes no prediction.
        tol: The largest violation of the optimality conditions that may remain.
        max_iter: The maximum SMO steps for each pair. -1 is ten million, or 100 for each item if that is more.
        class_weight: A dict from labels to factors on C, or "balanced".
        decision_function_shape: "ovr" for a score for each class, or "ovo" for each pair's margin.
        break_ties: Settle a tied vote by the summed margins, not for the first class.
        n_jobs: Threads. None is every core.

    >>> SVC().fit([[0, 0], [0, 1], [1, 0], [1, 1]], ["same", "other", "other", "same"]).predict([[0.9, 0.1]]).tolist()
    ['other']
    """

    C: float = parameter(1.0, POSITIVE)
    probability: bool = parameter(False, FLAG)
    tol: float = parameter(1e-3, POSITIVE)
    max_iter: int = parameter(-1, integer(-1, 2**62))
    class_weight: Mapping[Any, float] | str | None = parameter(None, CLASS_WEIGHT)
    decision_function_shape: str = parameter("ovr", one_of("ovr", "ovo"))
    break_ties: bool = parameter(False, FLAG)
    random_state: Seed = parameter(0, SEED)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Solve the dual problem of each pair of classes."""
        basis = self._training_basis(X)
        classes, codes = classes_and_codes(y, len(basis))
        weights = apply_class_weight(self.class_weight, classes, codes, check_weights(sample_weight, len(basis)))
        order = np.argsort(codes, kind="stable")
        codes, weights = codes[order], weights[order]
        limit = max(_MIN_STEP_LIMIT, _STEPS_PER_ITEM * len(basis)) if self.max_iter < 0 else int(self.max_iter)
        folds = _stratified_folds(codes, draw_seed(self.random_state)) if self.probability else None
        ovo = OneVsOne(np.bincount(codes), self.C * weights, folds, SmoConfig(float(self.tol), limit, self._n_threads))
        ovo.train(basis, order, self._cache_bytes)

        if ovo.n_steps.max() >= limit:
            message = f"SVC stopped after {limit:,} steps. Scale the columns, lower C or raise max_iter."
            warn(ConvergenceWarning, message)
        slope = fit_slope(ovo.oof_margins, codes, weights) if self.probability else None
        support = np.flatnonzero(ovo.coefficients.any(axis=0)) if ovo.coefficients.any() else np.arange(1)
        pairs, sign = np.triu_indices(len(classes), 1), _sign(classes)
        coefficients, intercepts = sign * ovo.coefficients[:, support], sign * ovo.intercepts[pairs]
        self.n_support_: Array = np.bincount(codes[support], minlength=len(classes)).astype(np.int32)
        self._set_support(X, basis, order[support], coefficients, intercepts)
        self.classes_, self._slope = classes, slope
        self.n_iter_: Array = ovo.n_steps[pairs]
        return self

    def decision_function(self, X: Any) -> Array:
        """Each class's votes, plus under a third of one for its margins. Two classes get the second one's margin."""
        items = self._matching_items(X)
        if len(self.classes_) == 2:
            scores = self._map_margins(items, lambda margins: margins[:, 1, 0].copy())
        elif self.decision_function_shape == "ovo":
            scores = self._map_margins(items, lambda margins: margins[:, *np.triu_indices(len(self.classes_), 1)])
        else:
            scores = self._map_margins(items, _ovr_scores)
        return scores.astype(self._precision_for(items), copy=False)

    def predict(self, X: Any) -> Array:
        """The class that wins the most pairs."""
        winners = self._map_margins(self._matching_items(X), self._winners)
        return self.classes_[winners]

    @property
    def predict_proba(self) -> Callable[[Any], Array]:
        """`predict_proba(X)` gives each class's probability, the highest for what `predict` says."""
        if not self.probability:
            raise AttributeError("predict_proba needs probability=True.")
        return self._probabilities

    @property
    def predict_log_proba(self) -> Callable[[Any], Array]:
        """The logarithm of `predict_proba`, which is never under that of the smallest float32."""
        probabilities = self.predict_proba
        return lambda X: np.log(np.maximum(probabilities(X), np.finfo(np.float32).tiny))

    @property
    def coef_(self) -> Any:
        """Each pair's weights, for the linear kernel. They are sparse if the rows were."""
        from scipy.sparse import csr_matrix

        self._check_fitted()
        if not (isinstance(self._basis, RowBasis) and self._basis.kernel.name == "linear"):
            raise AttributeError('coef_ needs kernel="linear".')
        n_classes, (others, items) = len(self.classes_), np.nonzero(self.dual_coef_)
        own = np.repeat(np.arange(n_classes), self.n_support_)[items]
        first, second = np.minimum(own, others), np.maximum(own, others + 1)
        pairs = first * (2 * n_classes - first - 3) // 2 + second - 1
        by_pair = csr_matrix((self.dual_coef_[others, items], (pairs, items)), (len(self.intercept_), len(self._basis)))
        return by_pair @ self.support_vectors_

    def _scale_limits(self) -> ScaleLimits:
        return ScaleLimits(min_scale=max(float(self.C) ** -0.5, 1.0))

    def _probabilities(self, X: Any) -> Array:
        items = self._matching_items(X)
        if (slope := self._slope) is None:
            raise ValueError("This SVC was fitted with probability=False. Fit it again.")
        dtype = self._precision_for(items)
        return self._map_margins(items, lambda block: couple_probabilities(block, slope, self._winners(block), dtype))

    def _winners(self, margins: Array) -> Array:
        return (_ovr_scores if self.break_ties else _votes)(margins).argmax(axis=1)

    def _map_margins(self, items: Items, function: Callable[[Array], Array]) -> Array:
        """`function` gets blocks of rows by classes by classes: the margin of the one class against the other."""
        n_classes, sign = len(self.classes_), _sign(self.classes_)
        first, second = np.triu_indices(n_classes, 1)

        def from_kernel(values: Array) -> Array:
            by_pair = sign * finite_scores(self._weighted_sums(values) + self.intercept_)
            margins = np.zeros((len(values), n_classes, n_classes))
            margins[:, first, second], margins[:, second, first] = by_pair, -by_pair
            return function(margins)

        return self._map(items, from_kernel, n_extra_values=4 * n_classes**2)

    def _weighted_sums(self, values: Array) -> Array:
        """One for each pair of classes."""
        first, second = np.nonzero(~np.tri(len(self.n_support_), dtype=bool))
        runs = [slice(*ends) for ends in pairwise([0, *np.cumsum(self.n_support_)])]
        parts = np.stack([values[:, run] @ self.dual_coef_[:, run].T for run in runs], axis=1)
        return parts[:, first, second - 1] + parts[:, second, first]

    def _output_sizes(self) -> tuple[int, int]:
        n_classes = len(self.classes_)
        return n_classes - 1, n_classes * (n_classes - 1) // 2

    def _state(self) -> dict[str, Any]:
        return super()._state() | {"n_support": self.n_support_, "n_iter": self.n_iter_, "slope": self._slope}

    def _restore(self, state: State) -> None:
        super()._restore(state)
        self.n_support_ = state.array("n_support", self.classes_.shape, np.int32)
        if self.n_support_.min() < 0 or self.n_support_.sum() != len(self._basis):
            raise ValueError("n_support does not count the support vectors")
        (NONE | POSITIVE).check("slope", state["slope"])
        self.n_iter_, self._slope = state.array("n_iter", self.intercept_.shape, np.int64), state["slope"]


def _sign(classes: Array) -> int:
    """As in scikit-learn, the public arrays favour the first class of a pair, but the second of only two."""
    return -1 if len(classes) == 2 else 1


def _stratified_folds(sorted_codes: Array, seed: int) -> Array:
    shuffled = np.lexsort((np.random.default_rng(seed).random(len(sorted_codes)), sorted_codes))
    return np.argsort(shuffled) % _N_FOLDS


def _votes(margins: Array) -> Array:
    """A margin of 0 goes to the first class of its pair."""
    is_first = ~np.tri(margins.shape[1], dtype=bool)
    return np.count_nonzero((margins > 0) | ((margins == 0) & is_first), axis=2)


def _ovr_scores(margins: Array) -> Array:
    totals = margins.sum(axis=2)
    return _votes(margins) + totals / (3 * (np.abs(totals) + 1))
