"""What a learner is given, and what it gives back."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from fastml.core.memory import Array
from fastml.core.tiles import output_groups, padded_width
from fastml.features.vocabulary import Vocabulary
from fastml.training.budget import Budget
from fastml.training.calibration import CalibrationPrior
from fastml.training.examples import footprint
from fastml.training.folds import Folds
from fastml.training.scorer import Scorer
from fastml.training.shards import Shards
from fastml.training.tasks.base import Task
from fastml.training.weights import bytes_to_collect, most_columns

_WORKING_BYTES = 72  # The vocabulary's table, and what the learners note of a column beside its weights.
_CHEAP_WAVE, _LARGE_WAVE = 2**28, 3 * 2**29


class Settings(NamedTuple):
    budget: Budget
    seed: int
    n_threads: int
    verbose: bool


class ChosenKeys(NamedTuple):
    """Which keys have a column."""

    is_word: Array  # For each column, whether it stands for a single word or a category.
    min_rows: int  # The keys of fewer rows have none.
    n_crowded_out: int  # Nor have so many entries of others, for which there was no room.


class Problem(NamedTuple):
    """What a learner is given."""

    shards: Shards
    task: Task
    held: Folds
    keys: ChosenKeys
    settings: Settings

    @property
    def room(self) -> int:
        """The bytes for the weights that are being learnt, or for counts before that."""
        size = footprint(self.shards.n_entries, self.shards.n_rows)
        return max(_room_for_columns(self.settings.budget, size, self.task) - _WORKING_BYTES * self.shards.n_columns, 0)

    def side_by_side(self, n_jobs: int, job_bytes: int) -> tuple[int, "Problem"]:
        """How many jobs of this size can run at once, and the problem with one job's share of the threads."""
        n_threads = self.settings.n_threads
        n_at_once = 1 if self.shards.is_on_disk else min(n_threads, n_jobs, self.room // job_bytes + 1)
        return n_at_once, self._replace(settings=self.settings._replace(n_threads=n_threads // n_at_once))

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
    scorer: Callable[[Vocabulary, int], Scorer]  # Called with the threads, once the rows have left room for it.
    margins: Array  # Of the held-out rows, from before they were learnt.
    unshrunk: "Learnt | None" = None  # What there was, if it had to be cut down to a size.


class Learner(Protocol):
    @property
    def expected(self) -> CalibrationPrior: ...

    @property
    def word_bonus(self) -> int:
        """If not all keys can have a column, that of a single word counts as this many times as common."""

    def min_rows(self, n_entries: int) -> int:
        """The fewest rows that make a key worth a column."""

    def learn(self, problem: Problem) -> Learnt: ...


def _room_for_columns(budget: Budget, rows_size: int, task: Task) -> int:
    room = budget.learning(rows_size)
    return max(room - bytes_to_collect(task.n_outputs, budget.model), room // 3)


def affordable_columns(budget: Budget, rows_size: int, task: Task) -> int:
    column_bytes = _WORKING_BYTES + 4 * sum(map(padded_width, output_groups(task.n_outputs)[-2:]))
    return min(_room_for_columns(budget, rows_size, task) // column_bytes, most_columns(task.n_outputs, budget.model))
