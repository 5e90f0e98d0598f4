"""Sharing a text's score among its words. The model holds only hashes, so the words come from the text itself."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from fastml.core.labels import owners
from fastml.core.memory import Array
from fastml.features.alphabet import FLAG_BITS, JOINS, MARK, codes_of
from fastml.features.counting import Counts, TokenRules
from fastml.text.reader import TextReader
from fastml.training.scorer import Scorer

MAX_CHARACTERS = 1_000_000
_ROUNDING = 1e-9


def contributions(
    scorer: Scorer, reader: TextReader, block: list[Any], cells: list[Any], factors: Array
) -> list[tuple[str, float]]:
    """What each word or category of one row adds to `margins @ factors`, the largest first."""
    found = []
    for field, (spans, shares) in enumerate(field_shares(scorer, reader, block, factors)):
        words = _words(block[field][0], spans, shares) if field < reader.n_texts else [(cells[field], shares.item())]
        found += [(qualified(word, reader, field), total) for word, total in words]
    noise = _ROUNDING * np.abs(factors).max()
    return sorted((pair for pair in found if abs(pair[1]) > noise), key=lambda pair: -pair[1])


def qualified(word: str, reader: TextReader, field: int) -> str:
    """A word or a category, with its column's name wherever that is needed."""
    names = reader.columns.inputs if reader.columns else ("",)
    if field >= reader.n_texts:
        return f"{names[field]}={word}"
    return f"{names[field]}: {word}" if len(names) > 1 else word


def field_shares(
    scorer: Scorer, reader: TextReader, block: list[Any], factors: Array
) -> Iterator[tuple[list[tuple[int, int]], Array]]:
    """For each column of one row, the spans of its tokens and what each adds. A category has one share and no span."""
    if (length := sum(len(text) for [text] in block[: reader.n_texts])) > MAX_CHARACTERS:
        raise ValueError(f"The text has {length:,} characters, and explain takes up to {MAX_CHARACTERS:,}.")
    row = scorer.vocabulary.look_up(reader.counts(block))
    by_column = np.zeros(len(scorer.vocabulary))
    by_column[row.indices] = scorer.effects(row, factors)

    def count(field: int, piece: Any) -> Counts:
        return scorer.vocabulary.look_up(reader.field_counts(piece, field))

    for field, piece in enumerate(block):
        own = count(field, piece)
        if field >= reader.n_texts:
            yield [], by_column[own.indices].sum(keepdims=True)
            continue
        worth = np.zeros(len(by_column))  # Of one occurrence.
        worth[own.indices] = by_column[own.indices] / own.data
        spans = word_spans(piece[0])
        yield spans, _shares(piece[0], spans, partial(count, field), worth, reader.rules)


def _words(text: str, spans: list[tuple[int, int]], shares: Array) -> list[tuple[str, float]]:
    """Each distinct word, as first spelled, with the shares of all its occurrences."""
    totals: dict[tuple[int, ...], tuple[str, float]] = {}
    for (start, stop), share in zip(spans, shares.tolist(), strict=True):
        word = text[start:stop]
        identity = tuple(code >> int(FLAG_BITS) for character in word for code in codes_of(character, True))
        spelling, total = totals.get(identity, (word, 0.0))
        totals[identity] = spelling, total + share
    return list(totals.values())


def word_spans(text: str) -> list[tuple[int, int]]:
    """Where each token starts and stops. The tokens of a single character, such as ½, stay together."""
    spans: list[tuple[int, int]] = []
    previous = 0
    for place, character in enumerate(text):
        codes = codes_of(character, True)
        if previous and (not codes or codes[0] & int(MARK) or codes[0] & previous & int(JOINS)):
            spans[-1] = spans[-1][0], place + 1
        elif any(codes):
            spans.append((place, place + 1))
        for code in codes:
            previous = previous if previous and code & int(MARK) else code
    return spans


def _shares(
    text: str, spans: list[tuple[int, int]], count: Callable[[list[str]], Counts], worth: Array, rules: TokenRules
) -> Array:
    """Each n-gram's worth, split evenly among the words that it touches.

    The n-grams that reach across a whole run of words are those of the run, less those of the two runs that are one
    word shorter, plus those of the middle, which were taken away twice.
    """
    # Character n-grams also see whether a space stands at either end.
    longest = max(rules.words[1] if rules.words else 1, rules.characters[1] + 2 if rules.characters else 1)
    shares = np.zeros(len(spans))
    middles: Array = np.zeros(len(spans) + 2)
    shorter: Array = np.zeros(len(spans) + 1)
    for size in range(1, min(longest, len(spans)) + 1):
        runs = count([text[start:stop] for (start, _), (_, stop) in zip(spans, spans[size - 1 :], strict=False)])
        whole = np.bincount(owners(runs.indptr), runs.data * worth[runs.indices], len(runs.indptr) - 1)
        across = whole - shorter[:-1] - shorter[1:] + middles[1:-1]
        shares += np.convolve(across, np.full(size, 1 / size))
        middles, shorter = shorter, whole
    return shares
