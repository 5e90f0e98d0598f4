"""Three ways from observations to φ(s, a). Each gives CSR rows, one for each observation and action."""

import copy
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
from numpy import uint64

from fastml.core.checks import check_rows
from fastml.core.jit import kernel
from fastml.core.lanes import high_product
from fastml.core.memory import Array, check_fits, offsets_of, read_only
from fastml.core.rows import Csr, csr_rows, in_precision
from fastml.rl.names import Names
from fastml.rl.transitions import real_numbers
from fastml.rl.updates import random_bits

_MOST_TILES = 2**18  # For each action. More tiles share these by a hash.


class MatrixCoder:
    """Features that are listed beforehand, in the row `state * n_actions + action`."""

    def __init__(self, matrix: Any, n_pairs: int) -> None:
        """None gives each pair a feature of its own."""
        if matrix is None:
            places = np.arange(n_pairs + 1, dtype=uint64)
            self.all_rows = csr_rows(places, places[:-1].astype(np.uint32), np.ones(n_pairs), n_pairs)
        else:
            try:
                self.all_rows = in_precision(check_rows(matrix).sparse(), np.float64).copy()
            except ValueError as error:
                raise ValueError(f"Bad features: {error}") from None
        if self.all_rows.n_rows != n_pairs:
            raise ValueError(f"features has {self.all_rows.n_rows:,} rows, but states * actions is {n_pairs:,}.")
        self.n_columns = self.all_rows.n_columns


class TileCoder:
    """Grids over a box, each shifted a little. A point has the feature 1 for its tile in each, apart for each action."""

    def __init__(self, low: Array, high: Array, n_tilings: int, n_tiles: int, n_actions: int) -> None:
        if not (low.ndim == 1 and low.size and np.isfinite(high - low).all() and (low <= high).all()):
            raise ValueError("bounds must be (low, high): a finite number each for every dimension, with low <= high.")
        self.low, self.high, self.n_tilings, self.n_tiles, self.n_actions = low, high, n_tilings, n_tiles, n_actions
        self._scale = n_tiles / np.where(high > low, high - low, 1)
        n_cells = n_tilings * (n_tiles + 1) ** min(len(low), 64)  # A shifted grid needs one more tile a side.
        self._n_hashed = _MOST_TILES if n_cells > _MOST_TILES else 0
        self.n_columns = min(n_cells, _MOST_TILES) * n_actions
        if self.n_columns >= 2**31:
            raise ValueError(f"{n_actions:,} actions are too many for tile coding. Pass a function for features.")

    def rows(self, observations: Any, is_open: Array | None, learns: bool) -> Csr:
        points = real_numbers(observations, "Observations")
        if points.ndim == 0 or points.size != len(points) * len(self.low):
            raise ValueError(f"Each observation must have {len(self.low)} numbers, but the list's shape is {points.shape}.")
        points, n_rows = np.array(points.reshape(-1, len(self.low)), order="C"), len(points) * self.n_actions
        check_fits(12 * n_rows * self.n_tilings, "The tiles of these observations", "Pass fewer at a time.")
        indices = np.empty(n_rows * self.n_tilings, np.uint32)
        sizes = self.n_tilings, self.n_tiles, self.n_actions, self._n_hashed
        if not _find_tiles(points, read_only(self.low), read_only(self._scale), sizes, indices):
            raise ValueError("An observation contains NaN.")
        indptr = np.arange(0, len(indices) + 1, self.n_tilings, dtype=uint64)
        return csr_rows(indptr, indices, np.ones(len(indices)), self.n_columns)


@kernel
def _find_tiles(points: Array, low: Array, scale: Array, sizes: tuple[int, int, int, int], out: Array) -> bool:
    """Tiling t is shifted by t (2d + 1) / n_tilings of a tile in dimension d, so the tilings lie on no diagonal."""
    n_tilings, n_tiles, n_actions, n_hashed = sizes
    for i in range(len(points)):
        for t in range(n_tilings):
            cell = uint64(t)
            for d in range(len(low)):
                if np.isnan(points[i, d]):
                    return False
                place = min(max((points[i, d] - low[d]) * scale[d], 0.0), n_tiles)
                tile = uint64(place + t * (2 * d + 1) % n_tilings / n_tilings)
                cell = random_bits(cell, tile + uint64(1)) if n_hashed else cell * uint64(n_tiles + 1) + tile
            if n_hashed:
                cell = high_product(cell, uint64(n_hashed))
            for a in range(n_actions):
                out[(i * n_actions + a) * n_tilings + t] = cell * uint64(n_actions) + uint64(a)
    return True


class FunctionCoder:
    """The user's function of a state and an action. It gives a dict of named numbers, or a vector."""

    def __init__(self, function: Callable[[Any, Any], Any], actions: Names) -> None:
        self._function, self._actions = function, actions
        self.column_of: dict[Any, int] = {}

    @property
    def n_columns(self) -> int:
        return len(self.column_of)

    def __copy__(self) -> Self:
        twin = type(self)(self._function, self._actions)
        twin.column_of = copy.copy(self.column_of)
        return twin

    def rows(self, observations: Any, is_open: Array | None, learns: bool) -> Csr:
        """The function is not asked about closed actions. New names get columns only if the agent `learns`."""
        lengths, columns, values, column_of = [], [], [], self.column_of
        for i, observation in enumerate(observations):
            for a, action in enumerate(self._actions.values):
                named = _named(self._function(observation, action)) if is_open is None or is_open[i, a] else {}
                names = [name for name in named if learns or name in column_of]
                lengths.append(len(names))
                columns += [column_of.setdefault(name, len(column_of)) for name in names]
                values += [named[name] for name in names]
        data = real_numbers(values, "The values of features")
        if data.ndim != 1 or not np.isfinite(data).all():
            raise ValueError("The function for features must give one finite number for each name.")
        return csr_rows(offsets_of(np.array(lengths, uint64)), np.array(columns, np.uint32), data, self.n_columns)


def _named(features: Any) -> Mapping[Any, Any]:
    if isinstance(features, Mapping):
        return features
    if hasattr(features, "tocsr"):
        row = check_rows(features.reshape(1, -1)).sparse()
        return dict(zip(row.indices.tolist(), row.data.tolist(), strict=True))
    vector = real_numbers(features, "The values of features")
    if vector.ndim != 1:
        raise ValueError(f"The function for features must give a dict or a vector, not {features!r:.60}.")
    [columns] = vector.nonzero()
    return dict(zip(columns.tolist(), vector[columns].tolist(), strict=True))
