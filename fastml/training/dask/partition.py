"""One indexed partition. It renumbers the columns that it holds, so that its messages carry only those."""

from typing import NamedTuple

import numpy as np
from numpy import uint32, uint64

from fastml.core.rows import Csr
from fastml.features.counting import Counts
from fastml.features.vocabulary import Vocabulary
from fastml.runtime.arrays import Array, aligned_empty
from fastml.runtime.jit import kernel
from fastml.training.examples import Examples, concatenate
from fastml.training.tasks.base import Task


class Partition(NamedTuple):
    examples: Examples
    columns: Array  # The global index of each local column. The last is one beyond the vocabulary: the intercept.
    mask: Array  # The same as packed bits.

    @property
    def rows(self) -> Csr:
        return self.examples.rows(len(self.columns))


def targets_only(parts: list[Examples], task: Task) -> Examples:
    return task.finalize(concatenate([part.without_entries() for part in parts]))


def indexed(parts: list[Examples], vocabulary: Vocabulary, task: Task) -> Partition:
    """Each part is copied to where the last has ended, and looked up there."""
    size, ends, end = sum(len(part.data) for part in parts), [np.zeros(1, uint64)], 0
    indices, data = aligned_empty(size, uint32), aligned_empty(size, np.float32)
    is_present = np.zeros(len(vocabulary) + 1, bool)
    for part in parts:
        own = Counts(part.indptr.copy(), indices[end : end + len(part.data)], data[end : end + len(part.data)])
        own.indices[:], own.data[:] = part.indices, part.data
        own = vocabulary.look_up(own)
        _mark(own.indices, is_present)
        ends.append(own.indptr[1:] + uint64(end))
        end += len(own.data)
    is_present[-1] = True
    _renumber(indices[:end], np.cumsum(is_present, dtype=uint32))
    examples = concatenate([part.without_entries() for part in parts])
    examples = examples.with_counts(Counts(np.concatenate(ends), indices[:end], data[:end]))
    return Partition(task.finalize(examples), np.flatnonzero(is_present), np.packbits(is_present))


@kernel
def _mark(indices: Array, is_present: Array) -> None:
    for p in range(uint64(len(indices))):
        is_present[indices[p]] = True


@kernel
def _renumber(indices: Array, ranks: Array) -> None:
    for p in range(uint64(len(indices))):
        indices[p] = ranks[indices[p]] - uint32(1)
