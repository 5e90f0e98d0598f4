"""Quantisation of a linear model: each weight is saved as one byte, an index into a codebook of at most 256 levels."""

from typing import Any

import numpy as np

from fastml.core.model_file import State
from fastml.runtime.arrays import Array, offsets_of

# Three bits of mantissa give eight levels to an octave, so fifteen octaves of either sign fit in a byte.
_DROPPED_BITS, _OCTAVES = 20, 15
_QUANTIZED_ARRAYS = "column_weights", "weights"


def quantized(values: Array) -> Array:
    """float32 values on at most 256 levels, each within 1/16 of itself unless it is negligible beside the largest."""
    half, mask = np.uint32(1 << _DROPPED_BITS - 1), np.uint32(2**32 - 2**_DROPPED_BITS)
    levels = (values.view(np.uint32) + half & mask).view(np.float32)
    sizes = np.abs(levels)
    return np.where(sizes > sizes.max(initial=0) / 2**_OCTAVES, levels, np.float32(0))


def encode_state(state: dict[str, Any]) -> dict[str, Any]:
    """The one-byte form of a scorer's state, whose weights are `quantized` already."""
    state = dict(state)
    for name in _QUANTIZED_ARRAYS:
        state[f"{name}_levels"], codes = np.unique(state[name], return_inverse=True)
        assert len(state[f"{name}_levels"]) <= 256
        state[name] = codes.astype(np.uint8).reshape(state[name].shape)
    if "weight_starts" in state:
        dtype = output_dtype(len(state["intercepts"]))
        state["weight_counts"] = np.diff(state.pop("weight_starts")).astype(dtype)
        state["weight_outputs"] = state["weight_outputs"].astype(dtype)
    return state


def is_encoded(state: State) -> bool:
    return "weights_levels" in state


def decode_state(state: State, n_outputs: int) -> State:
    state = State(state)
    for name in _QUANTIZED_ARRAYS:
        levels, codes = state.array(f"{name}_levels", (None,), np.float32), state.value(name, np.ndarray)
        if len(levels) > 256:
            raise ValueError(f"{name} has too many levels")
        state[name] = levels[state.array(name, codes.shape, np.uint8)]
    if "weight_counts" in state:
        state["weight_starts"] = offsets_of(state.array("weight_counts", (None,), output_dtype(n_outputs)))
        state["weight_outputs"] = state.array("weight_outputs", (None,), output_dtype(n_outputs)).astype(np.uint16)
    return state


def output_dtype(n_outputs: int) -> np.dtype[Any]:
    return np.min_scalar_type(n_outputs)
