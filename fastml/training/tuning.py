"""Hyperparameter search by coordinate ascent on a grid, over rows that are hashed and indexed only once."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastml.core.labels import entry_rows
from fastml.evaluation.metrics import log_loss
from fastml.evaluation.scoring import SCORING_METRICS, EvaluationData, ScoringMetric
from fastml.features.featurizer import Weighting
from fastml.runtime.arrays import Array
from fastml.runtime.progress import progress_bar
from fastml.training.cross_fit import cross_fit, fold_features
from fastml.training.examples import Examples
from fastml.training.protocols import Problem
from fastml.training.solvers.base import ParamGrid, Solver, grid_around
from fastml.training.splits import Splits
from fastml.training.splitter import make_folds
from fastml.training.tasks.base import Head, Task
from fastml.training.tasks.classification import ClassHead, ClassificationTask
from fastml.training.tasks.label_head import LabelHead
from fastml.training.tasks.multilabel import has_labels
from fastml.training.term_weighting import VocabularyStats, uses_divergence

Params: TypeAlias = dict[str, Any]

METRICS = tuple(name for name in SCORING_METRICS if name != "ndcg_at_10")
_NGRAM_WEIGHTS, _KL_POWERS = (0.0, 0.25, 0.5, 1.0), (0.0, 0.25, 0.5, 0.75)  # Even steps around the defaults.
_CHAR_WEIGHTS, _ENCODER_WEIGHTS = (0.0, 0.5, 1.0, 2.0), (0.0, 0.25, 0.5, 1.0, 2.0, 4.0)
_MAX_TRAININGS, _MAX_TRIALS = 22, 16  # These keep tuning within 30 times the time of training.
_MIN_ROWS = 100  # With fewer validation rows, no gain could be significant.
# A heuristic. The trial doubles the time of a fit, and short intents have up to a third of near-duplicates by nature.
_REPEATS_TO_TRY_WORDS = 0.5
# In standard errors. The best of a dozen trials gains about 1.5 by chance alone.
_SIGNIFICANT_GAIN, _JACKKNIFE_BLOCKS = 3, 20


class Tuning(NamedTuple):
    metric: str
    params: Params  # Those that were changed.
    n_trials: int  # 0 if there were too few rows to search.
    score: float | None = None  # On validation rows that the search never scored.


def metric_for(tune: bool | str, task: Task) -> ScoringMetric:
    name = tune if isinstance(tune, str) else task.metrics[0]
    if name not in task.metrics:
        raise ValueError(f"The metric {name} does not suit these labels. Choose one of {', '.join(task.metrics)}.")
    return SCORING_METRICS[name]


def tune(
    problem: Problem[Any], solver: Solver, metric: ScoringMetric, splits: Splits
) -> tuple[Problem[Any], Solver, Tuning]:
    """Search on folds of its own, never scoring the test rows. The given values stay unless significantly beaten."""
    rng = np.random.default_rng([problem.options.seed, 1])
    folds = make_folds(problem.data, problem.task, splits.sample, splits.reserved, rng, for_tuning=True)
    test, is_new = splits.folds.examples, splits.is_test & splits.folds.is_new
    is_test = np.isin(folds.examples.groups, test.groups[splits.is_test])
    folds = folds.validating_on(~(is_test | np.isin(folds.examples.fingerprints, test.fingerprints[is_new])))
    if folds.examples.n_rows < _MIN_ROWS or not _is_defined(metric, folds.examples):
        return problem, solver, Tuning(metric.name, {}, 0)

    max_trials = min(_MAX_TRAININGS * (problem.folds.n_folds + 1) // folds.n_folds, _MAX_TRIALS)
    with progress_bar("Tuning", None, "trials", wanted=problem.options.verbose) as advance:

        def trial(params: Params) -> "_Predictions":
            predictions = _validate(problem._replace(folds=folds), solver, params)
            advance(1)
            return predictions

        params, n_trials = _search(_param_grid(problem, solver, metric), trial, metric, max_trials, rng)
    return *_with_params(problem, solver, params), Tuning(metric.name, params, n_trials)


def without_harmful_characters(problem: Problem[Any], solver: Solver, splits: Splits) -> Problem[Any]:
    """Where most texts repeat, take the characters' weight to 0 if that clearly lowers the log loss.

    If each name has its own label, they give a new name a random margin, which calibration cannot tell from that of a
    known one. So rare a choice hardly biases the scores, and it can use the folds that give them.
    """
    can_validate = "log_loss" in problem.task.metrics and problem.folds.examples.n_rows >= _MIN_ROWS
    if not (can_validate and splits.repeat_share > _REPEATS_TO_TRY_WORDS and problem.weighting):
        return problem
    grid: ParamGrid = {"char_weight": grid_around([0.0], problem.weighting.char_weight)}
    trial, rng = partial(_validate, problem, solver), np.random.default_rng(problem.options.seed)
    return _with_params(problem, solver, _search(grid, trial, SCORING_METRICS["log_loss"], 2, rng)[0])[0]


def _validate(problem: Problem[Any], solver: Solver, params: Params) -> "_Predictions":
    """The calibrated out-of-fold predictions under these hyperparameters."""
    tried, learner = _with_params(problem._replace(options=problem.options.for_trials()), solver, params)
    margins = learner.margins(tried, cross_fit(tried, learner.plan(tried), fold_features(tried, with_final=False)))
    examples = problem.folds.examples
    return _Predictions.of(tried.task.calibrate(margins, examples, solver.prior), margins, examples)


def score_of(metric: ScoringMetric, head: Head, margins: Array, examples: Examples) -> float | None:
    is_defined = examples.n_rows and _is_defined(metric, examples)
    return _Predictions.of(head, margins, examples).score(metric) if is_defined else None


def _param_grid(problem: Problem[Any], solver: Solver, metric: ScoringMetric) -> ParamGrid:
    task, weighting, executor = problem.task, problem.weighting, problem.executor
    grid: ParamGrid = {}
    can_balance = isinstance(task, ClassificationTask) and task.class_weight is None and solver.supports_weights
    if metric.name == "macro_f1" and can_balance:
        grid["class_weight"] = [None, "balanced"], 0
    grid |= solver.param_grid(problem)
    if weighting and executor.result(executor.submit(_has_words_and_ngrams, problem.data.vocabulary_stats)):
        grid["ngram_weight"] = grid_around(_NGRAM_WEIGHTS, weighting.ngram_weight)
    if weighting and executor.result(executor.submit(_has_characters, problem.data.vocabulary_stats)):
        grid["char_weight"] = grid_around(_CHAR_WEIGHTS, weighting.char_weight)
    if weighting and problem.dense_widths:
        grid["encoder_weight"] = grid_around(_ENCODER_WEIGHTS, weighting.encoder_weight)
    if weighting and uses_divergence(task):
        grid["kl_power"] = grid_around(_KL_POWERS, weighting.kl_power)
    return grid


def _has_words_and_ngrams(stats: VocabularyStats) -> bool:
    return bool(stats.is_word.any() and not stats.is_word.all())


def _has_characters(stats: VocabularyStats) -> bool:
    return len(stats.characters) > 0


def _with_params(problem: Problem[Any], solver: Solver, params: Params) -> tuple[Problem[Any], Solver]:
    """Hand each hyperparameter to its owner: the task, the feature weighting or the solver."""
    params, task, weighting = dict(params), problem.task, problem.weighting
    if "class_weight" in params and isinstance(task, ClassificationTask):
        task = task.with_class_weight(params.pop("class_weight"))
    if weighting:
        weighting = weighting._replace(**{name: params.pop(name) for name in Weighting._fields if name in params})
    return problem._replace(task=task, weighting=weighting), replace(solver, **params)


def _is_defined(metric: ScoringMetric, examples: Examples) -> bool:
    if metric.name == "r2":
        return bool(np.ptp(examples.targets))
    if metric.name not in ClassificationTask.THRESHOLD_METRICS:
        return True
    sizes = np.bincount(examples.targets, minlength=2)
    return len(sizes) == 2 and sizes.min() >= _JACKKNIFE_BLOCKS // 2


def _search(
    grid: ParamGrid,
    trial: Callable[[Params], "_Predictions"],
    metric: ScoringMetric,
    max_trials: int,
    rng: np.random.Generator,
) -> tuple[Params, int]:
    """Step along one hyperparameter while the score rises, and cycle through them until none helps."""

    def params_at(point: dict[str, int]) -> Params:
        return {name: grid[name][0][position] for name, position in point.items()}

    start = point = {name: position for name, (_, position) in grid.items()}
    baseline = best = trial(params_at(start))
    tried, best_score, has_moved = [start], best.signed_score(metric), True
    while has_moved:
        has_moved = False
        for name, (values, _) in grid.items():
            for step in -1, 1:
                while (nearby := point | {name: point[name] + step}) not in tried and len(tried) < max_trials:
                    if not 0 <= nearby[name] < len(values):
                        break
                    tried.append(nearby)
                    predictions = trial(params_at(nearby))
                    if (score := predictions.signed_score(metric)) > best_score:
                        point, best, best_score, has_moved = nearby, predictions, score, True
    gain = best_score - baseline.signed_score(metric)
    if best is baseline or gain <= _SIGNIFICANT_GAIN * _standard_error(metric, best, baseline, rng):
        return {}, len(tried)
    return params_at({name: position for name, position in point.items() if position != start[name]}), len(tried)


def _standard_error(metric: ScoringMetric, a: "_Predictions", b: "_Predictions", rng: np.random.Generator) -> float:
    """The standard error of the difference between two scores on the same rows, by the block jackknife."""
    blocks = rng.permutation(len(a.weights)) % _JACKKNIFE_BLOCKS
    masks = (blocks != k for k in range(_JACKKNIFE_BLOCKS))
    differences = [a.signed_score(metric, mask) - b.signed_score(metric, mask) for mask in masks]
    return float(np.std(differences) * np.sqrt(_JACKKNIFE_BLOCKS - 1))


class _Predictions(NamedTuple):
    """Stored predictions behind an estimator's methods, so that every metric of `cross_validate` applies."""

    predicted: Array
    probabilities: Array
    y: Array
    weights: Array
    by_row: Mapping[str, Array] = {}  # Shortlists are no table of all labels, so metrics that read one come ready.

    @classmethod
    def of(cls, head: Head, margins: Array, examples: Examples) -> "_Predictions":
        if not isinstance(head, LabelHead):
            return cls(head.predict(margins), margins, examples.targets, examples.weights)
        codes, probabilities, is_predicted = head.candidates(margins)
        by_row: dict[str, Array] = {}
        if isinstance(head, ClassHead):
            if margins.dtype.names:
                is_known = examples.targets < len(head.classes)
                chances = head.probabilities_at(margins, examples.targets * is_known) * is_known
                by_row["log_loss"] = np.array([log_loss(chance) for chance in chances[:, None]])
            return cls(codes[is_predicted], probabilities, examples.targets, examples.weights, by_row)
        from scipy.sparse import csr_array

        shape = examples.n_rows, max(examples.targets.max(initial=0), head.n_outputs) + 1
        pairs = (
            (entry_rows(examples.target_offsets()), examples.targets),
            (is_predicted.nonzero()[0], codes[is_predicted]),
        )
        y, predicted = (csr_array((np.ones(len(rows), np.float32), (rows, codes)), shape) for rows, codes in pairs)
        if margins.dtype.names:
            by_row["precision_at_1"] = has_labels(examples.target_offsets(), examples.targets, codes[:, :1])[:, 0]
        return cls(predicted, probabilities, y, examples.weights, by_row)

    @property
    def classes_(self) -> Array:
        return np.arange(self.probabilities.shape[1])

    def predict(self, _: None) -> Array:
        return self.predicted

    def predict_proba(self, _: None) -> Array:
        return self.probabilities

    def score(self, metric: ScoringMetric, mask: Array | bool = True) -> float:
        if metric.name in self.by_row:
            return float(np.average(self.by_row[metric.name], weights=self.weights * mask))
        return float(metric.of(self, EvaluationData(None, self.y, self.weights * mask, None)))

    def signed_score(self, metric: ScoringMetric, mask: Array | bool = True) -> float:
        """The score, with the sign that makes higher better."""
        score = self.score(metric, mask)
        return -score if metric.lower_is_better else score
