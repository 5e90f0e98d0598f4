"""Labelled texts in, a calibrated and explainable classifier out."""

from typing import Any, Self

from fastml.core.files import Paths
from fastml.pipeline.classifier import TASK, CalibratedClassifier
from fastml.text.model import Names, TextModel


class TextClassifier(TextModel, CalibratedClassifier):
    """A linear classifier on hashed n-grams, with calibrated probabilities. Lists of labels make it multi-label.

    Args:
        C: How closely to fit the training texts. Lower it for noisy labels.
        ngram_range: The fewest and the most words in a feature.
        char_ngrams: Add runs of 2 to 5 characters within words, or of the sizes in a pair (low, high). They help with
            misspellings and rich inflection, and take several times as long.
        word_shapes: Add the patterns of capitals and digits in words, as in URGENT and v1agra.
        text: The columns of a data frame that hold texts. None is every column of strings.
        category: The columns whose cells are taken whole.
        class_weight: A dict from labels to weights, or "balanced". Probabilities then hold for the weighted data.
        memory: What training may take, such as "2GB". Rows that do not fit go to disk. None is half of the machine's.
        random_state: Seeds the held-out texts and the order of training.
        n_jobs: Threads. None is every core. The result does not depend on it.
        verbose: Show progress bars, if standard error is a terminal.

    Attributes:
        classes_: The labels, sorted.
        is_multilabel_: Whether a text may have any number of labels.
        threshold_: The probability from which a multi-label model names a label, or None. It may be changed.
        held_out_: Scores on held-out texts, or None if there were too few texts.
        n_examples_: The number of texts that it learnt from.
        columns_: The names of the columns that it learnt from, or None.

    >>> model = TextClassifier().fit(["a fine film", "a dull film"], ["good", "bad"])
    >>> model.predict(["So DULL!"]).tolist()
    ['bad']
    >>> [word for word, contribution in model.explain("So DULL!")]
    ['DULL']
    """

    def fit_file(
        self,
        path: Paths,
        *,
        text: Names = None,
        category: Names = None,
        label: str | None = None,
        weight: str | None = None,
        task: str | None = None,
        valid: Paths | None = None,
        encoding: str = "utf-8",
    ) -> Self:
        """Learn from one or more CSV, TSV, JSON Lines, Parquet or fastText files, or folders, of any size.

        `text`, `category`, `label` and `weight` name columns. With the task "multilabel", label cells are split at
        commas, and with "classify" they never are. `valid` is a file to hold out, in place of some of the rows.
        """
        TASK.check("task", task)
        columns: dict[str, Any] = {"text": text, "category": category, "label": label, "weight": weight}
        self._fit_files(path, valid, self._intake(task), **columns, task=task, encoding=encoding)
        return self

    def explain(self, text: Any, label: Any = None) -> list[tuple[str, float]]:
        """The words of a text, or of a table's row, with what each adds to the score of `label`.

        The label defaults to the most probable one. The strongest word in favour comes first, and the strongest against
        comes last. A pair of words shares its part evenly. Unknown words are left out.
        """
        cells, labels = self._one_row(text), self.classes_.tolist()
        if label is not None and label not in labels:
            raise ValueError(f"The model has no label {label!r}. It has {labels[:20]}.")
        code = self.predict_proba(self._as_table(cells)).argmax() if label is None else labels.index(label)
        return self._contributions(cells, self._head.lead(code))
