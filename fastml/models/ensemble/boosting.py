"""Gradient boosting (Friedman 2001) with histogram splits, Newton steps and best-first growth, as in LightGBM."""

import math
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from fastml.core.checks import column_names
from fastml.core.early_stopping import EarlyStopping
from fastml.core.estimator import Classifier, Regressor
from fastml.core.losses import expand_binary_scores, n_outputs_for, softmax
from fastml.core.model_file import State
from fastml.core.parameters import (
    CLASS_WEIGHT,
    FLAG,
    NON_NEGATIVE,
    NONE,
    POSITIVE,
    POSITIVE_FRACTION,
    PROPER_FRACTION,
    draw_seed,
    integer,
    one_of,
    parameter,
)
from fastml.core.rows import Rows
from fastml.core.stratify import split_for_stopping
from fastml.core.targets import check_two_classes
from fastml.models.ensemble.objectives import AbsoluteObjective, HuberObjective, LogLossObjective, Objective
from fastml.models.ensemble.sampling import MAX_ESTIMATORS, bootstrap_counts, subset_counts
from fastml.models.trees.base import FLOAT_FRACTION, BaseTreeModel, TreeTargets, tree_targets
from fastml.models.trees.binning import BinnedMatrix, bin_matrix
from fastml.models.trees.builder import TreeLimits, build_tree
from fastml.models.trees.decision_tree import as_estimator
from fastml.models.trees.histogram_splitter import histogram_splitter, partition_columns
from fastml.models.trees.packed_forest import PackedForest
from fastml.models.trees.tree import Tree
from fastml.runtime.arrays import Array, check_fits
from fastml.runtime.jit import kernel
from fastml.runtime.threads import parallel_map
from fastml.runtime.worker_pool import WorkerPool

# min_samples_leaf="auto" is 20, the default of LightGBM and scikit-learn's HistGradientBoosting. For small data it
# shrinks until the rows can fill this many leaves, in all and per class. Those two numbers are heuristics.
_MAX_AUTO_LEAF, _MIN_LEAVES, _MIN_LEAVES_PER_CLASS = 20, 50, 5
_MIN_HESSIAN = 1e-3  # Of a leaf, at a mean sample weight of 1. LightGBM's default `min_sum_hessian_in_leaf`.
_MAX_SCORE = 1e75  # A larger raw score counts as divergence.
_BYTES_PER_SCORE = 64  # Including the gradients, the Hessians and NumPy's temporaries.
_MIN_PARALLEL_ENTRIES = 2**14


