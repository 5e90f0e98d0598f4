"""Texts with numbers in, an explainable model of the number out."""

from typing import Any, Self

import numpy as np

from fastml.core.files import Paths
from fastml.text.model import Names, TextModel
from fastml.training.regressor import CalibratedRegressor


class TextRegressor(TextModel, CalibratedRegressor):
    """Ridge regression on hashed n-grams, for ratings, prices and the like.

    It takes the parameters of `TextClassifier`, apart from `classifier`, `precision` and `class_weight`. It has its
    attributes `held_out_`, `tuning_`, `unshrunk_held_out_`, `n_examples_` and `columns_`.

    >>> model = TextRegressor().fit(["a fine film", "a dull film", "fine, fine", "so dull"], [4, 2, 5, 1])
    >>> model.predict(["Fine!", "Dull!"]).round().tolist()
    [4.0, 2.0]
    """

    def fit_file(
        self,
        path: Paths,
        *,
        text: Names = None,
        category: Names = None,
        label: str | None = None,
        weight: str | None = None,
        valid: Paths | None = None,
        encoding: str = "utf-8",
        scheduler: Any = None,
    ) -> Self:
        """As `TextClassifier.fit_file`, where the column `label` holds numbers."""
        columns: dict[str, Any] = {"text": text, "category": category, "label": label, "weight": weight}
        self._fit_files(path, valid, self._intake(), **columns, task="regress", encoding=encoding, scheduler=scheduler)
        return self

    def explain(self, text: Any) -> list[tuple[str, float]]:
        """The words of a text, or of a table's row, with what each adds to the prediction, the largest first."""
        return self._contributions(self._one_row(text), np.array([self._head.unit]))
