"""The models that can read files."""

from typing import Any

from fastml.auto.base import AutoEstimator
from fastml.core.estimator import Estimator
from fastml.core.model_file import load, name_of


def as_auto_estimator(source: Any) -> AutoEstimator:
    """A fitted model that reads files, from itself or from anything that `load` takes."""
    is_loaded = isinstance(source, Estimator)
    model = source if is_loaded else load(source)
    if not isinstance(model, AutoEstimator):
        raise ValueError(
            f"{'model' if is_loaded else name_of(source)}: This is a {type(model).__name__}, which works only in "
            "Python, by its own methods. This needs a model like those of fastml train, such as a TextClassifier."
        )
    return model
