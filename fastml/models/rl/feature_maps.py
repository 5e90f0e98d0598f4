"""Feature maps φ(s, a) for linear Q-learning. `is_open` is a (states, actions) mask, or None if all are open."""

import copy
from collections.abc import Callable, Mapping
from typing import Any, Self, TypeAlias

import numpy as np
from numpy import uint64
from scipy.sparse import eye_array

from fastml.core.checks import check_rows
from fastml.core.row_indexing import is_sparse
from fastml.core.rows import csr_rows
from fastml.core.sparse_checks import checked_csr
from fastml.models.rl.name_index import NameIndex
from fastml.models.rl.td_updates import PairFeatures
from fastml.models.rl.transition_table import as_float_array
from fastml.runtime.arrays import Array, check_fits, offsets_of
from fastml.runtime.jit import kernel
from fastml.runtime.rng import random_bits
from fastml.runtime.simd import multiply_high

_MAX_TILES = 2**18  # Per action; more are hashed into these. A heuristic: memory against collisions.


class MatrixFeatureMap:
    """Precomputed features, in the row `state * n_actions + action`."""

    def __init__(self, matrix: Any, n_pairs: int) -> None:
        """None gives one-hot features."""
        try:
            rows = check_rows(eye_array(n_pairs, format="csr") if matrix is None else matrix).sparse()
        except ValueError as error:
            raise ValueError(f"Bad features: {error}") from None
        if rows.n_rows != n_pairs:
            raise ValueError(f"features has {rows.n_rows:,} rows, but states * actions is {n_pairs:,}.")
        self._arrays = rows.indptr.copy(), rows.indices.copy(), rows.data.astype(np.float64)
        self.n_columns = rows.n_columns

    def transform_all(self, is_open: Array) -> PairFeatures:
        return PairFeatures(*self._arrays, is_open.ravel())

    def transform_one(self, state: int, is_open: Array) -> PairFeatures:
        indptr, indices, data = self._arrays
        return PairFeatures(indptr[state * len(is_open) : (state + 1) * len(is_open) + 1], indices, data, is_open)

    def matrix(self) -> Any:
        return csr_rows(*self._arrays, self.n_columns).matrix()


class TileCoder:
    """Tile coding (Sutton and Barto 2018, section 9.5.4): one active feature in each of several offset grids."""

    def __init__(self, low: Array, high: Array, n_tilings: int, n_tiles: int, n_actions: int) -> None:
        if not (low.ndim == 1 and low.size and np.isfinite(high - low).all() and (low <= high).all()):
            raise ValueError("bounds must be (low, high): a finite number each for every dimension, with low <= high.")
        self.low, self.high = np.array(low), np.array(high)
        self.n_tilings, self.n_tiles, self.n_actions = n_tilings, n_tiles, n_actions
        self._scale = n_tiles / np.where(high > low, high - low, 1)
        n_cells = n_tilings * (n_tiles + 1) ** min(len(low), 64)  # A shifted grid needs one more tile a side.
        self._n_hashed = _MAX_TILES if n_cells > _MAX_TILES else 0
        self.n_columns = min(n_cells, _MAX_TILES) * n_actions
        if self.n_columns >= 2**31:
            raise ValueError(f"{n_actions:,} actions are too many for tile coding. Pass a function for features.")
        self._single_template = self._template(1)  # An environment gives one observation at a time.

    def _template(self, n_points: int) -> PairFeatures:
        """Features for `n_points` observations, complete except for their column indices."""
        n_rows, n_entries = n_points * self.n_actions, n_points * self.n_actions * self.n_tilings
        check_fits(12 * n_entries, "The tiles of these observations", "Pass fewer at a time.")
        indptr = np.arange(0, n_entries + 1, self.n_tilings, dtype=uint64)
        return PairFeatures(indptr, np.empty(0), np.ones(n_entries), np.ones(n_rows, bool))

    def transform(self, observations: Any, is_open: Array | None, training: bool) -> PairFeatures:
        points, width = as_float_array(observations, "Observations"), len(self.low)
        if points.ndim == 0 or points.size != len(points) * width:
            raise ValueError(f"Each observation must have {width} numbers, but the list's shape is {points.shape}.")
        indptr, _, data, all_open = self._single_template if len(points) == 1 else self._template(len(points))
        indices, sizes = np.empty(len(data), np.uint32), (self.n_tilings, self.n_tiles, self.n_actions, self._n_hashed)
        if not _find_tiles(points.reshape(-1, width).copy(), self.low, self._scale, sizes, indices):
            raise ValueError("An observation contains NaN.")
        return PairFeatures(indptr, indices, data, all_open if is_open is None else is_open.flatten())


