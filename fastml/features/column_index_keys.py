"""An invertible hash from column indices, as in an svmlight file, to feature keys. Saved models rely on it."""

from typing import TypeVar

import numpy as np
from numpy import uint32, uint64

from fastml.runtime.arrays import Array, aligned_zeros
from fastml.runtime.jit import LOW_MASK, inlined, kernel
from fastml.runtime.threads import check_cancelled, parallel_map

Indices = TypeVar("Indices", uint64, Array)

_MULTIPLIER = uint64(0x9E3779B1)  # Odd, so the hash is a bijection modulo 2³² and only index 0 has the key 0.
_INVERSE = uint64(pow(int(_MULTIPLIER), -1, 2**32))
_MAX_COUNTED_INDEX, _MAX_TABLES = 2**22, 4


@inlined
def index_to_key(index: Indices) -> Indices:
    """Indices start at 1, since the key 0 marks a free slot."""
    return index * _MULTIPLIER & LOW_MASK


@inlined
def key_to_index(key: Indices) -> Indices:
    return key * _INVERSE & LOW_MASK


def count_index_keys(blocks: list[Array], n_threads: int) -> Array | None:
    """`count << 32 | key` for each key, counted in a dense array by index. None if any index is too large for it."""

    def count(task_blocks: list[Array]) -> Array | None:
        counts = aligned_zeros((_MAX_COUNTED_INDEX,), uint32)
        for keys in task_blocks:
            check_cancelled()
            if not _count(keys, counts):
                return None
        return counts

    if any((key_to_index(keys[:1].astype(uint64)) >= _MAX_COUNTED_INDEX).any() for keys in blocks):
        return None
    n_tables = min(n_threads, len(blocks), _MAX_TABLES)
    results = parallel_map(count, [blocks[k::n_tables] for k in range(n_tables)], n_threads)
    tables = [table for table in results if table is not None]
    if len(tables) < n_tables:
        return None
    counts = sum(tables[1:], tables[0])
    indices = np.flatnonzero(counts)
    return counts[indices].astype(uint64) << uint64(32) | index_to_key(indices.astype(uint64))


@kernel
def _count(keys: Array, counts: Array) -> bool:
    for p in range(uint64(len(keys))):
        index = key_to_index(uint64(keys[p]))
        if index >= uint64(len(counts)):
            return False
        counts[index] += 1
    return True
