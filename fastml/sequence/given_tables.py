"""The door for the tables of a hidden Markov model that a caller writes down."""

from typing import Any

import numpy as np

from fastml.bayes.tables import as_distributions
from fastml.core.memory import Array
from fastml.features.categories import as_categories
from fastml.sequence.tables import MarkovTables, check_table_size


def given_tables(start: Any, transitions: Any, emissions: Any, states: Any, symbols: Any) -> MarkovTables:
    emitted = _probabilities(emissions, "emissionprob", None)
    n_states, n_symbols = emitted.shape
    check_table_size(n_states, n_symbols)
    steps = (
        _probabilities(transitions, "transmat", (n_states, n_states)),
        _probabilities(start, "startprob", (n_states,)),
    )
    names = _names(states, "states", n_states), _names(symbols, "symbols", n_symbols)
    _check_labels(start, "startprob", names[0])
    _check_labels(transitions, "transmat", names[0], names[0])
    _check_labels(emissions, "emissionprob", *names)
    return MarkovTables(*names, np.vstack(steps), emitted, smoothing=0.0, is_counted=False)


def _probabilities(table: Any, name: str, shape: tuple[int, ...] | None) -> Array:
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


def _check_labels(table: Any, name: str, *axes: list[Any]) -> None:
    """pandas' labels must not contradict the positions, by which the table is read."""
    for labels, names in zip(map(list, getattr(table, "axes", [])), axes, strict=False):
        if labels not in (names, list(range(len(names)))):
            raise ValueError(
                f"{name} has the labels {labels!r:.60}, where {names!r:.60} are expected. Pass states and symbols, "
                "and give every table their order."
            )


def _names(given: Any, name: str, size: int) -> list[Any]:
    if given is None:
        return list(range(size))
    cells = as_categories(given, name)
    if not len(cells) == len(cells.distinct()) == size:
        raise ValueError(f"{name} must list {size:,} distinct values other than None, as emissionprob has that many.")
    return [cells.cell(place) for place in range(size)]
