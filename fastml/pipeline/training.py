"""The steps that every training takes: gather rows, number columns, hold some out, learn, and calibrate."""

from collections.abc import Callable, Generator
from contextlib import closing
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastml.core.memory import Array
from fastml.core.progress import progress_bar
from fastml.core.tiles import output_groups, padded_width
from fastml.features.counting import Counts
from fastml.features.vocabulary import Vocabulary
from fastml.pipeline.budget import Budget
from fastml.pipeline.calibration import Expectation
from fastml.pipeline.examples import Examples, Part, footprint
from fastml.pipeline.held_out import MOST_ROWS, HeldOutRows, held_apart, hold_out, hold_out_groups
from fastml.pipeline.scorer import Scoring
from fastml.pipeline.shards import Pile, Shards
from fastml.pipeline.supplied import sample_of, vet
from fastml.pipeline.tasks import Intake, Task
from fastml.pipeline.weights import bytes_to_collect, most_columns

Parts = Generator[Part, None, None]

_WORKING_BYTES = 72  # The vocabulary's table, and what the learners note of a column beside its weights.
_CHEAP_WAVE, _LARGE_WAVE = 2**28, 3 * 2**29


class Settings(NamedTuple):
    budget: Budget
    seed: int
    n_threads: int
    verbose: bool


class Omitted(NamedTuple):
    """The keys that have no column."""

    min_rows: int  # Those of fewer rows.
    n_crowded_out: int  # And so many entries of others, for which there was no room.


class Problem(NamedTuple):
    """What a learner is given."""

    shards: Shards
    task: Task
    held: HeldOutRows
    omitted: Omitted
    settings: Settings

    @property
    def room(self) -> int:
        """The bytes for the weights that are being learnt, or for counts before that."""
        size = footprint(self.shards.n_entries, self.shards.n_rows)
        return max(_room_for_columns(self.settings.budget, size, self.task) - _WORKING_BYTES * self.shards.n_columns, 0)

    def waves(self) -> list[list[slice]]:
        """The groups of outputs that learn together. They are independent, so this affects only time and memory."""
        shards, groups = self.shards, output_groups(self.task.n_outputs)
        group_bytes = 4 * padded_width(groups[-1]) * (shards.n_columns + max(shard.n_rows for shard in shards.stored))
        room = self.room
        if not shards.is_on_disk:  # Going through the rows again costs little, so memory is better saved.
            wanted = max(_CHEAP_WAVE, self.settings.n_threads * group_bytes)
            room = min(room, wanted, max(_LARGE_WAVE, shards.stored[0].footprint))
        size = max(room // group_bytes, 2)
        size -= size % min(size, self.settings.n_threads)
        return [groups[first : first + size] for first in range(0, len(groups), size)]


class Learnt(NamedTuple):
    scorer: Callable[[Vocabulary, int], Scoring]  # Called with the threads, once the rows have left room for it.
    margins: Array  # Of the held-out rows, from before they were learnt.


class Learner(Protocol):
    @property
    def expected(self) -> Expectation: ...

    @property
    def word_bonus(self) -> int:
        """If not all keys can have a column, that of a single word counts as this many times as common."""

    def min_rows(self, n_entries: int) -> int:
        """The fewest rows that make a key worth a column."""

    def learn(self, problem: Problem) -> Learnt: ...


class Trained(NamedTuple):
    scorer: Scoring
    head: Any
    held_out: Any
    n_rows: int


def train(
    parts: Parts, valid: Parts | None, intake: Intake, learner: Learner, settings: Settings, *, by_query: bool = False
) -> Trained:
    """`valid` holds the user's own held-out rows. It is read after `parts`, and never learnt from."""
    budget, rng = settings.budget, np.random.default_rng(settings.seed)
    with closing(Pile(budget, settings.seed, settings.n_threads, keeps_groups=by_query)) as pile:
        with closing(parts), progress_bar("Reading", None, "rows", wanted=settings.verbose) as advance:
            for part in parts:
                pile.add(intake.examples(part))
                advance(len(part.groups))
        sample = None if valid is None else _read_valid(valid, intake, budget, by_query)
        task, min_rows = intake.task(pile.parts), learner.min_rows(pile.n_entries)
        supplied = None
        if sample is not None:
            supplied = vet(
                sample_of([sample], task.most_held_out, budget.piece, keeps_groups=by_query),
                task,
                [] if by_query else pile.parts,
            )
        most = _most_columns(budget, footprint(pile.n_entries, pile.n_rows), task)
        keys, frequencies, n_crowded_out = pile.commonest_keys(min_rows, most, learner.word_bonus)
        del frequencies
        vocabulary, omitted = Vocabulary(keys), Omitted(min_rows, n_crowded_out)
        if not len(vocabulary):
            raise ValueError("There is nothing to learn from: the rows are empty, or no two of them share a feature.")

        def convert(examples: Examples) -> Examples:
            return task.admit(examples.with_counts(vocabulary.look_up(examples.counts)))

        with progress_bar("Indexing", pile.n_rows, "rows", wanted=settings.verbose) as advance:
            shards = pile.shards(convert, len(vocabulary), advance)
        if supplied and supplied.calibrates:
            held = held_apart(supplied.examples.with_counts(vocabulary.look_up(_copied(supplied.examples.counts))))
        elif by_query:
            held = hold_out_groups(shards, budget.piece, rng)
        else:
            held = hold_out(shards, task, budget.piece, rng)
        make_scorer, margins = learner.learn(Problem(shards, task, held, omitted, settings))
        n_rows = shards.n_rows
        del shards

    scorer = make_scorer(vocabulary, settings.n_threads)
    scored, to_score = (
        (scorer.margins(supplied.examples.counts), supplied.examples) if supplied else (margins, held.examples)
    )
    head = task.head(scored if supplied and supplied.calibrates else margins, held.examples, learner.expected)
    return Trained(scorer, head, task.scores(head, scored, to_score) if to_score.n_rows else None, n_rows)


def _read_valid(valid: Parts, intake: Intake, budget: Budget, by_query: bool) -> Examples:
    with closing(valid):
        return sample_of(map(intake.examples, valid), MOST_ROWS, budget.piece, keeps_groups=by_query)


def _copied(counts: Counts) -> Counts:
    return Counts._make(array.copy() for array in counts)


def _room_for_columns(budget: Budget, rows_size: int, task: Task) -> int:
    room = budget.learning(rows_size)
    return max(room - bytes_to_collect(task.n_outputs, budget.model), room // 3)


def _most_columns(budget: Budget, rows_size: int, task: Task) -> int:
    column_bytes = _WORKING_BYTES + 4 * sum(map(padded_width, output_groups(task.n_outputs)[-2:]))
    return min(_room_for_columns(budget, rows_size, task) // column_bytes, most_columns(task.n_outputs, budget.model))
