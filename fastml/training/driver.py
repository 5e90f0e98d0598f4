"""The steps that every training takes: gather rows, number columns, hold some out, learn, and calibrate."""

from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from fastml.core.memory import Array
from fastml.core.progress import progress_bar
from fastml.features.counting import Counts
from fastml.features.ngrams import IS_WORD
from fastml.features.vocabulary import Vocabulary
from fastml.training.examples import Examples, Part, footprint
from fastml.training.folds import MAX_VALIDATION_ROWS, Folds, held_apart, hold_out, hold_out_groups
from fastml.training.precision import PrecisionThreshold, codes_to_guard, fit_guards
from fastml.training.problem import ChosenKeys, Learner, Learnt, Problem, Settings, affordable_columns
from fastml.training.sampling import Reserve, sample_of
from fastml.training.scorer import Scorer
from fastml.training.shards import Shards, ShardWriter
from fastml.training.tasks.base import MAX_SCORES, Task, TaskSpec
from fastml.training.tuning import Tuning, measure_for, score_of, tune
from fastml.training.validation_set import ValidationSet, check_validation_set

Parts = Generator[Part, None, None]

NOTHING_TO_LEARN = "There is nothing to learn from: the rows are empty, or no two of them share a feature."


class Goals(NamedTuple):
    """What is asked of a model, beside learning."""

    by_query: bool = False  # Rows are ranked within their groups.
    tune: bool | str = False  # For the task's usual measure, or for the one of this name.
    precision: Mapping[Any, float] | None = None


class Trained(NamedTuple):
    scorer: Scorer
    head: Any
    held_out: Any
    n_rows: int
    tuning: Tuning | None = None
    unshrunk_held_out: Any = None


class _Gathered(NamedTuple):
    task: Task
    supplied: ValidationSet | None
    unseen: Examples | None  # The rows that choose the thresholds for a precision.


def train(
    parts: Parts, valid: Parts | None, intake: TaskSpec, learner: Learner, settings: Settings, goals: Goals
) -> Trained:
    """`valid` holds the user's own held-out rows. It is read after `parts`, and never learnt from."""
    budget, rng = settings.budget, np.random.default_rng(settings.seed)
    with closing(ShardWriter(budget, settings.seed, settings.n_threads, keeps_groups=goals.by_query)) as pile:
        task, supplied, unseen = _gather(pile, parts, valid, intake, settings, goals)
        measure = measure_for(goals.tune, task) if goals.tune else None
        wanted = goals.precision and codes_to_guard(goals.precision, task.classes, is_multilabel=task.is_multilabel)
        vocabulary, keys, shards = _number_columns(pile, task, learner, settings)
        if supplied and supplied.calibrates:
            held = held_apart(supplied.examples.with_counts(vocabulary.look_up(_copied(supplied.examples.counts))))
        elif goals.by_query:
            held = hold_out_groups(shards, budget.piece, rng)
        else:
            held = hold_out(shards, task, budget.piece, rng)
        problem, tuning, is_judge = Problem(shards, task, held, keys, settings), None, None
        if measure:
            is_judge = (held.folds == 0) & (supplied is None)
            problem, learner, tuning = tune(problem, learner, measure, held.examples.groups[is_judge])
        learnt, task, n_rows = learner.learn(problem), problem.task, shards.n_rows
        del shards, problem

    def finish(learnt: Learnt, guards: dict[int, PrecisionThreshold] | None = None) -> Trained:
        scorer = learnt.scorer(vocabulary, settings.n_threads)
        margins, judges = _judged(scorer, learnt.margins, held, supplied, is_judge)
        to_fit = margins if supplied and supplied.calibrates else learnt.margins
        head = task.head(to_fit, held.examples, learner.expected)
        if wanted and unseen is not None:
            guards = guards or fit_guards(wanted, head, _margins(scorer, unseen), unseen, task.classes)
            head = head._replace(guards=guards)
        if not judges.n_rows:
            return Trained(scorer, head, None, n_rows, tuning)
        scored = tuning._replace(score=score_of(measure, head, margins, judges)) if tuning and measure else None
        return Trained(scorer, head, task.scores(head, margins, judges), n_rows, scored)

    trained = finish(learnt)
    if learnt.unshrunk is None:
        return trained
    return trained._replace(unshrunk_held_out=finish(learnt.unshrunk, getattr(trained.head, "guards", None)).held_out)


def _gather(
    pile: ShardWriter, parts: Parts, valid: Parts | None, intake: TaskSpec, settings: Settings, goals: Goals
) -> _Gathered:
    """Put the training rows on the pile, and keep the others."""
    n_bytes = settings.budget.piece
    reserve = Reserve(n_bytes, settings.seed) if goals.precision and valid is None else None
    with closing(parts), progress_bar("Reading", None, "rows", wanted=settings.verbose) as advance:
        for part in parts:
            for examples in reserve.add(intake.examples(part)) if reserve else [intake.examples(part)]:
                pile.add(examples)
            advance(len(part.groups))
    if reserve:
        reserved, needed = reserve.settle(pile.parts)
        pile.add(needed)
        task = intake.task(pile.parts)
        return _Gathered(task, None, task.admit(reserved))
    if valid is None:
        return _Gathered(intake.task(pile.parts), None, None)

    with closing(valid):
        sample = sample_of(map(intake.examples, valid), MAX_VALIDATION_ROWS, n_bytes, keeps_groups=goals.by_query)
    task = intake.task(pile.parts)
    sample = sample_of([sample], task.most_held_out, n_bytes, keeps_groups=goals.by_query)
    supplied = check_validation_set(sample, task, [] if goals.by_query else pile.parts)
    unseen = supplied.examples.take(np.flatnonzero(~supplied.is_known)) if goals.precision else None
    return _Gathered(task, supplied, unseen)


def _number_columns(
    pile: ShardWriter, task: Task, learner: Learner, settings: Settings
) -> tuple[Vocabulary, ChosenKeys, Shards]:
    min_rows = learner.min_rows(pile.n_entries)
    most = affordable_columns(settings.budget, footprint(pile.n_entries, pile.n_rows), task)
    keys, frequencies, n_crowded_out = pile.commonest_keys(min_rows, most, learner.word_bonus)
    del frequencies
    vocabulary = Vocabulary(keys)
    if not len(vocabulary):
        raise ValueError(NOTHING_TO_LEARN)

    def convert(examples: Examples) -> Examples:
        return task.admit(examples.with_counts(vocabulary.look_up(examples.counts)))

    with progress_bar("Indexing", pile.n_rows, "rows", wanted=settings.verbose) as advance:
        shards = pile.shards(convert, len(vocabulary), advance)
    return vocabulary, ChosenKeys((keys & np.uint32(IS_WORD)).astype(bool), min_rows, n_crowded_out), shards


def _judged(
    scorer: Scorer, margins: Array, held: Folds, supplied: ValidationSet | None, is_judge: Array | None
) -> tuple[Array, Examples]:
    """The rows that give a model's scores, after their margins."""
    if supplied:
        return scorer.margins(_copied(supplied.examples.counts)), supplied.examples
    if is_judge is None:
        return margins, held.examples
    return margins[is_judge], held.examples.take(np.flatnonzero(is_judge))


def _margins(scorer: Scorer, examples: Examples) -> Iterator[Array]:
    """In blocks. The rows' keys are used up."""
    step = MAX_SCORES // scorer.n_outputs + 1
    for start in range(0, examples.n_rows, step):
        yield scorer.margins(examples.between(start, start + step).counts)


def _copied(counts: Counts) -> Counts:
    return Counts._make(array.copy() for array in counts)
