"""The parameters of the text estimators, and the featurizer that they stand for."""

from dataclasses import dataclass, replace
from typing import Any

from fastml.auto.base import TUNE
from fastml.core.column_adapter import Columns
from fastml.core.parameters import FLAG, FRACTION, POSITIVE, one_of, parameter, size_range, up_to
from fastml.features.blocks.ngrams import token_rules
from fastml.features.counting import MAX_NGRAM
from fastml.features.duplicates import duplicate_clusters
from fastml.features.encoder.loading import ENCODER
from fastml.features.encoder.sentence_encoder import SentenceEncoder
from fastml.features.featurizer import TableFeaturizer, Weighting
from fastml.features.input_columns import NAMES, Names, as_names, choose_columns
from fastml.features.ngrams import is_character
from fastml.runtime.arrays import Array
from fastml.runtime.files import StrPath
from fastml.runtime.threads import thread_count
from fastml.training.budget import SIZE
from fastml.training.fitted_model import FittedModel
from fastml.training.protocols import Options
from fastml.training.scorer import LinearScorer

# By cross-validation on five sets of short texts, where these beat (2, 5), (3, 5), (2, 3) and (1, 4).
_CHARACTER_SIZES = (2, 4)
# "auto" takes characters for this much text, on which they cost about a second, and `tune` tries them on more.
_SMALL_SET_BYTES, _TRIAL_BYTES = 2 * 10**6, 8 * 10**6
# In a smaller model, words make better use of the room: on banking77, characters broke even at 1.3 kB a class.
_MIN_MODEL_BYTES = 10**6
_SIZES = size_range(MAX_NGRAM)


@dataclass(eq=False, repr=False)
class TextParams:
    """The parameters that `TextClassifier` and `TextRegressor` share, and what scikit-learn and `evaluation` ask."""

    C: float = parameter(1.0, POSITIVE)
    ngram_range: tuple[int, int] = parameter((1, 2), _SIZES)
    char_ngrams: str | bool | tuple[int, int] = parameter("auto", one_of("auto") | FLAG | _SIZES)
    word_shapes: bool = parameter(False, FLAG)
    ngram_weight: float = parameter(Weighting().ngram_weight, FRACTION)
    char_weight: float = parameter(Weighting().char_weight, up_to(100))
    kl_power: float = parameter(Weighting().kl_power, FRACTION)
    encoder: StrPath | None = parameter(None, ENCODER)
    encoder_weight: float = parameter(Weighting().encoder_weight, up_to(100))
    tune: bool | str = parameter(False, TUNE)
    max_size: str | int | None = parameter(None, SIZE)
    text: Names = parameter(None, NAMES)
    category: Names = parameter(None, NAMES)
    embedding: Names = parameter(None, NAMES)

    def _duplicate_clusters(self: Any, X: Any, y: Any, groups: Any, classes: Array | None) -> Array:
        """A number that copies and near-duplicates share, so that cross-validation can keep them in one fold."""
        self._check_params()
        columns = choose_columns(named_inputs(self), X, y, groups)
        return duplicate_clusters(text_featurizer(self, columns, False), X, classes, thread_count(self.n_jobs))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.input_tags.string, tags.input_tags.two_d_array, tags.input_tags.sparse = True, False, False
        return tags


def named_inputs(params: TextParams) -> Columns:
    return Columns(as_names(params.text), as_names(params.category), embedding=as_names(params.embedding))


def featurizer_for(
    params: TextParams, columns: Columns | None, encoder: SentenceEncoder | None, options: Options, *, is_linear: bool
) -> TableFeaturizer:
    """With `char_ngrams="auto"`, one of words that names another for a small set."""
    if not params.ngram_weight and params.ngram_range[0] > 1:
        raise ValueError("ngram_weight=0 leaves only single words, and ngram_range has none.")
    if params.char_ngrams != "auto":
        return text_featurizer(params, columns, params.char_ngrams, encoder)
    words, both = (text_featurizer(params, columns, characters, encoder) for characters in (False, True))
    has_room = not options.max_size or options.max_size.n_bytes >= _MIN_MODEL_BYTES
    # Another classifier may take far longer on several times the features.
    if not (is_linear and has_room and words.has_texts and params.ngram_weight and params.char_weight):
        return words
    if_small = [(_SMALL_SET_BYTES, both)]
    if options.tune:
        if_small.append((_TRIAL_BYTES, replace(both, weighting=_weighting(params)._replace(char_weight=0.0))))
    return replace(words, if_small=tuple(if_small))


def text_featurizer(
    params: TextParams, columns: Columns | None, characters: Any, encoder: SentenceEncoder | None = None
) -> TableFeaturizer:
    """`characters` is a flag, or their sizes."""
    sizes = characters if isinstance(characters, tuple | list) else _CHARACTER_SIZES if characters else None
    rules = token_rules(params.ngram_range, sizes, params.word_shapes, separates_characters=sizes is not None)
    return TableFeaturizer.for_columns(columns, rules, _weighting(params), encoder)


def _weighting(params: TextParams) -> Weighting:
    return Weighting._make(float(getattr(params, name)) for name in Weighting._fields)


def settle_characters(model: FittedModel) -> FittedModel:
    """Drop the characters if none has a weight. If tuning gave them one, its parameters must ask for them."""
    featurizer, scorer, tuning = model.table_featurizer, model.scorer, model.tuning
    if not (featurizer.rules.characters and isinstance(scorer, LinearScorer)) or scorer.column_weights is None:
        return model
    if not scorer.column_weights[is_character(scorer.vocabulary.keys)].any():
        rules = featurizer.rules._replace(characters=None)
        words = TableFeaturizer.for_columns(featurizer.columns, rules, None, featurizer.encoder)
        return model._replace(featurizer=words, scorer=scorer.without_unweighted_columns())
    if tuning and "char_weight" in tuning.params:
        params = tuning.params | {"char_ngrams": featurizer.rules.characters[:2]}
        return model._replace(tuning=tuning._replace(params=params))
    return model
