"""The held-out rows that the user supplies. They always give the scores, and the calibration if they are fit for it."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy import uint64

from fastml.core.errors import counted, warn
from fastml.core.memory import Array
from fastml.pipeline.examples import Examples, join
from fastml.pipeline.held_out import MOST_ROWS, lots
from fastml.pipeline.tasks import HeldOutError, Task

_SHARE_KEPT = 0.8  # Of the limit, so that the next rows do not pass it at once.
_NOTABLE_OVERLAP, _RUINOUS_OVERLAP = 0.05, 0.25


class Supplied(NamedTuple):
    examples: Examples
    calibrates: bool


def sample_of(parts: Iterable[Examples], n_rows: int, n_bytes: int, *, keeps_groups: bool) -> Examples:
    """All the rows of `parts`, or as many random rows or groups as the limits allow."""
    rng, bound, n_rows = np.random.default_rng(0), uint64(2**62), min(n_rows, MOST_ROWS)
    kept: list[tuple[Examples, Array]] = []

    def drawn(examples: Examples, own_lots: Array) -> tuple[Examples, Array]:
        return examples.take(np.flatnonzero(own_lots < bound)), own_lots[own_lots < bound]

    for part in parts:
        kept.append(
            drawn(
                part,
                lots(part.groups, uint64(1)) if keeps_groups else rng.integers(2**62, size=part.n_rows, dtype=uint64),
            )
        )
        excess = max(sum(own.n_rows for own, _ in kept) / n_rows, sum(own.footprint for own, _ in kept) / n_bytes)
        if excess > 1:
            all_lots = np.concatenate([own for _, own in kept])
            ordered = np.sort(all_lots)
            bound = max(ordered[int(_SHARE_KEPT * len(ordered) / excess)], ordered[0] + uint64(1))
            kept = [drawn(join([own for own, _ in kept]), all_lots)]
    return join([own for own, _ in kept])


def vet(examples: Examples, task: Task, training: list[Examples]) -> Supplied:
    """Put the rows in their final form, and say what would make their scores or their calibration mislead.

    `training` is searched for copies of them. Query ids tell nothing of that, since each file may count from 1.
    """
    if not len(examples.targets):
        raise HeldOutError("The held-out data has no rows with a label and a weight.")
    try:
        examples = task.admit(examples)
    except ValueError as error:
        raise HeldOutError(str(error)) from None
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
    return Supplied(examples, task.calibrates_on_supplied and not flaw and overlap <= _RUINOUS_OVERLAP)
