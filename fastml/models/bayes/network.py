"""The `BayesianNetwork` estimator."""

import math
from collections.abc import Hashable, Mapping, Sequence
from itertools import product
from typing import Any, Self

import numpy as np

from fastml.core.errors import counted
from fastml.core.estimator import ThreadedEstimator
from fastml.core.model_file import State
from fastml.core.parameters import FLAG, NON_NEGATIVE, NONE, SEED, Rule, Seed, draw_seed, integer, one_of, parameter
from fastml.core.targets import check_weights, is_missing
from fastml.features.category_codes import MISSING
from fastml.models.bayes.counting import warn_em_not_converged
from fastml.models.bayes.elimination import EliminationResult
from fastml.models.bayes.graph import Graph
from fastml.models.bayes.joint import JointDistribution
from fastml.models.bayes.parameter_estimation import ParameterEstimate, ParameterEstimator
from fastml.models.bayes.probability_tables import ProbabilityTables, joint_from_tables
from fastml.models.bayes.states import States, check_table, encode, find_states, read_columns
from fastml.runtime.arrays import Array, check_fits

# Restarts of EM for n_init="auto". One start often missed the best maximum; the number is a trade-off with time.
_N_INIT_HIDDEN = 5
_MAX_STATES = 2**24


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | range) and all(isinstance(item, Hashable) for item in value)


def _are_states(value: Any) -> bool:
    return integer(1, _MAX_STATES).allows(value) or _is_list(value.tolist() if isinstance(value, np.ndarray) else value)


_PARENTS = Rule(
    "a dict from each variable to a list of its parents",
    lambda x: isinstance(x, Mapping) and all(map(_is_list, x.values())),
)
_STATES = Rule(
    f"a dict from variables to lists of states, or to numbers of states up to {_MAX_STATES:,}",
    lambda x: isinstance(x, Mapping) and all(map(_are_states, x.values())),
)
_SHARED = Rule("a list of lists of variables", lambda x: isinstance(x, list | tuple) and all(map(_is_list, x)))


