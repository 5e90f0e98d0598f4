"""Heuristics for the elimination order, which determines the size of the intermediate factors."""

import heapq
import math
from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from fastml.runtime.arrays import offsets_of

_MAX_AXES = 32
MAX_COST = 2**_MAX_AXES  # In cells. Hardly any machine holds more, so costlier orders are not worth refining.
# Cheaper min-fill orders are accepted without trying the second heuristic.
_MIN_COST_FOR_RCM = 2**22
Adjacency = dict[int, set[int]]


class EliminationOrder(NamedTuple):
    n_cells: float  # The total size of the intermediate factors, or infinity above the limit.
    variables: list[int]


def elimination_order(scopes: Sequence[Sequence[int]], sizes: Sequence[int], limit: int) -> EliminationOrder:
    """The cheaper of two orders for the variables in `scopes`. Above `limit` cells, it stops optimising."""
    greedy = _weighted_min_fill(_interaction_graph(scopes), sizes, limit)
    if min(greedy.n_cells, limit) < _MIN_COST_FOR_RCM:
        return greedy
    rcm = _reverse_cuthill_mckee(_interaction_graph(scopes), sizes, limit)
    return rcm if rcm.n_cells < greedy.n_cells else greedy


def _interaction_graph(scopes: Iterable[Sequence[int]]) -> Adjacency:
    neighbors: Adjacency = {}
    for scope in scopes:
        for variable in scope:
            neighbors.setdefault(variable, set()).update(scope)
    for variable, adjacent in neighbors.items():
        adjacent.remove(variable)
    return neighbors


def _cells(variable: int, adjacent: set[int], sizes: Sequence[int]) -> float:
    return math.prod(map(sizes.__getitem__, adjacent), start=sizes[variable]) if len(adjacent) < _MAX_AXES else math.inf


def _weighted_min_fill(neighbors: Adjacency, sizes: Sequence[int], limit: int) -> EliminationOrder:
    """Greedy weighted min-fill (Koller and Friedman 2009, chapter 9).

    Eliminating a variable connects all its neighbours. The next variable is the one whose fill edges weigh least, where
    an edge weighs the product of its ends' cardinalities. Ties go to the smallest factor.
    """

    def cost(variable: int) -> tuple[float, float, int]:
        adjacent = neighbors[variable]
        if (cells := _cells(variable, adjacent, sizes)) > limit:
            return math.inf, len(adjacent), variable
        fill = sum([sizes[a] * (sum(map(sizes.__getitem__, adjacent - neighbors[a])) - sizes[a]) for a in adjacent])
        return fill // 2, cells, variable  # Each edge was counted from both ends.

    costs = {variable: cost(variable) for variable in neighbors}
    queue = sorted(costs.values())
    order: list[int] = []
    n_cells = 0.0
    while costs:
        fill, cells, variable = entry = heapq.heappop(queue)
        if costs.get(variable) != entry:  # A stale entry.
            continue
        n_cells += cells
        if fill == math.inf or n_cells > limit:  # Rows that observe most of the rest may still be tractable.
            return EliminationOrder(math.inf, order + sorted(costs, key=lambda other: len(neighbors[other])))
        del costs[variable]
        order.append(variable)
        adjacent, changed = neighbors.pop(variable), set()
        for other in adjacent:
            neighbors[other].remove(variable)
        for a, b in combinations(adjacent, 2) if fill else ():
            if b not in neighbors[a]:
                for other in (neighbors[a] & neighbors[b]) - adjacent:
                    costs[other] = costs[other][0] - sizes[a] * sizes[b], *costs[other][1:]
                    changed.add(other)
                neighbors[a].add(b)
                neighbors[b].add(a)
        costs |= {other: cost(other) for other in adjacent}
        for other in changed | adjacent:
            heapq.heappush(queue, costs[other])
    return EliminationOrder(n_cells, order)


def _reverse_cuthill_mckee(neighbors: Adjacency, sizes: Sequence[int], limit: int) -> EliminationOrder:
    """An order of low bandwidth. On grids and unrolled models, min-fill opens many fronts that merge too wide."""
    from scipy.sparse import csgraph, csr_array

    variables = list(neighbors)
    number = {variable: n for n, variable in enumerate(variables)}
    edges = [number[other] for adjacent in neighbors.values() for other in adjacent]
    offsets = offsets_of(np.array(list(map(len, neighbors.values())))).astype(np.int32)
    graph = csr_array((np.ones(len(edges)), np.array(edges, np.int32), offsets), (len(variables),) * 2)
    order = [variables[n] for n in csgraph.reverse_cuthill_mckee(graph.sorted_indices(), symmetric_mode=True)]
    rank, n_cells = {variable: n for n, variable in enumerate(order)}, 0.0
    for variable in order:
        adjacent = {other for other in neighbors[variable] if rank[other] > rank[variable]}
        n_cells += _cells(variable, adjacent, sizes)
        if n_cells > limit:
            return EliminationOrder(math.inf, order)
        if adjacent:  # The next neighbour to be eliminated inherits the others.
            neighbors[min(adjacent, key=rank.__getitem__)] |= adjacent
    return EliminationOrder(n_cells, order)
