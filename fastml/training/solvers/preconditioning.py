"""Preconditioning for AdaGrad: column scales with outlier trimming, and PCA whitening of the dense columns."""

from functools import partial

import numpy as np

from fastml.core.labels import entry_rows
from fastml.core.rows import Csr, row_blocks, with_data
from fastml.linalg.column_stats import ColumnStats
from fastml.runtime.arrays import Array, read_only
from fastml.runtime.threads import parallel_stream
from fastml.solvers.adagrad import Preconditioner
from fastml.training.local.shards import Shards

_ENTRIES_PER_THREAD = 2**24
# Heuristics. An outlier lies over 6 standard deviations from the mean of its column's non-zeros. The trimmed statistics
# are used only where outliers inflate the variance a hundredfold, so that an ordinary long tail is left alone.
_OUTLIER_STDS, _N_TRIMMING_PASSES, _MAX_VARIANCE_INFLATION = 6, 2, 100
_MAX_WHITENED, _MIN_VARIANCE = 256, 1e-5  # Whitening costs each row the square of the number of columns.


def fit_preconditioner(shards: Shards, sample: Csr) -> Preconditioner:
    """The statistics come from all shards, and the outliers and principal components from `sample`."""
    stats = ColumnStats(np.zeros((4, shards.n_columns)))
    for rows in shards.visit(lambda _, shard: shard.rows(shards.n_columns)):
        blocks = row_blocks(rows, max(_ENTRIES_PER_THREAD, 16 * rows.n_columns))
        for part in parallel_stream(partial(_block_stats, rows), blocks, min(shards.n_threads, len(blocks)), n_ahead=2):
            stats.sums += part.sums
    frequencies = stats.n_nonzero.astype(np.float32)

    # Columns are sorted by falling frequency. Among n values, none can lie over √n standard deviations from the mean.
    n_common = int(np.count_nonzero(frequencies * sample.n_rows > _OUTLIER_STDS**2 * shards.n_rows))
    _, variances = stats.nonzero_moments(slice(n_common))
    if variances.any():
        trimmed = _trimmed_stats(sample, n_common)
        _, robust = trimmed.nonzero_moments(slice(n_common))
        inflated = np.flatnonzero((robust > 0) & (variances > _MAX_VARIANCE_INFLATION * robust))
        stats.sums[:, inflated] = trimmed.sums[:, inflated]
    scaler = stats.scaler(with_mean=True)

    n_dense = min(int(np.count_nonzero(frequencies > shards.n_rows / 2)), _MAX_WHITENED) if sample.n_rows else 0
    offsets, factors = scaler.offsets[:n_dense], scaler.factors[:n_dense]
    table = np.clip((_first_columns(sample, n_dense) - offsets) * factors, -_OUTLIER_STDS, _OUTLIER_STDS)
    means = table.sum(axis=0) / max(len(table), 1)
    offsets += means / factors  # In place: whitening needs these columns centred.
    return Preconditioner(scaler, frequencies, shards.n_rows, _whitening_matrix(table - means))


def _first_columns(rows: Csr, n_columns: int) -> Array:
    table, is_first = np.zeros((rows.n_rows, n_columns)), rows.indices < n_columns
    table[entry_rows(rows.indptr)[is_first], rows.indices[is_first]] = rows.data[is_first]
    return table


def _whitening_matrix(centered: Array) -> Array:
    """Each eigenvalue is regularised by columns / rows, the order of its sampling error."""
    n_rows, n_columns = max(len(centered), 1), centered.shape[1]
    variances, axes = np.linalg.eigh(centered.T @ centered / n_rows)
    return axes / np.sqrt(np.maximum(variances, 0) + max(n_columns / n_rows, _MIN_VARIANCE))


def _block_stats(rows: Csr, block: range) -> ColumnStats:
    return ColumnStats.of(rows.between(block.start, block.stop))


def _trimmed_stats(rows: Csr, n_columns: int) -> ColumnStats:
    """The statistics of the first columns without their outliers. All other columns are pooled in one more."""
    rows = rows._replace(indices=read_only(np.minimum(rows.indices, n_columns)), n_columns=n_columns + 1)
    stats = ColumnStats.of(rows)
    for _ in range(_N_TRIMMING_PASSES):
        means, variances = stats.nonzero_moments()
        is_inlier = np.abs(rows.data - means[rows.indices]) <= (_OUTLIER_STDS * variances**0.5)[rows.indices]
        rows = with_data(rows, rows.data * is_inlier)
        before, stats = stats, ColumnStats.of(rows)
        stats.sums[0] = before.sums[0] - (before.n_nonzero - stats.n_nonzero)  # A trimmed value is missing, not 0.
    return stats
