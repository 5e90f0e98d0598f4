"""Pairwise learning to rank: `SGDRanker`, fed one shard of whole queries at a time."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from fastml.models.linear.ranker import NO_PAIRS, SGDRanker
from fastml.training.examples import Examples
from fastml.training.local.dataset import LocalDataset
from fastml.training.protocols import Problem
from fastml.training.solvers.adagrad import epochs_for
from fastml.training.solvers.base import FitPlan, Job, Solver
from fastml.training.solvers.linear_fit import LinearFit

# A heuristic: the fold gets at least this many epochs, and the final fit goes on for one in every so many.
_MIN_EPOCHS = 3


@dataclass(frozen=True)
class PairwiseSGD(Solver):
    def plan(self, problem: Problem[LocalDataset]) -> FitPlan:
        shards = problem.data.shards
        n_epochs = max(epochs_for(shards), _MIN_EPOCHS)
        n_steps = (n_epochs + n_epochs // _MIN_EPOCHS) * len(shards.stored)
        return FitPlan(partial(_fit, n_epochs), [[slice(0, 1)]], warm_start=True, n_steps=n_steps, unit="shards")


def _fit(n_epochs: int, job: Job, init: LinearFit | None) -> LinearFit:
    data, seed = job.problem.data, job.problem.options.seed
    ranker, rng = SGDRanker(random_state=seed, n_jobs=job.problem.executor.n_threads), np.random.default_rng(seed)
    if init:
        (ranker, rng), n_epochs = init.state, n_epochs // _MIN_EPOCHS

    def training_rows(_: int, shard: Examples) -> Examples:
        return shard if job.is_final else job.training_rows(shard)[1]

    for examples in data.shards.epochs(training_rows, n_epochs, rng):
        if examples.n_rows:
            ranker.partial_fit(examples.rows(data.n_columns), examples.targets, examples.groups)
        job.advance(1)
    if job.is_final and not ranker.n_iter_:
        raise ValueError(NO_PAIRS)
    return LinearFit(job, [lambda: (ranker.coef_[:, None].copy(), np.zeros(1))], state=(ranker, rng))
