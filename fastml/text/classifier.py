"""Labelled texts in, a calibrated and explainable classifier out."""

from collections.abc import Callable, Mapping
from itertools import compress
from typing import Any, Self

import numpy as np

from fastml.core.errors import warn
from fastml.core.estimator import Classifier
from fastml.core.files import StrPath
from fastml.core.losses import softmax
from fastml.core.memory import Array
from fastml.core.model_file import State
from fastml.core.parameters import CLASS_WEIGHT, FLAG, JOBS, POSITIVE, SEED, Seed, draw_seed, parameter, size_range
from fastml.core.progress import progress_bar
from fastml.core.targets import (
    are_hardly_classes,
    check_labels,
    check_two_classes,
    check_weights,
    encode_labels,
    weigh_classes,
)
from fastml.core.threads import parallel_map, thread_count
from fastml.features.counting import MAX_NGRAM, TokenRules
from fastml.features.texts import text_blocks
from fastml.features.vocabulary import Vocabulary
from fastml.text.calibration import Calibration
from fastml.text.explanation import contributions
from fastml.text.held_out import HeldOut
from fastml.text.scorer import Scorer
from fastml.text.training import Examples, Settings, train

MAX_CLASSES = 5000
MAX_ROWS_TIMES_CLASSES = 2**31  # Training keeps four bytes for each.
_CHARACTER_SIZES = (2, 5)
_SIZES = size_range(MAX_NGRAM)


