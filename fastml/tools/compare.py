"""Cross-validating several text classifiers on the same folds, each within a limit of time."""

import io
import math
import time
import warnings
from collections.abc import Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numba.core import event

from fastml.core.columns import Columns
from fastml.core.errors import ConvergenceWarning, counted
from fastml.core.estimator import clone
from fastml.core.labels import Labels
from fastml.core.memory import check_fits
from fastml.core.targets import check_two_classes, encode_labels
from fastml.evaluation.folds import text_folds
from fastml.evaluation.results import FoldScores
from fastml.evaluation.scoring import EvaluationData
from fastml.features.counting import TokenRules
from fastml.features.featurizer import TableFeaturizer
from fastml.io.column_spec import ColumnSpec
from fastml.io.targets.labelled import training_batches
from fastml.runtime.arrays import Array
from fastml.runtime.files import StrPath, described
from fastml.runtime.threads import time_limit
from fastml.training.tasks.classification import check_classes

_FEWEST_TO_TIME, _GROWTH = 200, 4
_MOST_EXTRA_FITS = 3  # To calibrate, a small sample is fitted six times and a large one twice.
_LEAST_PATIENCE = 2.0  # Seconds, in which kernels load from the disk.
_BYTES_FOR_A_BYTE = 8


class TooSlowError(Exception):
    def __init__(self, seconds: float) -> None:
        super().__init__(f"The folds would take {seconds:,.0f} s or more.")
        self.seconds = seconds


class Trial(NamedTuple):
    accuracy: FoldScores
    fit_seconds: float  # The mean of the folds.
    predict_seconds: float
    model_bytes: int  # Of the first fold's model.


class Comparison:
    """The rows of some files, in folds with even classes. Copies of a text share a fold, or they would be memorised."""

    def __init__(
        self, paths: Sequence[StrPath], wanted: ColumnSpec, task: str | None, encoding: str, n_folds: int, seed: int
    ) -> None:
        self.columns, self._data, groups = _read(paths, wanted, task, encoding)
        self._seed, self.n_rows, (self.classes, codes) = seed, len(groups), encode_labels(self._data.y)
        try:
            check_two_classes(self.classes)
            check_classes(self.classes, self.n_rows)
            if (n_texts := len(np.unique(groups))) < n_folds:
                raise ValueError(f"There are only {counted(n_texts, 'different text')} for {n_folds} folds.")
        except ValueError as error:
            raise ValueError(f"{described(paths)}: {error}") from None
        self._folds = [fold() for fold in text_folds(groups, codes, n_folds, np.random.default_rng(seed))]

    def run(self, model: Any, most_seconds: float) -> Trial:
        """Raises `TooSlowError` as soon as it is clear that the folds would take more than `most_seconds`."""
        model = clone(model).set_params(text=self.columns.text, category=self.columns.category)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # The accuracy tells.
            self._try_samples(model, most_seconds)
            results = [self._fit_and_score(model, *self._folds[0], len(self._folds), 2 * most_seconds)]
            model.save(saved := io.BytesIO())
            results += [self._fit_and_score(model, *fold) for fold in self._folds[1:]]
        accuracies, fit_seconds, predict_seconds = np.transpose(results)
        return Trial(FoldScores("accuracy", accuracies), fit_seconds.mean(), predict_seconds.mean(), saved.tell())

    def _try_samples(self, model: Any, most_seconds: float) -> None:
        """Time ever larger samples of a fold, after one that loads the kernels."""
        training, held = map(np.random.default_rng(self._seed).permutation, self._folds[0])
        shrinks = [_GROWTH**k for k in range(8, 0, -1) if len(training) >= _FEWEST_TO_TIME * _GROWTH**k]
        for turn, shrink in enumerate([max(len(training) // _FEWEST_TO_TIME, 1), *shrinks]):
            factor = shrink * len(self._folds) / _MOST_EXTRA_FITS
            allowed = most_seconds + _LEAST_PATIENCE * factor * (turn == 0)
            with suppress(ValueError):  # A sample may lack classes. Any other fault will show in the folds.
                self._fit_and_score(model, training[::shrink], held[::shrink], factor, allowed)

    def _fit_and_score(
        self, model: Any, training_rows: Array, held_rows: Array, factor: float = 1, most_seconds: float = math.inf
    ) -> tuple[float, float, float]:
        """The accuracy, and the seconds to fit and to predict. `factor` times those may be `most_seconds`."""
        training, held = self._data.take(training_rows), self._data.take(held_rows)
        start = middle = time.perf_counter()
        with (
            event.install_recorder("numba:compile") as compilations,
            suppress(CancelledError),
            time_limit(most_seconds / factor + _LEAST_PATIENCE),
        ):
            model.fit(training.X, training.y, training.weights)
            middle = time.perf_counter()
            accuracy = model.score(held.X, held.y, held.weights)
        end = time.perf_counter()
        if compilations.buffer:  # That is no part of a learner's cost.
            return self._fit_and_score(model, training_rows, held_rows, factor, most_seconds)
        if factor * (end - start) > most_seconds:
            raise TooSlowError(factor * (end - start))
        return accuracy, middle - start, end - middle


def _read(
    paths: Sequence[StrPath], wanted: ColumnSpec, task: str | None, encoding: str
) -> tuple[Columns, EvaluationData, Array]:
    """The columns' names, the rows that have a weight, and a hash that copies of a text share."""
    inputs, labels, weights, groups, n_bytes = [], [], [], [], 0
    for batch in training_batches(paths, wanted, task, encoding):
        targets, featurizer = batch.targets, TableFeaturizer.for_columns(batch.columns, TokenRules((1, 2)))
        assert isinstance(targets, Labels)
        if targets.offsets is not None and (np.diff(targets.offsets) != 1).any():
            raise ValueError(f"{described(paths)}: To compare learners, each row needs exactly one label.")
        n_bytes += sum(column.nbytes for column in batch.inputs)
        check_fits(_BYTES_FOR_A_BYTE * n_bytes, "Comparing learners on these rows", "Use a sample of them.")
        inputs.append(batch.inputs)
        labels.append(np.array(targets.names, object)[targets.codes])
        weights.append(np.ones(targets.n_rows) if batch.weights is None else batch.weights)
        groups.append(featurizer.fingerprints(featurizer.transform(featurizer.encode(batch.inputs))))
    columns = batch.columns or Columns(("text",))
    X = dict(zip(columns.inputs, map(pa.chunked_array, zip(*inputs, strict=True)), strict=True))
    data = EvaluationData(X, np.concatenate(labels), np.concatenate(weights), None)
    kept = np.flatnonzero(np.concatenate(weights))
    return columns, data if len(kept) == len(data.y) else data.take(kept), np.concatenate(groups)[kept]
