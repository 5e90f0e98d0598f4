"""Conditional probability tables: the views in `tables_`, and the parsing of those given to `from_tables`."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice, product
from typing import Any

import numpy as np

from fastml.core.column_adapter import is_pandas
from fastml.core.display import table as aligned
from fastml.core.errors import listed
from fastml.models.bayes.graph import Graph
from fastml.models.bayes.joint import JointDistribution
from fastml.models.bayes.states import States, find_states
from fastml.runtime.arrays import Array, read_only

_MAX_ROWS, _MAX_COLUMNS = 60, 16  # Limits for printing.
_SUM_TOL = 0.0101  # How far a given distribution may sum from 1, so that three times 0.33 passes.


class ProbabilityTable:
    """P(variable | parents). `probabilities` is read-only, with an axis for each parent and a last for the variable.

    Index it with a state of each parent for a distribution, and with one of the variable too for a number.
    """

    def __init__(self, joint: JointDistribution, variable: int) -> None:
        family = joint.graph.families[variable]
        self._names = [joint.graph.names[v] for v in family]
        self._states = [joint.states[v] for v in family]
        *self.parents, self.variable = self._names
        self.probabilities = read_only(joint.table(variable))

    __iter__ = None  # Otherwise Python would iterate through `__getitem__` with 0, 1, 2 and so on.

    def __getitem__(self, states: Any) -> Any:
        states = states if isinstance(states, tuple) else (states,)
        if len(states) - len(self.parents) not in (0, 1):
            raise ValueError(f"Give a state for each of {listed(self._names)}, or for all but the last.")
        found = self.probabilities[tuple(map(States.code, self._states, states, self._names))].tolist()
        return dict(zip(self._states[-1].values, found, strict=True)) if isinstance(found, list) else found

    def __repr__(self) -> str:
        *given, values = (states.values for states in self._states)
        rows = self.probabilities.reshape(-1, len(values))
        more = ["..."] * (len(values) > _MAX_COLUMNS)
        header = [*self.parents, *(f"{self.variable}={state}" for state in values[:_MAX_COLUMNS]), *more]
        body = (
            [*states, *map(_format, row[:_MAX_COLUMNS]), *more]
            for states, row in islice(zip(product(*given), rows, strict=True), _MAX_ROWS)
        )
        rest = [f"... and {len(rows) - _MAX_ROWS:,} more rows"] * (len(rows) > _MAX_ROWS)
        return "\n".join(aligned([header, *body], n_left=len(given)) + rest)


def _format(probability: float) -> str:
    return f"{probability:.0e}" if 0 < probability < 0.00005 else f"{probability:.4f}"


class ProbabilityTables(Mapping[Any, ProbabilityTable]):
    """The table of each variable."""

    def __init__(self, joint: JointDistribution) -> None:
        self._joint = joint

    def __getitem__(self, name: Any) -> ProbabilityTable:
        if name not in self._joint.graph:
            raise KeyError(name)
        return ProbabilityTable(self._joint, self._joint.graph.index(name))

    def __iter__(self) -> Iterator[Any]:
        return iter(self._joint.graph.names)

    def __len__(self) -> int:
        return len(self._joint.graph.names)

    def __repr__(self) -> str:
        return "\n\n".join(repr(ProbabilityTable(self._joint, tied[0])) for tied in self._joint.graph.tied)


def as_distributions(table: Array, error: Callable[[tuple[int, ...], str], Exception]) -> Array:
    """Renormalise rounded probabilities. `error(index, reason)` makes the exception for the first invalid row."""
    with np.errstate(invalid="ignore", over="ignore"):
        totals, lowest = table.sum(axis=-1), table.min(axis=-1)
    is_valid = (lowest >= 0) & (abs(totals - 1) <= _SUM_TOL)
    if not is_valid.all():
        row = tuple(map(int, np.unravel_index(is_valid.argmin(), is_valid.shape)))
        raise error(row, f"sum to {totals[row]:.6g}, not 1" if lowest[row] >= 0 else f"include {lowest[row]:g}")
    return table / totals[..., None]


def row_name(names: Sequence[Any], states: Sequence[Sequence[Any]], row: Iterable[Any]) -> str:
    """Describe a row of a family's table, such as: 'wet' given 'rain' = 'yes'."""
    given = ", ".join(f"{name!r} = {values[code]!r}" for name, values, code in zip(names, states, row, strict=False))
    return f"{names[-1]!r} given {given}" if given else repr(names[-1])


