"""Each label's strongest words. A model holds only hashes, so words from the test texts are put to it one by one."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import accumulate, chain, takewhile
from typing import Any

import numpy as np

from fastml.linalg.top_k import top_k
from fastml.runtime.arrays import Array
from fastml.tools.report.markup import MOST_SHOWN, Content, Html, clipped, folded_table, section, tag
from fastml.tools.report.top_rows import Shortlist, cells_of
from fastml.tools.report.worst_errors import has_guest
from fastml.training.explanation import feature_name, word_spans
from fastml.training.fitted_model import FittedModel

_ROWS, _CHARACTERS_OF_A_CELL, _CHARACTERS = 5000, 2000, 3_000_000
_MOST_WORDS, _MOST_FOR_A_GUEST = 30_000, 3000
_MOST_MARGINS, _MARGINS_AT_ONCE = 2**27, 2**21
_LONGEST_WORD = 40
_FAINTEST = 0.15  # Of a label's strongest word. What is weaker than that is noise.
# In ASCII, these are exactly the tokens. Only the other pieces need the slower, general rule.
_PIECE = re.compile(r"[0-9A-Za-z\x80-\U0010ffff]+|[!-~]")


class WordSample:
    """Some of the test rows of a text model. A model of numeric rows keeps none."""

    def __init__(self, model: FittedModel) -> None:
        self._model, self._rows = model, Shortlist[tuple[str, ...]](_ROWS)

    def add(self, X: Any, priorities: Array) -> None:
        if self._model.reads_text:
            self._rows.offer(priorities, lambda row: cells_of(X, row, _CHARACTERS_OF_A_CELL))

    def section(self, titles: Sequence[Content], strengths: Callable[[Array], Array], aim: str) -> Html | None:
        """`strengths` turns margins into one column for each title."""
        if not self._rows.items:
            return None
        words = self._commonest_words()
        n_best = 24 if len(titles) <= 4 else 10 if len(titles) <= MOST_SHOWN else 8
        rows = []
        for title, (places, values) in zip(titles, self._best(words, strengths, n_best), strict=True):
            chips = [
                [self._chip(*words[place], value / values[0]), " "]
                for place, value in zip(places, values, strict=True)
                if value > max(_FAINTEST * values[0], 1e-9)
            ]
            rows.append([title, chips or tag("i", "none in these texts")])
        note = f"Among the words of the test texts, those that alone speak most for {aim}. The strongest come first."
        return section("words", "Strongest words", note, folded_table("words", [], rows))

    def _chip(self, field: int, word: str, share: float) -> Html:
        featurizer = self._model.table_featurizer
        text = feature_name(clipped(word, _LONGEST_WORD), featurizer.blocks[field], featurizer)
        return tag("bdi", clipped(text, 2 * _LONGEST_WORD), class_=f"h{1 + round(2 * share**2)}")

    def _commonest_words(self) -> list[tuple[int, str]]:
        """Each with its column's number, in its commonest spelling."""
        featurizer, rows = self._model.table_featurizer, self._rows.items
        sizes = accumulate(sum(map(len, row)) for row in rows)
        n_rows = 1 + sum(1 for _ in takewhile(lambda size: size < _CHARACTERS, sizes))
        counted = []
        for field, cells in enumerate(zip(*rows[:n_rows], strict=True)):
            is_text, (size, _) = field < len(featurizer.text_names), featurizer.rules.words or (1, 1)
            counts = Counter(_phrases(cells, size) if is_text else filter(None, cells))
            counted += [(count, field, word) for word, count in counts.items()]
        spellings: dict[tuple[int, str], tuple[int, str]] = {}
        for _, field, word in sorted(counted, key=lambda entry: -entry[0]):
            spellings.setdefault((field, word.casefold()), (field, word))
        most = _MOST_FOR_A_GUEST if has_guest(self._model) else _MOST_WORDS
        return list(spellings.values())[: min(most, _MOST_MARGINS // self._model.scorer.n_outputs)]

    def _best(
        self, words: list[tuple[int, str]], strengths: Callable[[Array], Array], n_best: int
    ) -> Iterator[tuple[list[int], list[float]]]:
        """For each column of strengths, the best words' places and what they add to an empty row, by falling value."""
        blank = strengths(self._margins([(0, "")]))
        values, places = blank[:0], np.empty((0, blank.shape[1]), np.intp)
        step = max(1, _MARGINS_AT_ONCE // self._model.scorer.n_outputs)
        for start in range(0, len(words), step):
            found = strengths(self._margins(words[start : start + step])) - blank
            values = np.vstack([values, found])
            places = np.vstack([places, np.broadcast_to(start + np.arange(len(found))[:, None], found.shape)])
            best = top_k(values.T, n_best).T
            values, places = (np.take_along_axis(table, best, axis=0) for table in (values, places))
        return zip(places.T.tolist(), values.T.tolist(), strict=True)

    def _margins(self, words: list[tuple[int, str]]) -> Array:
        """Of rows that hold one word, and are otherwise empty."""
        names = self._model.table_featurizer.input_names
        X = {name: [word if own == field else "" for own, word in words] for field, name in enumerate(names)}
        return self._model.scores(X)


def _phrases(texts: Iterable[str], size: int) -> Iterator[str]:
    """Every run of `size` tokens. That is one, unless the model ignores single words."""

    @cache
    def split(piece: str) -> list[str]:
        return [piece[start:stop] for start, stop in word_spans(piece)]

    for text in texts:
        tokens = _PIECE.findall(text)
        if not text.isascii():
            tokens = list(chain.from_iterable([piece] if piece.isascii() else split(piece) for piece in tokens))
        yield from tokens if size == 1 else map(" ".join, zip(*(tokens[k:] for k in range(size)), strict=False))
