"""Feature templates for tagging: each token becomes a sparse row of hashes. Saved taggers rely on their values."""

import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from numpy import float32, uint32, uint64

from fastml.features.category_codes import as_categories
from fastml.features.counting import Counts
from fastml.features.dict_vectorizer import DictVectorizer
from fastml.models.sequence.encoding import as_lists, describe_position
from fastml.models.sequence.orthography import CASED, PREFIXES, SHAPE, SUFFIXES, TYPES, WORD, combine, word_hashes
from fastml.models.sequence.tokenization import fold_case
from fastml.runtime.arrays import Array, aligned_empty
from fastml.runtime.jit import kernel
from fastml.runtime.threads import check_cancelled

# Prefixes of a Brown path give clusters of several granularities. The lengths are heuristic; the last is all of it.
_PATH_PREFIXES = (4, 6, 8, 12, 2**31)
# A word's attributes are its `word_hashes`, a constant 0, and the hashes of its path's prefixes.
_NONE, *_PATHS = range(SUFFIXES[-1] + 1, SUFFIXES[-1] + 2 + len(_PATH_PREFIXES))
_FEATURE_CONTAINERS = (Mapping, list, tuple, set, frozenset, np.ndarray)
_MAX_VALUE = 1e19  # Room for a time in nanoseconds, and for its product with a weight in float32.

# A template conjoins two (offset, attribute) pairs. Its index in the whole list is part of its hash.
_Template = tuple[int, int, int, int]
_BIAS: list[_Template] = [(0, _NONE, 0, _NONE)]
_UNIGRAMS = [(0, attribute) for attribute in (WORD, CASED, SHAPE, *PREFIXES[:4], *SUFFIXES)]
_UNIGRAMS += [(-1, WORD), (1, WORD), (-2, WORD), (2, WORD), (-1, SUFFIXES[2]), (1, SUFFIXES[2]), (1, SHAPE)]
_WORD_TEMPLATES: list[_Template] = [(*pair, 0, _NONE) for pair in _UNIGRAMS]
_WORD_TEMPLATES += [(-1, WORD, 0, WORD), (0, WORD, 1, WORD), (-1, TYPES, 0, TYPES)]
_CLUSTER_TEMPLATES: list[_Template] = [(0, attribute, 0, _NONE) for attribute in _PATHS]
_CLUSTER_TEMPLATES += [(offset, _PATHS[k], 0, _NONE) for offset in (-1, 1) for k in (1, 4)]
_TEMPLATES = np.array([(number, *row) for number, row in enumerate(_BIAS + _WORD_TEMPLATES + _CLUSTER_TEMPLATES)])
_GROUP_SIZES, _WINDOW = (len(_BIAS), len(_WORD_TEMPLATES), len(_CLUSTER_TEMPLATES)), 2


@dataclass(frozen=True)
class TokenFeaturizer:
    """The feature configuration of a tagger."""

    word_features: bool
    paths: dict[str, str]
    function: Callable[[Any, int], Any] | None

    def encode(self, X: Any) -> "EncodedTokens":
        sequences, offsets = as_lists(X, "X")
        cells, user_features = list(chain.from_iterable(sequences)), []
        if has_dicts := any(issubclass(kind, _FEATURE_CONTAINERS) for kind in set(map(type, cells))):
            user_features.append(_user_features(cells, offsets))
            cells = [cell.get("word") if isinstance(cell, Mapping) else None for cell in cells]
        if self.function is not None:
            found = [self.function(tokens, i) for tokens in sequences for i in range(len(tokens))]
            user_features.append(_user_features(found, offsets))
        words = as_categories(cells, "X")
        has_words = any(value is not None for value in words.values)
        templates = _TEMPLATES[np.repeat([True, self.word_features, bool(self.paths)], _GROUP_SIZES)]
        attributes = self._attributes(["" if value is None else str(value) for value in words.values])
        # Pad between sequences, so that every context position exists. The last row of attributes is the padding's.
        positions = np.arange(len(cells)) + _WINDOW * np.repeat(np.arange(1, len(offsets)), np.diff(offsets))
        word_ids = np.full(len(cells) + _WINDOW * len(offsets), len(attributes) - 1, uint32)
        word_ids[positions] = words.codes
        return EncodedTokens(offsets, has_dicts, has_words, word_ids, positions, attributes, templates, user_features)

    def _attributes(self, words: list[str]) -> Array:
        attributes = np.zeros((len(words) + 1, _PATHS[-1] + 1), uint64)
        attributes[:-1, :_NONE] = word_hashes(words)
        if self.paths:
            found = (self.paths.get(word) or self.paths.get(fold_case(word), "?") for word in words)
            paths = as_categories(found, "paths")
            prefixes = [_hash_names([path[:depth] for depth in _PATH_PREFIXES]) for path in paths.values]
            attributes[:-1, _PATHS] = np.reshape(prefixes, (-1, len(_PATH_PREFIXES)))[paths.codes]
        return attributes


