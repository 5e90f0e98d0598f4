"""Labelled texts in, a calibrated and explainable classifier out."""

from typing import Any, Self

from fastml.core.display import listed
from fastml.core.files import Paths
from fastml.core.model_file import State
from fastml.core.parameters import NONE, Rule, parameter
from fastml.evaluation.estimators import is_classifier
from fastml.text.guest import GuestLearner, GuestScorer
from fastml.text.model import Names, TextModel
from fastml.text.reader import TextReader
from fastml.training.classifier import TASK, CalibratedClassifier
from fastml.training.problem import Learner
from fastml.training.scorer import Scorer

_CLASSIFIER = Rule(
    "a classifier of rows, such as MultinomialNB()",
    lambda x: hasattr(x, "fit") and not isinstance(x, type | TextModel) and is_classifier(x) is not False,
)


class TextClassifier(TextModel, CalibratedClassifier):
    """A classifier on hashed n-grams, with calibrated probabilities. Lists of labels make it multi-label.

    Args:
        classifier: Any classifier of sparse rows, in place of the linear one that is built in. A copy of it is fitted.
        C: How closely the built-in classifier fits the training texts. Lower it for noisy labels.
        ngram_range: The fewest and the most words in a feature.
        char_ngrams: Add runs of 2 to 5 characters within words, or of the sizes in a pair (low, high). They help with
            misspellings and rich inflection, and take several times as long.
        word_shapes: Add the patterns of capitals and digits in words, as in URGENT and v1agra.
        ngram_weight: What all features but single words and categories count, from 0 to 1.
        kl_power: How much more the n-grams that tell the classes apart count, from 0 to 1.
        tune: Search for better values of `C` and of those two: True, or the name of a metric such as "macro_f1".
        max_size: The most that the saved model may take, such as "2MB".
        precision: A dict such as {"spam": 0.99}. A label is then named only where it keeps that precision.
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
        tuning_: What `tune` found, or None.
        unshrunk_held_out_: `held_out_` as it was before `max_size` cut the model down, or None.
        guards_: For each label in `precision`, its threshold and the recall that is left.
        n_examples_: The number of texts that it learnt from.
        classifier_: The fitted copy of `classifier`, or None.
        columns_: The names of the columns that it learnt from, or None.

    >>> model = TextClassifier().fit(["a fine film", "a dull film"], ["good", "bad"])
    >>> model.predict(["So DULL!"]).tolist()
    ['bad']
    >>> [word for word, contribution in model.explain("So DULL!")]
    ['DULL']
    """

    classifier: Any = parameter(None, NONE | _CLASSIFIER)

    @property
    def classifier_(self) -> Any:
        self._check_fitted()
        return self._scorer.classifier if isinstance(self._scorer, GuestScorer) else None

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
        scheduler: Any = None,
    ) -> Self:
        """Learn from one or more CSV, TSV, JSON Lines, Parquet or fastText files, or folders, of any size.

        `text`, `category`, `label` and `weight` name columns. With the task "multilabel", label cells are split at
        commas, and with "classify" they never are. `valid` is a file to hold out, in place of some of the rows.
        With `scheduler`, the address of a Dask scheduler or a client of one, its workers read the files and learn.
        """
        TASK.check("task", task)
        columns: dict[str, Any] = {"text": text, "category": category, "label": label, "weight": weight}
        self._fit_files(path, valid, self._intake(task), **columns, task=task, encoding=encoding, scheduler=scheduler)
        return self

    def explain(self, text: Any, label: Any = None) -> list[tuple[str, float]]:
        """The words of a text, or of a table's row, with what each adds to the score of `label`.

        The label defaults to the prediction. The strongest word in favour comes first, and the strongest against comes
        last. A pair of words shares its part evenly. Unknown words are left out.
        """
        cells, labels = self._one_row(text), self.classes_.tolist()
        if label is not None and label not in labels:
            raise ValueError(f"The model has no label {label!r}. It has {listed(labels)}.")
        if label is None:
            label = self.predict_top(self._as_table(cells), 1)[0].item()
        return self._contributions(cells, self._head.lead(labels.index(label)))

    def _learner(self, reader: TextReader) -> Learner:
        if self.classifier is None:
            return super()._learner(reader)
        if self.tune or self.max_size is not None:
            raise ValueError("tune and max_size need the built-in classifier. To tune another, use grid_search.")
        if self.C != 1:
            raise ValueError("C belongs to the built-in classifier. Set the parameters of `classifier` instead.")
        return GuestLearner(self.classifier, self._weighting(reader))

    def _restored_scorer(self, state: State, n_outputs: int) -> Scorer:
        if "classifier" not in state:
            return super()._restored_scorer(state, n_outputs)
        if self.is_multilabel_:
            raise ValueError("a classifier cannot name sets of labels")
        return GuestScorer.restore(state, self.classes_)
