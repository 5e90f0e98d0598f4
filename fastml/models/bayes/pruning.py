"""Pruning the factors that cannot affect a query. `codes` is (variables, rows), and negative where unobserved."""

from collections.abc import Collection, Iterable

import numpy as np

from fastml.models.bayes.elimination_plan import PRUNED
from fastml.models.bayes.graph import Graph
from fastml.runtime.arrays import Array


def ever_missing(codes: Array) -> set[int]:
    """The variables that some row leaves unobserved."""
    return set(np.flatnonzero(codes.min(axis=1) < 0).tolist())


def ever_observed(codes: Array) -> list[int]:
    return np.flatnonzero(codes.max(axis=1) >= 0).tolist()


def prune_barren(graph: Graph, codes: Array, targets: Collection[int] = ()) -> list[int]:
    """Mark each row's barren variables as `PRUNED`, and return the variables that some row needs.

    A variable is barren unless it or a descendant is observed or a target. Its table then sums to 1 and drops out.
    """
    needed = graph.ancestors([*ever_observed(codes), *targets])
    codes[[variable for variable in range(len(codes)) if variable not in needed]] = PRUNED
    if codes.shape[1] > 1:
        is_needed = {v: (codes[v] >= 0) | (v in targets) for v in ever_missing(codes) & needed}
        for variable in filter(needed.__contains__, reversed(graph.order)):
            for parent in filter(is_needed.__contains__, graph.families[variable][:-1]):
                is_needed[parent] |= is_needed.get(variable, True)
            if variable in is_needed:
                codes[variable, ~is_needed[variable]] = PRUNED
    return sorted(needed)


def connected_factors(
    graph: Graph, variables: Iterable[int], unobserved: set[int], targets: Iterable[int], kept: Iterable[int]
) -> list[int]:
    """The `variables` whose factors are connected, through unobserved variables, to a target or to one of `kept`."""
    factors_of: dict[int, list[int]] = {}
    for variable in variables:
        for v in unobserved.intersection(graph.families[variable]):
            factors_of.setdefault(v, []).append(variable)
    queue = [*kept, *(factor for target in targets for factor in factors_of.pop(target, ()))]
    for variable in queue:
        for v in graph.families[variable]:
            queue += factors_of.pop(v, ())
    return sorted(set(queue))
