"""Bayesian networks by brute force, on the table of all their variables together."""

import warnings

import numpy as np

from fastml import BayesianNetwork


def pyagrum():
    with warnings.catch_warnings(action="ignore"):  # Its import warns, and crashes if that is an error.
        import pyagrum

    return pyagrum


def random_network(seed, n_variables=7, zeros=0.0, sizes=(1, 2, 2, 3, 4), **params):
    """The variables are the numbers from 0, in no topological order, and so are the states."""
    rng = np.random.default_rng(seed)
    order = rng.permutation(n_variables).tolist()
    parents = {v: rng.permutation(order[: order.index(v)])[: rng.integers(4)].tolist() for v in range(n_variables)}
    states = {v: int(rng.choice(sizes)) for v in parents}
    tables = {}
    for variable, own in parents.items():
        table = rng.exponential(size=[states[member] for member in [*own, variable]])
        table *= (rng.random(table.shape) >= zeros) | (table == table.max(axis=-1, keepdims=True))
        tables[variable] = table / table.sum(axis=-1, keepdims=True)
    return BayesianNetwork.from_tables(parents, tables, states=states, **params)


def with_missing(rows, fraction, seed=0):
    rng = np.random.default_rng(seed)
    return {name: np.where(rng.random(len(column)) < fraction, None, column) for name, column in rows.items()}


def each_row(columns):
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


def axes_of(network, names):
    return [list(network.states_).index(name) for name in names]


def joint(network, given=None):
    """P(all variables), with zeros where the evidence does not hold."""
    operands = []
    for name, table in network.tables_.items():
        operands += [table.probabilities, axes_of(network, [*table.parents, name])]
    for name, state in (given or {}).items():
        if state is not None:
            operands += [np.array([own == state for own in network.states_[name]]), axes_of(network, [name])]
    return np.einsum(*operands, range(len(network.states_)))


def marginal(network, table, names):
    return np.einsum(table, range(table.ndim), axes_of(network, names))


def has_evidence_below(network, name, row):
    children = (child for child, own in network.parents.items() if name in own)
    is_known = row.get(name) is not None or len(network.states_[name]) == 1
    return is_known or any(has_evidence_below(network, child, row) for child in children)


def em_round(network, rows, weights, hard):
    """The tables after one more EM iteration, by variable, and the objective before it."""
    groups = network.shared or []
    first_user = {name: name for name in network.states_} | {name: group[0] for group in groups for name in group}
    counts = {name: np.zeros(network.tables_[name].probabilities.shape) for name in first_user.values()}
    objective = 0.0
    if network.smoothing:
        objective += network.smoothing * sum(np.log(network.tables_[name].probabilities).sum() for name in counts)
    for row, weight in zip(each_row(rows), weights, strict=True):
        table = joint(network, row)
        if hard:
            table = np.where(np.arange(table.size).reshape(table.shape) == table.argmax(), table, 0)
        objective += weight * np.log(table.sum())
        for name, own in network.parents.items():
            if hard or has_evidence_below(network, name, row):
                counts[first_user[name]] += weight * marginal(network, table, [*own, name]) / table.sum()
    for table in counts.values():
        table += network.smoothing
        table[table.sum(axis=-1) == 0] = 1
        table /= table.sum(axis=-1, keepdims=True)
    return {name: counts[first] for name, first in first_user.items()}, objective
