"""Any estimator as a member of an ensemble: fastml's, scikit-learn's, or a plain object with `fit` and `predict`."""

import inspect
from typing import Any

import numpy as np

from fastml.core.estimator import clone
from fastml.core.memory import Array
from fastml.core.parameters import NONE, Rule
from fastml.core.rows import Rows
from fastml.core.targets import codes_among

LEARNER = NONE | Rule(
    "an estimator with fit and predict",
    lambda x: hasattr(x, "fit") and hasattr(x, "predict") and not isinstance(x, type),
)


def seeded_clone(learner: Any, seed: int) -> Any:
    """An unfitted copy with `seed` as its `random_state`, and as that of every estimator within it."""
    member = clone(learner)
    if hasattr(member, "get_params") and hasattr(member, "set_params"):
        member.set_params(**{name: seed for name in member.get_params() if name.split("__")[-1] == "random_state"})
    return member


def takes_weights(learner: Any) -> bool:
    return "sample_weight" in inspect.signature(learner.fit).parameters


def fit_weighted(member: Any, rows: Rows, y: Array, weights: Array) -> Any:
    """Fit a member that takes weights. It gets a copy of the rows, which it may keep or change."""
    member.fit(rows.matrix(), y, sample_weight=weights)
    return member


def fit_drawn(member: Any, rows: Rows, y: Array, counts: Array, rng: np.random.Generator) -> Any:
    """Fit any member on rows that are repeated `counts` times, in random order."""
    drawn = rng.permutation(np.repeat(np.arange(rows.n_rows), counts))
    member.fit(rows.take(drawn).matrix(), y[drawn])
    return member


def predicted_codes(member: Any, rows: Rows, classes: Array) -> Array:
    """The position in `classes` of each label that a member predicts."""
    labels = np.asarray(member.predict(rows.matrix()))
    codes = codes_among(classes, labels.ravel())
    if codes.shape != (rows.n_rows,) or codes.min() < 0:
        raise ValueError(f"{type(member).__name__} must predict one of the labels in y for each row. Use a classifier.")
    return codes
