"""The averaged structured perceptron tagger (Collins 2002)."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from fastml.core.estimator import clone
from fastml.core.model_file import State
from fastml.core.parameters import FLAG, FUNCTION, NONE, SEED, Rule, Seed, draw_seed, integer, parameter, up_to
from fastml.core.rows import Csr, csr_rows, squared_norms
from fastml.features.counting import stack
from fastml.features.vocabulary import Vocabulary, document_frequencies
from fastml.linalg.weight_tiles import Tile, multiply
from fastml.models.sequence.base import Tagger
from fastml.models.sequence.brown import BrownClustering, is_path_mapping
from fastml.models.sequence.encoding import accuracy, as_tags, check_saved_values, to_values
from fastml.models.sequence.perceptron_training import TaggerWeights, train
from fastml.models.sequence.token_features import EncodedTokens, TokenFeaturizer
from fastml.models.sequence.trellis import SIMD, Trellis, check_state_count, padded
from fastml.models.sequence.viterbi import viterbi
from fastml.runtime.arrays import Array, check_fits, read_only
from fastml.runtime.threads import parallel_map

_CLUSTERS = Rule(
    "a fitted BrownClustering, or a dict from words to paths",
    lambda x: x.__sklearn_is_fitted__() if isinstance(x, BrownClustering) else is_path_mapping(x),
)
_BLOCK_SIZE = 2**15


@dataclass(frozen=True)
class _FittedTagger:
    featurizer: TokenFeaturizer
    has_dicts: bool
    tags: list[Any]
    vocabulary: Vocabulary
    weights: TaggerWeights
    n_epochs: int


class StructuredPerceptron(Tagger):
    """A first-order sequence tagger: an averaged perceptron over hashed token features, with Viterbi decoding.

    X is a list of sequences of tokens. A token is a word, a dict of features, or a list of active features.
    The entry "word" of a dict also gets the built-in word features.

    Args:
        max_iter: The maximum number of epochs.
        margin: How far each gold tag must lead, in units of one update's effect on a score. 0 is the plain perceptron.
        word_features: Use the built-in features: each word's form, affixes and shape, and its context.
        features: A function from a sequence and a position to a dict or list of more features. It cannot be saved.
        clusters: A fitted `BrownClustering`, or its `paths_`, for the cluster features of each word and its neighbours.
        min_df: Drop features that occur in fewer tokens than this.
        shuffle: Shuffle the sequences in each epoch.
        random_state: Seeds the shuffle.
        n_jobs: Threads for feature extraction and prediction. None is every core.

    Attributes:
        classes_: The tags.
        n_iter_: The number of epochs. Training stops after an epoch with no mistake.

    >>> tagger = StructuredPerceptron().fit([["she", "walked"], ["he", "is", "walking"]], [["N", "V"], ["N", "V", "V"]])
    >>> tagger.predict([["he", "talked"]])
    [['N', 'V']]
    """

    max_iter: int = parameter(10, integer(1))
    margin: float = parameter(1.0, up_to(1000))
    word_features: bool = parameter(True, FLAG)
    features: Callable[[Any, int], Any] | None = parameter(None, NONE | FUNCTION)
    clusters: BrownClustering | Mapping[str, str] | None = parameter(None, NONE | _CLUSTERS)
    min_df: int = parameter(1, integer(1))
    shuffle: bool = parameter(True, FLAG)
    random_state: Seed = parameter(0, SEED)

    def fit(self, X: Any, y: Any) -> Self:
        """Learn from a list of tags for each sequence."""
        self._check_params()
        featurizer = TokenFeaturizer(bool(self.word_features), self._paths(), self.features)
        tokens = featurizer.encode(X)
        if not tokens.has_words:
            tokens = replace(tokens, templates=tokens.templates[:1])  # Only the bias.
        tags, codes = as_tags(y, tokens.offsets)
        if not tags:
            raise ValueError("X holds no tokens.")
        if len(tokens.templates) == 1 and not tokens.user_features:
            raise ValueError("The tokens have no features. Keep word_features, or give features or clusters.")
        check_state_count(len(tags))
        keys, rows = self._training_rows(tokens)
        has_large_values = any(np.abs(source.data).max(initial=0) > 1 for source in tokens.user_features)
        rows, scales = _scaled_down(rows) if has_large_values else (rows, None)
        rng = np.random.default_rng(draw_seed(self.random_state)) if self.shuffle else None
        margin = self.margin * float(squared_norms(rows, self._n_threads).mean())
        trellis = Trellis(tokens.offsets, len(tags))
        mean, n_epochs = train(rows, codes, trellis, int(self.max_iter), np.float32(margin), rng)
        is_used = mean.features.any(axis=1)  # Most features are never updated.
        used = mean.features[is_used] if scales is None else mean.features[is_used] / scales[is_used, None]
        weights = TaggerWeights(padded(used), mean.transitions)
        vocabulary = Vocabulary(keys[is_used])
        return self._set_fitted(_FittedTagger(featurizer, tokens.has_dicts, tags, vocabulary, weights, n_epochs))

    def predict(self, X: Any) -> list[list[Any]]:
        """The tags with the highest score, for each sequence."""
        codes, offsets = self._decode(X)
        return to_values(codes, self._fitted.tags, offsets)

    def score(self, X: Any, y: Any) -> float:
        """The token accuracy."""
        codes, offsets = self._decode(X)
        return accuracy(codes, self._fitted.tags, y, offsets)

    def _paths(self) -> dict[str, str]:
        return dict(self.clusters.paths_ if isinstance(self.clusters, BrownClustering) else self.clusters or {})

    def _training_rows(self, tokens: EncodedTokens) -> tuple[Array, Csr]:
        n_tokens, n_threads = len(tokens.positions), self._n_threads
        check_fits(16 * tokens.n_entries(), f"The features of {n_tokens:,} tokens", "Train on fewer sequences.")
        starts = range(0, n_tokens, _BLOCK_SIZE)
        blocks = parallel_map(lambda start: tokens.keys(slice(start, start + starts.step)), starts, n_threads)
        keys, _ = document_frequencies(blocks, int(self.min_df), n_threads)
        if not len(keys):
            raise ValueError(f"min_df is {self.min_df:,}, but X has only {n_tokens:,} tokens.")
        blocks = parallel_map(Vocabulary(keys).look_up, blocks, n_threads)
        return keys, stack(blocks, n_threads).rows(len(keys))

    def _decode(self, X: Any) -> tuple[Array, Array]:
        self._check_fitted()
        fitted = self._fitted
        tokens, tile = fitted.featurizer.encode(X), Tile(read_only(fitted.weights.features), SIMD)
        if len(tokens.positions) and tokens.has_dicts != fitted.has_dicts:
            kinds = "words", "dicts or lists of features"
            raise ValueError(f"The tokens are {kinds[tokens.has_dicts]}, but in fit were {kinds[fitted.has_dicts]}.")

        def emit(chunk: slice) -> Array:
            return multiply(fitted.vocabulary.look_up(tokens.keys(chunk)).rows(len(fitted.vocabulary)), tile)

        trellis = Trellis(tokens.offsets, len(fitted.tags))
        return viterbi(trellis, fitted.weights.transitions, emit, self._n_threads).states, tokens.offsets

    def _set_fitted(self, fitted: _FittedTagger) -> Self:
        self._fitted, self.n_iter_ = fitted, fitted.n_epochs
        self.classes_ = np.fromiter(fitted.tags, object, len(fitted.tags))
        return self

    def _state(self) -> dict[str, Any]:
        fitted = self._fitted
        features, transitions = (table[:, : len(fitted.tags)] for table in fitted.weights)
        return {
            "word_features": fitted.featurizer.word_features,
            "features": fitted.featurizer.function,
            # The parameter `clusters` is saved too, so store the paths only if it has changed since `fit`.
            "paths": None if fitted.featurizer.paths == self._paths() else fitted.featurizer.paths,
            "is_named": fitted.has_dicts,
            "tags": fitted.tags,
            "keys": fitted.vocabulary.keys,
            "weights": features,
            "steps": transitions,
            "n_iter": fitted.n_epochs,
        }

    def _restore(self, state: State) -> None:
        paths = self._paths() if state["paths"] is None else state["paths"]
        if not is_path_mapping(paths):
            raise ValueError("paths has the wrong type")
        tags, keys = check_saved_values(state.value("tags", list), "tags"), state.array("keys", (None,), np.uint32)
        check_state_count(len(tags))
        sizes = {"weights": len(keys), "steps": len(tags) + 1}
        features, transitions = (state.array(name, (size, len(tags)), np.float32) for name, size in sizes.items())
        weights = TaggerWeights(padded(features), padded(transitions, -np.inf))
        featurizer = TokenFeaturizer(state.value("word_features", bool), paths, None)
        has_dicts, n_epochs = state.value("is_named", bool), state.value("n_iter", int)
        self._set_fitted(_FittedTagger(featurizer, has_dicts, tags, Vocabulary(keys), weights, n_epochs))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters, by name. Those of `clusters` are left out, since it is never refitted."""
        return super().get_params(deep=False)

    def set_params(self, **params: Any) -> Self:
        """Change parameters, for the next `fit`."""
        for name in params:
            if name.startswith("clusters__"):
                raise ValueError(f"{name} would have no effect. Fit other clusters, and pass them as clusters.")
        return super().set_params(**params)

    def __sklearn_clone__(self) -> Self:
        """Fitted clusters are data, which a clone keeps."""
        return type(self)(**{name: x if name == "clusters" else clone(x) for name, x in self.get_params().items()})


def _scaled_down(rows: Csr) -> tuple[Csr, Array]:
    """The rows with no feature's root mean square above 1, and the divisors. A large one would drown the others."""
    squares = np.bincount(rows.indices, np.square(rows.data, dtype=np.float64), rows.n_columns)
    scales = np.sqrt(np.maximum(squares / np.bincount(rows.indices, minlength=rows.n_columns), 1)).astype(np.float32)
    return csr_rows(rows.indptr, rows.indices, rows.data / scales[rows.indices], rows.n_columns), scales