class _Boosting(BaseTreeModel):
    n_estimators: int = parameter(100, integer(1, MAX_ESTIMATORS))
    learning_rate: float = parameter(0.1, POSITIVE)
    max_leaf_nodes: int | None = parameter(31, NONE | integer(2))
    min_samples_leaf: float | str = parameter("auto", one_of("auto") | integer(1) | FLOAT_FRACTION)
    l2_regularization: float = parameter(0.0, NON_NEGATIVE)
    max_bins: int = parameter(255, integer(2, 2**16))
    subsample: float = parameter(1.0, POSITIVE_FRACTION)
    bootstrap: bool = parameter(False, FLAG)
    n_iter_no_change: int | None = parameter(None, NONE | integer(1))
    validation_fraction: float = parameter(0.1, PROPER_FRACTION)
    tol: float = parameter(0.0, NON_NEGATIVE)

    @property
    def estimators_(self) -> Array:
        """The trees as regressors, in an array of the shape (rounds, outputs), created on each access."""
        self._check_fitted()
        trees = (tree.with_leaf_values(tree.leaf_values, 0, 1) for tree in self._trees)
        models = (as_estimator(tree, self, None) for tree in trees)
        return np.fromiter(models, object).reshape(self.n_estimators_, -1)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. A dense X may hold NaN for missing values."""
        rows = self._training_rows(X)
        targets = tree_targets(self, y, sample_weight, rows.n_rows)
        objective, weights = self._objective(targets), targets.weights
        rng = np.random.default_rng(draw_seed(self.random_state))
        # With a mean weight of 1, squared sums can neither overflow nor underflow.
        mean_weight = weights.sum() / np.count_nonzero(weights)
        weights, val_weights = weights / mean_weight, np.zeros(rows.n_rows)
        if self.n_iter_no_change is not None:
            samples = np.flatnonzero(weights)
            strata = np.zeros(len(samples), np.intp) if targets.classes is None else targets.values[samples]
            val_rows = samples[split_for_stopping(strata, self.validation_fraction, rng)[1]]
            val_weights[val_rows] = weights[val_rows]
            weights = weights - val_weights
        n_rows = int(np.count_nonzero(weights))
        auto_leaf = int(self.subsample * n_rows / max(_MIN_LEAVES, _MIN_LEAVES_PER_CLASS * objective.n_outputs))
        auto_leaf = min(max(auto_leaf, 1), _MAX_AUTO_LEAF)
        limits = self._limits(n_rows, self.subsample * weights.sum(), _MIN_HESSIAN, auto_leaf)
        binned = bin_matrix(rows, self._n_threads, self.max_bins, limits.min_samples_leaf)

        trees: list[Tree] = []
        train_losses, val_losses, baseline = [], [], objective.baseline(weights)
        stopping = EarlyStopping(self.n_iter_no_change or math.inf, self.tol, cumulative=True)
        booster = Booster(rows, binned, objective, limits, self.l2_regularization / mean_weight, self._n_threads)
        booster.scores += baseline
        with booster.workers:
            for n_rounds in range(self.n_estimators + 1):
                sample = self._sample(weights, rng)
                losses, gradients, hessians = objective.derivatives(booster.scores, sample)
                train_losses.append(_mean(losses, weights))
                if n_rounds and self.n_iter_no_change is not None:
                    val_losses.append(_mean(losses, val_weights))
                    stopping.update(val_losses[-1])
                if n_rounds == self.n_estimators or stopping.should_stop:
                    break
                trees += booster.add_round(gradients, hessians, sample, self.learning_rate)
                if not np.abs(booster.scores).max() < _MAX_SCORE:
                    raise ValueError(f"Boosting diverged in round {n_rounds + 1}. Lower learning_rate.")
        best = n_rounds - stopping.n_stalled
        self._set_fitted(trees[: best * len(baseline)], targets.classes, rows.n_columns, column_names(X))
        self._set_history(baseline, np.array(train_losses[1 : best + 1]), np.array(val_losses[:best]))
        return self

    def _objective(self, targets: TreeTargets) -> Objective:
        raise NotImplementedError

    def _sample(self, weights: Array, rng: np.random.Generator) -> Array:
        """The sample weights times each row's draw count for the next round."""
        if self.subsample == 1 and not self.bootstrap:
            return weights
        size = math.ceil(self.subsample * np.count_nonzero(weights))
        return weights * (bootstrap_counts if self.bootstrap else subset_counts)(np.sign(weights), size, rng)

    def _set_history(self, baseline: Array, train_losses: Array, val_losses: Array) -> None:
        self._baseline, self.n_estimators_ = baseline, len(train_losses)
        self.train_score_, self.validation_score_ = train_losses, val_losses

    def _scores(self, X: Any) -> Array:
        return self._sum_trees(X) + self._baseline

    def _staged_scores(self, X: Any) -> Iterator[Array]:
        rows, scores, n_outputs = self._matching_rows(X), self._baseline, len(self._baseline)
        for first in range(0, len(self._trees), n_outputs):
            scores = scores + PackedForest(self._trees[first : first + n_outputs]).predict_sum(rows, self._n_threads)
            yield scores

    def _state(self) -> dict[str, Any]:
        history = {"train_losses": self.train_score_, "held_losses": self.validation_score_}
        return super()._state() | history | {"start": self._baseline}

    def _restore(self, state: State) -> None:
        super()._restore(state)
        n_outputs = self._packed.n_outputs
        train_losses, val_losses = (state.array(name, (None,), np.float64) for name in ("train_losses", "held_losses"))
        if len(self._trees) != len(train_losses) * n_outputs or any(t.n_leaf_values.max() > 1 for t in self._trees):
            raise ValueError("its trees do not make whole rounds")
        self._set_history(state.array("start", (n_outputs,), np.float64), train_losses, val_losses)


def _mean(losses: Array, weights: Array) -> float:
    return float(np.einsum("i,i", losses, weights) / weights.sum())


