"""The states of a network's variables, and the validation and encoding of input columns as state indices."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from operator import length_hint
from typing import Any

import numpy as np

from fastml.core.column_adapter import labelled_columns
from fastml.core.errors import listed
from fastml.features.category_codes import MISSING, UNKNOWN, Categories, as_categories, canonical_value, sorted_distinct
from fastml.models.bayes.graph import Graph
from fastml.runtime.arrays import Array, check_fits
from fastml.runtime.threads import parallel_map

_MIN_PARALLEL_ROWS = 2**18


class States:
    """The states of one variable, or of several that share a table."""

    def __init__(self, values: Any, name: Any) -> None:
        column = as_categories(list(range(values) if isinstance(values, Integral) else values), f"{name!r}'s states")
        self.values = [column.cell(row) for row in range(len(column))]
        self.codes = {value: code for code, value in enumerate(self.values)}
        if None in self.codes or not self.values:
            raise ValueError(f"{name!r} needs at least one state, and none may be None or NaN, which mean unobserved.")
        if len(self.codes) < len(self.values):
            duplicate = next(value for code, value in enumerate(self.values) if self.codes[value] != code)
            raise ValueError(f"{name!r} has the state {duplicate!r} twice.")

    def __len__(self) -> int:
        return len(self.values)

    def code(self, value: Any, name: Any, where: str = "") -> int:
        try:
            return self.codes[canonical_value(value)]
        except (KeyError, TypeError):
            hint = " A state that training may lack belongs in `states`." * bool(where)
            raise ValueError(
                f"{name!r} has no state {value!r:.60}{where}. It has {listed(self.values)}.{hint}"
            ) from None

    def column(self, codes: Array) -> Array:
        """Decode state indices, to numbers or booleans if all states are such, and otherwise to objects."""
        is_plain = set(map(type, self.values)) in ({bool}, {float}) or all(
            type(value) is int and abs(value) < 2**63 for value in self.values
        )
        return (np.array(self.values) if is_plain else np.fromiter(self.values, object, len(self))).take(codes)


def find_states(graph: Graph, declared: Mapping[Any, Any], columns: Mapping[int, Categories]) -> list[States]:
    """Each variable's states: those declared, or else those that occur. A shared table has one list for each axis."""
    known = {graph.index(name, "which is named in states"): States(values, name) for name, values in declared.items()}
    for group in graph.state_groups():
        first, *others = [variable for variable in group if variable in known] or group[:1]
        name = graph.names[first]
        if first not in known:
            seen = sorted_distinct(value for v in group if v in columns for value in _states_in(columns[v]))
            if not seen:
                raise ValueError(
                    f"No state of {name!r} is known. If the variable is hidden, list or count its states, as in "
                    f"states={{{name!r}: 2}}."
                )
            known[first] = States(seen, name)
        for other in others:
            if known[other].values != known[first].values:
                raise ValueError(
                    f"{name!r} and {graph.names[other]!r} index one axis of a shared table, so they need the same "
                    "states in the same order."
                )
        known |= dict.fromkeys(group, known[first])
    return [known[variable] for variable in range(len(graph.names))]


def _states_in(column: Categories) -> list[Any]:
    return column.values if column.is_declared else column.distinct()


def threads_for_columns(n_rows: int, n_threads: int) -> int:
    """On short columns, threads would mostly wait for the GIL."""
    return n_threads if n_rows >= _MIN_PARALLEL_ROWS else 1


def check_table(X: Any) -> dict[Any, Any]:
    if not (table := labelled_columns(X)):
        raise ValueError(f"X must be a non-empty data frame, dict of columns or list of dicts, not {X!r:.60}.")
    return table


def read_columns(graph: Graph, X: Any, n_threads: int) -> dict[int, Categories]:
    """The columns of X by variable, all of one length."""
    table = check_table(X)
    names = [name for name in graph.names if name in table]
    if len(names) < min(len(table), len(graph.names)):  # A misspelt column must not pass for a hidden variable.
        raise ValueError(
            f"X has no column for {listed(name for name in graph.names if name not in table)}, and the network has no "
            f"variable {listed(name for name in table if name not in graph)}. Rename those columns, or drop them."
        )
    n_threads = threads_for_columns(length_hint(table[names[0]]), n_threads)
    columns = parallel_map(lambda name: as_categories(table[name], f"the column {name!r}"), names, n_threads)
    for name, column in zip(names, columns, strict=True):
        if len(column) != len(columns[0]):
            raise ValueError(f"The column {names[0]!r} has {len(columns[0])} rows, but {name!r} has {len(column)}.")
    if not len(columns[0]):
        raise ValueError("X has no rows.")
    return dict(zip(map(graph.index, names), columns, strict=True))


def encode(graph: Graph, states: Sequence[States], columns: Mapping[int, Categories], n_threads: int) -> Array:
    """int32 state indices of the shape (variables, rows). A variable with one state is always observed."""
    shape = len(states), len(next(iter(columns.values())))
    check_fits(4 * shape[0] * shape[1], f"{shape[1]:,} rows of {shape[0]:,} variables", "Use fewer rows at a time.")
    codes = np.empty(shape, np.int32)

    def fill(variable: int) -> None:
        if variable not in columns:
            codes[variable] = MISSING
        elif columns[variable].codes_in(states[variable].codes, codes[variable]).min() == UNKNOWN:
            row = int(codes[variable].argmin())
            states[variable].code(columns[variable].cell(row), graph.names[variable], f", which row {row} holds")
        if len(states[variable]) == 1:
            codes[variable] = 0

    parallel_map(fill, range(len(states)), threads_for_columns(shape[1], n_threads))
    return codes
