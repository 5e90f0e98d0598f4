"""The order in which to eliminate variables, which decides how large the tables on the way become."""

import heapq
import math
from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from fastml.core.memory import offsets_of

_MOST_AXES = 32
MOST_SHARES = 2**_MOST_AXES  # Hardly any memory holds more cells, so time spent on ranking such steps would be lost.
_WORTH_A_SECOND_TRY = 2**22
Neighbours = dict[int, set[int]]


class EliminationOrder(NamedTuple):
    n_shares: float  # The cells of all the tables on the way, or infinity if they pass the limit.
    variables: list[int]


def elimination_order(scopes: Sequence[Sequence[int]], sizes: Sequence[int], limit: int) -> EliminationOrder:
    """The variables of some factors, in the better of two orders. Past `limit` cells, the order is only rough."""
    greedy = _by_least_fill(_neighbours(scopes), sizes, limit)
    if min(greedy.n_shares, limit) < _WORTH_A_SECOND_TRY:
        return greedy
    sweep = _by_sweep(_neighbours(scopes), sizes, limit)
    return sweep if sweep.n_shares < greedy.n_shares else greedy


def _neighbours(scopes: Iterable[Sequence[int]]) -> Neighbours:
    neighbours: Neighbours = {}
    for scope in scopes:
        for variable in scope:
            neighbours.setdefault(variable, set()).update(scope)
    for variable, around in neighbours.items():
        around.remove(variable)
    return neighbours


def _cells(variable: int, around: set[int], sizes: Sequence[int]) -> float:
    return math.prod(map(sizes.__getitem__, around), start=sizes[variable]) if len(around) < _MOST_AXES else math.inf


def _by_least_fill(neighbours: Neighbours, sizes: Sequence[int], limit: int) -> EliminationOrder:
    """Greedy weighted min-fill.

    Eliminating a variable joins all its neighbours. The next to go is the one whose new edges weigh least, where an
    edge weighs the product of its ends' sizes. Among equals it is the one with the smallest table.
    """

    def cost(variable: int) -> tuple[float, float, int]:
        around = neighbours[variable]
        if (cells := _cells(variable, around, sizes)) > limit:
            return math.inf, len(around), variable
        twice = sum([sizes[a] * (sum(map(sizes.__getitem__, around - neighbours[a])) - sizes[a]) for a in around])
        return twice // 2, cells, variable

    costs = {variable: cost(variable) for variable in neighbours}
    queue = sorted(costs.values())
    order: list[int] = []
    n_shares = 0.0
    while costs:
        fill, cells, variable = entry = heapq.heappop(queue)
        if costs.get(variable) != entry:  # It was queued again since.
            continue
        n_shares += cells
        if fill == math.inf or n_shares > limit:  # Rows that observe most of the rest may still be within reach.
            return EliminationOrder(math.inf, order + sorted(costs, key=lambda other: len(neighbours[other])))
        del costs[variable]
        order.append(variable)
        around, changed = neighbours.pop(variable), set()
        for other in around:
            neighbours[other].remove(variable)
        for a, b in combinations(around, 2) if fill else ():
            if b not in neighbours[a]:
                for other in (neighbours[a] & neighbours[b]) - around:
                    costs[other] = costs[other][0] - sizes[a] * sizes[b], *costs[other][1:]
                    changed.add(other)
                neighbours[a].add(b)
                neighbours[b].add(a)
        costs |= {other: cost(other) for other in around}
        for other in changed | around:
            heapq.heappush(queue, costs[other])
    return EliminationOrder(n_shares, order)


def _by_sweep(neighbours: Neighbours, sizes: Sequence[int], limit: int) -> EliminationOrder:
    """One front from end to end. A greedy order opens many on a grid or an unrolled model, and they merge too wide."""
    from scipy.sparse import csgraph, csr_array

    variables = list(neighbours)
    number = {variable: n for n, variable in enumerate(variables)}
    edges = [number[other] for around in neighbours.values() for other in around]
    offsets = offsets_of(np.array(list(map(len, neighbours.values())))).astype(np.int32)
    graph = csr_array((np.ones(len(edges)), np.array(edges, np.int32), offsets), (len(variables),) * 2)
    order = [variables[n] for n in csgraph.reverse_cuthill_mckee(graph.sorted_indices(), symmetric_mode=True)]
    place, n_shares = {variable: n for n, variable in enumerate(order)}, 0.0
    for variable in order:
        around = {other for other in neighbours[variable] if place[other] > place[variable]}
        n_shares += _cells(variable, around, sizes)
        if n_shares > limit:
            return EliminationOrder(math.inf, order)
        if around:  # The first of them to go inherits the others.
            neighbours[min(around, key=place.__getitem__)] |= around
    return EliminationOrder(n_shares, order)
