"""What `fastml train` makes of an svmlight file, for each task."""

from typing import Any, Self

from fastml.core.files import Paths
from fastml.core.model_file import State
from fastml.sparse.model import SparseModel
from fastml.training.classifier import TASK, CalibratedClassifier
from fastml.training.regressor import CalibratedRegressor


class SparseClassifier(SparseModel, CalibratedClassifier):
    """Logistic regression that needs no scaling and no tuning, for one label or for sets of labels.

    It standardises the columns, chooses its penalty on held-out rows, and calibrates its probabilities there. It takes
    `class_weight`, `memory`, `random_state`, `n_jobs` and `verbose`, as `TextClassifier` does, and has its attributes.

    Attributes:
        spellings_: The classes as the training file spells them, such as "+1".

    >>> SparseClassifier().fit([[1e6, -1], [3e6, -1], [7e6, 2], [9e6, 1]], [0, 0, 1, 1]).predict([[8e6, 0]]).tolist()
    [1]
    """

    def fit_file(
        self, path: Paths, *, task: str | None = None, valid: Paths | None = None, encoding: str = "utf-8"
    ) -> Self:
        """Learn from one or more svmlight files of any size. `valid` is a file to hold out, in place of some rows.

        Without a task, "classify" or "multilabel", the model is multi-label if any row has several labels.
        """
        TASK.check("task", task)
        spellings = self._fit_files(path, valid, self._intake(task, lists_may_be_single=True), task, encoding)
        self.spellings_ = [spellings[label] for label in self.classes_.tolist()]
        return self

    def _keep_head(self, head: Any) -> None:
        super()._keep_head(head)
        self.spellings_ = list(map(str, self.classes_.tolist()))

    def _state(self) -> dict[str, Any]:
        return super()._state() | {"spellings": self.spellings_}

    def _restore(self, state: State) -> None:
        super()._restore(state)
        if list(map(type, state.value("spellings", list))) != [str] * len(self.classes_):
            raise ValueError("spellings must be one string for each class")
        self.spellings_ = state["spellings"]


class SparseRegressor(SparseModel, CalibratedRegressor):
    """Ridge regression that needs no scaling and no tuning. It takes `memory`, `random_state`, `n_jobs` and `verbose`.

    >>> SparseRegressor().fit([[year] for year in range(1950, 2020)], range(70)).predict([[2000]]).round().tolist()
    [50.0]
    """

    def fit_file(self, path: Paths, *, valid: Paths | None = None, encoding: str = "utf-8") -> Self:
        """Learn from one or more svmlight files of any size. `valid` is a file to hold out, in place of some rows."""
        self._fit_files(path, valid, self._intake(), "regress", encoding)
        return self