class GradientBoostingClassifier(_Boosting, Classifier):
    """Boosted trees on the log loss: one tree per round for two classes, and otherwise one for each class.

    >>> X, y = [[1], [2], [3], [4], [5], [6]], ["out", "out", "in", "in", "out", "out"]
    >>> GradientBoostingClassifier().fit(X, y).predict_proba([[3.5]]).round(2).tolist()
    [[1.0, 0.0]]
    """

    loss: str = parameter("log_loss", one_of("log_loss"))
    class_weight: Any = parameter(None, CLASS_WEIGHT)

    def decision_function(self, X: Any) -> Array:
        """The raw score of each class. Two classes give one score per row, the log-odds of the second."""
        scores = self._scores(X)
        return scores[:, 0] if self.n_classes_ == 2 else scores

    def predict_proba(self, X: Any) -> Array:
        """The classes' probabilities, in the order of `classes_`."""
        return softmax(expand_binary_scores(self._scores(X)))

    def predict(self, X: Any) -> Array:
        """The most probable class."""
        winners = expand_binary_scores(self._scores(X)).argmax(axis=1)
        return self.classes_[winners]

    def staged_predict_proba(self, X: Any) -> Iterator[Array]:
        """The probabilities after each round."""
        return (softmax(expand_binary_scores(scores)) for scores in self._staged_scores(X))

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """The predictions after each round."""
        return (self.classes_[expand_binary_scores(scores).argmax(axis=1)] for scores in self._staged_scores(X))

    def _state(self) -> dict[str, Any]:
        return super()._state() | {"classes": self.classes_}

    def _n_outputs(self, classes: Array) -> int:
        check_two_classes(classes)
        return n_outputs_for(len(classes))

    def _objective(self, targets: TreeTargets) -> Objective:
        check_two_classes(targets.classes)
        return LogLossObjective(targets.values, len(targets.classes))


class GradientBoostingRegressor(_Boosting, Regressor):
    """Boosted trees on the squared error, the absolute error or Huber's loss.

    >>> X, y = [[0], [0], [0], [1], [1], [1]], [1, 2, 90, 5, 6, 7]
    >>> GradientBoostingRegressor(loss="absolute_error").fit(X, y).predict([[0], [1]]).round(2).tolist()
    [2.0, 6.0]
    """

    loss: str = parameter("squared_error", one_of("squared_error", "absolute_error", "huber"))
    alpha: float = parameter(0.9, PROPER_FRACTION)

    def predict(self, X: Any) -> Array:
        """The baseline prediction plus the trees' leaf values."""
        return self._scores(X)[:, 0]

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """The predictions after each round."""
        return (scores[:, 0].copy() for scores in self._staged_scores(X))

    def _objective(self, targets: TreeTargets) -> Objective:
        if self.loss == "huber":
            return HuberObjective(targets.values, self.alpha)
        return (Objective if self.loss == "squared_error" else AbsoluteObjective)(targets.values)


class Booster:
    """The raw scores of the training rows, and the splitters. Use it inside `with booster.workers`.

    With one output, threads divide the columns of each large node. With more, they divide the round's trees.
    """

    def __init__(
        self, rows: Rows, binned: BinnedMatrix, objective: Objective, limits: TreeLimits, l2: float, n_threads: int
    ) -> None:
        n_outputs = objective.n_outputs
        what = f"The scores of {n_outputs:,} classes"
        check_fits(_BYTES_PER_SCORE * rows.n_rows * n_outputs, what, "Check that y holds classes, or use a forest.")
        self.scores = np.zeros((rows.n_rows, n_outputs))
        self._rows, self._binned, self._objective, self._limits = rows, binned, objective, limits
        self._n_threads = n_threads if len(binned.entries) >= _MIN_PARALLEL_ENTRIES else 1
        parts = partition_columns(binned, n_threads if n_outputs == 1 else 1)
        n_splitters = min(self._n_threads, n_outputs)
        self._splitters = [histogram_splitter(binned, parts, limits.max_leaf_nodes, l2) for _ in range(n_splitters)]
        self.workers = WorkerPool(len(parts.indptr))

    def add_round(self, gradients: Array, hessians: Array, weights: Array, learning_rate: float) -> list[Tree]:
        """Build a tree for each output on the rows with a positive weight, and update the scores of all rows."""
        samples, oob_rows = np.flatnonzero(weights > 0), np.flatnonzero(weights == 0)
        n_outputs, n_workers = self._objective.n_outputs, len(self._splitters)

        def build_trees(worker: int) -> dict[int, Tree]:
            splitter, trees = self._splitters[worker], {}
            for output in range(worker, n_outputs, n_workers):
                splitter.set_gradients(gradients[output], hessians[output])
                grown = build_tree(self._binned, samples, splitter, self._limits, self.workers)
                values = self._objective.leaf_values(grown, self.scores, weights, learning_rate)
                _add_leaf_values(grown.samples, grown.starts, values, self.scores, output)
                trees[output] = grown.tree.with_leaf_values(values, output, n_outputs)
            return trees

        by_worker = parallel_map(build_trees, range(n_workers), n_workers)
        trees = [by_worker[output % n_workers][output] for output in range(n_outputs)]
        if len(oob_rows):
            self.scores[oob_rows] += PackedForest(trees).predict_sum(self._rows, self._n_threads, oob_rows)
        return trees


@kernel
def _add_leaf_values(samples: Array, starts: Array, values: Array, scores: Array, output: int) -> None:
    for leaf, value in enumerate(values):
        for row in samples[starts[leaf] : starts[leaf + 1]]:
            scores[row, output] += value
