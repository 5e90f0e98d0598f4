"""The door for the tables of a hidden Markov model that a caller writes down."""

from typing import Any

import numpy as np

from fastml.bayes.tables import as_distributions
from fastml.core.containers import by_label
from fastml.core.memory import Array
from fastml.features.categories import as_categories
from fastml.sequence.hmm_tables import HmmTables, check_table_size


def tables_from_probabilities(startprob: Any, transmat: Any, emissionprob: Any, states: Any, symbols: Any) -> HmmTables:
    n_states, n_symbols = _check_probabilities(emissionprob, "emissionprob", None).shape
    check_table_size(n_states, n_symbols)
    states, symbols = _check_names(states, "states", n_states), _check_names(symbols, "symbols", n_symbols)

    def read(table: Any, name: str, *axes: list[Any]) -> Array:
        return _check_probabilities(by_label(table, name, *axes), name, tuple(map(len, axes)))

    transitions = np.vstack([read(transmat, "transmat", states, states), read(startprob, "startprob", states)])
    emissions = read(emissionprob, "emissionprob", states, symbols)
    return HmmTables(states, symbols, transitions, emissions, smoothing=0.0, is_counted=False)


def _check_probabilities(table: Any, name: str, shape: tuple[int, ...] | None) -> Array:
    try:
        numbers = np.array(table, np.float64, order="C")
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be a table of numbers, not {table!r:.60}.") from None
    if numbers.shape != shape if shape else numbers.ndim != 2 or not numbers.size:
        wanted = f"the shape {shape}" if shape else "a row for each state and a column for each symbol"
        raise ValueError(f"{name} must have {wanted}, but its shape is {numbers.shape}.")
    return as_distributions(
        numbers, lambda row, fault: ValueError(f"The probabilities of {name}{list(row) or ''} {fault}.")
    )


def _check_names(given: Any, name: str, size: int) -> list[Any]:
    if given is None:
        return list(range(size))
    cells = as_categories(given, name)
    if not len(cells) == len(cells.distinct()) == size:
        raise ValueError(f"{name} must list {size:,} distinct values other than None, as emissionprob has that many.")
    return [cells.cell(index) for index in range(size)]
