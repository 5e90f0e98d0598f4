"""Any classifier as a guest in the recipe for texts: on the same weighted n-grams, and calibrated in the same way."""

from typing import Any, NamedTuple

import numpy as np

from fastml.core.estimator import Classifier, clone, takes_weights, with_threads
from fastml.core.losses import class_scores, outputs_for
from fastml.core.memory import Array, offsets_of
from fastml.core.model_file import State
from fastml.core.parameters import POSITIVE
from fastml.core.progress import progress_bar
from fastml.core.rows import Csr, csr_rows
from fastml.core.targets import codes_among
from fastml.evaluation.estimators import last_step
from fastml.features.counting import Counts
from fastml.features.vocabulary import Vocabulary
from fastml.features.weighting import weigh
from fastml.text.fold_weights import FoldWeights, Weighting
from fastml.text.training import TextRecipe
from fastml.training.problem import Learnt, Problem
from fastml.training.tasks.classification import ClassificationTask

MAX_EXPLAINED_ENTRIES = 10_000
_USUAL_MARGIN = 0.7  # That of the built-in classifier, for which the calibration's bends and priors are made.
_LEAST_PROBABILITY = 1e-4
_ROWS_TO_SCALE, _ENTRIES_IN_A_BLOCK = 1000, 2**20


class GuestLearner(TextRecipe):
    def __init__(self, classifier: Any, weighting: Weighting) -> None:
        self._classifier, self._weighting = classifier, weighting

    def learn(self, problem: Problem) -> Learnt:
        """Fit a copy without each fold's rows, and score them. Then fit one on all rows."""
        shards, task, held, _, settings = problem
        if not isinstance(task, ClassificationTask):
            raise ValueError("Only the built-in linear classifier learns several labels for a text.")
        if shards.is_on_disk:
            raise ValueError("Only the built-in linear classifier learns from more rows than memory holds.")
        scores = np.empty((held.examples.n_rows, len(task.classes)))
        n_fits = held.n_folds + 1 if len(held.groups) else 1  # Otherwise no training row has to stay out.
        with progress_bar("Training", n_fits, "fits", wanted=settings.verbose) as advance:
            for fold in range(n_fits):
                weights = FoldWeights(problem, fold, self._weighting)
                classifier, sample = self._fit(problem, task, weights)
                if len(members := np.flatnonzero(held.folds == fold)):
                    examples = held.examples.take(members)
                    rows = weights.weighted(examples, examples.data, settings.n_threads)
                    scores[members] = _scores(classifier, rows, task.classes)
                advance(1)
        shifts = np.zeros(len(task.classes))
        if len(scores) and hasattr(classifier, "predict_joint_log_proba"):
            scores -= (shifts := _biases(scores, held.examples.targets))
        usual = np.abs(_margins(scores if len(scores) else _scores(classifier, sample, task.classes), 1)).min(axis=1)
        scale = _USUAL_MARGIN / float(usual.mean()) if usual.any() else 1.0
        # In prediction, the threads go to blocks of texts.
        parts = weights.column_weights, with_threads(classifier, 1), task.classes, shifts, scale
        return Learnt(lambda vocabulary, _: GuestScorer(vocabulary, *parts), _margins(scores, scale))

    def _fit(self, problem: Problem, task: ClassificationTask, weights: FoldWeights) -> tuple[Any, Csr]:
        """A fitted copy, and some of its rows."""
        examples = problem.shards.stored[0]
        examples = examples.take(weights.members(examples))
        rows, costs = weights.weighted(examples, examples.data, problem.settings.n_threads), task.costs(examples)
        classifier, arguments = with_threads(clone(self._classifier), problem.settings.n_threads), {}
        if isinstance(getattr(classifier, "n_neighbors", None), int):  # A fold of a small file may have fewer rows.
            classifier.n_neighbors = min(classifier.n_neighbors, rows.n_rows)
        if not np.allclose(costs, 1):
            prefix, last = last_step(classifier)
            if not takes_weights(last):
                raise ValueError(f"{type(last).__name__} takes no weights, of rows or of classes. Leave them out.")
            arguments[f"{prefix}sample_weight"] = costs
        classifier.fit(rows.matrix(), task.classes[examples.targets], **arguments)
        return classifier, rows.take(np.arange(min(rows.n_rows, _ROWS_TO_SCALE)))