class TextClassifier(Classifier):
    """A linear classifier on hashed n-grams, with calibrated probabilities.

    Args:
        C: How closely to fit the training texts. Lower it for noisy labels.
        ngram_range: The fewest and the most words in a feature.
        char_ngrams: Add runs of 2 to 5 characters within words, or of the sizes in a pair (low, high). They help with
            misspellings and rich inflection, and take several times as long.
        word_shapes: Add the patterns of capitals and digits in words, as in URGENT and v1agra.
        class_weight: A dict from labels to weights, or "balanced". Probabilities then hold for the weighted data.
        random_state: Seeds the held-out texts and the order of training.
        n_jobs: Threads. None is every core. The result does not depend on it.
        verbose: Show progress bars, if standard error is a terminal.

    Attributes:
        classes_: The labels, sorted.
        held_out_: Accuracy and macro-F1 on held-out texts, or None if there were too few texts.
        n_examples_: The number of texts that it learnt from.
        columns_: The names of the text and label columns that `fit_file` read, or None.

    >>> model = TextClassifier().fit(["a fine film", "a dull film"], ["good", "bad"])
    >>> model.predict(["So DULL!"]).tolist()
    ['bad']
    >>> [word for word, contribution in model.explain("So DULL!")]
    ['DULL']
    """

    C: float = parameter(1.0, POSITIVE)
    ngram_range: tuple[int, int] = parameter((1, 2), _SIZES)
    char_ngrams: bool | tuple[int, int] = parameter(False, FLAG | _SIZES)
    word_shapes: bool = parameter(False, FLAG)
    class_weight: Mapping[Any, float] | str | None = parameter(None, CLASS_WEIGHT)
    random_state: Seed = parameter(0, SEED)
    n_jobs: int | None = parameter(None, JOBS)
    verbose: bool = parameter(False, FLAG)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from texts and their labels, each a list or a NumPy, pandas, Polars or Arrow column."""
        self._check_params()
        n_threads = thread_count(self.n_jobs)
        blocks = text_blocks(X, n_threads)
        n_rows = sum(map(len, blocks))
        labels, weights = check_labels(y, n_rows), check_weights(sample_weight, n_rows) if n_rows else np.ones(0)
        classes, codes = encode_labels(labels)
        _check_classes(classes, n_rows)
        costs = weigh_classes(self.class_weight, classes, codes, weights)
        if not costs.all():  # A row without weight must not shape the vocabulary either.
            is_kept = costs > 0
            blocks, weights, costs = _only(blocks, is_kept), weights[is_kept], costs[is_kept]
            classes, codes = encode_labels(labels[is_kept])
            check_two_classes(classes)

        examples = Examples(blocks, codes, len(classes), weights / weights.max(), costs / costs.max())
        settings = Settings(self._rules(), float(self.C), draw_seed(self.random_state), n_threads, bool(self.verbose))
        self._scorer, self.held_out_ = train(examples, settings)
        self.classes_, self.n_examples_ = classes, len(codes)
        self.columns_: tuple[str, str] | None = None
        return self

    def fit_file(
        self, path: StrPath, *, text: str | None = None, label: str | None = None, encoding: str = "utf-8"
    ) -> Self:
        """Learn from a CSV, TSV, JSON Lines, Parquet or fastText file. `text` and `label` name its columns."""
        from fastml.io.labelled import read_labelled

        self._check_params()
        table = read_labelled(path, text=text, label=label, encoding=encoding, verbose=bool(self.verbose))
        if table.n_unlabelled:
            rows = "1 row that has" if table.n_unlabelled == 1 else f"{table.n_unlabelled:,} rows that have"
            warn(UserWarning, f"{path}: left out {rows} no label.")
        try:
            self.fit(table.texts, table.labels)
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None
        self.columns_ = table.columns
        return self

    def predict(self, X: Any) -> Array:
        """The most probable label of each text."""
        codes = self._from_logits(_most_probable, X)
        return self.classes_[codes]

    def predict_proba(self, X: Any) -> Array:
        """Each label's probability, in the order of `classes_`."""
        return self._from_logits(softmax, X)

    def explain(self, text: str, label: Any = None) -> list[tuple[str, float]]:
        """The words of a text with what each adds to the score of `label`, which defaults to the prediction.

        The strongest word in favour comes first, and the strongest against comes last. Contributions are measured
        against the other labels' mean score. A pair of words shares its part evenly. Unknown words are left out.
        """
        if not isinstance(text, str):
            raise ValueError(f"explain takes one text, not a {type(text).__name__}.")
        [code] = self._from_logits(_most_probable, [text])
        labels = self.classes_.tolist()
        if label is not None and label not in labels:
            raise ValueError(f"The model has no label {label!r}. It has {labels[:20]}.")
        return contributions(self._scorer, text, int(code) if label is None else labels.index(label))

    def _from_logits(self, finish: Callable[[Array], Array], X: Any) -> Array:
        """Score the texts and apply `finish`, block by block, so that the logits of all are never held at once."""
        self._check_fitted()
        if isinstance(X, list) and len(X) == 1 and type(X[0]) is str:  # One text must not wait for the set-up of many.
            return finish(self._scorer.logits(X))
        JOBS.check("n_jobs", self.n_jobs)
        n_threads = thread_count(self.n_jobs)
        blocks = text_blocks(X, n_threads, effort=len(self.classes_) // 64 + 1)
        with progress_bar("Predicting", sum(map(len, blocks)), "texts", wanted=bool(self.verbose)) as advance:

            def score(block: Any) -> Array:
                result = finish(self._scorer.logits(block))
                advance(len(block))
                return result

            return np.concatenate(parallel_map(score, blocks, n_threads))

    def _rules(self) -> TokenRules:
        sizes = self.char_ngrams if isinstance(self.char_ngrams, tuple | list) else _CHARACTER_SIZES
        characters = (int(sizes[0]), int(sizes[1]), True) if self.char_ngrams else None
        return TokenRules((int(self.ngram_range[0]), int(self.ngram_range[1])), characters, bool(self.word_shapes))

    def _state(self) -> dict[str, Any]:
        scorer = self._scorer
        return {
            "classes": self.classes_,
            "n_examples": self.n_examples_,
            "columns": self.columns_,
            "held_out": self.held_out_ and self.held_out_._asdict(),
            "word_sizes": scorer.rules.words,
            "character_sizes": scorer.rules.characters and scorer.rules.characters[:2],
            "word_shapes": scorer.rules.shapes,
            "keys": scorer.vocabulary.keys,
            "column_weights": scorer.column_weights,
            "weights": scorer.weights,
            "intercepts": scorer.intercepts,
            **scorer.calibration._asdict(),
        }

    def _restore(self, state: State) -> None:
        self.classes_, self.n_examples_ = state.array("classes", (None,)), state.value("n_examples", int)
        check_two_classes(self.classes_)
        self.held_out_ = None if state["held_out"] is None else HeldOut(**state["held_out"])
        if state["columns"] is not None and list(map(type, state.value("columns", tuple))) != [str, str]:
            raise ValueError("columns must be two names")
        self.columns_ = state["columns"]

        # The rules are those of training, which `set_params` may have left behind.
        trained = TextClassifier(
            ngram_range=state["word_sizes"],
            char_ngrams=state["character_sizes"] or False,
            word_shapes=state["word_shapes"],
        )
        trained._check_params()
        vocabulary, n_classes = Vocabulary(state.array("keys", (None,), np.uint32)), len(self.classes_)
        n_outputs, knots = 1 if n_classes == 2 else n_classes, state.array("knots", (None,), np.float64)
        if len(knots) < 2 or (np.diff(knots) <= 0).any():
            raise ValueError("knots must rise")
        self._scorer = Scorer(
            trained._rules(),
            vocabulary,
            state.array("column_weights", (len(vocabulary),), np.float32),
            state.array("weights", (len(vocabulary), n_outputs), np.float32),
            state.array("intercepts", (n_outputs,), np.float64),
            Calibration(
                knots,
                state.array("heights", knots.shape, np.float64),
                state.array("offsets", (n_classes,), np.float64),
            ),
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array, tags.input_tags.sparse = True, False, False
        return tags


def _most_probable(logits: Array) -> Array:
    return logits.argmax(axis=1)


def _check_classes(classes: Array, n_rows: int) -> None:
    check_two_classes(classes)
    if are_hardly_classes(len(classes), n_rows):
        raise ValueError(
            f"The {n_rows:,} rows have {len(classes):,} different labels, such as {classes.tolist()[0]!r:.40}. "
            "That looks like the wrong column: an ID, a number or the text itself."
        )
    if len(classes) > MAX_CLASSES:
        raise ValueError(f"There are {len(classes):,} different labels, and the limit is {MAX_CLASSES:,}.")
    if n_rows * len(classes) > MAX_ROWS_TIMES_CLASSES:
        raise ValueError(
            f"{n_rows:,} rows times {len(classes):,} labels is past the limit of {MAX_ROWS_TIMES_CLASSES:,}."
        )


def _only(blocks: list[Any], is_kept: Array) -> list[Any]:
    masks = np.split(is_kept, np.cumsum([len(block) for block in blocks])[:-1])
    return [
        list(compress(block, mask)) if isinstance(block, list) else block.filter(mask)
        for block, mask in zip(blocks, masks, strict=True)
    ]
