"""Texts as they were read, and their way into shuffled partitions of hashed rows.

They are shuffled before they are hashed, because a text has fewer bytes than its n-grams.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fastml.core.labels import Labels
from fastml.core.memory import Array, offsets_of
from fastml.distributed.cluster import Cluster, Remote
from fastml.distributed.shuffle import shuffle
from fastml.text.reader import TextReader
from fastml.training.examples import Examples, Part
from fastml.training.tasks.base import TaskSpec
from fastml.training.tasks.labels import LabelSpec

_BLOCK_BYTES = 3 * 2**22


class Arrival(NamedTuple):
    """Some rows. The table has the reader's block in its first columns, and then the weights, if there are any."""

    table: pa.Table
    targets: Labels | Array


class Receipt(NamedTuple):
    """What the client learns of an arrival."""

    n_rows: int
    n_bytes: int
    names: list[Any]
    has_sets: bool


class Arrivals:
    """The remote arrivals of a data set, and the sum of their receipts."""

    def __init__(self, intake: TaskSpec) -> None:
        self._intake = intake
        self.parts: list[Remote] = []
        self.n_rows = self.n_bytes = 0
        self.has_sets = False

    def add(self, part: Remote, receipt: Receipt) -> None:
        """Labels get their codes here, in the order of the parts."""
        if isinstance(self._intake, LabelSpec):
            self._intake.codes(receipt.names)
        if receipt.n_rows:
            self.parts.append(part)
        self.n_rows, self.n_bytes = self.n_rows + receipt.n_rows, self.n_bytes + receipt.n_bytes
        self.has_sets |= receipt.has_sets

    def tables(self, cluster: Cluster, intake: Remote) -> list[Remote]:
        """Give up the rows, as tables whose last column holds the targets."""
        parts, self.parts = self.parts, []
        return cluster.map(_with_targets, parts, intake, self.has_sets)


def arrival_of(batches: Iterable[tuple[list[Any], Labels | Array, Array | None]]) -> tuple[Arrival | None, Receipt]:
    """Join blocks, each with its targets and weights."""
    book, tables, values, lengths, has_sets = LabelSpec(None), [], [], [], False
    for block, targets, weights in batches:
        columns = block if weights is None else [*block, weights]
        tables.append(pa.table(columns, [*map(str, range(len(block))), "weight"][: len(columns)]))
        if isinstance(targets, Labels):
            values.append(book.codes(targets.names)[targets.codes])
            lengths.append(np.ones(targets.n_rows, np.uint64) if targets.offsets is None else np.diff(targets.offsets))
            has_sets |= targets.offsets is not None
        else:
            values.append(targets)
    if not tables:
        return None, Receipt(0, 0, [], False)
    table, joined = pa.concat_tables(tables).combine_chunks(), np.concatenate(values)
    offsets = offsets_of(np.concatenate(lengths)) if has_sets else None
    arrival = Arrival(table, Labels(book.names, joined, offsets) if lengths else joined)
    return arrival, Receipt(len(table), table.nbytes, book.names, has_sets)


def _with_targets(arrival: Arrival, intake: TaskSpec, has_sets: bool) -> pa.Table:
    table, targets = arrival
    if not isinstance(targets, Labels):
        return table.append_column("targets", pa.array(targets))
    assert isinstance(intake, LabelSpec)
    column = pa.array(intake.codes(targets.names)[targets.codes])  # It knows them all, so it does not change.
    if has_sets:
        offsets = np.arange(len(table) + 1) if targets.offsets is None else targets.offsets.astype(np.int64)
        column = pa.LargeListArray.from_arrays(offsets, column)
    return table.append_column("targets", column)


def shuffled(cluster: Cluster, tables: list[Remote], n_partitions: int, seed: int) -> list[Remote]:
    """Each partition is a random sample of all rows, however they were sorted."""
    return shuffle(cluster, tables, range(n_partitions), _deal, joined, seed)


def _deal(table: pa.Table, number: int, ways: list[range], seed: int) -> list[pa.Table]:
    if len(ways) == 1:
        return [table]
    first, last = ways[0].start, ways[-1].stop
    lots = np.random.default_rng([seed, first, last, number]).integers(first, last, len(table))
    table = table.combine_chunks()
    return [table.take(np.flatnonzero((lots >= way.start) & (lots < way.stop))) for way in ways]


def joined(*tables: pa.Table) -> pa.Table:
    return pa.concat_tables(tables)


def sampled(table: pa.Table, number: int, rate: float) -> pa.Table:
    return table.take(np.flatnonzero(np.random.default_rng(number).random(len(table)) < rate))


def hashed(table: pa.Table, reader: TextReader, intake: TaskSpec) -> list[Examples]:
    """The rows, with keys for columns, in blocks."""
    blocks, names = [], intake.names if isinstance(intake, LabelSpec) else None
    n_inputs = len(reader.columns.inputs) if reader.columns else 1
    for batch in table.to_batches(_BLOCK_BYTES * len(table) // max(table.nbytes, 1) + 1):
        if len(batch):
            texts, categories = batch.columns[: reader.n_texts], batch.columns[reader.n_texts : n_inputs]
            counts = reader.counts([*texts, *map(np.array, categories)])
            weights = np.array(batch["weight"]) if "weight" in batch.column_names else None
            part = Part(counts, _targets(batch["targets"], names), weights, reader.groups(counts))
            blocks.append(intake.examples(part))
    return blocks


def _targets(column: pa.Array, names: list[Any] | None) -> Labels | Array:
    if names is None:
        return np.array(column)
    if not pa.types.is_large_list(column.type):
        return Labels(names, np.array(column))
    offsets = np.array(column.offsets).astype(np.uint64)
    return Labels(names, np.array(column.flatten()), offsets - offsets[0])
