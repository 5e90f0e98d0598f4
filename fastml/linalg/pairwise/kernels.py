"""The linear, polynomial, RBF, sigmoid and cosine kernels, and `pairwise_kernels`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastml.core.parameters import FINITE, FUNCTION, NON_NEGATIVE, NONE, integer, one_of
from fastml.core.rows import Rows, squared_norms
from fastml.linalg.pairwise.distance_metrics import COSINE, PRODUCT, SQUARED_EUCLIDEAN
from fastml.linalg.pairwise.full_matrix import callable_matrix, check_pairwise_rows, empty_matrix, fill_matrix
from fastml.linalg.pairwise.prepared_rows import PreparedRows
from fastml.runtime.arrays import Array
from fastml.runtime.threads import thread_count

_ALIASES = {"polynomial": "poly", "sigmoid": "tanh"}
_PARAMETERS_OF = {
    "linear": (),
    "poly": ("gamma", "degree", "coef0"),
    "rbf": ("gamma",),
    "tanh": ("gamma", "coef0"),
    "cosine": (),
}
KERNEL_NAME = one_of(*_PARAMETERS_OF, *_ALIASES)
DEGREE = integer(0, 1000)


class Kernel(NamedTuple):
    """One of the named kernels, with values for all parameters. `named_kernel` makes it."""

    name: str
    gamma: float
    degree: int
    coef0: float

    def prepared(self, rows: Rows, n_threads: int) -> PreparedRows:
        """Prepare the right side of `matrix` once, for many calls."""
        return PreparedRows(rows, {"rbf": SQUARED_EUCLIDEAN, "cosine": COSINE}.get(self.name, PRODUCT), n_threads)

    def matrix(self, left: Rows, prepared: PreparedRows, n_threads: int, out: Array) -> Array:
        """Write the kernel matrix to `out`."""
        return fill_matrix(left, prepared, self._apply, out, n_threads, as_distances=self.name == "rbf")

    def diagonal(self, rows: Rows, n_threads: int) -> Array:
        """k(x, x) for each row, in float64."""
        norms = squared_norms(rows, n_threads)
        with np.errstate(over="ignore"):
            return self._apply({"rbf": 0 * norms, "cosine": np.sign(norms)}.get(self.name, norms))

    def _apply(self, values: Array) -> Array:
        """The kernel from squared distances (RBF) or inner products, in place. NumPy's `exp` is vectorised."""
        if self.name == "linear":
            return values
        if self.name == "cosine":
            return np.clip(values, -1, 1, out=values)
        gamma = min(self.gamma, float(np.finfo(values.dtype).max))
        if self.name == "rbf":
            return np.exp(np.multiply(values, -gamma, out=values), out=values)
        values *= gamma
        values += self.coef0
        if self.name == "tanh":
            return np.tanh(values, out=values)
        values = _power(values, self.degree)
        if not np.isfinite(values).all():
            raise ValueError("The polynomial kernel overflows. Lower gamma or degree, or scale the columns down.")
        return values


def named_kernel(name: str, gamma: float, degree: int, coef0: float) -> Kernel:
    return Kernel(_ALIASES.get(name, name), float(gamma), int(degree), float(coef0))


def _power(base: Array, exponent: int) -> Array:
    """By squaring, which is several times faster than `pow`."""
    if exponent < 2:
        return base if exponent else np.ones_like(base)
    half = np.square(_power(base, exponent // 2))
    return np.multiply(half, base, out=half) if exponent % 2 else half


def pairwise_kernels(
    X: Any,
    Y: Any = None,
    metric: str | Callable[[Any, Any], float] = "linear",
    *,
    gamma: float | None = None,
    degree: int | None = None,
    coef0: float | None = None,
    n_jobs: int | None = None,
) -> Array:
    """The kernel between each row of X and each row of Y, or of X itself.

    Args:
        metric: "linear" is x·y, "poly" (gamma x·y + coef0)^degree, "rbf" exp(-gamma ‖x - y‖²), "tanh"
            tanh(gamma x·y + coef0), and "cosine" x·y / ‖x‖‖y‖. It may also be a function of two rows.
        gamma: None is 1 / the number of columns. For rows of unit norm, such as TF-IDF, try 1.
        degree: None is 3.
        coef0: None is 1.
        n_jobs: Threads. None is every core.

    >>> pairwise_kernels([[1, 0], [1, 2]], metric="poly", gamma=1, degree=2)
    array([[ 4.,  4.],
           [ 4., 36.]])
    """
    (KERNEL_NAME | FUNCTION).check("metric", metric)
    taken = () if callable(metric) else _PARAMETERS_OF[_ALIASES.get(metric, metric)]
    for name, value, rule in ("gamma", gamma, NON_NEGATIVE), ("degree", degree, DEGREE), ("coef0", coef0, FINITE):
        (NONE | rule).check(name, value)
        if value is not None and name not in taken:
            raise ValueError(f"The kernel {metric!r} takes no {name}.")
    n_threads = thread_count(n_jobs)
    left, right = check_pairwise_rows(X, Y, n_threads)
    if callable(metric):
        return callable_matrix(metric, left, right)
    gamma = 1 / left.n_columns if gamma is None else gamma
    kernel = named_kernel(metric, gamma, 3 if degree is None else degree, 1 if coef0 is None else coef0)
    out = empty_matrix(left.n_rows, right.n_rows, left.data.dtype)
    return kernel.matrix(left, kernel.prepared(right, n_threads), n_threads, out)
