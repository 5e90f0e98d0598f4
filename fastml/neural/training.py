"""A whole fit, or the single epoch of `partial_fit`."""

from typing import Any, NamedTuple

import numpy as np

from fastml.core.early_stopping import EarlyStopping
from fastml.core.memory import Array
from fastml.core.model_file import State
from fastml.core.parameters import whole
from fastml.core.stopping_rows import split_for_stopping
from fastml.neural.backprop import Backprop, Lesson
from fastml.neural.network import FeedForward
from fastml.neural.optimizer import Optimiser, diverged, fresh_optimiser
from fastml.neural.stopping import Validation
from fastml.neural.targets import NumberTargets

# Adam needs many steps, however few rows there are.
_USUAL_EPOCHS, _USUAL_STEPS = 200, 1000
# Its steps are bounded, so a rate that is far too high seldom overflows. The loss only grows, by more than this factor.
_DIVERGED = 10


class Course(NamedTuple):
    learning_rate: float
    alpha: float
    batch_size: int
    shuffle: bool
    max_epochs: int | None
    tol: float | None
    patience: int
    held_fraction: float | None
    n_threads: int


class Record(NamedTuple):
    losses: list[float]
    scores: list[float] | None  # On held-out rows.
    n_iter: int
    n_rows: int  # In all epochs.

    def saved(self) -> dict[str, Any]:
        curves = {"losses": np.array(self.losses), "scores": np.array(self.scores or [])}
        return curves | {"n_iter": self.n_iter, "n_rows": self.n_rows}


def restored_record(state: State) -> Record:
    losses, scores = (state.array(name, (None,), np.float64).tolist() for name in ("losses", "scores"))
    whole(1, len(losses)).check("n_iter", state["n_iter"])
    whole(1).check("n_rows", state["n_rows"])
    return Record(losses, scores or None, state["n_iter"], state["n_rows"])


class Epochs:
    """Passes over some rows of a lesson."""

    def __init__(
        self, network: FeedForward, optimiser: Optimiser, lesson: Lesson, members: Array, course: Course
    ) -> None:
        self._optimiser, self._members, self._course = optimiser, members, course
        layers = optimiser.joined(network.layers)
        self._backprop = Backprop(layers, network.activation, lesson, min(course.batch_size, len(members)))
        self.first_objective: float | None = None
        optimiser.meet(lesson.weights[members])

    def run(self, rng: np.random.Generator) -> float:
        """One pass. Return the mean objective on the way."""
        course = self._course
        order = rng.permutation(self._members) if course.shuffle else self._members
        batches = [order[start : start + course.batch_size] for start in range(0, len(order), course.batch_size)]
        objectives = self._optimiser.epoch(
            self._backprop, batches, course.learning_rate, course.alpha, course.n_threads
        )
        self.first_objective = self.first_objective or objectives[0]
        return float(np.dot(objectives, list(map(len, batches)))) / len(order)


def train_once(
    network: FeedForward, optimiser: Optimiser, lesson: Lesson, course: Course, rng: np.random.Generator
) -> float:
    with optimiser.undone_on_error(network.layers, lesson.rows):
        return Epochs(network, optimiser, lesson, np.arange(lesson.rows.n_rows), course).run(rng)


def train(
    network: FeedForward, lesson: Lesson, course: Course, rng: np.random.Generator
) -> tuple[FeedForward, Record, bool]:
    """Descend until the gains end. The flag says whether they did."""
    members, validation, unit = np.arange(lesson.rows.n_rows), None, 1.0
    if course.held_fraction is not None:
        members, held = split_for_stopping(lesson.targets.strata(), course.held_fraction, rng)
        validation = Validation(network, lesson.take(held), course.n_threads)
    if isinstance(lesson.targets, NumberTargets):
        unit = lesson.targets.means_and_variance(lesson.weights, course.n_threads)[1] or 1.0
    epochs = Epochs(network, fresh_optimiser(network.layers), lesson, members, course)
    n_batches = -(-len(members) // course.batch_size)
    losses, has_settled = [], course.tol is None
    by_loss, by_score = (EarlyStopping(course.patience + 1, course.tol or 0.0) for _ in range(2))
    for _ in range(course.max_epochs or max(_USUAL_EPOCHS, _USUAL_STEPS // n_batches)):
        losses.append(epochs.run(rng))
        loss, score = validation.measure() if validation else (losses[-1], 0.0)
        # With few held-out rows, the score alone would stand still while the network learns.
        by_loss.update(loss / unit)
        by_score.update(-score)
        if course.tol is not None and by_loss.should_stop and by_score.should_stop:
            has_settled = True
            break
    if losses[-1] > _DIVERGED * max(epochs.first_objective or 0.0, unit):
        raise diverged()
    record = Record(losses, validation.scores if validation else None, len(losses), len(losses) * len(members))
    return validation.best if validation else network, record, has_settled
