"""Calling `train` for texts: the input decides the source and the executor, and the parameters the rest."""

import copy
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from fastml.auto.base import TUNE, check_valid, naming_files
from fastml.core.column_adapter import Columns
from fastml.core.label_format import LabelFormat
from fastml.core.parameters import FLAG, FRACTION, POSITIVE, one_of, parameter, size_range, up_to
from fastml.core.row_indexing import is_dask
from fastml.features.blocks.ngrams import token_rules
from fastml.features.counting import MAX_NGRAM
from fastml.features.duplicates import duplicate_clusters
from fastml.features.encoder.loading import ENCODER, load_encoder
from fastml.features.encoder.sentence_encoder import SentenceEncoder
from fastml.features.featurizer import TableFeaturizer, Weighting
from fastml.features.input_columns import NAMES, Names, as_names, choose_columns
from fastml.features.ngrams import is_character
from fastml.runtime.arrays import Array
from fastml.runtime.dask.connection import dask_executor
from fastml.runtime.executor import Executor
from fastml.runtime.files import Paths, StrPath, as_paths
from fastml.runtime.threads import thread_count
from fastml.training.budget import SIZE
from fastml.training.distillation import Distillation
from fastml.training.driver import train
from fastml.training.fitted_model import FittedModel
from fastml.training.local.source import LocalSource
from fastml.training.protocols import Options, Source
from fastml.training.scorer import LinearScorer
from fastml.training.solvers.base import Solver
from fastml.training.solvers.dual import DualCoordinateDescent
from fastml.training.solvers.external import NOT_COMPRESSIBLE, ExternalEstimator
from fastml.training.tasks.base import TaskSpec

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

    def _duplicate_clusters(self: Any, X: Any, y: Any, groups: Any, classes: Array | None) -> Array:
        """A number that copies and near-duplicates share, so that cross-validation can keep them in one fold."""
        self._check_params()
        columns = choose_columns(as_names(self.text), as_names(self.category), X, y, groups)
        return duplicate_clusters(text_featurizer(self, columns, False), X, classes, thread_count(self.n_jobs))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.input_tags.string, tags.input_tags.two_d_array, tags.input_tags.sparse = True, False, False
        return tags


