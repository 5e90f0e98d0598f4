"""Hyperparameter search and validation curves. All candidates are cross-validated on the same folds."""

import math
from collections.abc import Iterable, Mapping, Sequence, Set
from itertools import product
from typing import Any

from fastml.core.parameters import Seed
from fastml.evaluation.fold_runner import FoldRunner, Scoring
from fastml.evaluation.folds import shuffle_rng
from fastml.evaluation.results import Candidate, SearchResult, ValidationCurve

_MAX_CANDIDATES = 100_000


def grid_search(
    estimator: Any,
    X: Any,
    y: Any = None,
    param_grid: Mapping[str, Iterable[Any]] | Sequence[Mapping[str, Iterable[Any]]] | None = None,
    *,
    cv: Any = 10,
    scoring: Scoring = None,
    groups: Any = None,
    time: Any = None,
    sample_weight: Any = None,
    refit: bool = True,
    shuffle: bool = True,
    random_state: Seed = 0,
    n_jobs: int | None = 1,
    verbose: bool = True,
) -> SearchResult:
    """Cross-validate every combination of parameters, and refit a clone of `estimator` with the best on all rows.

    Args:
        param_grid: A dict from each parameter's name to the values to try, or a list of such dicts.
        refit: If False, `best_estimator` is None.

    The other arguments are `cross_validate`'s. The best mean score is the lowest for a loss or an error, and otherwise
    the highest. The first candidate wins a tie.

    Returns:
        `best_params`, `best_score`, `best_estimator`, and in `results` each candidate's `params` and scores.

    >>> from fastml import Ridge
    >>> grid_search(Ridge(), [[1], [2], [3], [4]], [2, 4, 6, 8], {"alpha": [10, 0.1]}, cv=2, scoring="mae").best_params
    {'alpha': 0.1}
    """
    candidates = _expand_grid(param_grid)
    runner = FoldRunner(estimator, X, y, sample_weight, groups, scoring)
    folds = runner.folds(cv, time, shuffle_rng(random_state, shuffle))
    [scores] = runner.run("Searching", candidates, folds, n_jobs, verbose)
    results = [Candidate(runner.metric.name, *pair) for pair in zip(scores, candidates, strict=True)]
    best = (min if runner.metric.lower_is_better else max)(results, key=lambda result: result.mean)
    model = runner.fit(best.params, runner.data) if refit else None
    return SearchResult(best.params, best.mean, results.index(best), model, results)


def validation_curve(
    estimator: Any,
    X: Any,
    y: Any,
    param_name: str,
    param_range: Iterable[Any],
    *,
    cv: Any = 10,
    scoring: Scoring = None,
    groups: Any = None,
    time: Any = None,
    sample_weight: Any = None,
    shuffle: bool = True,
    random_state: Seed = 0,
    n_jobs: int | None = 1,
    verbose: bool = True,
) -> ValidationCurve:
    """Training and validation scores at each value of one parameter. The other arguments are `cross_validate`'s.

    Returns:
        `train_scores` and `test_scores`, with a row for each value and a column for each fold. `plot()` draws them.
    """
    grid = _expand_grid({param_name: param_range})
    runner = FoldRunner(estimator, X, y, sample_weight, groups, scoring)
    folds = runner.folds(cv, time, shuffle_rng(random_state, shuffle))
    test, train = runner.run("Validating", grid, folds, n_jobs, verbose, on_train=True)
    return ValidationCurve(runner.metric.name, param_name, [params[param_name] for params in grid], train, test)


def _expand_grid(param_grid: Any) -> list[dict[str, Any]]:
    grids = [param_grid] if isinstance(param_grid, Mapping) else param_grid
    if not (isinstance(grids, list | tuple) and grids and all(isinstance(grid, Mapping) for grid in grids)):
        raise ValueError(
            "param_grid must be a dict such as {'C': [0.1, 1, 10]}, or a list of dicts. It comes after X and y."
        )
    grids = [{name: _check_values(name, values) for name, values in grid.items()} for grid in grids]
    if (n_candidates := sum(math.prod(map(len, grid.values())) for grid in grids)) > _MAX_CANDIDATES:
        raise ValueError(f"The grid has {n_candidates:,} settings, and the limit is {_MAX_CANDIDATES:,}.")
    return [dict(zip(grid, values, strict=True)) for grid in grids for values in product(*grid.values())]


def _check_values(name: str, given: Any) -> list[Any]:
    is_ordered = isinstance(given, Iterable) and not isinstance(given, str | Mapping | Set)
    if not (is_ordered and (values := given.tolist() if hasattr(given, "tolist") else list(given))):
        raise ValueError(f"The values to try for {name} must be a list of one or more, not {given!r:.60}.")
    return values