class BayesianNetwork(ThreadedEstimator):
    """A directed acyclic graph of discrete variables, each with a conditional probability table given its `parents`.

    X is a data frame, a dict of columns or a list of dicts. None is a missing value, and a variable without a column is
    hidden. The tables are estimated by counting, or by EM if anything is unobserved.

    Args:
        parents: For each variable, a list of its parents. None makes each column an independent variable.
        states: For some variables, a list of their states or a number of them. The others have those that occur.
        shared: Lists of variables that use one table.
        smoothing: The pseudo-count added to every cell. 0 is maximum likelihood.
        em: "soft" weights each completion of a row by its posterior, and "hard" takes only the most probable.
        max_iter: The maximum number of EM iterations.
        tol: Stop once an iteration improves the objective by at most this per row. None runs all iterations.
        n_init: The number of random restarts of EM. The best is kept. "auto" is 5 with a hidden variable, or else 1.
        warm_start: Start EM from the current tables.
        random_state: Seeds the initialisation.
        n_jobs: The number of threads. None uses every core.

    Attributes:
        tables_, states_: Each variable's conditional probability table, and its states.
        objectives_: The log-likelihood plus the log prior of the smoothing, after each iteration.
        n_iter_: The number of iterations. A fit without EM counts as one.

    >>> net = BayesianNetwork({"genre": [], "rating": ["genre"]}, states={"rating": [1, 2, 3, 4, 5]}, smoothing=1)
    >>> net = net.fit({"genre": ["d", "d", "d", "c", "c"], "rating": [4, 4, 5, 1, 5]})
    >>> {rating: round(p, 3) for rating, p in net.query("rating", given={"genre": "d"}).items()}
    {1: 0.125, 2: 0.125, 3: 0.125, 4: 0.375, 5: 0.25}
    >>> net.most_probable(given={"rating": 1})
    {'genre': 'c'}
    """

    parents: Mapping[Any, Sequence[Any]] | None = parameter(None, NONE | _PARENTS, positional=True)
    states: Mapping[Any, Sequence[Any] | int] | None = parameter(None, NONE | _STATES)
    shared: Sequence[Sequence[Any]] | None = parameter(None, NONE | _SHARED)
    smoothing: float = parameter(0.0, NON_NEGATIVE)
    em: str = parameter("soft", one_of("soft", "hard"))
    max_iter: int = parameter(1000, integer(1))
    tol: float | None = parameter(1e-6, NONE | NON_NEGATIVE)
    n_init: int | str = parameter("auto", one_of("auto") | integer(1))
    warm_start: bool = parameter(False, FLAG)
    random_state: Seed = parameter(0, SEED)

    @classmethod
    def from_tables(cls, parents: Mapping[Any, Sequence[Any]], tables: Mapping[Any, Any], **params: Any) -> Self:
        """A network that is ready for use, with the given table for each variable.

        A row is a dict from states to probabilities or, if `states` has them, a list. A table is one row, or a dict of
        rows by the parent's state or by a tuple of the parents' states, or an array with an axis for each parent.
        """
        network = cls(parents=parents, **params)
        network._check_params()
        Rule("a dict from variables to tables", lambda x: isinstance(x, Mapping)).check("tables", tables)
        network._set_fitted(joint_from_tables(Graph(parents, network.shared), network.states or {}, tables), [])
        return network.set_params(states={name: list(states) for name, states in network.states_.items()})

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn every table. `y` must be None."""
        self._check_params()
        _check_no_labels(y)
        n_threads = self._n_threads
        graph = Graph(dict.fromkeys(check_table(X), ()) if self.parents is None else self.parents, self.shared)
        columns = read_columns(graph, X, n_threads)
        start = self._joint if self.warm_start and self.__sklearn_is_fitted__() else None
        states = find_states(graph, {**(self.states_ if start else {}), **(self.states or {})}, columns)
        if start and _structure_of(start.graph, start.states) != _structure_of(graph, states):
            raise ValueError("warm_start needs the parents, states and shared tables that the network has now.")
        codes = encode(graph, states, columns, n_threads)
        weights = None if sample_weight is None else np.array(check_weights(sample_weight, codes.shape[1]))
        sizes, hard = list(map(len, states)), self.em == "hard"
        estimator = ParameterEstimator(graph, sizes, codes, weights, self.smoothing, hard, n_threads)
        estimate = self._fit_em(estimator, start) if estimator.needs_em else estimator.fit_complete()
        self._set_fitted(JointDistribution(graph, states, estimate.tables), estimate.objectives)
        return self

    def query(self, variable: Any, given: Mapping[Any, Any] | None = None) -> dict[Any, float]:
        """P(variable | given), by state. For a list of variables the keys are tuples of states."""
        targets, is_joint = self._targets(variable)
        answer = _check_possible(self._joint.posteriors(self._evidence(given), targets, 1), given).posteriors[0]
        states = [self._joint.states[target].values for target in targets]
        return dict(zip(product(*states) if is_joint else states[0], answer.tolist(), strict=True))

    def most_probable(self, given: Mapping[Any, Any] | None = None) -> dict[Any, Any]:
        """The MAP assignment: the jointly most probable states of all the variables that are not given."""
        codes = self._evidence(given)
        _check_possible(self._joint.map_assignment(codes, 1), given)
        observed = {name for name, state in dict({} if given is None else given).items() if not is_missing(state)}
        found = zip(self._joint.graph.names, self._joint.states, codes[:, 0], strict=True)
        return {name: states.values[code] for name, states, code in found if name not in observed}

    def posteriors(self, X: Any, variable: Any) -> Array:
        """`query` with each row as the evidence: an array with an axis for the rows and one for each variable."""
        targets, _ = self._targets(variable)
        result = _check_possible(self._joint.posteriors(self._encode(X), targets, self._n_threads))
        return result.posteriors.reshape(-1, *(self._joint.sizes[target] for target in targets))

    def impute(self, X: Any) -> dict[Any, Array]:
        """A column for every variable, with each row's missing values filled in by `most_probable`."""
        codes = self._encode(X)
        _check_possible(self._joint.map_assignment(codes, self._n_threads))
        return self._decode(codes)

    def sample(self, n_samples: int = 1, random_state: Seed = None) -> dict[Any, Array]:
        """Independent samples, as a dict of columns. Without `random_state`, each call gives different ones."""
        self._check_fitted()
        integer(0).check("n_samples", n_samples)
        SEED.check("random_state", random_state)
        check_fits(12 * int(n_samples) * len(self.states_), counted(n_samples, "row"), "Sample fewer at a time.")
        return self._decode(self._joint.sample(int(n_samples), np.random.default_rng(draw_seed(random_state))))

    def score_samples(self, X: Any) -> Array:
        """The log-likelihood of each row's observed values."""
        codes = self._encode(X)
        return self._joint.log_probabilities(codes, self._n_threads)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log-likelihood of a row."""
        _check_no_labels(y)
        scores = self.score_samples(X)
        weights = check_weights(sample_weight, len(scores))
        return float(np.average(scores[weights > 0], weights=weights[weights > 0]))

    def _fit_em(self, estimator: ParameterEstimator, start: JointDistribution | None) -> ParameterEstimate:
        n_runs = (_N_INIT_HIDDEN if estimator.has_hidden else 1) if self.n_init == "auto" else int(self.n_init)
        init = start.tables if start else np.random.default_rng(draw_seed(self.random_state))
        runs = (estimator.fit_em(init, self.max_iter, self.tol) for _ in range(1 if start else n_runs))
        best = max(runs, key=lambda run: run.objectives[-1])
        if not best.has_converged:
            warn_em_not_converged(self.max_iter)
        return best

    def _set_fitted(self, joint: JointDistribution, objectives: list[float]) -> None:
        self._joint, self.tables_ = joint, ProbabilityTables(joint)
        lists = {states: list(states.values) for states in set(joint.states)}
        self.states_ = {name: lists[states] for name, states in zip(joint.graph.names, joint.states, strict=True)}
        self.objectives_, self.n_iter_ = np.array(objectives, np.float64), len(objectives)

    def _targets(self, variable: Any) -> tuple[list[int], bool]:
        self._check_fitted()
        is_joint = isinstance(variable, list | tuple) and variable not in self._joint.graph
        targets = list(map(self._joint.graph.index, variable if is_joint else [variable]))
        if not 0 < len(set(targets)) == len(targets):
            raise ValueError(f"Ask for at least one variable, and for each only once, not for {variable!r:.200}.")
        return targets, is_joint

    def _evidence(self, given: Mapping[Any, Any] | None) -> Array:
        self._check_fitted()
        if given is not None and not hasattr(given, "items"):
            raise ValueError(f"given must be a dict from variables to states, not {given!r:.60}.")
        codes = [MISSING if size > 1 else 0 for size in self._joint.sizes]
        for name, state in () if given is None else given.items():
            variable = self._joint.graph.index(name)
            if not is_missing(state):
                codes[variable] = self._joint.states[variable].code(state, name)
        return np.array(codes, np.int32).reshape(-1, 1)

    def _encode(self, X: Any) -> Array:
        self._check_fitted()
        graph, n_threads = self._joint.graph, self._n_threads
        return encode(graph, self._joint.states, read_columns(graph, X, n_threads), n_threads)

    def _decode(self, codes: Array) -> dict[Any, Array]:
        columns = zip(self._joint.graph.names, self._joint.states, codes, strict=True)
        return {name: states.column(column) for name, states, column in columns}

    def _state(self) -> dict[str, Any]:
        cells = np.concatenate([table.ravel() for table in self._joint.tables])
        return _structure_of(self._joint.graph, self._joint.states) | {"cells": cells, "objectives": self.objectives_}

    def _restore(self, state: State) -> None:
        for name, rule in ("parents", _PARENTS), ("shared", _SHARED), ("states", _STATES):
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
            raise ValueError("a table's rows are not distributions")
        objectives = state.array("objectives", (None,), np.float64).tolist()
        self._set_fitted(JointDistribution(graph, states, tables), objectives)


def _structure_of(graph: Graph, states: Sequence[States]) -> dict[str, Any]:
    """A network without its tables, as plain values. Variables that must have the same states list them once."""
    values = {graph.names[group[0]]: states[group[0]].values for group in graph.state_groups()}
    return {"parents": graph.parents(), "shared": graph.shared(), "states": values}


def _check_no_labels(y: Any) -> None:
    if y is not None:
        raise ValueError("A network takes no y. Make the labels one of its variables, and a column of X.")


def _check_possible(result: EliminationResult, given: Mapping[Any, Any] | None = None) -> EliminationResult:
    row = result.log_probabilities.argmin()
    if result.log_probabilities[row] == -math.inf:
        evidence = f"in row {row}" if given is None else f"{dict(given)!r:.200}"
        raise ValueError(
            f"The evidence {evidence} has probability zero, so the posterior is undefined. "
            "Fit with smoothing above 0 to avoid zero probabilities."
        )
    return result