class GuestScorer(NamedTuple):
    vocabulary: Vocabulary
    column_weights: Array
    classifier: Any
    classes: Array
    shifts: Array
    scale: float

    @property
    def n_outputs(self) -> int:
        return outputs_for(len(self.classes))

    def margins(self, counts: Counts) -> Array:
        if len(counts.indptr) == 1:
            return np.zeros((0, self.n_outputs))
        return self._margins_of(self._weighted(self.vocabulary.look_up(counts)))

    def effects(self, row: Counts, factors: Array) -> Array:
        """What is lost when each entry is left out. For a linear classifier, that is the entry times its weight."""
        whole, size = self._weighted(row), len(row.data)
        if size > MAX_EXPLAINED_ENTRIES:
            raise ValueError(f"The text has {size:,} n-grams, and this model explains up to {MAX_EXPLAINED_ENTRIES:,}.")
        leads, step = np.empty(size), _ENTRIES_IN_A_BLOCK // (size + 1)
        for first in range(0, size, step):
            left_out = np.arange(first, min(first + step, size))
            is_kept = np.arange(size) != left_out[:, None]
            leads[left_out] = self._margins_of(_copies(whole, is_kept)) @ factors
        return self._margins_of(whole) @ factors - leads

    def state(self) -> dict[str, Any]:
        columns = {"keys": self.vocabulary.keys, "column_weights": self.column_weights}
        return columns | {"classifier": self.classifier, "shifts": self.shifts, "scale": self.scale}

    @classmethod
    def restore(cls, state: State, classes: Array) -> "GuestScorer":
        vocabulary, classifier = (
            Vocabulary(state.array("keys", (None,), np.uint32)),
            state.value("classifier", Classifier),
        )
        POSITIVE.check("scale", state["scale"])
        if classifier.classes_.tolist() != classes.tolist():
            raise ValueError("the classifier has other classes")
        column_weights = state.array("column_weights", (len(vocabulary),), np.float32)
        shifts = state.array("shifts", classes.shape, np.float64)
        return cls(vocabulary, column_weights, classifier, classes, shifts, state["scale"])

    def _weighted(self, rows: Counts) -> Csr:
        weigh(*rows, self.column_weights, 2, rows.data)
        return csr_rows(*rows, len(self.vocabulary))

    def _margins_of(self, rows: Csr) -> Array:
        return _margins(_scores(self.classifier, rows, self.classes) - self.shifts, self.scale)


def _copies(row: Csr, is_kept: Array) -> Csr:
    """One copy of a row for each line of `is_kept`."""
    entries = np.nonzero(is_kept)[1]
    return csr_rows(offsets_of(is_kept.sum(axis=1)), row.indices[entries], row.data[entries], row.n_columns)


def _scores(classifier: Any, rows: Csr, classes: Array) -> Array:
    """Rows by classes, from the method that tells the most."""
    X, is_pairwise = rows.matrix(), getattr(last_step(classifier)[1], "decision_function_shape", None) == "ovo"
    if hasattr(classifier, "predict_joint_log_proba"):
        scores = classifier.predict_joint_log_proba(X)
    elif hasattr(classifier, "decision_function") and not is_pairwise:
        scores = classifier.decision_function(X)
    elif hasattr(classifier, "predict_proba"):
        scores = np.log(classifier.predict_proba(X) + _LEAST_PROBABILITY)
    else:
        return 1.0 * (codes_among(classes, np.asarray(classifier.predict(X)))[:, None] == np.arange(len(classes)))
    scores = class_scores(np.asarray(scores, np.float64).reshape(rows.n_rows, -1))
    if scores.shape[1] != len(classes) or not np.isfinite(scores).all():
        raise ValueError(f"{type(classifier).__name__} does not give one finite score for each class.")
    return scores


def _biases(scores: Array, codes: Array) -> Array:
    """How far each class's score lies above the row's mean, in the rows of the other classes.

    Naive Bayes favours large classes by more than its words can make up for, or calibration's offsets can undo.
    """
    leads, is_other = scores - scores.mean(axis=1, keepdims=True), codes[:, None] != np.arange(scores.shape[1])
    return (leads * is_other).sum(axis=0) / np.maximum(is_other.sum(axis=0), 1)


def _margins(scores: Array, scale: float) -> Array:
    """Scores as from an SVM for each class: 0 lies halfway between the best and the second best."""
    margins = scale * (scores - np.partition(scores, -2, axis=1)[:, -2:].mean(axis=1, keepdims=True))
    return margins[:, 1:] if scores.shape[1] == 2 else margins
