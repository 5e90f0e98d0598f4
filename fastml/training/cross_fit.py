"""The only fold loop: fit without each fold and score it, and then fit on all rows."""

from contextlib import closing
from typing import Any

import numpy as np

from fastml.runtime.executor import Remote, ThreadExecutor
from fastml.runtime.progress import progress_bar
from fastml.runtime.spill import SpillFile
from fastml.runtime.threads import parallel_map
from fastml.training.feature_weights import FeatureWeights
from fastml.training.problem import Problem
from fastml.training.solvers.base import CrossFit, FitPlan, Job


def fold_features(problem: Problem[Any], *, with_final: bool = True) -> list[Remote]:
    """The `FeatureWeights` of each fold, and then those of the final fit."""
    data, task, folds, weighting, _, _ = problem
    n_fits = folds.n_folds + with_final
    if weighting is None:
        return [FeatureWeights()] * n_fits
    if not len(folds.groups):  # No training row is left out, so all fits weight the features alike.
        return data.feature_weights(task, folds, 1, weighting) * n_fits
    return data.feature_weights(task, folds, n_fits, weighting)


def cross_fit(problem: Problem[Any], plan: FitPlan, features: list[Remote]) -> CrossFit:
    """Run one fit for each of `features`. Outputs are independent, so only one batch of them is in memory at a time."""
    folds, executor, fits = problem.folds, problem.executor, range(len(features))
    margins: list[list[Remote]] = [[] for _ in range(folds.n_folds)]
    exports: list[Remote] = []
    importances: list[Remote] = [None] * len(features)

    def run(chain: range) -> None:
        for groups in plan.output_batches:
            with closing(SpillFile()) as spill:
                fit = None
                for fold in chain:
                    job = Job(own, fold, features[fold], groups, spill, advance)
                    fit = fit if job.is_final else None  # Free the last fold's weights before the next are made.
                    fit = plan.fit(job, fit)
                    if problem.options.max_size:
                        importances[fold] = fit.add_importances(importances[fold])
                    if job.is_final:
                        exports.append(fit.export())
                    else:
                        margins[fold].append(fit.margins())

    chains = [fits] if plan.warm_start else [fits[fold : fold + 1] for fold in fits]
    n_at_once = min(plan.n_parallel, len(chains))
    own = problem._replace(executor=ThreadExecutor(executor.n_threads // n_at_once)) if n_at_once > 1 else problem
    with progress_bar("Training", plan.n_steps, plan.unit, wanted=problem.options.verbose) as advance:
        parallel_map(run, chains, n_at_once)
    by_fold = np.vstack([np.hstack(executor.results(batches)) for batches in margins])
    positions = np.argsort(np.argsort(folds.numbers, kind="stable"))
    return CrossFit(by_fold[positions], features, exports, importances)
