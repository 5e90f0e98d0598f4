"""What the models of sequences share."""

from typing import Any

from fastml.core.estimator import Estimator
from fastml.core.parameters import JOBS, parameter
from fastml.core.threads import thread_count


class Tagger(Estimator):
    """An estimator that gives each token of a sequence a tag."""

    n_jobs: int | None = parameter(None, JOBS)

    def _threads(self) -> int:
        JOBS.check("n_jobs", self.n_jobs)
        return thread_count(self.n_jobs)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.sparse, tags.input_tags.string = False, False, True
        return tags
