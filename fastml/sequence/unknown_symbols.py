"""Guessing the state of a symbol that was never seen, from the rare symbols that were.

The guess starts as the states' shares among all rare symbols, and is then narrowed to those that share ever more with
a string: its kind, then an ending of one to five characters too, and at last its whole spelling but for case.

    guess = (states of the symbols that match + trust × guess so far) / (their number + trust)
"""

from typing import Any

import numpy as np

from fastml.core.memory import Array
from fastml.sequence.orthography import CHAR_TYPES, SUFFIXES, WORD, combine_hashes, orthographic_hashes

_MAX_RARE_COUNT, _PRIOR_WEIGHT = 10, 4.0
_WORD_PRIOR_WEIGHT = 0.5


class UnknownSymbolModel:
    """Learns from the counts of each state and symbol."""

    def __init__(self, symbols: list[Any], counts: Array) -> None:
        frequencies, self._totals = counts.sum(axis=0), counts.sum(axis=1) + 1
        # Each symbol has one vote. Expected counts add up to whole numbers only roughly.
        votes, is_seen = (counts / np.maximum(frequencies, 0.5)).T, frequencies > 0.5
        is_rare = is_seen & (frequencies < _MAX_RARE_COUNT + 0.5)
        self._prior = (votes[is_rare].sum(axis=0) + self._totals / self._totals.sum()) / (is_rare.sum() + 1)
        words, keys = _backoff_keys(symbols)
        self._levels = []
        for level, level_keys in enumerate(keys):
            is_used = (is_seen if level == len(keys) - 1 else is_rare)[words]
            order = np.argsort(level_keys[is_used], kind="stable")
            distinct, starts = np.unique(level_keys[is_used][order], return_index=True)
            self._levels.append((distinct, np.add.reduceat(votes[words[is_used][order]], starts)))

    def emissions(self, symbols: list[Any]) -> Array:
        """For each symbol and state, p(symbol | state) as if the symbol had been seen once, in the guessed states."""
        posteriors = np.tile(self._prior, (len(symbols), 1))
        words, keys = _backoff_keys(symbols)
        weights = [_PRIOR_WEIGHT] * (len(keys) - 1) + [_WORD_PRIOR_WEIGHT]
        for level_keys, (distinct, votes), weight in zip(keys, self._levels, weights, strict=True):
            is_found = np.isin(level_keys, distinct)
            matching, rows = votes[np.searchsorted(distinct, level_keys[is_found])], words[is_found]
            posteriors[rows] = (matching + weight * posteriors[rows]) / (matching.sum(axis=1, keepdims=True) + weight)
        return posteriors / self._totals


def _backoff_keys(symbols: list[Any]) -> tuple[Array, list[Array]]:
    """Which symbols are strings, and their keys at each level."""
    words = [index for index, symbol in enumerate(symbols) if isinstance(symbol, str)]
    attributes: Any = orthographic_hashes([symbols[index] for index in words]).T
    suffixes: list[Any] = [combine_hashes(attributes[CHAR_TYPES], attributes[size]) for size in SUFFIXES]
    return np.array(words, np.intp), [attributes[CHAR_TYPES], *suffixes, attributes[WORD]]
