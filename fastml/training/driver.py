"""The one driver: ingest, vocabulary, folds, tuning, out-of-fold margins and final fit, compression, calibration."""

from functools import partial

import numpy as np

from fastml.features.featurizer import Featurizer
from fastml.runtime.executor import Executor
from fastml.training.compression import bytes_for_weights, compress
from fastml.training.cross_fit import cross_fit, fold_features
from fastml.training.fitted_model import FittedModel
from fastml.training.folds import make_folds
from fastml.training.holdout import check_validation_set
from fastml.training.postprocessing import calibrate, precision_thresholds
from fastml.training.precision_thresholds import precision_targets
from fastml.training.protocols import Options, Problem, Source
from fastml.training.solvers.base import Solver
from fastml.training.tasks.base import TaskSpec
from fastml.training.tuning import metric_for, score_of, tune


def train(
    source: Source, featurizer: Featurizer, task: TaskSpec, solver: Solver, executor: Executor, options: Options
) -> FittedModel:
    """Train on one machine or on a cluster. The rows are freed before calibration, which needs only their margins."""
    with source.ingest(featurizer, task, executor, options) as rows:
        resolved = task.resolve(rows.stats)
        validation = rows.validation and check_validation_set(rows.validation, rows.partitions, resolved, executor)
        # The options that depend on the labels are checked now, before the long work.
        metric = metric_for(options.tune, resolved) if options.tune else None
        targets = options.precision and precision_targets(options.precision, resolved)
        n_bytes = options.max_size and bytes_for_weights(options.max_size, resolved, featurizer, len(targets or ()))

        data = rows.index(featurizer, resolved)
        if validation and validation.calibrates:
            folds = data.fold_from_holdout(validation.holdout)
        else:
            folds = make_folds(data, resolved, np.random.default_rng(options.seed))
        problem = Problem(data, resolved, folds, featurizer.weighting, executor, options)

        tuning, is_test = None, np.full(folds.examples.n_rows, not validation)
        if metric:  # The rows that give the reported metrics must have no say in tuning.
            is_test &= folds.fold_ids == 0
            problem, solver, tuning = tune(problem, solver, metric, folds.examples.groups[is_test])

        plan = solver.plan(problem)
        full = cross_fit(problem, plan, fold_features(problem))
        small = compress(problem, plan, full, n_bytes) if n_bytes else None

    calibrated = partial(calibrate, problem, solver, validation, is_test)
    model = calibrated(small or full)
    thresholds = precision_thresholds(model, targets, validation, rows.reserve, executor) if targets else {}
    model = model.with_thresholds(thresholds)
    uncompressed = calibrated(full).with_thresholds(thresholds).evaluate() if small else None
    if metric and tuning:
        tuning = tuning._replace(score=score_of(metric, model.head, model.test_margins, model.test_examples))
    scorer, n_rows = executor.result(model.scorer), int(resolved.stratum_sizes.sum())
    return FittedModel(featurizer, scorer, model.head, n_rows, model.evaluate(), uncompressed, tuning)
