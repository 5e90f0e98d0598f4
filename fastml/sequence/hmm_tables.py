"""The tables of a hidden Markov model, and what they say about some sequences."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastml.bayes.counting import MAX_COUNT, count_cells, logs, normalised
from fastml.core.lazy import lazy
from fastml.core.memory import Array, aligned_zeros, check_fits
from fastml.core.model_file import State
from fastml.features.categories import UNKNOWN, Categories
from fastml.sequence.forward_backward import PathSums
from fastml.sequence.input_validation import Sequences, place_of, restored_values
from fastml.sequence.trellis import Emitter, Trellis, check_state_count, padded
from fastml.sequence.unknown_symbols import Guesser
from fastml.sequence.viterbi import BestPaths, best_paths


@dataclass(frozen=True)
class MarkovTables:
    """Counts, and the probabilities that follow from them."""

    states: list[Any]
    symbols: list[Any]
    step_counts: Array  # From each state, and in the last row from the start, to each state.
    symbol_counts: Array  # States by symbols.
    smoothing: float
    is_counted: bool = True  # Otherwise the counts are probabilities, which tell nothing of unknown symbols.

    @lazy
    def steps(self) -> Array:
        return normalised(self.step_counts, self.smoothing)

    @lazy
    def emissions(self) -> Array:
        return normalised(self.symbol_counts, self.smoothing)

    @lazy
    def _positions(self) -> dict[Any, int]:
        return {symbol: position for position, symbol in enumerate(self.symbols)}

    @lazy
    def _guesser(self) -> Guesser:
        return Guesser(self.symbols, self.symbol_counts)

    def emissions_of(self, symbols: list[Any]) -> Array:
        """A row for each of any symbols, with p(symbol | state)."""
        positions = Categories(symbols, np.arange(len(symbols), dtype=np.int32)).among(self._positions)
        rows = self.emissions.T[np.maximum(positions, 0)]
        if unknown := np.flatnonzero(positions == UNKNOWN).tolist():
            if not self.is_counted:
                raise ValueError(f"X holds {symbols[unknown[0]]!r:.60}, which is not among the symbols of the tables.")
            rows[unknown] = self._guesser.emissions([symbols[place] for place in unknown])
        return rows

    def evidence(self, sequences: Sequences) -> "Evidence":
        symbols = sequences.cells.distinct()
        check_table_size(len(self.states), len(symbols))
        trellis = Trellis(sequences.offsets, len(self.states))
        return Evidence(trellis, sequences.cells.among(symbols), self.steps, self.emissions_of(symbols))

    def state(self) -> dict[str, Any]:
        counts = {"step_counts": self.step_counts, "symbol_counts": self.symbol_counts, "smoothing": self.smoothing}
        return {"states": self.states, "symbols": self.symbols, **counts, "is_counted": self.is_counted}

    @classmethod
    def restored(cls, state: State) -> "MarkovTables":
        states, symbols = (restored_values(state.value(name, list), name) for name in ("states", "symbols"))
        check_state_count(len(states))
        steps = state.array("step_counts", (len(states) + 1, len(states)), np.float64)
        emitted = state.array("symbol_counts", (len(states), len(symbols)), np.float64)
        smoothing = state.value("smoothing", float)
        if not all(0 <= np.min(part) <= np.max(part) <= MAX_COUNT for part in (steps, emitted, smoothing)):
            raise ValueError("a count is out of range")
        return cls(states, symbols, steps, emitted, smoothing, state.value("is_counted", bool))


def check_table_size(n_states: int, n_symbols: int) -> None:
    check_state_count(n_states)
    what = f"Working with {n_states:,} states and {n_symbols:,} symbols"
    check_fits(8 * 8 * n_states * n_symbols, what, "Use fewer states, or replace the rare symbols by one.")


def path_counts(trellis: Trellis, states: Array, symbols: Array, n_symbols: int) -> tuple[Array, Array]:
    """The counts of steps and of symbols along some paths. A negative symbol is not counted."""
    n_states = trellis.n_states
    codes = np.array([np.where(trellis.opens[:-1], n_states, np.roll(states, 1)), states, symbols], np.int32)
    step_counts, symbol_counts = np.zeros((n_states + 1, n_states)), np.zeros((n_states, n_symbols))
    count_cells(codes, (0, 1), None, step_counts)
    count_cells(codes, (1, 2), None, symbol_counts)
    return step_counts, symbol_counts


@dataclass(frozen=True)
class Evidence:
    """Sequences under a model."""

    trellis: Trellis
    symbols: Array  # Each token's row of `emissions`, or -1 if it was not observed.
    steps: Array
    emissions: Array  # Symbols by states.

    def best_paths(self, n_threads: int) -> BestPaths:
        steps = padded(logs(self.steps), -np.inf)
        paths = best_paths(self.trellis, steps, self._emitter(logs(self.emissions), 0), n_threads)
        self.check_possible(paths.gains)
        return paths

    def path_sums(self) -> PathSums:
        return PathSums(self.trellis, self.steps, self._emitter(self.emissions, 1))

    def check_possible(self, gains: Array) -> None:
        if gains.min(initial=0) == -np.inf:
            raise ValueError(
                f"X has probability zero: no state can give the symbol at "
                f"{place_of(int(gains.argmin()), self.trellis.offsets)}. "
                "Tables that are fitted with smoothing rule nothing out."
            )

    def _emitter(self, table: Array, certainty: float) -> Emitter:
        rows = aligned_zeros((len(table) + 1, self.trellis.width), np.float64)
        rows[:-1, : table.shape[1]], rows[-1, : table.shape[1]] = table, certainty

        def emit(piece: slice) -> Array:
            symbols = self.symbols[piece]
            return rows.take(symbols, 0, aligned_zeros((len(symbols), rows.shape[1]), np.float64), "wrap")

        return emit
