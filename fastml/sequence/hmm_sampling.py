"""Drawing sequences from a hidden Markov model."""

import numpy as np

from fastml.core.draws import drawn
from fastml.core.jit import inlined, kernel
from fastml.core.memory import Array
from fastml.core.threads import checkpoint
from fastml.sequence.hmm_tables import MarkovTables
from fastml.sequence.input_validation import openings

_TOKENS_PER_CALL = 2**18


def draw_paths(tables: MarkovTables, offsets: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """The codes of the states and of the symbols, for sequences that start at `offsets`."""
    opens, n_tokens = openings(offsets), int(offsets[-1])
    steps, emissions = tables.steps.cumsum(axis=1), tables.emissions.cumsum(axis=1)
    states, symbols = np.zeros((2, n_tokens), np.int32)
    for first in range(0, n_tokens, _TOKENS_PER_CALL):
        checkpoint()
        chances = rng.random((min(_TOKENS_PER_CALL, n_tokens - first), 2))
        _draw(steps, emissions, opens, first, chances, states, symbols)
    return states, symbols


@inlined
def _pick(cumulative: Array, chance: float) -> np.uint64:
    """The first place whose running total is above this share of the whole, and so never one of probability 0."""
    return drawn(cumulative, 0, len(cumulative), chance * cumulative[-1])


@kernel
def _draw(
    steps: Array, emissions: Array, opens: Array, first: int, chances: Array, states: Array, symbols: Array
) -> None:
    for t in range(first, first + len(chances)):
        states[t] = _pick(steps[len(emissions) if opens[t] else states[t - 1]], chances[t - first, 0])
        symbols[t] = _pick(emissions[states[t]], chances[t - first, 1])
