"""Rows as the workers have read them, and their way into shuffled partitions of featurized rows.

They are shuffled before they are featurized, because a text has fewer bytes than its n-grams.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fastml.core.labels import LabelEncoder, Labels
from fastml.features.featurizer import TableFeaturizer
from fastml.features.texts import encode
from fastml.io.arrow_arrays import string_array
from fastml.runtime.arrays import Array, offsets_of
from fastml.runtime.dask.shuffle import shuffle
from fastml.runtime.executor import Executor, Remote
from fastml.training.examples import Examples, HashedBatch
from fastml.training.targets.label_checks import LabelSurvey
from fastml.training.tasks.base import TaskSpec
from fastml.training.tasks.label_encoding import LabelSpec

_CHUNK_BYTES = 3 * 2**22


class RawPart(NamedTuple):
    """The table has a column for each item of a chunk, and then the sample weights and groups, if there are any."""

    table: pa.Table
    targets: Labels | Array


class PartSummary(NamedTuple):
    """What the client learns of a `RawPart`."""

    n_rows: int
    n_bytes: int
    labels: LabelSurvey  # Empty if the targets are numbers.

    @property
    def has_sets(self) -> bool:
        return bool(self.labels.set_sizes - {None})


class RawRows:
    """The remote parts of a data set, and the sum of their summaries."""

    def __init__(self, spec: TaskSpec) -> None:
        self._spec = spec
        self.parts: list[Remote] = []
        self.n_rows = self.n_bytes = 0
        self._has_sets = False

    def add(self, part: Remote, summary: PartSummary) -> None:
        """Labels get their codes here, in the order of the parts. So the workers' copies of the spec never change."""
        if isinstance(self._spec, LabelSpec):
            self._spec.register(list(summary.labels.counts), summary.has_sets)
        if summary.n_rows:
            self.parts.append(part)
        self.n_rows, self.n_bytes = self.n_rows + summary.n_rows, self.n_bytes + summary.n_bytes
        self._has_sets |= summary.has_sets

    def tables(self, executor: Executor, spec: Remote) -> list[Remote]:
        """Hand over the rows, as tables whose last column holds the targets."""
        parts, self.parts = self.parts, []
        return executor.map(_with_targets, parts, spec, self._has_sets)


def raw_part(
    chunks: Iterable[tuple[list[Any], Labels | Array, Array | None, Array | None]],
) -> tuple[RawPart | None, PartSummary]:
    """Join a featurizer's chunks, each with its targets, weights and group ids."""
    encoder, survey, tables, values, lengths = LabelEncoder(), LabelSurvey(), [], [], []
    for chunk, targets, weights, groups in chunks:
        columns = {str(at): _as_arrow(cells) for at, cells in enumerate(chunk)} | {"weight": weights, "group": groups}
        tables.append(pa.table({name: column for name, column in columns.items() if column is not None}))
        if isinstance(targets, Labels):
            values.append(encoder.encode(targets.names)[targets.codes])
            lengths.append(np.ones(targets.n_rows, np.uint64) if targets.offsets is None else np.diff(targets.offsets))
            survey.extend(LabelSurvey.of(targets))
        else:
            values.append(targets)
    if not tables:
        return None, PartSummary(0, 0, survey)
    table, joined = pa.concat_tables(tables).combine_chunks(), np.concatenate(values)
    summary = PartSummary(len(table), table.nbytes, survey)
    offsets = offsets_of(np.concatenate(lengths)) if summary.has_sets else None
    part = RawPart(table, Labels(encoder.names, joined, offsets) if lengths else joined)
    return part, summary


def _as_arrow(cells: Any) -> pa.Array:
    if isinstance(cells, np.ndarray):
        return pa.array(cells) if cells.ndim == 1 else pa.FixedSizeListArray.from_arrays(cells.ravel(), cells.shape[1])
    return string_array(cells) if isinstance(cells, list) else cells.cast(pa.large_string())


def _from_arrow(column: pa.Array) -> Any:
    if pa.types.is_fixed_size_list(column.type):
        return np.array(column.flatten()).reshape(len(column), -1)
    return column if column.type == pa.large_string() else np.array(column)


def _with_targets(part: RawPart, spec: TaskSpec, has_sets: bool) -> pa.Table:
    table, targets = part
    if not isinstance(targets, Labels):
        return table.append_column("targets", pa.array(targets))
    assert isinstance(spec, LabelSpec)
    column = pa.array(spec.encoder.encode(targets.names)[targets.codes])
    if has_sets:
        offsets = np.arange(len(table) + 1) if targets.offsets is None else targets.offsets.astype(np.int64)
        column = pa.LargeListArray.from_arrays(offsets, column)
    return table.append_column("targets", column)


def shuffled(executor: Executor, tables: list[Remote], n_partitions: int, seed: int) -> list[Remote]:
    """Each partition is a random sample of all rows, however they were sorted."""
    return shuffle(executor, tables, range(n_partitions), _split_randomly, concat_tables, seed)


def _split_randomly(table: pa.Table, number: int, destinations: list[range], seed: int) -> list[pa.Table]:
    if len(destinations) == 1:
        return [table]
    first, last = destinations[0].start, destinations[-1].stop
    draws = np.random.default_rng([seed, first, last, number]).integers(first, last, len(table))
    table = table.combine_chunks()
    return [table.take(np.flatnonzero((draws >= way.start) & (draws < way.stop))) for way in destinations]


def concat_tables(*tables: pa.Table) -> pa.Table:
    return pa.concat_tables(tables)


def sampled(table: pa.Table, number: int, rate: float) -> pa.Table:
    return table.take(np.flatnonzero(np.random.default_rng(number).random(len(table)) < rate))


def text_bytes_of(table: pa.Table) -> int:
    texts = (column for column in table.columns if column.type == pa.large_string())
    return sum(len(encode(chunk).data) for column in texts for chunk in column.chunks if len(chunk))


def featurized(table: pa.Table, featurizer: TableFeaturizer, spec: TaskSpec) -> list[Examples]:
    return list(map(spec.encode, _batches(table, featurizer, spec)))


def identifiers_of(table: pa.Table, featurizer: TableFeaturizer, spec: TaskSpec) -> list[Examples]:
    return [spec.encode(batch.identifiers(featurizer)) for batch in _batches(table, featurizer, spec)]


def _batches(table: pa.Table, featurizer: TableFeaturizer, spec: TaskSpec) -> Iterator[HashedBatch]:
    names = spec.encoder.names if isinstance(spec, LabelSpec) else None
    batches = table.to_batches(_CHUNK_BYTES * len(table) // max(table.nbytes, 1) + 1)
    for rows in (batch[part] for batch in batches for part in featurizer.parts(len(batch))):
        if len(rows):
            chunk = list(map(_from_arrow, rows.columns[: len(featurizer.readers)]))
            others = (np.array(rows[name]) if name in rows.column_names else None for name in ("weight", "group"))
            yield HashedBatch.of(featurizer, chunk, _targets(rows["targets"], names), *others)


def _targets(column: pa.Array, names: list[Any] | None) -> Labels | Array:
    if names is None:
        return np.array(column)
    if not pa.types.is_large_list(column.type):
        return Labels(names, np.array(column))
    offsets = np.array(column.offsets).astype(np.uint64)
    return Labels(names, np.array(column.flatten()), offsets - offsets[0])
