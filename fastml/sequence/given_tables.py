"""The door for the tables of a hidden Markov model that a caller writes down."""

from typing import Any

import numpy as np

from fastml.core.memory import Array
from fastml.features.categories import as_categories
from fastml.sequence.tables import MarkovTables, check_table_size

_SLACK = 1e-4  # For rows that were rounded.


def given_tables(start: Any, transitions: Any, emissions: Any, states: Any, symbols: Any) -> MarkovTables:
    emitted = _probabilities(emissions, "emissionprob", None)
    n_states, n_symbols = emitted.shape
    check_table_size(n_states, n_symbols)
    steps = (
        _probabilities(transitions, "transmat", (n_states, n_states)),
        _probabilities(start, "startprob", (n_states,)),
    )
    names = _names(states, "states", n_states), _names(symbols, "symbols", n_symbols)
    return MarkovTables(*names, np.vstack(steps), emitted, smoothing=0.0, is_counted=False)


def _probabilities(table: Any, name: str, shape: tuple[int, ...] | None) -> Array:
    try:
        numbers = np.array(table, np.float64, order="C")
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be a table of numbers, not {table!r:.60}.") from None
    if numbers.shape != shape if shape else numbers.ndim != 2 or not numbers.size:
        wanted = f"the shape {shape}" if shape else "a row for each state and a column for each symbol"
        raise ValueError(f"{name} must have {wanted}, but its shape is {numbers.shape}.")
    rows = np.atleast_2d(numbers)
    is_valid = (rows >= 0).all(axis=1) & (abs(rows.clip(0, 2).sum(axis=1) - 1) <= _SLACK)
    if not is_valid.all():
        where = f"Row {is_valid.argmin()} of {name}" if numbers.ndim == 2 else name
        raise ValueError(
            f"{where} must hold probabilities that sum to 1, not {rows[is_valid.argmin()].tolist()!r:.60}."
        )
    return numbers


def _names(given: Any, name: str, size: int) -> list[Any]:
    if given is None:
        return list(range(size))
    cells = as_categories(given, name)
    if not len(cells) == len(cells.distinct()) == size:
        raise ValueError(f"{name} must list {size:,} distinct values other than None, as emissionprob has that many.")
    return [cells.cell(place) for place in range(size)]
