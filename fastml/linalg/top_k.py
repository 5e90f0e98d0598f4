"""Top-k selection with a bounded heap, in O(n log k) a row. Nearest-neighbour search uses the same heap."""

import numpy as np

from fastml.runtime.arrays import Array, read_only
from fastml.runtime.jit import inlined, kernel


def top_k(scores: Array, k: int) -> Array:
    """The columns of each row's `k` largest scores, in descending order, or all columns if there are fewer.

    The lowest column wins a tie. NaN counts as -inf.
    """
    out = np.empty((len(scores), min(k, scores.shape[1])), np.intp)
    if out.size:
        _select(read_only(np.ascontiguousarray(scores, np.float64)), np.empty(out.shape[1]), out)
    return out


@inlined
def heap_replace(keys: Array, indices: Array, key: float, index: int, is_highest_index: bool) -> None:
    """Replace the root of a max-heap ordered by (key, index). `is_highest_index` spares the test for a tie."""
    parent = 0
    while 2 * parent + 1 < len(keys):
        child, sibling = 2 * parent + 1, min(2 * parent + 2, len(keys) - 1)
        if (keys[sibling], indices[sibling]) > (keys[child], indices[child]):
            child = sibling
        if keys[child] <= key and (is_highest_index or keys[child] < key or indices[child] < index):
            break
        keys[parent], indices[parent], parent = keys[child], indices[child], child
    keys[parent], indices[parent] = key, index


@kernel
def _select(scores: Array, keys: Array, out: Array) -> None:
    """The keys are negated scores, so the root is the worst entry that is kept."""
    k, width = len(keys), scores.shape[1]
    for i in range(len(scores)):
        row, columns = scores[i], out[i]
        keys[:], columns[:] = np.inf, width
        for j in range(width):
            if j < k or -row[j] < keys[0]:
                heap_replace(keys, columns, np.inf if np.isnan(row[j]) else -row[j], j, False)
        for last in range(k - 1, 0, -1):  # Heapsort.
            worst = columns[0]
            heap_replace(keys[:last], columns[:last], keys[last], columns[last], False)
            columns[last] = worst
