"""From tokens to a sparse row of hashed features for each. Saved taggers rely on these hashes."""

import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
from numpy import float32, uint32, uint64

from fastml.core.jit import kernel
from fastml.core.memory import Array, aligned_empty
from fastml.core.threads import checkpoint
from fastml.features.categories import as_categories
from fastml.features.counting import Counts
from fastml.features.dict_vectorizer import DictVectorizer
from fastml.sequence.input_validation import as_lists, place_of
from fastml.sequence.orthography import CASED, KIND, N_TRAITS, PREFIXES, SHAPE, SUFFIXES, WORD, joined, spellings
from fastml.sequence.tokenization import folded

_DEPTHS = (4, 6, 8, 12, 2**31)  # How much of a word's path each trait keeps.
_NOTHING, _PATHS = N_TRAITS, tuple(range(N_TRAITS + 1, N_TRAITS + 1 + len(_DEPTHS)))
_NAMED = (Mapping, list, tuple, set, frozenset, np.ndarray)
_MAX_VALUE = 1e9  # Scores hold its square, in float32.

# A template joins two (distance, trait) pairs. Its place in the whole list is part of its hash.
_Template = tuple[int, int, int, int]
_BIAS: list[_Template] = [(0, _NOTHING, 0, _NOTHING)]
_SINGLES = [(0, trait) for trait in (WORD, CASED, SHAPE, *PREFIXES[:4], *SUFFIXES)]
_SINGLES += [(-1, WORD), (1, WORD), (-2, WORD), (2, WORD), (-1, SUFFIXES[2]), (1, SUFFIXES[2]), (1, SHAPE)]
_OF_WORDS: list[_Template] = [(*pair, 0, _NOTHING) for pair in _SINGLES]
_OF_WORDS += [(-1, WORD, 0, WORD), (0, WORD, 1, WORD), (-1, KIND, 0, KIND)]
_OF_PATHS: list[_Template] = [(0, trait, 0, _NOTHING) for trait in _PATHS]
_OF_PATHS += [(distance, _PATHS[k], 0, _NOTHING) for distance in (-1, 1) for k in (1, 4)]
_TEMPLATES = np.array([(number, *row) for number, row in enumerate(_BIAS + _OF_WORDS + _OF_PATHS)])
_GROUP_SIZES, _REACH = (len(_BIAS), len(_OF_WORDS), len(_OF_PATHS)), 2


@dataclass(frozen=True)
class FeatureRules:
    """Which features a token yields."""

    of_words: bool
    paths: dict[str, str]
    function: Callable[[Any, int], Any] | None

    def read(self, X: Any) -> "Tokens":
        sequences, offsets = as_lists(X, "X")
        cells, sources = list(chain.from_iterable(sequences)), []
        if is_named := any(issubclass(kind, _NAMED) for kind in set(map(type, cells))):
            sources.append(_named_features(cells, offsets))
            cells = [cell.get("word") if isinstance(cell, Mapping) else None for cell in cells]
        if self.function is not None:
            found = [self.function(tokens, i) for tokens in sequences for i in range(len(tokens))]
            sources.append(_named_features(found, offsets))
        words = as_categories(cells, "X")
        has_words = any(value is not None for value in words.values)
        templates = _TEMPLATES[np.repeat([True, self.of_words, bool(self.paths)], _GROUP_SIZES)]
        traits = self._traits(["" if value is None else str(value) for value in words.values])
        # With gaps between the sequences, a neighbour is always there to read, and the last row of traits is a gap's.
        places = np.arange(len(cells)) + _REACH * np.repeat(np.arange(1, len(offsets)), np.diff(offsets))
        spaced = np.full(len(cells) + _REACH * len(offsets), len(traits) - 1, uint32)
        spaced[places] = words.codes
        return Tokens(offsets, is_named, has_words, spaced, places, traits, templates, sources)

    def _traits(self, words: list[str]) -> Array:
        traits = np.zeros((len(words) + 1, _PATHS[-1] + 1), uint64)
        traits[:-1, :N_TRAITS] = spellings(words)
        if self.paths:
            found = (self.paths.get(word) or self.paths.get(folded(word), "?") for word in words)
            paths = as_categories(found, "paths")
            prefixes = [_keys([path[:depth] for depth in _DEPTHS]) for path in paths.values]
            traits[:-1, _PATHS] = np.reshape(prefixes, (-1, len(_DEPTHS)))[paths.codes]
        return traits


