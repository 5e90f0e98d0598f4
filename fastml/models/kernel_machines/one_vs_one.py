"""One-vs-one: an SVM for each pair of classes, on items sorted by class, and probabilities by pairwise coupling.

Classes are gathered into groups, such that the Gram matrix of any two groups fits in the cache. All their pairs then
share it, and run on threads. Two classes that are too large for that get the cache to themselves.
"""

from itertools import combinations, pairwise, product

import numpy as np

from fastml.core.losses import Softmax, platt_targets, softmax
from fastml.models.kernel_machines.basis import Basis, RowBasis
from fastml.models.kernel_machines.cache import KernelCache
from fastml.models.kernel_machines.smo import SmoConfig, solve_dual
from fastml.runtime.arrays import Array, check_fits
from fastml.runtime.threads import parallel_map

_MAX_EAGER_ITEMS = 3000  # A heuristic: up to here, the whole Gram matrix costs less than a few rounds' submatrices.
_LOG_SLOPES = (-3.0, 9.0)  # The search range, about 0.05 to 8,000.


class OneVsOne:
    """Results are laid out as in LIBSVM: in the pair (a, b), a < b, class a is positive and its items use row b - 1
    of `coefficients`, while those of b use row a.

    With folds, `oof_margins[i, b]` is item i's out-of-fold margin of its own class against class b.
    """

    def __init__(self, sizes: Array, costs: Array, folds: Array | None, config: SmoConfig) -> None:
        n_classes, n_items = len(sizes), len(costs)
        what = f"The coefficients of {n_items:,} items for all pairs of {n_classes:,} classes"
        check_fits(24 * n_classes * (n_items + n_classes), what, "Use LinearSVC or RBFNetworkClassifier.")
        self._items_of = [range(*ends) for ends in pairwise([0, *np.cumsum(sizes).tolist()])]
        self._costs, self._folds, self._config = costs, folds, config
        self.coefficients = np.zeros((n_classes - 1, n_items))
        self.intercepts, self.n_steps = np.zeros((n_classes, n_classes)), np.zeros((n_classes, n_classes), np.int64)
        self.oof_margins = np.zeros((n_items * (folds is not None), n_classes))

    def train(self, basis: Basis, order: Array, cache_bytes: int) -> None:
        """`order` sorts the basis by class."""
        groups = self._groups(int((cache_bytes / basis.dtype.itemsize) ** 0.5))
        if len(groups) == 1:
            self._train_pairs(basis, order, cache_bytes, list(combinations(groups[0], 2)))
        for g, h in combinations(range(len(groups)), 2):
            pairs = list(product(groups[g], groups[h]))
            if h == g + 1:  # The pairs within a group are trained only once.
                pairs += [*combinations(groups[h], 2), *combinations(groups[g] * (g == 0), 2)]
            self._train_pairs(basis, order, cache_bytes, pairs)

    def _groups(self, capacity: int) -> list[list[int]]:
        limit = capacity if len(self._costs) <= capacity else capacity // 2
        groups = [[0]]
        for code in range(1, len(self._items_of)):
            if self._items_of[code].stop - self._items_of[groups[-1][0]].start > limit:
                groups.append([])
            groups[-1].append(code)
        return groups

    def _train_pairs(self, basis: Basis, order: Array, cache_bytes: int, pairs: list[tuple[int, int]]) -> None:
        codes, places, n_items = sorted({code for pair in pairs for code in pair}), {}, 0
        for code in codes:
            places[code] = range(n_items, n_items := n_items + len(self._items_of[code]))
        basis = basis.take(order[self._indices(*codes)])
        # Where items outnumber the columns, few become support vectors, and only their rows are ever needed.
        is_tall = isinstance(basis, RowBasis) and n_items > max(basis.items.n_columns, _MAX_EAGER_ITEMS)
        cache = KernelCache(basis, cache_bytes, self._config.n_threads, is_eager=len(pairs) > 1 or not is_tall)
        n_threads = self._config.n_threads if cache.is_full and len(pairs) > 1 else 1
        config = self._config._replace(n_threads=self._config.n_threads // n_threads)
        parallel_map(lambda pair: self._train_pair(cache, places, *pair, config), pairs, n_threads)

    def _train_pair(self, cache: KernelCache, places: dict[int, range], a: int, b: int, config: SmoConfig) -> None:
        runs, indices = (places[a], places[b]), self._indices(a, b)
        is_first, costs = indices < self._items_of[a].stop, self._costs[indices]
        signs = np.where(is_first, 1.0, -1.0)
        solution = solve_dual(cache, runs, signs, costs, config)
        self.coefficients[np.where(is_first, b - 1, a), indices] = solution.coefficients
        self.intercepts[a, b], self.n_steps[a, b] = solution.intercept, solution.n_steps
        if self._folds is not None:
            for fold in np.unique(folds := self._folds[indices]):
                in_fold = folds == fold
                margins = signs * solve_dual(cache, runs, signs, costs * ~in_fold, config).scores
                self.oof_margins[indices[in_fold], np.where(is_first, b, a)[in_fold]] = margins[in_fold]

    def _indices(self, *codes: int) -> Array:
        return np.concatenate([np.arange(self._items_of[code].start, self._items_of[code].stop) for code in codes])


def fit_slope(oof_margins: Array, codes: Array, weights: Array) -> float:
    """Platt scaling without an offset, on each item's out-of-fold margins of its own class against every class."""
    from scipy.optimize import minimize_scalar

    targets = platt_targets(codes, np.bincount(codes, minlength=oof_margins.shape[1]))

    def loss(log_slope: float) -> float:
        return float((weights * Softmax().value(-np.exp(log_slope) * oof_margins, targets)).sum())

    return float(np.exp(minimize_scalar(loss, bounds=_LOG_SLOPES, method="bounded").x))


def couple_probabilities(margins: Array, slope: float, winners: Array, dtype: np.dtype[np.floating]) -> Array:
    """`margins` is rows by classes by classes. Classes more probable than the vote's winner are averaged with it.

    If the odds of class a against class b are exp(slope·margin[a, b]), then p(a) = 1 / Σ_b exp(-slope·margin[a, b]),
    with a margin of 0 against itself (Price et al. 1994). With no offset, a pair's odds are even at a margin of 0.
    """
    worst = margins.min(axis=2)
    probabilities = softmax(slope * worst - np.log(np.exp(slope * (worst[:, :, None] - margins)).sum(axis=2)))
    rows = np.arange(len(winners))
    is_pooled = probabilities >= probabilities[rows, winners, None]
    pooled = probabilities.mean(axis=1, where=is_pooled, keepdims=True)
    probabilities = np.where(is_pooled, pooled, probabilities).astype(dtype)
    is_tied = probabilities.argmax(axis=1) != winners
    probabilities[is_tied, winners[is_tied]] = np.nextafter(probabilities[is_tied].max(axis=1), dtype.type(1))
    return probabilities