def joint_from_tables(graph: Graph, declared: Mapping[Any, Any], tables: Mapping[Any, Any]) -> JointDistribution:
    """Tables in any of the forms that `BayesianNetwork.from_tables` describes."""
    given = {graph.index(name, "which is named in tables"): _as_dicts(table) for name, table in tables.items()}
    named = {graph.names[v]: s for v, table in given.items() if (s := _named_states(table, graph.families[v]))}
    states = find_states(graph, named | dict(declared), {})
    arrays = []
    for tied, shape in zip(graph.tied, graph.shapes(list(map(len, states))), strict=True):
        found = [_parse(given[v], graph, graph.families[v], states, shape) for v in tied if v in given]
        if not found:
            raise ValueError(f"tables has none for {graph.names[tied[0]]!r}.")
        if not all(np.array_equal(found[0], other) for other in found):
            raise ValueError(f"{listed(graph.names[v] for v in tied)} share a table, but were given different ones.")
        arrays.append(found[0])
    return JointDistribution(graph, states, arrays)


def _as_dicts(table: Any) -> Any:
    """Convert pandas series and frames to dicts. Their labels may define the states, so are not aligned to them."""
    if is_pandas(table):
        return table.to_dict("index") if table.ndim == 2 else table.to_dict()
    return {given: _as_dicts(row) for given, row in table.items()} if isinstance(table, Mapping) else table


def _rows_of(table: Mapping[Any, Any], family: Sequence[int]) -> dict[Any, Any]:
    """A table's rows, each under a tuple of the parents' states."""
    if len(family) == 1:
        return {(): table}
    return {(given,) if len(family) == 2 else given: row for given, row in table.items()}


def _named_states(table: Any, family: Sequence[int]) -> list[Any]:
    if isinstance(table, ProbabilityTable):
        return table._states[-1].values
    rows = _rows_of(table, family).values() if isinstance(table, Mapping) else ()
    return list(dict.fromkeys(state for row in rows if isinstance(row, Mapping) for state in row))


def _parse(table: Any, graph: Graph, family: Sequence[int], all_states: list[States], shape: tuple[int, ...]) -> Array:
    names, states = [graph.names[v] for v in family], [all_states[v] for v in family]
    values = [s.values for s in states]
    if isinstance(table, ProbabilityTable):
        if [s.values for s in table._states] != values:
            raise ValueError(f"The table for {names[-1]!r} was made for other states, or for another order of them.")
        table = table.probabilities
    if isinstance(table, Mapping):
        array, is_given = np.zeros(shape), np.zeros(shape[:-1], np.bool_)
        for given, row in _rows_of(table, family).items():
            if not isinstance(given, tuple) or len(given) != len(family) - 1:
                raise ValueError(f"{names[-1]!r} has a row for {given!r}, not for a tuple of {listed(names[:-1])}.")
            index = tuple(map(States.code, states, given, names))
            if isinstance(row, Mapping):
                by_code = {states[-1].code(state, names[-1]): p for state, p in row.items()}
                row = [by_code.get(code, 0) for code in range(shape[-1])]
            array[index], is_given[index] = _as_float_table(row, shape[-1:], row_name(names, values, index)), True
        if not is_given.all():
            raise ValueError(f"tables has no row for {row_name(names, values, np.argwhere(~is_given)[0])}.")
    else:
        array = _as_float_table(table, shape, repr(names[-1]))
    return as_distributions(
        array, lambda row, reason: ValueError(f"The probabilities of {row_name(names, values, row)} {reason}.")
    )


def _as_float_table(values: Any, shape: tuple[int, ...], owner: str) -> Array:
    try:
        array = np.array(values, np.float64, order="C")
    except (TypeError, ValueError):
        array = np.empty(0)
    if array.shape != shape:
        raise ValueError(f"{owner} needs {math.prod(shape):,} probabilities in the shape {shape}, not {values!r:.60}.")
    return array
