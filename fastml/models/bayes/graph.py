"""The structure of a Bayesian network: its variables, their parents, and which of them share a table."""

import graphlib
import math
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

from fastml.core.errors import listed
from fastml.runtime.arrays import check_fits

MAX_PARENTS = 63  # A NumPy array has at most 64 axes.
_BYTES_PER_CELL = 8 * 6  # Counts, probabilities, log probabilities, and the copies made by an EM iteration.


def cell_bytes(n_cells: float, bytes_per_cell: int) -> tuple[str, int]:
    """A cell count as text for an error message, and its size in bytes. Both are capped at 10²¹ cells."""
    text = f"{int(n_cells):,} cells" if n_cells < 10**21 else "over 10^21 cells"
    return text, int(min(n_cells, 10**21)) * bytes_per_cell


class Graph:
    """Variables are indexed in the given order. A family is a variable's parents, followed by the variable.

    `tied[t]` lists the variables that share table t, and `order` is a topological order.
    """

    def __init__(self, parents: Mapping[Any, Sequence[Any]], shared: Iterable[Sequence[Any]] | None = None) -> None:
        if not parents:
            raise ValueError("A network needs at least one variable.")
        self.names = list(parents)
        self._indices = {name: index for index, name in enumerate(self.names)}
        self.families = [self._family(name, parents[name]) for name in self.names]
        self.order = self._topological_order()
        self.tied = self._tied_variables(shared or ())
        self.table_of = {variable: table for table, tied in enumerate(self.tied) for variable in tied}

    def __contains__(self, name: Any) -> bool:
        try:
            return name in self._indices
        except TypeError:  # It is not hashable.
            return False

    def index(self, name: Any, role: str = "") -> int:
        """The index of a variable. `role` tells an error message where the name occurred."""
        if name in self:
            return self._indices[name]
        texts = {str(known): known for known in self.names}
        close = get_close_matches(str(name), texts, 1)
        hint = f"Did you mean {texts[close[0]]!r}?" if close else f"It has {listed(self.names)}."
        raise ValueError(f"The network has no variable {name!r:.60}{role and ', '}{role}. {hint}")

    def parents(self) -> dict[Any, list[Any]]:
        return {self.names[family[-1]]: [self.names[parent] for parent in family[:-1]] for family in self.families}

    def shared(self) -> list[list[Any]]:
        return [[self.names[variable] for variable in tied] for tied in self.tied if len(tied) > 1]

    def shapes(self, sizes: Sequence[int]) -> list[tuple[int, ...]]:
        """The shape of each table, given the variables' cardinalities. Raises if the tables would not fit in memory."""
        shapes = [tuple(sizes[v] for v in self.families[tied[0]]) for tied in self.tied]
        cells = list(map(math.prod, shapes))
        largest = cells.index(max(cells))
        check_fits(
            cell_bytes(sum(cells), _BYTES_PER_CELL)[1],
            f"With {cell_bytes(cells[largest], 0)[0]} for {self.names[self.tied[largest][0]]!r}, the tables",
            "Give that variable fewer parents, or merge states.",
        )
        if max(map(len, shapes)) > MAX_PARENTS + 1:
            name = self.names[max(self.families, key=len)[-1]]
            raise ValueError(f"{name!r} has more parents than the limit of {MAX_PARENTS}.")
        return shapes

    def state_groups(self) -> list[list[int]]:
        """Groups of variables that must have the same states, because they index the same axis of a shared table."""
        group_of = [[variable] for variable in range(len(self.names))]
        for first, *others in self.tied:
            for other in others:
                for left, right in zip(self.families[first], self.families[other], strict=True):
                    small, large = sorted((group_of[left], group_of[right]), key=len)
                    if small is not large:
                        large += small
                        for variable in small:
                            group_of[variable] = large
        return [sorted(group) for variable, group in enumerate(group_of) if group[0] == variable]

    def ancestors(self, variables: Iterable[int]) -> set[int]:
        """Some variables and all their ancestors."""
        found = set(variables)
        queue = list(found)
        for variable in queue:
            for parent in self.families[variable]:
                if parent not in found:
                    found.add(parent)
                    queue.append(parent)
        return found

    def _family(self, name: Any, parents: Sequence[Any]) -> tuple[int, ...]:
        indices = [self.index(parent, f"which is named as a parent of {name!r}") for parent in parents]
        if len(set(indices)) < len(indices):
            raise ValueError(f"{name!r} has the parent {max(parents, key=parents.count)!r} twice.")
        return *indices, self._indices[name]

    def _topological_order(self) -> list[int]:
        try:
            return list(graphlib.TopologicalSorter({f[-1]: f[:-1] for f in self.families}).static_order())
        except graphlib.CycleError as error:
            cycle = listed((self.names[variable] for variable in error.args[1]), " -> ")
            raise ValueError(f"The graph has a cycle: {cycle}. Remove one of its edges.") from None

    def _tied_variables(self, shared: Iterable[Sequence[Any]]) -> list[list[int]]:
        groups = [[self.index(name, "which is named in shared") for name in group] for group in shared if group]
        unshared = set(range(len(self.names)))
        for group in groups:
            for variable in group:
                name = self.names[variable]
                if variable not in unshared:
                    raise ValueError(f"shared names {name!r} twice. List all the users of one table together, once.")
                if len(self.families[variable]) != len(self.families[group[0]]):
                    first = self.names[group[0]]
                    raise ValueError(f"{first!r} and {name!r} cannot share a table: their numbers of parents differ.")
                unshared.remove(variable)
        return sorted(groups + [[variable] for variable in unshared])
