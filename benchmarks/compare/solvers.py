"""`LinearSVC` and `LogisticRegression` beside LIBLINEAR and Snap ML, each run until it is equally near its optimum."""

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

_NEAR = 1e-3
_TOLERANCES = (100, 30, 10, 3, 1, 0.3, 0.1, 0.03, 0.01, 3e-3, 1e-3, 3e-4, 1e-4, 1e-5, 1e-6)


class Family(NamedTuple):
    """One model, as each library spells it. The likeliest winner comes first, which cuts the others' search short."""

    ours: Any
    binary_loss: objectives.Loss
    our_multiclass_loss: objectives.Loss
    liblinear_types: tuple[int, ...]
    snap_ml: dict[str, Any]


_FAMILIES = [
    Family(
        fastml.LinearSVC,
        objectives.squared_hinge,
        objectives.squared_hinge,
        (1, 2),
        {"dual": partial(snapml.SupportVectorMachine, loss="squared_hinge")},
    ),
    Family(
        fastml.LogisticRegression,
        objectives.logistic,
        objectives.multinomial,
        (7, 0),
        {"dual": snapml.LogisticRegression, "primal": partial(snapml.LogisticRegression, dual=False)},
    ),
]


class Solver(NamedTuple):
    name: str
    fit: Callable[[float], Any]  # From a tolerance to a model. Only this is timed.
    weights_of: Callable[[Any], np.ndarray] = attrgetter("coef_")


class Finish(NamedTuple):
    seconds: float
    name: str
    tolerance: float
    excess: float

    def cell(self) -> str:
        return f"{duration(self.seconds)}, tol {self.tolerance:g}, excess {self.excess:.0e}"


class Problem:
    """An objective, with the lowest value that some tightly solved models reach."""

    def __init__(self, loss: objectives.Loss, X: csr_matrix, y: np.ndarray, solutions: list[np.ndarray]) -> None:
        self._objective = partial(objectives.objective, loss, X, y)
        self._optimum = min(map(self._objective, solutions))

    def fastest(self, solvers: list[Solver]) -> Finish:
        """The first of some solvers to come near the optimum, each at the loosest tolerance that takes it there."""
        best = Finish(math.inf, "none", math.nan, math.nan)
        for solver in solvers:
            for tolerance in _TOLERANCES:
                trial = timed_once(solver.fit, tolerance)
                if trial.seconds > 1.5 * best.seconds:  # Beyond noise, and tighter tolerances only take longer.
                    break
                excess = self._objective(solver.weights_of(trial.result)) / self._optimum - 1
                if excess <= _NEAR:
                    seconds = min(trial.seconds, timed(solver.fit, tolerance).seconds)
                    best = min(best, Finish(seconds, solver.name, tolerance, excess))
                    break
        if best.seconds == math.inf:
            raise RuntimeError(f"No tolerance takes {[solver.name for solver in solvers]} near the optimum.")
        return best


def equal_objective(data: Data) -> Table:
    table = Table(
        "LinearSVC and LogisticRegression",
        "C = 1 and no intercept, on the same rows from `TfidfVectorizer`. Each solver runs at the loosest tolerance "
        f"that leaves its objective at most {_NEAR:g}, relatively, in excess of the best one known. The peer is the "
        "fastest of the dual and primal solvers of LIBLINEAR, less its data conversion, and of Snap ML, on one thread "
        "or all. With 20 classes the peers' logistic regression is one-vs-rest and fastml's is multinomial, so each is "
        "held to the optimum of its own objective.",
        ["Data", "Model", "fastml, 1 thread", "fastml", "Peer", "Fastest peer", "Speed-up"],
    )
    for name in LARGE_SETS:
        (train, _), (X, _) = data.splits(name), float32_rows(data, name)
        _, y = np.unique(train.labels, return_inverse=True)
        for family in _FAMILIES:
            alone, ours, peer = _race(family, X, y)
            ratio = speed_up(ours.seconds, peer.seconds, 1.5)
            table.add(
                name, f"`{family.ours.__name__}`", duration(alone.seconds), ours.cell(), peer.cell(), peer.name, ratio
            )
    return table


def _race(family: Family, X: csr_matrix, y: np.ndarray) -> tuple[Finish, Finish, Finish]:
    """fastml on one thread, fastml on all, and the fastest peer."""
    alone, ours = (_estimator("fastml", family.ours, n_jobs, X, y) for n_jobs in (1, THREADS))
    converted = liblinearutil.problem(y, X)
    liblinear, *others = (_liblinear(kind, converted) for kind in family.liblinear_types)
    snap_ml = [
        _estimator(f"Snap ML, {form}, n_jobs={n_jobs}", kind, n_jobs, X, y)
        for form, kind in family.snap_ml.items()
        for n_jobs in sorted({1, THREADS}, reverse=True)
    ]

    our_solution, their_solution = ours.fit(1e-5).coef_, liblinear.weights_of(liblinear.fit(0.01))
    our_loss = family.binary_loss if len(our_solution) == 1 else family.our_multiclass_loss
    our_problem, their_problem = (
        Problem(loss, X, y, [our_solution, their_solution]) for loss in (our_loss, family.binary_loss)
    )
    return (
        our_problem.fastest([alone]),
        our_problem.fastest([ours]),
        their_problem.fastest([liblinear, *snap_ml, *others]),
    )


def _estimator(name: str, kind: Any, n_jobs: int, X: csr_matrix, y: np.ndarray) -> Solver:
    return Solver(name, lambda tol: kind(tol=tol, fit_intercept=False, n_jobs=n_jobs, random_state=0).fit(X, y))


def _liblinear(kind: int, converted: Any) -> Solver:
    def weights_of(model: Any) -> np.ndarray:
        """LIBLINEAR orders classes as it meets them, and with two classes its one output favours the first."""
        labels = model.get_labels()
        weights = np.ctypeslib.as_array(model.w, (model.nr_feature, 1 if len(labels) == 2 else len(labels))).T
        return weights * (labels[0] - labels[1]) if len(labels) == 2 else weights[np.argsort(labels)]

    return Solver(
        f"LIBLINEAR -s {kind}", lambda tol: liblinearutil.train(converted, f"-q -s {kind} -e {tol}"), weights_of
    )