@dataclass(frozen=True)
class EncodedTokens:
    """Encoded sequences, from which feature rows are built a chunk at a time."""

    offsets: Array
    has_dicts: bool  # Whether the tokens were dicts or lists of features.
    has_words: bool
    word_ids: Array  # Rows of `attributes`, with padding between the sequences.
    positions: Array  # Where each token is in `word_ids`.
    attributes: Array  # A row of hashes for each distinct word.
    templates: Array
    user_features: list[Counts]

    def n_entries(self) -> int:
        return len(self.positions) * len(self.templates) + sum(len(source.data) for source in self.user_features)

    def keys(self, chunk: slice) -> Counts:
        """For each token, the hashes of the templates, and then those of the user's features."""
        check_cancelled()
        positions, ends = self.positions[chunk], slice(chunk.start, chunk.stop + 1)
        indptr = np.arange(len(positions) + 1, dtype=uint64) * uint64(len(self.templates))
        for source in self.user_features:
            indptr += source.indptr[ends] - source.indptr[chunk.start]
        out = Counts(indptr, aligned_empty(int(indptr[-1]), uint32), np.ones(int(indptr[-1]), float32))
        _apply_templates(self.templates, self.attributes, self.word_ids, positions, out)
        cursors = indptr[:-1] + uint64(len(self.templates))
        for source in self.user_features:
            _copy_entries(Counts(source.indptr[ends], source.indices, source.data), cursors, out)
        return out


def _hash_names(names: list[Any]) -> Array:
    hashes = (zlib.crc32(str(name).encode(errors="surrogatepass")) or 1 for name in names)  # 0 marks a free slot.
    return np.fromiter(hashes, uint32, len(names))


def _user_features(cells: list[Any], offsets: Array) -> Counts:
    """Dicts are read as by `DictVectorizer`, and a list names the active features."""
    for token, cell in enumerate(cells):
        if not isinstance(cell, _FEATURE_CONTAINERS):
            where = describe_position(token, offsets)
            raise ValueError(f"The features at {where} must be a dict or a list of strings, not {cell!r:.60}.")
    vectorizer = DictVectorizer(sort=False)
    dicts = (cell if isinstance(cell, Mapping) else {"features": cell} for cell in cells)
    try:
        rows = vectorizer.fit_transform(chain(dicts, [{"": 0}]))  # It needs at least one feature.
    except ValueError as error:
        raise ValueError(f"{error} The rows are the tokens of all sequences.") from None
    if not (is_valid := abs(rows.data) <= _MAX_VALUE).all():
        entry = is_valid.argmin()
        name, token = vectorizer.feature_names_[rows.indices[entry]], np.searchsorted(rows.indptr, entry, "right") - 1
        raise ValueError(
            f"The feature {name!r:.60} is {rows.data[entry]} at {describe_position(int(token), offsets)}. "
            f"It must be a number within ±{_MAX_VALUE:g}."
        )
    keys = _hash_names(vectorizer.feature_names_)[rows.indices]
    return Counts(rows.indptr[:-1].astype(uint64), keys, rows.data.astype(float32))


@kernel
def _apply_templates(templates: Array, attributes: Array, word_ids: Array, positions: Array, out: Counts) -> None:
    for t in range(len(positions)):
        for k in range(uint64(len(templates))):
            left = attributes[word_ids[uint64(positions[t] + templates[k, 1])], uint64(templates[k, 2])]
            right = attributes[word_ids[uint64(positions[t] + templates[k, 3])], uint64(templates[k, 4])]
            bits = combine(combine(left, uint64(templates[k, 0] + 1)), right)
            out.indices[out.indptr[t] + k] = max(bits >> uint64(32), uint64(1))


@kernel
def _copy_entries(source: Counts, cursors: Array, out: Counts) -> None:
    for t in range(len(cursors)):
        for p in range(source.indptr[t], source.indptr[t + 1]):
            out.indices[cursors[t]], out.data[cursors[t]] = source.indices[p], source.data[p]
            cursors[t] += uint64(1)
