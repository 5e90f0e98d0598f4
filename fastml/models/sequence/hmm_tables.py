"""The parameters of a hidden Markov model, and inference and sampling with them."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fastml.core.lazy import lazy
from fastml.core.model_file import State
from fastml.core.row_indexing import align_by_label
from fastml.features.category_codes import UNKNOWN, Categories, as_categories
from fastml.models.bayes.counting import MAX_COUNT, count_cells, logs, normalized
from fastml.models.bayes.probability_tables import as_distributions
from fastml.models.sequence.encoding import Sequences, check_saved_values, describe_position, start_flags
from fastml.models.sequence.forward_backward import ForwardBackward
from fastml.models.sequence.trellis import EmissionFunction, Trellis, check_state_count, padded
from fastml.models.sequence.unknown_symbols import UnknownSymbolModel
from fastml.models.sequence.viterbi import ViterbiResult, viterbi
from fastml.runtime.arrays import Array, aligned_zeros, check_fits
from fastml.runtime.jit import inlined, kernel
from fastml.runtime.rng import sample_index
from fastml.runtime.threads import check_cancelled

_TOKENS_PER_CALL = 2**18


@dataclass(frozen=True)
class HmmTables:
    """The transition and emission counts, and their smoothed probabilities."""

    states: list[Any]
    symbols: list[Any]
    transition_counts: Array  # (states + 1, states). The last row is the initial distribution.
    emission_counts: Array  # (states, symbols)
    smoothing: float
    is_counted: bool = True  # False if the counts are given probabilities, which say nothing of unknown symbols.

    @classmethod
    def from_probabilities(cls, startprob: Any, transmat: Any, emissionprob: Any, states: Any, symbols: Any) -> Self:
        n_states, n_symbols = _check_probabilities(emissionprob, "emissionprob", None).shape
        check_table_size(n_states, n_symbols)
        states, symbols = _check_names(states, "states", n_states), _check_names(symbols, "symbols", n_symbols)

        def read(table: Any, name: str, *axes: list[Any]) -> Array:
            return _check_probabilities(align_by_label(table, name, *axes), name, tuple(map(len, axes)))

        transitions = np.vstack([read(transmat, "transmat", states, states), read(startprob, "startprob", states)])
        emissions = read(emissionprob, "emissionprob", states, symbols)
        return cls(states, symbols, transitions, emissions, smoothing=0.0, is_counted=False)

    @lazy
    def transitions(self) -> Array:
        return normalized(self.transition_counts, self.smoothing)

    @lazy
    def emissions(self) -> Array:
        return normalized(self.emission_counts, self.smoothing)

    @lazy
    def _positions(self) -> dict[Any, int]:
        return {symbol: position for position, symbol in enumerate(self.symbols)}

    @lazy
    def _unknown_model(self) -> UnknownSymbolModel:
        return UnknownSymbolModel(self.symbols, self.emission_counts)

    def emissions_of(self, symbols: list[Any]) -> Array:
        """p(symbol | state), of shape (symbols, states), for known and unknown symbols alike."""
        positions = Categories(symbols, np.arange(len(symbols), dtype=np.int32)).codes_in(self._positions)
        rows = self.emissions.T[np.maximum(positions, 0)]
        if unknown := np.flatnonzero(positions == UNKNOWN).tolist():
            if not self.is_counted:
                raise ValueError(f"X holds {symbols[unknown[0]]!r:.60}, which is not among the symbols of the tables.")
            rows[unknown] = self._unknown_model.emissions([symbols[index] for index in unknown])
        return rows

    def observations(self, sequences: Sequences) -> "Observations":
        symbols = sequences.tokens.distinct()
        check_table_size(len(self.states), len(symbols))
        trellis = Trellis(sequences.offsets, len(self.states))
        return Observations(trellis, sequences.tokens.codes_in(symbols), self.transitions, self.emissions_of(symbols))

    def sample(self, offsets: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Ancestral sampling: the codes of the states and of the symbols, for sequences that start at `offsets`."""
        is_start, n_tokens = start_flags(offsets), int(offsets[-1])
        transitions, emissions = self.transitions.cumsum(axis=1), self.emissions.cumsum(axis=1)
        states, symbols = np.zeros((2, n_tokens), np.int32)
        for first in range(0, n_tokens, _TOKENS_PER_CALL):
            check_cancelled()
            uniforms = rng.random((min(_TOKENS_PER_CALL, n_tokens - first), 2))
            _sample(transitions, emissions, is_start, first, uniforms, states, symbols)
        return states, symbols

    def state(self) -> dict[str, Any]:
        counts = {"step_counts": self.transition_counts, "symbol_counts": self.emission_counts}
        names = {"states": self.states, "symbols": self.symbols}
        return names | counts | {"smoothing": self.smoothing, "is_counted": self.is_counted}

    @classmethod
    def restored(cls, state: State) -> Self:
        states, symbols = (check_saved_values(state.value(name, list), name) for name in ("states", "symbols"))
        check_state_count(len(states))
        transitions = state.array("step_counts", (len(states) + 1, len(states)), np.float64)
        emissions = state.array("symbol_counts", (len(states), len(symbols)), np.float64)
        smoothing = state.value("smoothing", float)
        if not all(0 <= np.min(part) <= np.max(part) <= MAX_COUNT for part in (transitions, emissions, smoothing)):
            raise ValueError("a count is out of range")
        return cls(states, symbols, transitions, emissions, smoothing, state.value("is_counted", bool))


