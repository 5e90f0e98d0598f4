"""Calling `train` for texts: the input decides the source and the executor, and the parameters the rest."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from fastml.auto.base import TUNE, check_valid, naming_files
from fastml.core.column_adapter import Columns
from fastml.core.label_format import LabelFormat
from fastml.core.parameters import FLAG, FRACTION, POSITIVE, parameter, size_range
from fastml.core.row_indexing import is_dask
from fastml.features.blocks.ngrams import token_rules
from fastml.features.counting import MAX_NGRAM
from fastml.features.duplicates import duplicate_clusters
from fastml.features.featurizer import TableFeaturizer, Weighting
from fastml.features.input_columns import NAMES, Names, as_names, choose_columns
from fastml.runtime.arrays import Array
from fastml.runtime.dask.connection import dask_executor
from fastml.runtime.executor import Executor
from fastml.runtime.files import Paths, as_paths
from fastml.runtime.threads import thread_count
from fastml.training.budget import SIZE
from fastml.training.driver import train
from fastml.training.fitted_model import FittedModel
from fastml.training.local.source import LocalSource
from fastml.training.protocols import Options, Source
from fastml.training.solvers.base import Solver
from fastml.training.solvers.dual import DualCoordinateDescent
from fastml.training.solvers.external import NOT_COMPRESSIBLE, ExternalEstimator
from fastml.training.tasks.base import TaskSpec

_CHARACTER_SIZES = (2, 5)  # A common choice, from affixes to short words.
_SIZES = size_range(MAX_NGRAM)


@dataclass(eq=False, repr=False)
class TextParams:
    """The parameters that `TextClassifier` and `TextRegressor` share, and what scikit-learn and `evaluation` ask."""

    C: float = parameter(1.0, POSITIVE)
    ngram_range: tuple[int, int] = parameter((1, 2), _SIZES)
    char_ngrams: bool | tuple[int, int] = parameter(False, FLAG | _SIZES)
    word_shapes: bool = parameter(False, FLAG)
    ngram_weight: float = parameter(Weighting().ngram_weight, FRACTION)
    kl_power: float = parameter(Weighting().kl_power, FRACTION)
    tune: bool | str = parameter(False, TUNE)
    max_size: str | int | None = parameter(None, SIZE)
    text: Names = parameter(None, NAMES)
    category: Names = parameter(None, NAMES)

    def _duplicate_clusters(self: Any, X: Any, y: Any, groups: Any, classes: Array | None) -> Array:
        """A number that copies and near-duplicates share, so that cross-validation can keep them in one fold."""
        self._check_params()
        columns = choose_columns(as_names(self.text), as_names(self.category), X, y, groups)
        return duplicate_clusters(text_featurizer(self, columns), X, classes, thread_count(self.n_jobs))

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

    def fit(self, X: Any, y: Any, sample_weight: Any, groups: Any, valid: Any) -> FittedModel:
        check_valid(valid)
        names = as_names(self.params.text), as_names(self.params.category)
        if not is_dask(X):
            source = LocalSource.from_arrays(X, y, sample_weight, valid, groups)
            return self._train(source, choose_columns(*names, X, y, groups), self._solver(), self.executor)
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
    ) -> FittedModel:
        from fastml.io.column_spec import ColumnSpec
        from fastml.training.local.files import open_tables

        NAMES.check("text", text)
        NAMES.check("category", category)
        paths, held = as_paths(path), None if valid is None else as_paths(valid)
        inputs = as_names(text or self.params.text), as_names(category or self.params.category)
        files = paths, held, ColumnSpec(*inputs, label, weight, group), labels, encoding

        def train_on(source: Source, schema: Any, solver: Solver, executor: Executor) -> FittedModel:
            model = self._train(source, schema.columns, solver, executor)
            return model._replace(label_format=labels._replace(task=None), column_guess=schema.guess)

        if scheduler is None:
            with naming_files(paths, held):
                return train_on(*open_tables(*files), self._solver(), self.executor)
        from fastml.training.dask.files import open_files

        solver = self._cluster_solver()
        with dask_executor(scheduler) as executor, naming_files(paths, held):
            return train_on(*open_files(executor, *files), solver, executor)

    def _train(self, source: Source, columns: Columns | None, solver: Solver, executor: Executor) -> FittedModel:
        if not self.params.ngram_weight and self.params.ngram_range[0] > 1:
            raise ValueError("ngram_weight=0 leaves only single words, and ngram_range has none.")
        return train(source, text_featurizer(self.params, columns), self.task, solver, executor, self.options)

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


def text_featurizer(params: TextParams, columns: Columns | None) -> TableFeaturizer:
    sizes = params.char_ngrams if isinstance(params.char_ngrams, tuple | list) else _CHARACTER_SIZES
    rules = token_rules(params.ngram_range, sizes if params.char_ngrams else None, params.word_shapes)
    return TableFeaturizer.for_columns(columns, rules, Weighting(float(params.ngram_weight), float(params.kl_power)))
