"""Pairwise learning to rank with a linear model."""

from typing import Any, Self

import numpy as np

from fastml.core.checks import column_names
from fastml.core.errors import ConvergenceWarning, warn
from fastml.core.losses import Hinge, Logistic, Loss, SquaredHinge
from fastml.core.model_file import State
from fastml.core.parameters import NON_NEGATIVE, NONE, SEED, Seed, draw_seed, integer, one_of, parameter
from fastml.core.ranking import check_queries, ndcg_by_query
from fastml.core.rows import Rows
from fastml.core.targets import check_numbers, check_weights
from fastml.models.linear.base import LinearScorer
from fastml.runtime.arrays import Array
from fastml.solvers.pair_sampling import PairSampler
from fastml.solvers.pairwise_sgd import PairwiseSGD, PairwiseState, initial_pairwise_state
from fastml.solvers.sgd import SGDConfig, run_epochs

_LOSSES: dict[str, Loss] = {"hinge": Hinge(), "squared_hinge": SquaredHinge(), "log_loss": Logistic()}
# On small data, each row draws several pairs an epoch, or the mean loss would be too noisy for the stopping rule.
_MIN_PAIRS = 2**13
NO_PAIRS = (
    "There is no pair to learn from: every query has one sample, or rows of equal relevance. "
    "Give the rows that compete with each other the same query_id."
)


class SGDRanker(LinearScorer):
    """Learns scores that put the more relevant rows of a query first, from pairs that it draws anew in each epoch.

    It minimises mean loss + alpha·½‖w‖², where a row's loss is the mean over the rows of another relevance in its
    query. The columns are scaled by their differences within such pairs, so their scales and offsets do not matter.

    Args:
        loss: "squared_hinge", "hinge" or "log_loss", of the better row's score minus the worse one's.
        alpha: The regularisation strength, on the scaled columns.
        max_iter: The maximum number of epochs.
        tol: Stop when `n_iter_no_change` epochs in a row improve by less than this. None runs `max_iter` epochs.
        random_state: Seeds the pairs.
        n_jobs: Threads for checking and scoring rows. The result does not depend on it.

    >>> model = SGDRanker().fit([[1], [2], [8], [9]], [2, 3, 0, 1], query_id=["tea", "tea", "jam", "jam"])
    >>> model.predict([[4], [6], [5]]).argsort().tolist()
    [0, 2, 1]
    """

    _is_ranker = True

    loss: str = parameter("squared_hinge", one_of(*_LOSSES), positional=True)
    alpha: float = parameter(1e-4, NON_NEGATIVE)
    max_iter: int = parameter(1000, integer(1))
    tol: float | None = parameter(1e-3, NON_NEGATIVE | NONE)
    n_iter_no_change: int = parameter(5, integer(1))
    random_state: Seed = parameter(0, SEED)

    def fit(self, X: Any, y: Any, query_id: Any = None, sample_weight: Any = None) -> Self:
        """Train until convergence. A higher y is more relevant. Without ids, all rows are one query."""
        rows = self._training_rows(X)
        sampler = _sampler(rows, y, query_id, sample_weight)
        if not len(sampler.positions):
            raise ValueError(NO_PAIRS)
        config, rng = self._config(), np.random.default_rng(draw_seed(self.random_state))
        positions = np.tile(sampler.positions, -(-_MIN_PAIRS // len(sampler.positions)))
        solver = PairwiseSGD(rows, sampler.draw(positions, rng), config, initial_pairwise_state(rows.n_columns))

        def epoch() -> float:
            return solver.epoch(sampler.draw(rng.permutation(positions), rng))

        n_epochs, has_converged = run_epochs(solver, epoch, config, self.tol, self.n_iter_no_change, self.max_iter)
        self._set_result(*solver.result(), n_epochs, column_names(X))
        if not has_converged:
            warn(ConvergenceWarning, f"{type(self).__name__} was still improving after max_iter={n_epochs} epochs.")
        return self

    def partial_fit(self, X: Any, y: Any, query_id: Any = None) -> Self:
        """Run one epoch on a batch of whole queries. A batch without a pair changes nothing."""
        rows = self._batch_rows(X)
        sampler = _sampler(rows, y, query_id, None)
        if not self.__sklearn_is_fitted__():
            self._set_result(np.zeros((rows.n_columns, 1)), initial_pairwise_state(rows.n_columns), 0, column_names(X))
        if len(sampler.positions):
            rng = np.random.default_rng([draw_seed(self.random_state), self._solver_state.n_steps])
            pairs = sampler.draw(rng.permutation(sampler.positions), rng)
            solver = PairwiseSGD(rows, pairs, self._config(), self._solver_state)
            solver.epoch(pairs)
            self._set_result(*solver.result(), 1, self._column_names)
        return self

    def predict(self, X: Any) -> Array:
        """X @ coef_. Scores compare only within a query, where the highest comes first."""
        return self._scores(X)[:, 0]

    def score(self, X: Any, y: Any, query_id: Any = None) -> float:
        """NDCG@10, averaged over the queries. A query with no relevant row counts as 0."""
        scores = self.predict(X)
        return float(ndcg_by_query(check_numbers(y, len(scores)), scores, check_queries(query_id, len(scores))).mean())

    def _config(self) -> SGDConfig:
        alpha = float(self.alpha)
        return SGDConfig(_LOSSES[self.loss], alpha, l1=0.0, l2=alpha, has_intercept=False, learning_rate="auto")

    def _set_result(self, weights: Array, state: PairwiseState, n_epochs: int, names: Array | None) -> None:
        self._set_weights(weights, np.zeros(1), names)
        self.coef_, self._solver_state, self.n_iter_ = self.coef_[0], state, n_epochs

    def _state(self) -> dict[str, Any]:
        keys = "n_steps", "gradient_energy", "n_measured", "sizes", "iterates"
        return super()._state() | dict(zip(keys, self._solver_state, strict=True))

    def _restore(self, state: State) -> None:
        super()._restore(state)
        self.coef_ = state.array("weights", (None, 1))[:, 0]
        self._solver_state = PairwiseState(
            state.value("n_steps", int),
            state.value("gradient_energy", float),
            state.value("n_measured", int),
            *(state.array(name, (len(self.coef_), 2), np.float64) for name in ("sizes", "iterates")),
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


def _sampler(rows: Rows, y: Any, query_id: Any, sample_weight: Any) -> PairSampler:
    n_rows = rows.n_rows
    return PairSampler(check_numbers(y, n_rows), check_queries(query_id, n_rows), check_weights(sample_weight, n_rows))
