"""Products of two sparse matrices with a small, dense result."""

import numpy as np
from numpy import uint64

from fastml.core.rows import Csr, csr_rows, span
from fastml.runtime.arrays import Array, offsets_of
from fastml.runtime.jit import kernel
from fastml.runtime.threads import parallel_map, split_by_cost

_PRODUCTS_PER_TASK = 2**23


def transposed(rows: Csr) -> Csr:
    """The transpose, with sorted indices."""
    columns = rows.matrix().tocsc()
    return csr_rows(columns.indptr.astype(uint64), columns.indices.astype(np.uint32), columns.data, rows.n_rows)


def sparse_product(left: Csr, right: Csr, n_threads: int, *, is_lower: bool = False) -> Array:
    """left @ right in float64. `is_lower` computes only the lower triangle, and needs sorted indices in `right`."""
    out, work = np.zeros((left.n_rows, right.n_columns)), offsets_of(np.diff(right.indptr)[left.indices])[left.indptr]
    blocks = split_by_cost(work, _PRODUCTS_PER_TASK)
    parallel_map(lambda block: _add_products(left, block.start, block.stop, right, is_lower, out), blocks, n_threads)
    return out


@kernel
def _add_products(left: Csr, first: int, last: int, right: Csr, is_lower: bool, out: Array) -> None:
    for i in range(first, last):
        (start, stop), sums, limit = span(left, i), out[i], i if is_lower else right.n_columns
        for p in range(start, stop):
            (q, end), x = span(right, left.indices[p]), np.float64(left.data[p])
            while q < end and right.indices[q] <= limit:
                sums[right.indices[q]] += x * right.data[q]
                q += uint64(1)
