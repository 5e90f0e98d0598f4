"""Guessing the state of a symbol that was never seen, from the rare symbols that were.

The guess starts as the states' shares among all rare symbols, and is then narrowed to those that share ever more with
a string: its kind, then an ending of one to five characters too, and at last its whole spelling but for case.

    guess = (states of the symbols that match + trust × guess so far) / (their number + trust)
"""

from typing import Any

import numpy as np

from fastml.core.memory import Array
from fastml.sequence.orthography import KIND, SUFFIXES, WORD, joined, spellings

_RARE, _TRUST = 10, 4.0
_TRUST_AGAINST_THE_WORD = 0.5


class Guesser:
    """Learns from the counts of each state and symbol."""

    def __init__(self, symbols: list[Any], counts: Array) -> None:
        frequencies, self._totals = counts.sum(axis=0), counts.sum(axis=1) + 1
        # Each symbol has one vote. Expected counts add up to whole numbers only roughly.
        votes, is_seen = (counts / np.maximum(frequencies, 0.5)).T, frequencies > 0.5
        is_rare = is_seen & (frequencies < _RARE + 0.5)
        self._prior = (votes[is_rare].sum(axis=0) + self._totals / self._totals.sum()) / (is_rare.sum() + 1)
        words, keys = _clues(symbols)
        self._levels = []
        for level, own in enumerate(keys):
            takes_part = (is_seen if level == len(keys) - 1 else is_rare)[words]
            order = np.argsort(own[takes_part], kind="stable")
            distinct, starts = np.unique(own[takes_part][order], return_index=True)
            self._levels.append((distinct, np.add.reduceat(votes[words[takes_part][order]], starts)))

    def emissions(self, symbols: list[Any]) -> Array:
        """For each symbol and state, p(symbol | state) as if the symbol had been seen once, in the guessed states."""
        guesses = np.tile(self._prior, (len(symbols), 1))
        words, keys = _clues(symbols)
        trusts = [_TRUST] * (len(keys) - 1) + [_TRUST_AGAINST_THE_WORD]
        for own, (distinct, votes), trust in zip(keys, self._levels, trusts, strict=True):
            is_found = np.isin(own, distinct)
            matching, rows = votes[np.searchsorted(distinct, own[is_found])], words[is_found]
            guesses[rows] = (matching + trust * guesses[rows]) / (matching.sum(axis=1, keepdims=True) + trust)
        return guesses / self._totals


def _clues(symbols: list[Any]) -> tuple[Array, list[Array]]:
    """Which symbols are strings, and their keys at each level."""
    words = [place for place, symbol in enumerate(symbols) if isinstance(symbol, str)]
    traits: Any = spellings([symbols[place] for place in words]).T
    endings: list[Any] = [joined(traits[KIND], traits[size]) for size in SUFFIXES]
    return np.array(words, np.intp), [traits[KIND], *endings, traits[WORD]]
