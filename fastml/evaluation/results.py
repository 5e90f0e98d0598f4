"""What cross-validation, a search and a validation curve return."""

import dataclasses
from collections.abc import Mapping
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from fastml.core.errors import counted
from fastml.runtime.arrays import Array
from fastml.runtime.optional_imports import axes_or_new

_MAX_LINEAR_AXIS_RATIO = 50  # A wider range of parameter values is plotted on a log scale.


@dataclasses.dataclass(frozen=True, eq=False)
class FoldScores:
    """The validation score of each fold, by the metric that `scoring` names."""

    scoring: str
    scores: Array
    _unit: ClassVar[str] = "fold"

    @property
    def mean(self) -> float:
        return float(self.scores.mean())

    @property
    def std(self) -> float:
        """The standard deviation of the folds' scores, which is not the standard error of their mean."""
        return float(self.scores.std())

    def __repr__(self) -> str:
        return f"{self.scoring} {_mean_and_std(self.scores)} over {counted(len(self.scores), self._unit)}"


class BootstrapScores(FoldScores):
    """The out-of-bag score of each bootstrap sample."""

    _unit = "draw"


@dataclasses.dataclass(frozen=True, eq=False)
class Candidate(FoldScores):
    """One combination of hyperparameters, with its scores."""

    params: dict[str, Any]

    def __repr__(self) -> str:
        return f"{format_params(self.params) or 'defaults'}: {super().__repr__()}"


@dataclasses.dataclass(frozen=True, eq=False)
class SearchResult:
    """The best hyperparameters, the estimator refitted with them on all rows, and every candidate in grid order."""

    best_params: dict[str, Any]
    best_score: float
    best_index: int
    best_estimator: Any
    results: list[Candidate]

    def __repr__(self) -> str:
        names = list(dict.fromkeys(name for result in self.results for name in result.params))
        rows = [[*names, self.results[0].scoring, ""]]
        for index, result in enumerate(self.results):
            values = (_format(result.params.get(name, "")) for name in names)
            rows.append([*values, _mean_and_std(result.scores), "best" if index == self.best_index else ""])
        return _table(rows)


@dataclasses.dataclass(frozen=True, eq=False)
class ValidationCurve:
    """Training and validation scores, with a row for each parameter value and a column for each fold."""

    scoring: str
    param_name: str
    param_range: list[Any]
    train_scores: Array
    test_scores: Array

    def __repr__(self) -> str:
        columns = (map(_format, self.param_range), *(map(_mean_and_std, curve) for curve in self._curves().values()))
        header = [self.param_name, *(f"{name} {self.scoring}" for name in self._curves())]
        return _table([header, *map(list, zip(*columns, strict=True))])

    def plot(self, ax: Any = None) -> Any:
        """Draw both means, each in a band of one standard deviation, on `ax` or a new figure. Returns the axes."""
        ax = axes_or_new(ax)
        if all(isinstance(value, Real) and not isinstance(value, bool) for value in self.param_range):
            positions = np.array(self.param_range, float)
            if 0 < positions.min() * _MAX_LINEAR_AXIS_RATIO < positions.max():
                ax.set_xscale("log")
        else:
            positions = np.arange(len(self.param_range))
            ax.set_xticks(positions, list(map(_format, self.param_range)))
        order = positions.argsort()
        for name, scores in self._curves().items():
            mean, std = scores[order].mean(axis=1), scores[order].std(axis=1)
            [line] = ax.plot(positions[order], mean, marker="o", label=name)
            ax.fill_between(positions[order], mean - std, mean + std, color=line.get_color(), alpha=0.2, linewidth=0)
        ax.set(xlabel=self.param_name, ylabel=self.scoring)
        ax.legend()
        return ax

    def _curves(self) -> dict[str, Array]:
        return {"training": self.train_scores, "held-out": self.test_scores}


def format_params(params: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={_format(value)}" for name, value in params.items())


def _format(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float | np.floating) else " ".join(str(value).split())


def _mean_and_std(scores: Array) -> str:
    style = ".3e" if 0 < np.abs(scores).max() < 0.01 else ",.4f"
    return f"{scores.mean():{style}} ± {scores.std():{style}}"


def _table(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
