"""The side of a model that deals in numbers."""

from typing import Any

import numpy as np

from fastml.core.containers import is_dask, refuse_dask
from fastml.core.estimator import Regressor
from fastml.core.memory import Array
from fastml.core.model_file import State
from fastml.core.targets import check_numbers
from fastml.distributed.collections import lazily
from fastml.training.model import PipelineModel
from fastml.training.tasks.regression import NumberSpec, RegressionHead, RegressionScores


class CalibratedRegressor(PipelineModel, Regressor):
    def predict(self, X: Any) -> Array:
        """A number for each row."""
        self._check_fitted()
        if is_dask(X):
            return lazily(self, "predict", X, np.float64)
        return np.concatenate(self._from_margins(self._head.numbers, X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², the share of the targets' variance that the predictions explain."""
        refuse_dask(X, "score")
        return super().score(X, y, sample_weight)

    def _targets(self, y: Any, n_rows: int) -> Array:
        return check_numbers(y, n_rows)

    def _intake(self) -> NumberSpec:
        return NumberSpec()

    def _state(self) -> dict[str, Any]:
        return super()._state() | self._head._asdict()

    def _restore(self, state: State) -> None:
        self._keep_head(RegressionHead.restore(state))
        self._restore_trained(state, 1, RegressionScores)
