"""Linear models in few bytes: each weight is one byte, which picks its value from a table of levels."""

from typing import Any, NamedTuple

import numpy as np

from fastml.core.memory import Array, offsets_of
from fastml.core.model_file import State

# Three bits of mantissa give eight levels to an octave, so fifteen octaves of either sign fit in a byte.
_DROPPED_BITS, _OCTAVES = 20, 15
_KEY_AND_WEIGHT = 5  # The bytes of a column's key and of its own weight.
# A sparse column is worth about this many entries: fewer or more lost accuracy at every size.
_ENTRIES_IN_A_COLUMN = 4
_LEVELLED = "column_weights", "weights"


class Allowance(NamedTuple):
    """What fits in a size."""

    n_columns: int
    n_entries: int | None  # None if the columns have a weight for every output.


def allowance_for(n_bytes: int, n_columns: int, n_outputs: int) -> Allowance:
    dense, code = _KEY_AND_WEIGHT + n_outputs, _code_type(n_outputs).itemsize
    column, entry = _KEY_AND_WEIGHT + code, 1 + code
    sparse = column + _ENTRIES_IN_A_COLUMN * entry
    if dense <= sparse or dense * n_columns <= n_bytes:
        return Allowance(min(n_bytes // dense, n_columns), None)
    n_columns = min(n_bytes // sparse, n_columns)
    return Allowance(n_columns, (n_bytes - column * n_columns) // entry)


def quantized(values: Array) -> Array:
    """float32 values on at most 256 levels, each within 1/16 of itself unless it is negligible beside the largest."""
    half, mask = np.uint32(1 << _DROPPED_BITS - 1), np.uint32(2**32 - 2**_DROPPED_BITS)
    levels = (values.view(np.uint32) + half & mask).view(np.float32)
    sizes = np.abs(levels)
    return np.where(sizes > sizes.max(initial=0) / 2**_OCTAVES, levels, np.float32(0))


def packed(state: dict[str, Any]) -> dict[str, Any]:
    """The small form of a scorer's state, whose weights are `quantized`."""
    state = dict(state)
    for name in _LEVELLED:
        state[f"{name}_levels"], codes = np.unique(state[name], return_inverse=True)
        assert len(state[f"{name}_levels"]) <= 256
        state[name] = codes.astype(np.uint8).reshape(state[name].shape)
    if "weight_starts" in state:
        code = _code_type(len(state["intercepts"]))
        state["weight_counts"] = np.diff(state.pop("weight_starts")).astype(code)
        state["weight_outputs"] = state["weight_outputs"].astype(code)
    return state


def is_packed(state: State) -> bool:
    return "weights_levels" in state


def unpacked(state: State, n_outputs: int) -> State:
    state = State(state)
    for name in _LEVELLED:
        levels, codes = state.array(f"{name}_levels", (None,), np.float32), state.value(name, np.ndarray)
        if len(levels) > 256:
            raise ValueError(f"{name} has too many levels")
        state[name] = levels[state.array(name, codes.shape, np.uint8)]
    if "weight_counts" in state:
        state["weight_starts"] = offsets_of(state.array("weight_counts", (None,), _code_type(n_outputs)))
        state["weight_outputs"] = state.array("weight_outputs", (None,), _code_type(n_outputs)).astype(np.uint16)
    return state


def _code_type(n_outputs: int) -> np.dtype[Any]:
    return np.min_scalar_type(n_outputs)
