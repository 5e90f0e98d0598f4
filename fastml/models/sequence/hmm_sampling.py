"""Ancestral sampling from a hidden Markov model."""

import numpy as np

from fastml.models.sequence.hmm_tables import HmmTables
from fastml.models.sequence.input_validation import start_flags
from fastml.runtime.arrays import Array
from fastml.runtime.jit import inlined, kernel
from fastml.runtime.rng import sample_index
from fastml.runtime.threads import check_cancelled

_TOKENS_PER_CALL = 2**18


def sample_paths(tables: HmmTables, offsets: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """The codes of the states and of the symbols, for sequences that start at `offsets`."""
    is_start, n_tokens = start_flags(offsets), int(offsets[-1])
    transitions, emissions = tables.transitions.cumsum(axis=1), tables.emissions.cumsum(axis=1)
    states, symbols = np.zeros((2, n_tokens), np.int32)
    for first in range(0, n_tokens, _TOKENS_PER_CALL):
        check_cancelled()
        uniforms = rng.random((min(_TOKENS_PER_CALL, n_tokens - first), 2))
        _sample(transitions, emissions, is_start, first, uniforms, states, symbols)
    return states, symbols


@inlined
def _inverse_cdf(cumulative: Array, uniform: float) -> np.uint64:
    """The first index whose cumulative sum exceeds this fraction of the total, so never one of probability 0."""
    return sample_index(cumulative, 0, len(cumulative), uniform * cumulative[-1])


@kernel
def _sample(
    transitions: Array, emissions: Array, is_start: Array, first: int, uniforms: Array, states: Array, symbols: Array
) -> None:
    for t in range(first, first + len(uniforms)):
        states[t] = _inverse_cdf(transitions[len(emissions) if is_start[t] else states[t - 1]], uniforms[t - first, 0])
        symbols[t] = _inverse_cdf(emissions[states[t]], uniforms[t - first, 1])
