"""The rows that early stopping holds out."""

import numpy as np

from fastml.core.memory import Array


def split_for_stopping(strata: Array, fraction: float, rng: np.random.Generator) -> tuple[Array, Array]:
    """The rows to train on, and a `fraction` held out evenly from each stratum, but never the whole of one."""
    members = rng.permutation(len(strata))
    members = members[np.argsort(strata[members], kind="stable")]
    is_held = np.diff(np.floor(np.arange(len(members) + 1) * fraction)) > 0
    is_held[np.unique(strata[members], return_index=True)[1]] = False
    if not is_held.any():
        raise ValueError(f"{len(members)} rows are too few to hold out {fraction} of them.")
    return np.sort(members[~is_held]), members[is_held]
