"""Cross-validation and the out-of-bag bootstrap."""

from typing import Any

import numpy as np

from fastml.core.parameters import SEED, Seed, draw_seed, integer
from fastml.evaluation.fold_runner import FoldRunner, Scoring
from fastml.evaluation.folds import bootstrap_folds, shuffle_rng
from fastml.evaluation.results import BootstrapScores, FoldScores


def cross_validate(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    cv: Any = 10,
    scoring: Scoring = None,
    groups: Any = None,
    time: Any = None,
    sample_weight: Any = None,
    shuffle: bool = True,
    random_state: Seed = 0,
    n_jobs: int | None = 1,
    verbose: bool = True,
) -> FoldScores:
    """For each fold, fit a clone of `estimator` on the other folds and score it on that one.

    Args:
        cv: The number of folds, a scikit-learn splitter, or pairs of training and test indices.
            Given a number, a classifier's folds are stratified unless there are `groups`. The copies and
            near-duplicates of a text stay on one side, unless `time` defines the folds.
        scoring: The name of a metric, or a function of (estimator, X, y) for which higher is better.
            None is the estimator's own `score`.
        groups: Each row's group, which stays within one fold. A ranker gets them as its query ids, and
            fastml's text and sparse models for their own validation.
        time: Each row's number, datetime or ISO date. Each fold is then fitted only on strictly earlier rows.
        sample_weight: Weights the rows in fitting and in scoring. A function given as `scoring` does not get it.
        shuffle: If False, folds are made of consecutive rows.
        n_jobs: How many fits run at once, on threads. Each takes its own memory. None or -1 is every core.
        verbose: Show a progress bar, if standard error is a terminal.

    Returns:
        The folds' `scores`, with their `mean` and `std`.

    >>> from fastml import LinearSVC
    >>> cross_validate(LinearSVC(), [[-2], [-1], [1], [2]], ["low", "low", "high", "high"], cv=2, scoring="accuracy")
    accuracy 1.0000 ± 0.0000 over 2 folds
    """
    runner = FoldRunner(estimator, X, y, sample_weight, groups, scoring)
    folds = runner.folds(cv, time, shuffle_rng(random_state, shuffle))
    [[scores]] = runner.run("Cross-validating", [{}], folds, n_jobs, verbose)
    return FoldScores(runner.metric.name, scores)


def bootstrap_score(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    n_resamples: int = 100,
    scoring: Scoring = None,
    groups: Any = None,
    sample_weight: Any = None,
    random_state: Seed = 0,
    n_jobs: int | None = 1,
    verbose: bool = True,
) -> FoldScores:
    """Fit on each of `n_resamples` bootstrap samples, and score the out-of-bag rows.

    With `groups`, whole groups are resampled. The other arguments are `cross_validate`'s. A sample holds about 63.2% of
    the distinct rows, so the scores are a little worse than those of a fit on all of them.
    """
    integer(1).check("n_resamples", n_resamples)
    SEED.check("random_state", random_state)
    runner = FoldRunner(estimator, X, y, sample_weight, groups, scoring)
    units = runner.duplicates() if runner.groups is None else runner.groups
    units = np.arange(runner.n_rows) if units is None else units
    folds = bootstrap_folds(units, runner.strata(), n_resamples, np.random.default_rng(draw_seed(random_state)))
    [[scores]] = runner.run("Resampling", [{}], folds, n_jobs, verbose)
    return BootstrapScores(runner.metric.name, scores)
