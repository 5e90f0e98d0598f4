"""Sharing a text's score among its words. The model holds only hashes, so the words come from the text itself."""

import numpy as np

from fastml.core.losses import class_scores
from fastml.core.memory import Array
from fastml.features.alphabet import FLAG_BITS, JOINS, MARK, codes_of
from fastml.text.scorer import Scorer

MAX_CHARACTERS = 1_000_000
_ROUNDING = 1e-9


def contributions(scorer: Scorer, text: str, code: int) -> list[tuple[str, float]]:
    """What each word adds to the margin of a class, over the mean margin of the others, the largest first."""
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"The text has {len(text):,} characters, and explain takes up to {MAX_CHARACTERS:,}.")
    spans = _word_spans(text)
    totals: dict[tuple[int, ...], tuple[str, float]] = {}
    for (start, stop), share in zip(spans, _shares(scorer, text, spans, code).tolist(), strict=True):
        word = text[start:stop]
        identity = tuple(code >> int(FLAG_BITS) for character in word for code in codes_of(character, True))
        spelling, total = totals.get(identity, (word, 0.0))
        totals[identity] = spelling, total + share
    return sorted((pair for pair in totals.values() if abs(pair[1]) > _ROUNDING), key=lambda pair: -pair[1])


def _word_spans(text: str) -> list[tuple[int, int]]:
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


def _shares(scorer: Scorer, text: str, spans: list[tuple[int, int]], code: int) -> Array:
    """Each n-gram's worth, split evenly among the words that it touches.

    The n-grams that reach across a whole run of words are those of the run, less those of the two runs that are one
    word shorter, plus those of the middle, which were taken away twice.
    """
    rules, worth = scorer.rules, _worth_of_one(scorer, text, code)
    # Character n-grams also see whether a space stands at either end.
    longest = max(rules.words[1] if rules.words else 1, rules.characters[1] + 2 if rules.characters else 1)
    shares = np.zeros(len(spans))
    middles: Array = np.zeros(len(spans) + 2)
    shorter: Array = np.zeros(len(spans) + 1)
    for size in range(1, min(longest, len(spans)) + 1):
        runs = scorer.counts(
            [text[start:stop] for (start, _), (_, stop) in zip(spans, spans[size - 1 :], strict=False)]
        )
        run_of_entry = np.repeat(np.arange(len(runs.indptr) - 1), np.diff(runs.indptr).astype(np.intp))
        whole = np.bincount(run_of_entry, runs.data * worth[runs.indices], len(runs.indptr) - 1)
        across = whole - shorter[:-1] - shorter[1:] + middles[1:-1]
        shares += np.convolve(across, np.full(size, 1 / size))
        middles, shorter = shorter, whole
    return shares


def _worth_of_one(scorer: Scorer, text: str, code: int) -> Array:
    """For each column, what one occurrence in this text adds to the class's lead."""
    row = scorer.counts([text])
    occurrences = row.data.copy()
    scorer.weigh(row)
    weights = class_scores(scorer.weights[row.indices].astype(np.float64))
    leads = weights[:, code] - np.delete(weights, code, axis=1).mean(axis=1)
    worth = np.zeros(len(scorer.weights))
    worth[row.indices] = leads * row.data / occurrences
    return worth
