"""The origin and the unit of each column, which a few wild values must not decide, and the axes of the full ones."""

from functools import partial

import numpy as np

from fastml.core.labels import owners
from fastml.core.memory import Array, read_only
from fastml.core.rows import Csr, row_blocks, with_data
from fastml.core.threads import parallel_stream
from fastml.linear.standardise import column_sums, standardiser_for
from fastml.solvers.adagrad import Scaling
from fastml.training.local.shards import Shards

_ENTRIES_FOR_A_THREAD = 2**24
_WILD = 6  # Standard deviations from the mean of a column's entries.
_TRIMMINGS = 2
_MOST_WHITENED, _LEAST_VARIANCE = 256, 1e-5
_DOMINANCE = 100  # Wild values are ignored if they multiply the variance by more than this.


def scaling_of(shards: Shards, sample: Csr) -> Scaling:
    sums = np.zeros((4, shards.n_columns))
    for rows in shards.visit(lambda _, shard: shard.rows(shards.n_columns)):
        pieces = row_blocks(rows, max(_ENTRIES_FOR_A_THREAD, 16 * rows.n_columns))
        for own in parallel_stream(partial(_sums_of, rows), pieces, min(shards.n_threads, len(pieces)), n_ahead=2):
            sums += own
    frequencies = sums[1].astype(np.float32)

    # Columns come by falling frequency, and a rare one has too few values to call any of them wild.
    n_common = int(np.count_nonzero(frequencies * sample.n_rows > _WILD**2 * shards.n_rows))
    variances = _moments(sums[:, :n_common])[1]
    if variances.any():
        trimmed = _trimmed_sums(sample, n_common)
        own = _moments(trimmed)[1]
        dominated = np.flatnonzero((own > 0) & (variances > _DOMINANCE * own))
        sums[:, dominated] = trimmed[:, dominated]
    standardiser = standardiser_for(sums, has_intercept=True)

    n_full = min(int(np.count_nonzero(frequencies > shards.n_rows / 2)), _MOST_WHITENED) if sample.n_rows else 0
    origins, factors = standardiser.origins[:n_full], standardiser.factors[:n_full]
    table = np.clip((_first_columns(sample, n_full) - origins) * factors, -_WILD, _WILD)
    means = table.sum(axis=0) / max(len(table), 1)
    origins += means / factors
    return Scaling(standardiser, frequencies, shards.n_rows, _whitening(table - means))


def _first_columns(rows: Csr, n_columns: int) -> Array:
    table, is_first = np.zeros((rows.n_rows, n_columns)), rows.indices < n_columns
    table[owners(rows.indptr)[is_first], rows.indices[is_first]] = rows.data[is_first]
    return table


def _whitening(centred: Array) -> Array:
    """A component's variance is taken as no less than what so few rows could show by chance."""
    n_rows, n_columns = max(len(centred), 1), centred.shape[1]
    variances, axes = np.linalg.eigh(centred.T @ centred / n_rows)
    return axes / np.sqrt(np.maximum(variances, 0) + max(n_columns / n_rows, _LEAST_VARIANCE))


def _sums_of(rows: Csr, piece: range) -> Array:
    return column_sums(rows.between(piece.start, piece.stop))


def _trimmed_sums(rows: Csr, n_columns: int) -> Array:
    """The sums of the first columns, without their wild values. All other columns count as one more."""
    rows = rows._replace(indices=read_only(np.minimum(rows.indices, n_columns)), n_columns=n_columns + 1)
    sums = column_sums(rows)
    for _ in range(_TRIMMINGS):
        means, variances = _moments(sums)
        is_tame = np.abs(rows.data - means[rows.indices]) <= (_WILD * variances**0.5)[rows.indices]
        n_before, rows = sums[1], with_data(rows, rows.data * is_tame)
        n_rows, sums = sums[0], column_sums(rows)
        sums[0] = n_rows - (n_before - sums[1])
    return sums[:, :-1]


def _moments(sums: Array) -> tuple[Array, Array]:
    """The mean and the variance of the entries that are not zero. A variance that may be mere rounding is 0."""
    means, squares = sums[2:] / np.maximum(sums[1], 1)
    variances = squares - means**2
    return means, variances * (variances > 1e-12 * squares)
