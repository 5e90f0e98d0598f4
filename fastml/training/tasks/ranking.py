"""Learning to rank the rows of each query by their relevance."""

from typing import Any, NamedTuple

from fastml.core.ranking import ndcg_by_query
from fastml.runtime.arrays import Array
from fastml.training.calibration import CalibrationPrior
from fastml.training.examples import Examples
from fastml.training.target_stats import TargetStats
from fastml.training.tasks.base import Head, Task
from fastml.training.tasks.regression import NumberSpec


class RankingScores(NamedTuple):
    """NDCG@10 on validation queries, beside that of a random order."""

    examples: int
    queries: int
    ndcg_at_10: float
    random_ndcg_at_10: float


class RankingHead(Head):
    task = "rank"

    def predict(self, margins: Array) -> Array:
        return margins[:, 0]


class RankingTask(Task):
    by_query = True

    def calibrate(self, margins: Array, examples: Examples, prior: CalibrationPrior) -> RankingHead:
        return RankingHead()

    def evaluate(self, head: RankingHead, margins: Array, examples: Examples) -> RankingScores:
        y, queries = examples.targets, examples.groups
        ndcg, random = (ndcg_by_query(y, scores, queries) for scores in (head.predict(margins), 0 * y))
        return RankingScores(len(y), len(ndcg), float(ndcg.mean()), float(random.mean()))


class RankingSpec(NumberSpec):
    name, by_query = "rank", True

    def check_targets(self, y: Any, n_rows: int) -> Array:
        if (is_negative := (relevance := super().check_targets(y, n_rows)) < 0).any():
            raise ValueError(f"A relevance must be 0 or more, but y is negative in row {is_negative.argmax()}.")
        return relevance

    def resolve(self, stats: TargetStats) -> Task:
        return RankingTask(stats)
