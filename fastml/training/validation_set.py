"""The held-out rows that the user supplies. They always give the scores, and the calibration if they are fit for it."""

from typing import NamedTuple

import numpy as np

from fastml.core.errors import counted, warn
from fastml.core.memory import Array
from fastml.training.examples import Examples
from fastml.training.tasks.base import Task, ValidationSetError

_NOTABLE_OVERLAP, _RUINOUS_OVERLAP = 0.05, 0.25


class ValidationSet(NamedTuple):
    examples: Examples
    calibrates: bool
    is_known: Array  # Whether training has a copy of each row.


def check_validation_set(examples: Examples, task: Task, training: list[Examples]) -> ValidationSet:
    """Put the rows in their final form, and say what would make their scores or their calibration mislead.

    `training` is searched for copies of them. Query ids tell nothing of that, since each file may count from 1.
    """
    if not len(examples.targets):
        raise ValidationSetError("The held-out data has no rows with a label and a weight.")
    try:
        examples = task.admit(examples)
    except ValueError as error:
        raise ValidationSetError(str(error)) from None
    examples = examples._replace(weights=examples.weights / examples.weights.mean())
    task.check_supplied(examples)

    is_known = np.zeros(examples.n_rows, bool)
    for part in training:
        is_known |= np.isin(examples.groups, part.groups[:])
    overlap, flaw = float(is_known.mean()), task.flaw_for_calibration(examples)
    if overlap > _NOTABLE_OVERLAP:
        known = f"{counted(int(is_known.sum()), 'held-out row')} of {examples.n_rows:,}"
        warn(UserWarning, f"Training has {known} too, so the scores on them flatter the model.")
    if flaw:
        warn(UserWarning, f"The held-out rows only give the scores, and do not calibrate the model: {flaw}.")
    return ValidationSet(examples, task.calibrates_on_supplied and not flaw and overlap <= _RUINOUS_OVERLAP, is_known)
