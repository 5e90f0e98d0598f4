"""Emission probabilities for unknown symbols, by suffix back-off over the rare ones, much as in TnT (Brants 2000).

p(state | symbol) starts as the state distribution of all rare symbols. For a string it is then refined by those with
the same character types, by those that also share a suffix of one to five characters, and by the case-folded word:

    estimate = (state counts of the matching symbols + weight × previous estimate) / (their number + weight)
"""

from typing import Any

import numpy as np

from fastml.models.sequence.orthography import SUFFIXES, TYPES, WORD, combine, word_hashes
from fastml.runtime.arrays import Array

_MAX_RARE_COUNT = 10  # The threshold that TnT uses too.
# Pseudo-counts for the previous estimate. Heuristics: higher smooths more, and the word itself is strong evidence.
_PRIOR_WEIGHT, _WORD_PRIOR_WEIGHT = 4.0, 0.5


class UnknownSymbolModel:
    """Fitted to emission counts of shape (states, symbols)."""

    def __init__(self, symbols: list[Any], counts: Array) -> None:
        frequencies, self._totals = counts.sum(axis=0), counts.sum(axis=1) + 1
        # Each symbol type has one vote. Expected counts from EM sum to integers only approximately.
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
        """p(symbol | state) for each symbol, as if it had been seen once, spread over its estimated states."""
        posteriors = np.tile(self._prior, (len(symbols), 1))
        words, keys = _backoff_keys(symbols)
        weights = [_PRIOR_WEIGHT] * (len(keys) - 1) + [_WORD_PRIOR_WEIGHT]
        for level_keys, (distinct, votes), weight in zip(keys, self._levels, weights, strict=True):
            is_found = np.isin(level_keys, distinct)
            matching, rows = votes[np.searchsorted(distinct, level_keys[is_found])], words[is_found]
            posteriors[rows] = (matching + weight * posteriors[rows]) / (matching.sum(axis=1, keepdims=True) + weight)
        return posteriors / self._totals


def _backoff_keys(symbols: list[Any]) -> tuple[Array, list[Array]]:
    """The indices of the symbols that are strings, and their keys at each back-off level."""
    words = [index for index, symbol in enumerate(symbols) if isinstance(symbol, str)]
    attributes: Any = word_hashes([symbols[index] for index in words]).T
    suffixes: list[Any] = [combine(attributes[TYPES], attributes[size]) for size in SUFFIXES]
    return np.array(words, np.intp), [attributes[TYPES], *suffixes, attributes[WORD]]
