"""The one driver: ingest, vocabulary, splits, tuning, out-of-fold margins and final fit, compression, calibration."""

from functools import partial

from fastml.features.featurizer import Featurizer
from fastml.runtime.executor import Executor
from fastml.training.compression import bytes_for_weights, compress
from fastml.training.cross_fit import cross_fit, fold_features
from fastml.training.fitted_model import FittedModel
from fastml.training.holdout import read_validation_set
from fastml.training.postprocessing import calibrate, precision_thresholds
from fastml.training.precision_thresholds import precision_targets
from fastml.training.protocols import Options, Problem, Source
from fastml.training.solvers.base import Solver
from fastml.training.splits import make_splits
from fastml.training.tasks.base import TaskSpec
from fastml.training.tuning import metric_for, score_of, tune, without_harmful_characters


def train(
    source: Source, featurizer: Featurizer, task: TaskSpec, solver: Solver, executor: Executor, options: Options
) -> FittedModel:
    """Train on one machine or on a cluster. The rows are freed before calibration, which needs only their margins."""
    with source.ingest(featurizer, task, executor, options) as rows:
        featurizer, resolved = rows.featurizer, task.resolve(rows.stats)
        data = rows.index(resolved, solver.keeps_singletons(resolved))
        solver, resolved = solver.for_data(resolved, data)
        # What depends on the labels is checked now, before the long work.
        validation = rows.validation and read_validation_set(rows.validation, resolved, executor)
        metric = metric_for(options.tune, resolved) if options.tune else None
        targets = options.precision and precision_targets(options.precision, resolved)
        n_bytes = options.max_size and bytes_for_weights(options.max_size, resolved, featurizer, len(targets or ()))

        splits = make_splits(data, resolved, validation, featurizer, executor, options)
        sample_rows, tuning = splits.trained.rows if splits.trained and not solver.needs_unit_rows else None, None
        weighting, widths = featurizer.weighting, featurizer.dense_widths
        problem = Problem(data, resolved, splits.folds, weighting, executor, options, sample_rows, widths)
        if options.may_drop_characters and featurizer.marks_characters:
            problem = without_harmful_characters(problem, solver, splits)
        if metric:
            problem, solver, tuning = tune(problem, solver, metric, splits)

        plan = solver.plan(problem)
        full = cross_fit(problem, plan, fold_features(problem))
        small = compress(problem, plan, full, n_bytes) if n_bytes else None

    calibrated = partial(calibrate, problem, solver, splits)
    model = calibrated(small or full)
    thresholds = precision_thresholds(model, targets, splits.unseen, executor) if targets and splits.unseen else {}
    model = model.with_thresholds(thresholds)
    uncompressed = calibrated(full).with_thresholds(thresholds).evaluate() if small else None
    if metric and tuning:
        tuning = tuning._replace(score=score_of(metric, model.head, *model.test))
    scores = model.evaluate(), uncompressed, tuning, model.evaluate_repeats()
    return FittedModel(featurizer, executor.result(model.scorer), model.head, splits.n_training_rows, *scores)