@kernel
def _find_tiles(points: Array, low: Array, scale: Array, sizes: tuple[int, int, int, int], out: Array) -> bool:
    """Asymmetric offsets: tiling t is shifted by t (2d + 1) / n_tilings of a tile in dimension d. False on NaN."""
    n_tilings, n_tiles, n_actions, n_hashed = sizes
    for i in range(len(points)):
        for t in range(n_tilings):
            cell = uint64(t)
            for d in range(len(low)):
                if np.isnan(points[i, d]):
                    return False
                scaled = min(max((points[i, d] - low[d]) * scale[d], 0.0), n_tiles)
                tile = uint64(scaled + t * (2 * d + 1) % n_tilings / n_tilings)
                cell = random_bits(cell, tile + uint64(1)) if n_hashed else cell * uint64(n_tiles + 1) + tile
            if n_hashed:
                cell = multiply_high(cell, uint64(n_hashed))
            for a in range(n_actions):
                out[(i * n_actions + a) * n_tilings + t] = cell * uint64(n_actions) + uint64(a)
    return True


class CallableFeatureMap:
    """Features from the user's function of a state and an action, which returns a dict or a vector."""

    def __init__(self, function: Callable[[Any, Any], Any], actions: NameIndex) -> None:
        self._function, self._actions = function, actions
        self.column_of: dict[Any, int] = {}

    @property
    def n_columns(self) -> int:
        return len(self.column_of)

    def __copy__(self) -> Self:
        clone = type(self)(self._function, self._actions)
        clone.column_of = copy.copy(self.column_of)
        return clone

    def transform(self, observations: Any, is_open: Array | None, training: bool) -> PairFeatures:
        """The function is not called for closed actions. New feature names get columns only in training."""
        lengths, columns, values, column_of = [], [], [], self.column_of
        for i, observation in enumerate(observations):
            for a, action in enumerate(self._actions.values):
                features = _as_mapping(self._function(observation, action)) if is_open is None or is_open[i, a] else {}
                names = [name for name in features if training or name in column_of]
                lengths.append(len(names))
                columns += [column_of.setdefault(name, len(column_of)) for name in names]
                values += [features[name] for name in names]
        data = as_float_array(values, "The values of features")
        if data.ndim != 1 or not np.isfinite(data).all():
            raise ValueError("The function for features must give one finite number for each name.")
        flags = np.ones(len(lengths), bool) if is_open is None else is_open.flatten()
        return PairFeatures(offsets_of(np.array(lengths, uint64)), np.array(columns, np.uint32), data, flags)


FeatureMap: TypeAlias = MatrixFeatureMap | TileCoder | CallableFeatureMap


def _as_mapping(features: Any) -> Mapping[Any, Any]:
    if isinstance(features, Mapping):
        return features
    if is_sparse(features):
        row = check_rows(checked_csr(features).reshape(1, -1)).sparse()
        return dict(zip(row.indices.tolist(), row.data.tolist(), strict=True))
    vector = as_float_array(features, "The values of features")
    if vector.ndim != 1:
        raise ValueError(f"The function for features must give a dict or a vector, not {features!r:.60}.")
    [columns] = vector.nonzero()
    return dict(zip(columns.tolist(), vector[columns].tolist(), strict=True))
