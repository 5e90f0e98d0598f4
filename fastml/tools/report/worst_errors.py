"""The worst answers, each with its text and the words that led to it."""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fastml.features.blocks.ngrams import NgramBlock
from fastml.runtime.arrays import Array
from fastml.tools.report.markup import Content, Html, name, section, tag
from fastml.tools.report.top_rows import Shortlist, cells_of
from fastml.training.explanation import attribute
from fastml.training.fitted_model import FittedModel
from fastml.training.solvers.external import EstimatorScorer

_SHOWN, _SHOWN_FOR_A_GUEST, _KEPT = 20, 10, 100
_CHARACTERS, _EXCERPT, _LEAD_IN = 10_000, 480, 30
_KEYS_FOR_A_GUEST = 4000  # A guest scores the row once more for each of its n-grams.
_FAINTEST, _SHADES = 0.17, 3
_SPACE = re.compile(r"\s")


class Mistake(NamedTuple):
    answer: Content
    truth: Content
    remark: str
    factors: Callable[[], Array]  # Of the outputs, in the score that was too high.


def has_guest(model: FittedModel) -> bool:
    return isinstance(model.scorer, EstimatorScorer)


class Mistakes:
    def __init__(self, model: FittedModel) -> None:
        self._model, self._n_rows, self._n_mistakes = model, 0, 0
        self._worst = Shortlist[tuple[int, tuple[str, ...], Mistake]](_KEPT)
        self._most_characters = _CHARACTERS
        if has_guest(model):
            self._most_characters = _KEYS_FOR_A_GUEST // model.table_featurizer.rules.keys_for_each_code()
        if model.reads_text:
            self._most_characters //= max(len(model.table_featurizer.text_names), 1)

    def add(self, X: Any, gravity: Array, mistake_at: Callable[[int], Mistake]) -> None:
        """A row that is right has the gravity -inf."""
        most = self._most_characters + 1  # One more shows whether a text goes on.
        self._worst.offer(gravity, lambda row: (self._n_rows + row + 1, cells_of(X, row, most), mistake_at(row)))
        self._n_rows += len(gravity)
        self._n_mistakes += int(np.count_nonzero(gravity > -np.inf))

    def section(self, heading: str, fault: str) -> Html:
        distinct: dict[object, tuple[int, tuple[str, ...], Mistake]] = {}
        for number, cells, mistake in self._worst.items:  # Copies of a text would crowd out the others.
            distinct.setdefault((cells or number, mistake.truth), (number, cells, mistake))
        shown = list(distinct.values())[: _SHOWN_FOR_A_GUEST if has_guest(self._model) else _SHOWN]
        if not shown:
            return section("mistakes", heading, "No wrong answer was given.")
        note: list[Content] = [f"{len(shown)} of {self._n_mistakes:,}. Check these rows first for wrong labels."]
        if self._model.reads_text:
            note += [" Words that ", tag("mark", f"led to {fault}", class_="for h2"), " and words that "]
            note += [tag("mark", "spoke against it", class_="against h2"), " are marked."]
        return section("mistakes", heading, note, tag("ol", (self._card(*entry) for entry in shown)))

    def _card(self, number: int, cells: tuple[str, ...], mistake: Mistake) -> Html:
        facts = [
            tag("span", "answered ", tag("b", mistake.answer, class_="answer")),
            tag("span", "truth ", tag("b", mistake.truth, class_="truth")),
            tag("span", f"{mistake.remark} · row {number:,}", class_="remark"),
        ]
        return tag("li", tag("p", facts, class_="facts"), self._quotes(cells, mistake.factors()) if cells else None)

    def _quotes(self, cells: tuple[str, ...], factors: Array) -> Iterator[Content]:
        featurizer = self._model.table_featurizer
        whole, texts = featurizer.as_table(cells), featurizer.text_names
        kept = [cell[: self._most_characters] if column in texts else cell for column, cell in whole.items()]
        parts = list(attribute(featurizer, self._model.scorer, kept, factors))
        strongest = max(np.abs(part.values).max(initial=1e-9) for part in parts)
        for block, cell, spans, values in parts:
            if len(cells) > 1 or not texts:
                yield tag("h3", name(block.column))
            text = _SPACE.sub(" ", cell)
            if not text.strip():
                yield tag("p", tag("i", "empty"))
                continue
            yield _quote(text, spans if isinstance(block, NgramBlock) else [(0, len(text))], values / strongest)
            if cell != whole[block.column]:
                yield tag("p", f"Only the first {len(text):,} characters are quoted and explained.", class_="note")


def _quote(text: str, spans: list[tuple[int, int]], shares: Array) -> Html:
    """Of a long text, the stretch that did most for the mistake. All of it comes on a click."""
    whole = tag("blockquote", _marked(text, spans, shares, 0, len(text)), dir="auto")
    if len(text) <= 1.25 * _EXCERPT or not spans:
        return whole
    starts, totals = np.array(spans)[:, 0], np.append(0, np.square(np.maximum(shares, 0)).cumsum())
    ends = np.searchsorted(starts, starts + _EXCERPT)
    first = int((totals[ends] - totals[:-1]).argmax())
    start, stop = spans[first][0], min(spans[ends[first] - 1][1], spans[first][0] + 2 * _EXCERPT)
    start = text.rfind(" ", max(start - _LEAD_IN, 0), start) + 1 or start  # Not in the midst of "don't".
    excerpt = "… " * (start > spans[0][0]), _marked(text, spans, shares, start, stop), " …" * (stop < spans[-1][1])
    fold = tag("details", tag("summary", "Whole text"), whole)
    return tag("div", fold, tag("blockquote", excerpt, dir="auto"), class_="quote")


def _marked(text: str, spans: list[tuple[int, int]], shares: Array, start: int, stop: int) -> Iterator[str]:
    for place in np.flatnonzero(np.abs(shares) >= _FAINTEST):
        first, last = spans[place]
        if start <= first and last <= stop:
            shade = min(1 + int(_SHADES * abs(shares[place])), _SHADES)
            yield text[start:first]
            yield tag("mark", text[first:last], class_=f"{'for' if shares[place] > 0 else 'against'} h{shade}")
            start = last
    yield text[start:stop]
