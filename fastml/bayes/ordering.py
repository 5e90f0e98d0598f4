"""The order in which to eliminate variables, which decides how large the tables on the way become."""

import heapq
import math
from collections.abc import Iterable, Sequence
from itertools import combinations

_HOPELESS_BITS = 40  # No memory holds a table of 2^40 cells, so time spent on ranking such steps would be lost.


def elimination_order(scopes: Iterable[Sequence[int]], sizes: Sequence[int]) -> tuple[list[int], float]:
    """The variables of some factors, greedily by weighted min-fill, and the cells of all the tables on the way.

    Eliminating a variable joins all its neighbours. The next to go is the one whose new edges weigh least, where an
    edge weighs the product of its ends' sizes. Among equals it is the one that leaves the smallest table.
    """
    neighbours: dict[int, set[int]] = {}
    for scope in scopes:
        for variable in scope:
            neighbours.setdefault(variable, set()).update(scope)
    for variable, around in neighbours.items():
        around.remove(variable)

    def cost(variable: int) -> tuple[float, int, int]:
        around = neighbours[variable]
        if len(around) > _HOPELESS_BITS or (cells := math.prod([sizes[v] for v in around])) >> _HOPELESS_BITS:
            return math.inf, len(around), variable
        fill = sum([sizes[a] * sizes[b] for a, b in combinations(around, 2) if b not in neighbours[a]])
        return fill, cells, variable

    costs = {variable: cost(variable) for variable in neighbours}
    queue = sorted(costs.values())
    order, n_cells = [], 0
    while costs:
        fill, n_left, variable = entry = heapq.heappop(queue)
        if costs.get(variable) != entry:  # It was queued again since.
            continue
        del costs[variable]
        order.append(variable)
        if fill == math.inf:  # Rows in which few of the rest are unobserved may still be within reach.
            return order + sorted(costs, key=costs.__getitem__), math.inf
        n_cells += n_left * sizes[variable]
        for changed in _eliminate(variable, neighbours):
            costs[changed] = cost(changed)
            heapq.heappush(queue, costs[changed])
    return order, n_cells


def _eliminate(variable: int, neighbours: dict[int, set[int]]) -> set[int]:
    """Take a variable out of the graph, and say whose costs that changes."""
    around = neighbours.pop(variable)
    changed = set(around)
    for other in around:
        neighbours[other].remove(variable)
    for a, b in combinations(around, 2):
        if b not in neighbours[a]:
            changed |= neighbours[a] & neighbours[b]
            neighbours[a].add(b)
            neighbours[b].add(a)
    return changed