def check_table_size(n_states: int, n_symbols: int) -> None:
    check_state_count(n_states)
    what = f"Working with {n_states:,} states and {n_symbols:,} symbols"
    check_fits(8 * 8 * n_states * n_symbols, what, "Use fewer states, or replace the rare symbols by one.")


def path_counts(trellis: Trellis, states: Array, symbols: Array, n_symbols: int) -> tuple[Array, Array]:
    """The transition and emission counts along the given state paths. Missing (negative) symbols are skipped."""
    n_states = trellis.n_states
    codes = np.array([np.where(trellis.is_start[:-1], n_states, np.roll(states, 1)), states, symbols], np.int32)
    transition_counts, emission_counts = np.zeros((n_states + 1, n_states)), np.zeros((n_states, n_symbols))
    count_cells(codes, (0, 1), None, transition_counts)
    count_cells(codes, (1, 2), None, emission_counts)
    return transition_counts, emission_counts


@dataclass(frozen=True)
class Observations:
    """Encoded sequences, with the transitions and the emission rows that they need."""

    trellis: Trellis
    symbols: Array  # Each token's row of `emissions`, or -1 if it is missing.
    transitions: Array
    emissions: Array  # (symbols, states)

    def viterbi(self, n_threads: int) -> ViterbiResult:
        transitions = padded(logs(self.transitions), -np.inf)
        paths = viterbi(self.trellis, transitions, self._emitter(logs(self.emissions), 0), n_threads)
        self.check_possible(paths.log_scales)
        return paths

    def forward_backward(self) -> ForwardBackward:
        return ForwardBackward(self.trellis, self.transitions, self._emitter(self.emissions, 1))

    def check_possible(self, log_scales: Array) -> None:
        if log_scales.min(initial=0) == -np.inf:
            raise ValueError(
                f"X has probability zero: no state can emit the symbol at "
                f"{describe_position(int(log_scales.argmin()), self.trellis.offsets)}. "
                "Fit with smoothing above 0 to avoid zero probabilities."
            )

    def _emitter(self, table: Array, missing_value: float) -> EmissionFunction:
        rows = aligned_zeros((len(table) + 1, self.trellis.width), np.float64)
        rows[:-1, : table.shape[1]], rows[-1, : table.shape[1]] = table, missing_value

        def emit(chunk: slice) -> Array:
            symbols = self.symbols[chunk]
            return rows.take(symbols, 0, aligned_zeros((len(symbols), rows.shape[1]), np.float64), "wrap")

        return emit


def _check_probabilities(table: Any, name: str, shape: tuple[int, ...] | None) -> Array:
    try:
        numbers = np.array(table, np.float64, order="C")
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be a table of numbers, not {table!r:.60}.") from None
    if numbers.shape != shape if shape else numbers.ndim != 2 or not numbers.size:
        wanted = f"the shape {shape}" if shape else "a row for each state and a column for each symbol"
        raise ValueError(f"{name} must have {wanted}, but its shape is {numbers.shape}.")
    return as_distributions(
        numbers, lambda row, reason: ValueError(f"The probabilities of {name}{list(row) or ''} {reason}.")
    )


def _check_names(given: Any, name: str, size: int) -> list[Any]:
    if given is None:
        return list(range(size))
    cells = as_categories(given, name)
    if not len(cells) == len(cells.distinct()) == size:
        raise ValueError(f"{name} must list {size:,} distinct values other than None, as emissionprob has that many.")
    return [cells.cell(index) for index in range(size)]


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