class TextTrainer(NamedTuple):
    params: TextParams
    task: TaskSpec
    executor: Executor  # For data that is not on a cluster.
    options: Options
    classifier: Any = None

    def fit(self, X: Any, y: Any, sample_weight: Any, groups: Any, valid: Any, pool: Any) -> FittedModel:
        check_valid(valid)
        self._check_distillation(pool, is_dask(X))
        names = as_names(self.params.text), as_names(self.params.category)
        if not is_dask(X):
            source, columns = (
                LocalSource.from_arrays(X, y, sample_weight, valid, groups),
                choose_columns(*names, X, y, groups),
            )
            if pool is None:
                return self._train(source, columns, self._solver(), self.executor)
            return self._distill(source, columns, [pool])
        from fastml.training.dask.frames import open_frames

        solver = self._cluster_solver()
        with dask_executor() as executor:
            return self._train(*open_frames(executor, X, y, sample_weight, groups, valid, *names), solver, executor)

    def fit_file(
        self,
        path: Paths,
        valid: Paths | None,
        text: Names,
        category: Names,
        label: str | None,
        weight: str | None,
        group: str | None,
        labels: LabelFormat,
        encoding: str,
        scheduler: Any,
        pool: Paths | None,
    ) -> FittedModel:
        from fastml.io.column_spec import ColumnSpec
        from fastml.training.local.files import open_tables, unlabelled_tables

        self._check_distillation(pool, scheduler is not None)
        NAMES.check("text", text)
        NAMES.check("category", category)
        paths, held = as_paths(path), None if valid is None else as_paths(valid)
        inputs = as_names(text or self.params.text), as_names(category or self.params.category)
        files = paths, held, ColumnSpec(*inputs, label, weight, group), labels, encoding

        def train_on(source: Any, schema: Any, solver: Solver, executor: Executor) -> FittedModel:
            if pool is None:
                model = self._train(source, schema.columns, solver, executor)
            else:
                model = self._distill(
                    source, schema.columns, unlabelled_tables(as_paths(pool), schema.columns, encoding)
                )
            return model._replace(label_format=labels._replace(task=None), column_guess=schema.guess)

        if scheduler is None:
            with naming_files(paths, held):
                return train_on(*open_tables(*files), self._solver(), self.executor)
        from fastml.training.dask.files import open_files

        solver = self._cluster_solver()
        with dask_executor(scheduler) as executor, naming_files(paths, held):
            return train_on(*open_files(executor, *files), solver, executor)

    def _train(self, source: Source, columns: Columns | None, solver: Solver, executor: Executor) -> FittedModel:
        with self._encoder(columns) as encoder:
            return self._train_with(encoder, columns, solver, executor, source)

    def _train_with(
        self,
        encoder: SentenceEncoder | None,
        columns: Columns | None,
        solver: Solver,
        executor: Executor,
        source: Source,
    ) -> FittedModel:
        if not self.params.ngram_weight and self.params.ngram_range[0] > 1:
            raise ValueError("ngram_weight=0 leaves only single words, and ngram_range has none.")
        if encoder and self.options.max_size:
            raise ValueError(
                "A model holds its whole encoder, so `max_size` goes with `encoder` only if you `distill`."
            )
        options = self.options._replace(may_drop_characters=self.params.char_ngrams == "auto")
        model = train(source, self._featurizer(columns, encoder), self.task, solver, executor, options)
        return _settle_characters(model) if model.table_featurizer.rules.characters else model

    def _check_distillation(self, pool: Any, is_on_cluster: bool) -> None:
        if pool is not None and self.params.encoder is None:
            raise ValueError("`distill` needs `encoder`, whose model labels the texts.")
        if pool is not None and (is_on_cluster or self.options.precision):
            raise ValueError("`distill` works neither on a cluster nor with `precision`.")

    def _distill(self, source: LocalSource, columns: Columns | None, pool: Iterable[Any]) -> FittedModel:
        """The teacher is tuned, and the student is compressed. Each part of `pool` is an X."""

        def fit(encoder: SentenceEncoder | None, options: Options, source: LocalSource) -> FittedModel:
            trainer = self._replace(task=copy.deepcopy(self.task), options=options)  # A spec collects its labels.
            return trainer._train_with(encoder, columns, self._solver(), self.executor, source)

        with self._encoder(columns) as encoder:
            reader = replace(text_featurizer(self.params, columns, False, encoder), encoder=None)
            chunks = [chunk for X in pool for chunk, n_rows in reader.split(X, 1) if n_rows]
            teacher = partial(fit, encoder, self.options._replace(max_size=None))
            student = partial(fit, None, self.options._replace(tune=False, has_model_labels=True))
            spec, n_threads = copy.deepcopy(self.task), self.executor.n_threads
            return Distillation(teacher, student, reader, spec, n_threads, self.options).run(source, chunks)

    @contextmanager
    def _encoder(self, columns: Columns | None) -> Iterator[SentenceEncoder | None]:
        if self.params.encoder is None:
            yield None
            return
        if self.classifier is not None:
            raise ValueError("`encoder` works only with the built-in linear classifier.")
        if columns and not columns.text:
            raise ValueError("`encoder` needs a column of texts.")
        encoder = load_encoder(self.params.encoder, verbose=self.options.verbose)
        with encoder.caching(self.options.budget.rows // 2):
            yield encoder

    def _featurizer(self, columns: Columns | None, encoder: SentenceEncoder | None) -> TableFeaturizer:
        params, max_size = self.params, self.options.max_size
        if params.char_ngrams != "auto":
            return text_featurizer(params, columns, params.char_ngrams, encoder)
        words, both = (text_featurizer(params, columns, characters, encoder) for characters in (False, True))
        has_use_for_them = words.has_texts and params.ngram_weight and params.char_weight
        # Another classifier may take far longer on several times the features.
        if not has_use_for_them or self.classifier is not None or (max_size and max_size.n_bytes < _MIN_MODEL_BYTES):
            return words
        if_small = [(_SMALL_SET_BYTES, both)]
        if self.options.tune:
            if_small.append((_TRIAL_BYTES, replace(both, weighting=_weighting(params)._replace(char_weight=0.0))))
        return replace(words, if_small=tuple(if_small))

    def _solver(self) -> Solver:
        if self.classifier is None:
            return DualCoordinateDescent(float(self.params.C))
        if self.params.max_size is not None:
            raise ValueError(NOT_COMPRESSIBLE)
        if self.params.C != 1:
            raise ValueError("C belongs to the built-in classifier. Set the parameters of `classifier` instead.")
        return ExternalEstimator(self.classifier)

    def _cluster_solver(self) -> Solver:
        from fastml.training.solvers.cocoa import CoCoA

        if self.classifier is not None:
            raise ValueError("Only the built-in linear classifier learns on a cluster. Use it, or use one machine.")
        return CoCoA(float(self.params.C))


def text_featurizer(
    params: TextParams, columns: Columns | None, characters: Any, encoder: SentenceEncoder | None = None
) -> TableFeaturizer:
    """`characters` is a flag, or their sizes."""
    sizes = characters if isinstance(characters, tuple | list) else _CHARACTER_SIZES if characters else None
    rules = token_rules(params.ngram_range, sizes, params.word_shapes, separates_characters=sizes is not None)
    return TableFeaturizer.for_columns(columns, rules, _weighting(params), encoder)


def _weighting(params: TextParams) -> Weighting:
    return Weighting._make(float(getattr(params, name)) for name in Weighting._fields)


def _settle_characters(model: FittedModel) -> FittedModel:
    """Drop the characters if none has a weight. If tuning gave them one, its parameters must ask for them."""
    featurizer, scorer, tuning = model.table_featurizer, model.scorer, model.tuning
    if not isinstance(scorer, LinearScorer) or scorer.column_weights is None:
        return model
    if not scorer.column_weights[is_character(scorer.vocabulary.keys)].any():
        words = TableFeaturizer.for_columns(
            featurizer.columns, featurizer.rules._replace(characters=None), None, featurizer.encoder
        )
        return model._replace(featurizer=words, scorer=scorer.without_unweighted_columns())
    if tuning and "char_weight" in tuning.params:
        sizes = featurizer.rules.characters and featurizer.rules.characters[:2]
        return model._replace(tuning=tuning._replace(params=tuning.params | {"char_ngrams": sizes}))
    return model
