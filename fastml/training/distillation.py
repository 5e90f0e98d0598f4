"""Distillation: a teacher labels a pool of unlabelled texts, and a student learns from those and the labelled rows.

Scores on the teacher's labels would only measure agreement. So both are first trained without some labelled rows, which
then give the student's scores and calibration, and then again on all rows, as the driver does after its folds.
"""

import math
from collections.abc import Callable, Iterable
from contextlib import closing
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from fastml.core.labels import LabelEncoder, Labels, entry_rows
from fastml.core.stratify import stratified_order
from fastml.features.duplicates import clusters_in_chunks
from fastml.features.featurizer import TableFeaturizer
from fastml.runtime.arrays import Array
from fastml.runtime.progress import progress_bar
from fastml.runtime.threads import parallel_map, parallel_stream
from fastml.training.examples import NO_GROUP, HashedBatch
from fastml.training.fitted_model import FittedModel
from fastml.training.local.source import Batches, LocalSource, Reader
from fastml.training.protocols import Options
from fastml.training.tasks.base import TaskSpec, ValidationSetError

_HELD_OUT_SHARE = 0.25  # A heuristic. More would understate the final model by more, and fewer be too noisy.
_MIN_VALIDATION_ROWS = 100


class Distillation(NamedTuple):
    fit_teacher: Callable[[LocalSource], FittedModel]
    fit_student: Callable[[LocalSource], FittedModel]
    reader: TableFeaturizer  # Quick, and cuts the rows as the teacher would.
    spec: TaskSpec
    n_threads: int
    options: Options

    def run(self, source: LocalSource, pool: list[Any]) -> FittedModel:
        """`pool` holds the featurizer's chunks. All rows are kept in memory."""
        labelled, given = (self._read(read) if read else [] for read in source)
        clusters = clusters_in_chunks(
            self.reader, [batch.inputs for batch in labelled + given] + pool, None, self.n_threads
        )
        n_rows, n_known = (sum(len(batch.groups) for batch in part) for part in (labelled, labelled + given))
        is_new = ~np.isin(clusters[n_known:], clusters[:n_known])
        if not is_new.any():
            raise ValueError("There are no texts to distil on, apart from copies of the labelled ones.")
        if given:
            is_unseen = ~np.isin(clusters[n_rows:n_known], clusters[:n_rows])
            if is_unseen.sum() < (least := min(_MIN_VALIDATION_ROWS, math.ceil(_HELD_OUT_SHARE * n_rows))):
                raise ValidationSetError(
                    f"With `distill`, `valid` needs {least} rows that training lacks. Add some, or leave it out."
                )
            return self._student(labelled, _masked(given, is_unseen), pool, is_new)
        is_held = _held_out(labelled, clusters[:n_rows], np.random.default_rng(self.options.seed))
        checked = self._student(_masked(labelled, ~is_held), _masked(labelled, is_held), pool, is_new)
        final = self._student(labelled, [], pool, is_new)
        head = checked.head if final.is_classifier else final.head  # That of numbers has no calibration.
        scores = {name: getattr(checked, name) for name in ("validation_scores", "uncompressed_scores")}
        return final._replace(head=head, repeats=None, **scores)

    def _read(self, read: Reader) -> list[HashedBatch]:
        with closing(read(self.reader, self.spec, self.n_threads)) as batches:
            return list(batches)

    def _student(
        self, labelled: list[HashedBatch], held: list[HashedBatch], pool: list[Any], is_new: Array
    ) -> FittedModel:
        teacher = self.fit_teacher(LocalSource(_reader_of(labelled)))
        weights = _weights(labelled)
        with progress_bar("Labelling", len(is_new), "rows", wanted=self.options.verbose) as advance:

            def label(chunk: Any) -> HashedBatch:
                margins = teacher.scorer.margins(teacher.featurizer.transform(chunk))
                advance(len(margins))
                return HashedBatch.of(
                    self.reader, chunk, self.spec.check_targets(teacher.head.predict(margins), len(margins)), None, None
                )

            taught = parallel_map(label, pool, self.n_threads)
        is_used = is_new & np.concatenate([np.diff(batch.counts.indptr) > 0 for batch in taught])
        taught = _masked(taught, is_used * weights[weights > 0].mean())
        student = self.fit_student(LocalSource(_reader_of(labelled + taught), _reader_of(held) if held else None))
        return student._replace(
            tuning=teacher.tuning and teacher.tuning._replace(score=None), n_distilled=int(is_used.sum())
        )


def _reader_of(batches: list[HashedBatch]) -> Reader:
    def read(featurizer: TableFeaturizer, spec: TaskSpec, n_threads: int) -> Batches:
        return parallel_stream(lambda batch: batch.refeaturized(featurizer), batches, n_threads)

    return read


def _weights(batches: Iterable[HashedBatch]) -> Array:
    return np.concatenate([np.ones(len(batch.groups)) if batch.weights is None else batch.weights for batch in batches])


def _masked(batches: list[HashedBatch], factors: Array) -> list[HashedBatch]:
    """With their sample weights multiplied. Training leaves out a row of weight 0."""
    parts = np.split(_weights(batches) * factors, list(accumulate(len(batch.groups) for batch in batches))[:-1])
    return [batch._replace(weights=part) for batch, part in zip(batches, parts, strict=True)]


def _held_out(batches: list[HashedBatch], clusters: Array, rng: np.random.Generator) -> Array:
    """A stratified share of the groups, or else of the clusters. Every label keeps a training row."""
    groups, is_used = np.concatenate([batch.groups for batch in batches]), _weights(batches) > 0
    units = np.unique(np.where(groups == NO_GROUP, clusters.astype(np.uint64), groups), return_inverse=True)[1]
    rows, codes = _label_entries(batches)
    rows, codes = rows[is_used[rows]], codes[is_used[rows]]
    labels, at = np.unique(codes, return_index=True)
    firsts = rows[at]
    strata = np.zeros(units.max() + 1, int)
    strata[units[rows]] = codes
    is_held = np.isin(units, stratified_order(strata, rng)[:: round(1 / _HELD_OUT_SHARE)])
    while True:  # Units go back to training, until none shares a cluster with it or takes a label from it.
        culprits = np.flatnonzero(is_held & np.isin(clusters, clusters[~is_held]))
        if not len(culprits := np.append(culprits, firsts[~np.isin(labels, codes[~is_held[rows]])])):
            break
        is_held &= ~np.isin(units, units[culprits])
    if not (is_held & is_used).any():
        raise ValueError("There are too few different labelled rows or groups to measure a distilled model on.")
    return is_held


def _label_entries(batches: list[HashedBatch]) -> tuple[Array, Array]:
    """The row and the code of each label. For numbers, every row has the code 0."""
    encoder, rows, codes, first = LabelEncoder(), [], [], 0
    for batch in batches:
        targets, n_rows = batch.targets, len(batch.groups)
        labels = targets if isinstance(targets, Labels) else Labels([0], np.zeros(n_rows, np.int32))
        rows.append(first + (np.arange(n_rows) if labels.offsets is None else entry_rows(labels.offsets)))
        codes.append(encoder.encode(labels.names)[labels.codes])
        first += n_rows
    return np.concatenate(rows), np.concatenate(codes)
