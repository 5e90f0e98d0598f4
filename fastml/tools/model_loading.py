"""Loading a model for the tools, which take only the text and sparse estimators."""

from pathlib import Path
from typing import Any

from fastml.auto.base import AutoEstimator
from fastml.core.model_file import load, name_of
from fastml.training.fitted_model import FittedModel


def as_auto_estimator(source: Any) -> AutoEstimator:
    """`source` is the estimator itself, or anything that `load` takes."""
    is_loaded = hasattr(source, "fit")
    model = source if is_loaded else load(source)
    if not isinstance(model, AutoEstimator):
        raise ValueError(
            f"{'model' if is_loaded else name_of(source)}: This is a {type(model).__name__}, which works only in "
            "Python, by its own methods. This needs a model like those of fastml train, such as a TextClassifier. "
            "To use another classifier on texts, fit it as TextClassifier(classifier=...)."
        )
    return model


def load_model(path: Path, n_jobs: int | None = None, *, verbose: bool = False) -> FittedModel:
    return as_auto_estimator(path).set_params(n_jobs=n_jobs, verbose=verbose).model_
