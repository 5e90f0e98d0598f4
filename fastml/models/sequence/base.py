"""The base class of the sequence taggers."""

from typing import Any

from fastml.core.estimator import ThreadedEstimator


class Tagger(ThreadedEstimator):
    """An estimator that gives each token of a sequence a tag."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.sparse, tags.input_tags.string = False, False, True
        return tags