@dataclass(frozen=True)
class Tokens:
    """Sequences that are ready to yield their rows, a piece at a time."""

    offsets: Array
    is_named: bool  # Whether the tokens were dicts or lists.
    has_words: bool
    spaced: Array  # Rows of `traits`.
    places: Array  # Where each token is in `spaced`.
    traits: Array  # A row of hashes for each distinct word.
    templates: Array
    sources: list[Counts]  # The caller's features.

    def without_templates(self) -> "Tokens":
        return replace(self, templates=self.templates[: len(_BIAS)])

    def n_entries(self) -> int:
        return len(self.places) * len(self.templates) + sum(len(source.data) for source in self.sources)

    def keys(self, piece: slice) -> Counts:
        """For each token, the keys of the templates, and then those of the caller's features."""
        checkpoint()
        places, ends = self.places[piece], slice(piece.start, piece.stop + 1)
        indptr = np.arange(len(places) + 1, dtype=uint64) * uint64(len(self.templates))
        for source in self.sources:
            indptr += source.indptr[ends] - source.indptr[piece.start]
        out = Counts(indptr, aligned_empty(int(indptr[-1]), uint32), np.ones(int(indptr[-1]), float32))
        _apply_templates(self.templates, self.traits, self.spaced, places, out)
        cursors = indptr[:-1] + uint64(len(self.templates))
        for source in self.sources:
            _copy_entries(Counts(source.indptr[ends], source.indices, source.data), cursors, out)
        return out


def _keys(names: list[Any]) -> Array:
    hashes = (zlib.crc32(str(name).encode(errors="surrogatepass")) or 1 for name in names)  # 0 marks a free slot.
    return np.fromiter(hashes, uint32, len(names))


def _named_features(cells: list[Any], offsets: Array) -> Counts:
    """Dicts count as in `DictVectorizer`, and a list holds the names of the features that are on."""
    for token, cell in enumerate(cells):
        if not isinstance(cell, _NAMED):
            raise ValueError(
                f"The features at {place_of(token, offsets)} must be a dict or a list of strings, not {cell!r:.60}."
            )
    vectorizer = DictVectorizer(sort=False)
    dicts = (cell if isinstance(cell, Mapping) else {"features": cell} for cell in cells)
    try:
        rows = vectorizer.fit_transform(chain(dicts, [{"": 0}]))  # It wants at least one feature.
    except ValueError as error:
        raise ValueError(f"{error} The rows are the tokens of all sequences.") from None
    if not (is_valid := abs(rows.data) <= _MAX_VALUE).all():
        entry = is_valid.argmin()
        name, token = vectorizer.feature_names_[rows.indices[entry]], np.searchsorted(rows.indptr, entry, "right") - 1
        raise ValueError(
            f"The feature {name!r:.60} is {rows.data[entry]} at {place_of(int(token), offsets)}. "
            f"It must be a number within ±{_MAX_VALUE:,.0f}."
        )
    keys = _keys(vectorizer.feature_names_)[rows.indices]
    return Counts(rows.indptr[:-1].astype(uint64), keys, rows.data.astype(float32))


@kernel
def _apply_templates(templates: Array, traits: Array, spaced: Array, places: Array, out: Counts) -> None:
    for t in range(len(places)):
        for k in range(uint64(len(templates))):
            left = traits[spaced[uint64(places[t] + templates[k, 1])], uint64(templates[k, 2])]
            right = traits[spaced[uint64(places[t] + templates[k, 3])], uint64(templates[k, 4])]
            bits = joined(joined(left, uint64(templates[k, 0] + 1)), right)
            out.indices[out.indptr[t] + k] = max(bits >> uint64(32), uint64(1))


@kernel
def _copy_entries(source: Counts, cursors: Array, out: Counts) -> None:
    for t in range(len(cursors)):
        for p in range(source.indptr[t], source.indptr[t + 1]):
            out.indices[cursors[t]], out.data[cursors[t]] = source.indices[p], source.data[p]
            cursors[t] += uint64(1)
