"""The prediction methods of the text and sparse regressors."""

from typing import Any

import numpy as np

from fastml.auto.base import AutoEstimator
from fastml.core.containers import is_dask, refuse_dask
from fastml.core.dask_collections import predict_lazily
from fastml.core.estimator import Regressor
from fastml.runtime.arrays import Array


class AutoRegressor(AutoEstimator, Regressor):
    def predict(self, X: Any) -> Array:
        """A number for each row."""
        model = self.model_
        return predict_lazily(self, "predict", X, np.float64) if is_dask(X) else model.predict(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², the share of the targets' variance that the predictions explain."""
        refuse_dask(X, "score")
        return super().score(X, y, sample_weight)
