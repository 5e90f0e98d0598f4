"""`SGDRanker` on queries of any number, with a score on held-out ones."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from fastml.core.files import Paths
from fastml.core.memory import Array
from fastml.core.model_file import State
from fastml.core.progress import progress_bar
from fastml.core.ranking import check_queries, ndcg_by_query
from fastml.core.rows import Csr
from fastml.core.targets import check_numbers
from fastml.core.tiles import multiply, reading_tile
from fastml.linear.ranker import NO_PAIRS, SGDRanker
from fastml.sparse.model import SparseModel
from fastml.sparse.training import SparseLearner, epochs_for
from fastml.training.calibration import CalibrationPrior
from fastml.training.examples import Examples, mix64
from fastml.training.model import PipelineModel
from fastml.training.problem import Learnt, Problem
from fastml.training.scorer import LinearScorer
from fastml.training.target_stats import Counted
from fastml.training.tasks.base import Task
from fastml.training.tasks.regression import NumberSpec
from fastml.training.weights import WeightCollector

_FEWEST_EPOCHS = 3


class HeldOutRanks(NamedTuple):
    """NDCG@10 on queries that the model had not seen, beside that of a random order."""

    examples: int
    queries: int
    ndcg_at_10: float
    random_ndcg_at_10: float


class _Ranking(Task):
    def head(self, margins: Array, held: Examples, expected: CalibrationPrior) -> None:
        return None

    def scores(self, head: None, margins: Array, held: Examples) -> HeldOutRanks:
        own, random = (ndcg_by_query(held.targets, scores, held.groups) for scores in (margins[:, 0], 0 * held.targets))
        return HeldOutRanks(held.n_rows, len(own), float(own.mean()), float(random.mean()))


class _RankingIntake(NumberSpec):
    def task(self, parts: Counted) -> Task:
        return _Ranking(parts)


class _PairLearner(SparseLearner):
    def learn(self, problem: Problem) -> Learnt:
        """Fit without the held-out queries, and score them. Then go on with all."""
        shards, _, held, _, settings = problem
        ranker = SGDRanker(random_state=settings.seed, n_jobs=settings.n_threads)
        rng, n_epochs = np.random.default_rng(settings.seed), max(epochs_for(shards), _FEWEST_EPOCHS)

        def arguments(examples: Examples) -> tuple[Csr, Array, Array]:
            return examples.rows(shards.n_columns), examples.targets, examples.groups

        def members(_: int, examples: Examples) -> Examples:
            return examples.take(np.flatnonzero(held.folds_of(examples.groups) < 0))

        def descend(prepare: Callable[[int, Examples], Examples], n_epochs: int) -> None:
            for examples in shards.epochs(prepare, n_epochs, rng):
                if examples.n_rows:
                    ranker.partial_fit(*arguments(examples))
                advance(1)

        n_last = n_epochs // _FEWEST_EPOCHS
        with progress_bar(
            "Training", (n_epochs + n_last) * len(shards.stored), "shards", wanted=settings.verbose
        ) as advance:
            descend(members, n_epochs)
            margins = multiply(held.examples.rows(shards.n_columns), reading_tile(ranker.coef_[:, None]))
            descend(lambda _, examples: examples, n_last)
        if not ranker.n_iter_:
            raise ValueError(NO_PAIRS)
        collector = WeightCollector(shards.n_columns, 1, settings.budget.model, 0.0)
        collector.add(slice(0, 1), ranker.coef_[:, None], np.zeros(1))
        return Learnt(partial(LinearScorer.collected, None, collector), margins)


class _Ranker(PipelineModel):
    _is_ranker = True

    def _targets(self, y: Any, n_rows: int) -> Array:
        if (is_negative := (relevance := check_numbers(y, n_rows)) < 0).any():
            raise ValueError(f"A relevance must be 0 or more, but y is negative in row {is_negative.argmax()}.")
        return relevance

    def _restore(self, state: State) -> None:
        self._keep_head(None)
        self._restore_trained(state, 1, HeldOutRanks)


class SparseRanker(SparseModel, _Ranker):
    """`SGDRanker` on rows of any number and width. It takes `memory`, `random_state`, `n_jobs` and `verbose`.

    >>> model = SparseRanker().fit([[1], [2], [8], [9]], [2, 3, 0, 1], query_id=["tea", "tea", "jam", "jam"])
    >>> model.predict([[4], [6], [5]]).argsort().tolist()
    [0, 2, 1]
    """

    def fit(self, X: Any, y: Any, query_id: Any = None) -> Self:  # type: ignore[override]
        """A higher y is more relevant. Without ids, all rows are one query."""
        self._check_params()
        reader = self._new_reader(X, y)
        queries = check_queries(query_id, sum(size for _, size in reader.blocks(X, 1)))
        parts = self._parts(reader, X, y, groups=mix64(queries.astype(np.uint64)))
        self._train(reader, parts, None, _RankingIntake())
        return self

    def fit_file(self, path: Paths, *, valid: Paths | None = None, encoding: str = "utf-8") -> Self:
        """Learn from one or more svmlight files with query ids. `valid` is a file to hold out, in place of some."""
        self._fit_files(path, valid, _RankingIntake(), "rank", encoding)
        return self

    def predict(self, X: Any) -> Array:
        """Scores compare only within a query, where the highest comes first."""
        self._check_fitted()
        return np.concatenate(self._from_margins(lambda margins: margins[:, 0], X))

    score = SGDRanker.score
    """`score(X, y, query_id)` is NDCG@10, as for `SGDRanker`."""

    def _learner(self, reader: Any) -> _PairLearner:
        return _PairLearner()
