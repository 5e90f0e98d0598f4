"""Means and covariances of features that come in blocks of rows. Memory does not grow with the number of rows."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from fastml.runtime.arrays import Array, check_fits
from fastml.runtime.blas import single_threaded_blas
from fastml.runtime.threads import parallel_map

_STRIP = 256
_MAX_FEATURE = 1e130


class FeatureMoments(NamedTuple):
    n_rows: int
    means: Array
    scatter: Array  # Σ (x - mean)(x - mean)ᵀ


def check_covariance_fits(n_features: int, parameter: str) -> None:
    """Allows for eight square float64 matrices."""
    check_fits(64 * n_features**2, f"The covariances of {n_features:,} basis functions", f"Lower {parameter}.")


def moments_of(blocks: Iterable[Array], n_features: int, n_threads: int) -> FeatureMoments:
    """Overwrites the blocks. Rows are shifted by the first block's mean, so that an offset causes no cancellation."""
    n_rows, origin, sums, scatter = 0, np.zeros(n_features), np.zeros(n_features), np.zeros((n_features, n_features))
    strips = range(0, n_features, _STRIP)[::-1]  # The longest first.
    with single_threaded_blas():
        for block in blocks:
            if not max(block.max(), -block.min()) < _MAX_FEATURE:
                raise ValueError("The kernel's values or y are too large to compute with. Scale them down.")
            origin = origin if n_rows else block.mean(axis=0)
            block -= origin
            n_rows, sums = n_rows + len(block), sums + block.sum(axis=0)
            parallel_map(partial(_add_strip, block, scatter), strips, n_threads)
    scatter = np.tril(scatter)
    scatter += np.tril(scatter, -1).T
    scatter -= np.outer(sums, sums / n_rows)
    return FeatureMoments(n_rows, origin + sums / n_rows, scatter)


def _add_strip(block: Array, scatter: Array, first: int) -> None:
    """Only as far as the diagonal."""
    last = first + _STRIP
    scatter[first:last, :last] += block[:, first:last].T @ block[:, :last]
