"""`LinearSVC` and `LogisticRegression` against LIBLINEAR and Snap ML, each run to the same relative suboptimality."""

import math
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import snapml
from liblinear import liblinearutil
from scipy.sparse import csr_matrix

import fastml
from benchmarks.compare import objectives
from benchmarks.compare.data import LARGE_SETS, Data, float32_rows
from benchmarks.compare.measure import THREADS, timed, timed_once
from benchmarks.compare.report import Table, duration, speed_up

_MAX_EXCESS = 1e-3
_TOLERANCES = [10.0**power for power in range(1, -7, -1)]
_NOISE = 1.2  # A single run may take this many times as long as the best of several.


class Family(NamedTuple):
    """One model, as each library spells it. The peers' primal solvers are left out: they are slower on these sets."""

    ours: Any
    binary_loss: objectives.Loss
    our_multiclass_loss: objectives.Loss
    liblinear_type: int
    snap_ml: Any


_SNAP_SVC = partial(snapml.SupportVectorMachine, loss="squared_hinge")
_FAMILIES = [
    Family(fastml.LinearSVC, objectives.squared_hinge, objectives.squared_hinge, 1, _SNAP_SVC),
    Family(fastml.LogisticRegression, objectives.logistic, objectives.multinomial, 7, snapml.LogisticRegression),
]


class Solver(NamedTuple):
    name: str
    fit: Callable[[float], Any]  # From a tolerance to a model. Only this is timed.
    weights_of: Callable[[Any], np.ndarray] = attrgetter("coef_")


class Convergence(NamedTuple):
    seconds: float
    name: str
    tolerance: float
    excess: float

    def cell(self) -> str:
        return f"{duration(self.seconds)}, tol {self.tolerance:.2g}, excess {self.excess:.0e}"


class Problem:
    """An objective, with the lowest value that some tightly solved models reach."""

    def __init__(self, loss: objectives.Loss, X: csr_matrix, y: np.ndarray, solutions: list[np.ndarray]) -> None:
        self._objective = partial(objectives.objective, loss, X, y)
        self._optimum = min(map(self._objective, solutions))

    def fastest(self, solvers: list[Solver]) -> Convergence:
        """The solver that is first within `_MAX_EXCESS` of the optimum."""
        results: list[Convergence] = []
        for solver in solvers:
            limit = _NOISE * min(results).seconds if results else math.inf
            result = self._loosest(solver, limit)
            if result and result.seconds < limit:
                results.append(
                    result._replace(seconds=min(result.seconds, timed(solver.fit, result.tolerance).seconds))
                )
        if not results:
            raise RuntimeError(f"No tolerance takes {solvers[0].name} near the optimum.")
        return min(results)

    def _loosest(self, solver: Solver, limit: float) -> Convergence | None:
        """The loosest tolerance that suffices, to a quarter of a decade. None if it takes over `limit` seconds."""
        for tolerance in _TOLERANCES:
            result = self._run(solver, tolerance)
            if result.excess <= _MAX_EXCESS:
                break
            if result.seconds > limit:  # Tighter tolerances only take longer.
                return None
        else:
            return None
        for factor in (10**0.5, 10**0.25):
            looser = self._run(solver, factor * result.tolerance)
            result = looser if looser.excess <= _MAX_EXCESS else result
        return result

    def _run(self, solver: Solver, tolerance: float) -> Convergence:
        seconds, model = timed_once(solver.fit, tolerance)
        return Convergence(
            seconds, solver.name, tolerance, self._objective(solver.weights_of(model)) / self._optimum - 1
        )


def equal_objective(data: Data) -> Table:
    table = Table(
        "LinearSVC and LogisticRegression",
        "C = 1 and no intercept, on the same rows from `TfidfVectorizer`. Each solver runs at the loosest tolerance "
        f"whose objective has a relative excess of at most {_MAX_EXCESS:g} over the best one known. The peer is the "
        "faster of the dual solvers of LIBLINEAR, excluding its data conversion, and of Snap ML, on one thread or all. "
        "With 20 classes the peers' logistic regression is one-vs-rest and fastml's is multinomial, so each is held to "
        "the optimum of its own objective.",
        ["Data", "Model", "fastml, 1 thread", "fastml", "Peer", "Fastest peer", "Speed-up"],
    )
    for name in LARGE_SETS:
        (train, _), (X, _) = data.splits(name), float32_rows(data, name)
        _, y = np.unique(train.labels, return_inverse=True)
        for family in _FAMILIES:
            alone, ours, peer = _compare(family, X, y)
            ratio = speed_up(ours.seconds, peer.seconds, 1.5)
            table.add(
                name, f"`{family.ours.__name__}`", duration(alone.seconds), ours.cell(), peer.cell(), peer.name, ratio
            )
    return table


def _compare(family: Family, X: csr_matrix, y: np.ndarray) -> tuple[Convergence, Convergence, Convergence]:
    """fastml on one thread, fastml on all, and the fastest peer."""
    alone, ours = (_estimator("fastml", family.ours, n_jobs, X, y) for n_jobs in (1, THREADS))
    liblinear = _liblinear(family.liblinear_type, X, y)
    snap_ml = [_estimator(f"Snap ML, n_jobs={n_jobs}", family.snap_ml, n_jobs, X, y) for n_jobs in sorted({1, THREADS})]

    our_solution, their_solution = ours.fit(1e-5).coef_, liblinear.weights_of(liblinear.fit(0.01))
    our_loss = family.binary_loss if len(our_solution) == 1 else family.our_multiclass_loss
    our_problem, their_problem = (
        Problem(loss, X, y, [our_solution, their_solution]) for loss in (our_loss, family.binary_loss)
    )
    return our_problem.fastest([alone]), our_problem.fastest([ours]), their_problem.fastest([liblinear, *snap_ml])


def _estimator(name: str, kind: Any, n_jobs: int, X: csr_matrix, y: np.ndarray) -> Solver:
    return Solver(name, lambda tol: kind(tol=tol, fit_intercept=False, n_jobs=n_jobs, random_state=0).fit(X, y))


def _liblinear(kind: int, X: csr_matrix, y: np.ndarray) -> Solver:
    converted = liblinearutil.problem(y, X)

    def weights_of(model: Any) -> np.ndarray:
        """LIBLINEAR orders classes as it meets them, and with two classes its one output favours the first."""
        labels = model.get_labels()
        weights = np.ctypeslib.as_array(model.w, (model.nr_feature, 1 if len(labels) == 2 else len(labels))).T
        return weights * (labels[0] - labels[1]) if len(labels) == 2 else weights[np.argsort(labels)]

    return Solver("LIBLINEAR", lambda tol: liblinearutil.train(converted, f"-q -s {kind} -e {tol}"), weights_of)
