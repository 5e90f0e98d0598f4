"""Searching a learner's settings on rows that are already hashed."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, Self, cast

import numpy as np

from fastml.core.labels import owners
from fastml.core.memory import Array
from fastml.core.parameters import FINITE
from fastml.core.progress import progress_bar
from fastml.evaluation.scoring import MEASURES, Data, Measure
from fastml.training.examples import Examples
from fastml.training.folds import hold_out
from fastml.training.problem import Learner, Problem
from fastml.training.tasks.base import Task
from fastml.training.tasks.classification import ClassHead, ClassificationTask
from fastml.training.tasks.regression import RegressionHead

Choice = dict[str, Any]
Ladders = dict[str, tuple[Sequence[Any], int]]  # Each setting's values in rising order, and the present one's place.

METRICS = tuple(name for name in MEASURES if name != "ndcg_at_10")
_MOST_TRAININGS, _MOST_TRIALS = 22, 16
_FEWEST_ROWS = 100
# The best of a dozen tries gains about 1.5 standard errors by chance alone.
_CLEAR_GAIN, _JACKKNIFE_BLOCKS = 3, 20


class Tuning(NamedTuple):
    metric: str
    params: Choice  # Those that were changed.
    n_trials: int  # 0 if there were too few rows to search.
    score: float | None = None  # On the held-out rows, which had no say in the choice.


class Tunable(Learner, Protocol):
    def ladders(self, problem: Problem) -> Ladders: ...

    def changed(self, **choice: Any) -> Self: ...

    def trial_margins(self, problem: Problem) -> Array:
        """The margins that `learn` would give, without the final model."""


def measure_for(tune: bool | str, task: Task) -> Measure:
    name = tune if isinstance(tune, str) else task.metrics[0]
    if name not in task.metrics:
        raise ValueError(f"The metric {name} does not suit these labels. Choose one of {', '.join(task.metrics)}.")
    return MEASURES[name]


def tune(problem: Problem, learner: Learner, measure: Measure, spared: Array) -> tuple[Problem, Learner, Tuning]:
    """Score settings on folds of their own, without the `spared` groups. Keep the given ones unless clearly beaten."""
    shards, task, _, _, settings = problem
    tunable, rng = cast(Tunable, learner), np.random.default_rng([settings.seed, 1])
    held = hold_out(shards, task, settings.budget.piece, rng, is_thorough=True)
    voters = np.flatnonzero(~np.isin(held.examples.groups, spared))
    held = held._replace(examples=held.examples.take(voters), folds=held.folds[voters])

    def applied(choice: Choice) -> tuple[Task, Tunable]:
        own = {name: value for name, value in choice.items() if name != "class_weight"}
        return cast(ClassificationTask, task).balanced() if len(own) < len(choice) else task, tunable.changed(**own)

    def trial(choice: Choice) -> "_Answers":
        own_task, own = applied(choice)
        margins = own.trial_margins(
            problem._replace(task=own_task, held=held, settings=settings._replace(verbose=False))
        )
        advance(1)
        return _Answers.of(own_task.head(margins, held.examples, own.expected), margins, held.examples)

    ladders = tunable.ladders(problem)
    if measure.name == "macro_f1" and isinstance(task, ClassificationTask) and task.can_be_balanced:
        ladders = {"class_weight": ([None, "balanced"], 0), **ladders}
    choice: Choice = {}
    n_trials, most = 0, min(_MOST_TRAININGS * (problem.held.n_folds + 1) // held.n_folds, _MOST_TRIALS)
    if len(voters) >= _FEWEST_ROWS and _is_defined(measure, held.examples):
        with progress_bar("Tuning", None, "settings", wanted=settings.verbose) as advance:
            choice, n_trials = _search(ladders, trial, measure, most, rng)
    task, learner = applied(choice)
    return problem._replace(task=task), learner, Tuning(measure.name, choice, n_trials)


def score_of(measure: Measure, head: Any, margins: Array, held: Examples) -> float | None:
    return _Answers.of(head, margins, held).score(measure) if _is_defined(measure, held) else None


def restore_tuning(fields: dict[str, Any]) -> Tuning:
    tuning = Tuning(**fields)
    if not (tuning.metric in METRICS and type(tuning.params) is dict and FINITE.allows(tuning.score or 0)):
        raise ValueError("the result of tuning is not valid")
    return tuning


def _is_defined(measure: Measure, held: Examples) -> bool:
    if measure.name == "r2":
        return bool(np.ptp(held.targets))
    if measure.name not in ClassificationTask.RANKING_METRICS:
        return True
    sizes = np.bincount(held.targets, minlength=2)
    return len(sizes) == 2 and sizes.min() >= _JACKKNIFE_BLOCKS // 2


def _search(
    ladders: Ladders,
    trial: Callable[[Choice], "_Answers"],
    measure: Measure,
    most_trials: int,
    rng: np.random.Generator,
) -> tuple[Choice, int]:
    """Climb one ladder after the other while that helps, and go round until none does."""
    start = place = {name: rung for name, (_, rung) in ladders.items()}

    def choice_at(rungs: dict[str, int]) -> Choice:
        return {name: ladders[name][0][rung] for name, rung in rungs.items() if rung != start[name]}

    given = best = trial({})
    tried, height, has_moved = [start], best.merit(measure), True
    while has_moved:
        has_moved = False
        for name, (values, _) in ladders.items():
            for step in -1, 1:
                while (nearby := place | {name: place[name] + step}) not in tried and len(tried) < most_trials:
                    if not 0 <= nearby[name] < len(values):
                        break
                    tried.append(nearby)
                    answers = trial(choice_at(nearby))
                    if (merit := answers.merit(measure)) > height:
                        place, best, height, has_moved = nearby, answers, merit, True
    is_clear = best is not given and height - given.merit(measure) > _CLEAR_GAIN * _error(measure, best, given, rng)
    return choice_at(place) if is_clear else {}, len(tried)


def _error(measure: Measure, one: "_Answers", other: "_Answers", rng: np.random.Generator) -> float:
    """The standard error of the gap between two scores on the same rows, by leaving out one block at a time."""
    blocks = rng.permutation(len(one.probabilities)) % _JACKKNIFE_BLOCKS
    gaps = [one.merit(measure, blocks != k) - other.merit(measure, blocks != k) for k in range(_JACKKNIFE_BLOCKS)]
    return float(np.std(gaps) * np.sqrt(_JACKKNIFE_BLOCKS - 1))


class _Answers(NamedTuple):
    """A model's answers for some rows, in the guise of an estimator, so that every measure applies."""

    predicted: Array
    probabilities: Array
    truth: Array
    weights: Array

    @classmethod
    def of(cls, head: Any, margins: Array, held: Examples) -> "_Answers":
        if isinstance(head, RegressionHead):
            return cls(head.numbers(margins), margins, held.targets, held.weights)
        probabilities = head.probabilities(margins)
        if isinstance(head, ClassHead):
            return cls(head.choose(probabilities), probabilities, held.targets, held.weights)
        from scipy.sparse import csr_array

        shape = held.n_rows, max(held.targets.max(initial=0), head.n_outputs) + 1
        true, named = (
            csr_array((np.ones(len(rows), np.float32), (rows, codes)), shape)
            for rows, codes in [(owners(held.target_offsets()), held.targets), head.is_named(probabilities).nonzero()]
        )
        return cls(named, probabilities, true, held.weights)

    @property
    def classes_(self) -> Array:
        return np.arange(self.probabilities.shape[1])

    def predict(self, _: None) -> Array:
        return self.predicted

    def predict_proba(self, _: None) -> Array:
        return self.probabilities

    def score(self, measure: Measure, counts: Array | bool = True) -> float:
        return float(measure.of(self, Data(None, self.truth, self.weights * counts, None)))

    def merit(self, measure: Measure, counts: Array | bool = True) -> float:
        """The score of the rows that count, with the sign that makes more better."""
        score = self.score(measure, counts)
        return -score if measure.lower_is_better else score
