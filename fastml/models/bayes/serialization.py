"""A network as plain Python values: the rules for its structure parameters, and its state in the model file."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from fastml.core.model_file import State
from fastml.core.parameters import Rule, integer
from fastml.models.bayes.graph import Graph
from fastml.models.bayes.joint import JointDistribution
from fastml.models.bayes.states import States, find_states

MAX_STATES = 2**24


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | range) and all(isinstance(item, Hashable) for item in value)


def _are_states(value: Any) -> bool:
    return integer(1, MAX_STATES).allows(value) or _is_list(value.tolist() if isinstance(value, np.ndarray) else value)


PARENTS = Rule(
    "a dict from each variable to a list of its parents",
    lambda x: isinstance(x, Mapping) and all(map(_is_list, x.values())),
)
STATES = Rule(
    f"a dict from variables to lists of states, or to numbers of states up to {MAX_STATES:,}",
    lambda x: isinstance(x, Mapping) and all(map(_are_states, x.values())),
)
SHARED = Rule("a list of lists of variables", lambda x: isinstance(x, list | tuple) and all(map(_is_list, x)))


def structure_of(graph: Graph, states: Sequence[States]) -> dict[str, Any]:
    """A network without its tables, as plain values. Variables that must have the same states list them once."""
    listed = {graph.names[kind[0]]: states[kind[0]].values for kind in graph.state_groups()}
    return {"parents": graph.parents(), "shared": graph.shared(), "states": listed}


def joint_to_state(joint: JointDistribution) -> dict[str, Any]:
    cells = np.concatenate([table.ravel() for table in joint.tables])
    return structure_of(joint.graph, joint.states) | {"cells": cells}


def joint_from_state(state: State) -> JointDistribution:
    for name, rule in ("parents", PARENTS), ("shared", SHARED), ("states", STATES):
        rule.check(name, state[name])
    if not all(isinstance(states, list) for states in state["states"].values()):
        raise ValueError("states has the wrong type")
    graph = Graph(state["parents"], state["shared"])
    states = find_states(graph, state["states"], {})
    shapes = graph.shapes(list(map(len, states)))
    ends = np.cumsum(list(map(math.prod, shapes)))
    cells = state.array("cells", (int(ends[-1]),), np.float64)
    tables = list(map(np.reshape, np.split(cells, ends[:-1]), shapes))
    if not 0 <= cells.min() <= cells.max() <= 1 or any(abs(t.sum(axis=-1) - 1).max() > 1e-6 for t in tables):
        raise ValueError("a table holds no probabilities")
    return JointDistribution(graph, states, tables)
