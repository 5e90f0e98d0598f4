"""Calling `train` for texts: the input decides the source and the executor, and the parameters the rest."""

import copy
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from fastml.auto.base import check_valid, naming_files
from fastml.auto.text_params import TextParams, featurizer_for, named_inputs, settle_characters, text_featurizer
from fastml.core.column_adapter import Columns
from fastml.core.label_format import LabelFormat
from fastml.core.row_indexing import is_dask
from fastml.features.encoder.loading import load_encoder
from fastml.features.encoder.sentence_encoder import SentenceEncoder
from fastml.features.input_columns import NAMES, Names, as_names, choose_columns
from fastml.runtime.dask.connection import dask_executor
from fastml.runtime.executor import Executor
from fastml.runtime.files import Paths, as_paths
from fastml.training.distillation import Distillation
from fastml.training.driver import train
from fastml.training.fitted_model import FittedModel
from fastml.training.local.source import LocalSource
from fastml.training.protocols import Options, Source
from fastml.training.solvers.base import Solver
from fastml.training.solvers.dual import DualCoordinateDescent
from fastml.training.solvers.external import NOT_COMPRESSIBLE, ExternalEstimator
from fastml.training.solvers.label_tree import LabelTree, chosen_solver
from fastml.training.tasks.base import TaskSpec


class TextTrainer(NamedTuple):
    params: TextParams
    task: TaskSpec
    executor: Executor  # For data that is not on a cluster.
    options: Options
    classifier: Any = None
    solver: str = "linear"

    def fit(self, X: Any, y: Any, sample_weight: Any, groups: Any, valid: Any, pool: Any) -> FittedModel:
        check_valid(valid)
        self._check_distillation(pool, is_dask(X))
        named = named_inputs(self.params)
        if not is_dask(X):
            source = LocalSource.from_arrays(X, y, sample_weight, valid, groups)
            columns = choose_columns(named, X, y, groups)
            if pool is None:
                return self._train(source, columns, self._solver(), self.executor)
            return self._distill(source, columns, [pool])
        from fastml.training.dask.frames import open_frames

        solver = self._cluster_solver()
        with dask_executor() as executor:
            return self._train(*open_frames(executor, X, y, sample_weight, groups, valid, named), solver, executor)

    def fit_file(
        self,
        path: Paths,
        valid: Paths | None,
        text: Names,
        category: Names,
        embedding: Names,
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
        NAMES.check("embedding", embedding)
        NAMES.check("text", text)
        NAMES.check("category", category)
        paths, held = as_paths(path), None if valid is None else as_paths(valid)
        inputs = as_names(text or self.params.text), as_names(category or self.params.category)
        spec = ColumnSpec(*inputs, label, weight, group, as_names(embedding or self.params.embedding))
        files = paths, held, spec, labels, encoding

        def train_on(source: Any, schema: Any, solver: Solver, executor: Executor) -> FittedModel:
            if pool is None:
                model = self._train(source, schema.columns, solver, executor)
            else:
                tables = unlabelled_tables(as_paths(pool), schema.columns, encoding)
                model = self._distill(source, schema.columns, tables)
            return model._replace(label_format=labels._replace(task=None), column_guess=schema.guess)

        if scheduler is None:
            with naming_files(paths, held):
                return train_on(*open_tables(*files), self._solver(), self.executor)
        from fastml.training.dask.files import open_files

        solver = self._cluster_solver()
        with dask_executor(scheduler) as executor, naming_files(paths, held):
            return train_on(*open_files(executor, *files), solver, executor)

    def _train(self, source: Source, columns: Columns | None, solver: Solver, executor: Executor) -> FittedModel:
        if self.params.encoder is not None and self.options.max_size:
            raise ValueError("A model holds its whole encoder, so `max_size` needs `distill` to go with `encoder`.")
        if columns and columns.embedding and (self.options.max_size or self.classifier is not None):
            raise ValueError("`embedding` works only with the built-in linear classifier, and without `max_size`.")
        with self._encoder(columns) as encoder:
            return self._train_with(encoder, source, columns, solver, executor)

    def _train_with(
        self,
        encoder: SentenceEncoder | None,
        source: Source,
        columns: Columns | None,
        solver: Solver,
        executor: Executor,
    ) -> FittedModel:
        featurizer = featurizer_for(
            self.params, columns, encoder, self.options, self.solver if self.classifier is None else None
        )
        options = self.options._replace(may_drop_characters=self.params.char_ngrams == "auto")
        return settle_characters(train(source, featurizer, self.task, solver, executor, options))

    def _check_distillation(self, pool: Any, is_on_cluster: bool) -> None:
        if pool is not None and self.params.encoder is None:
            raise ValueError("`distill` needs `encoder`, whose model labels the texts.")
        if pool is not None and (is_on_cluster or self.options.precision):
            raise ValueError("`distill` works neither on a cluster nor with `precision`.")

    def _distill(self, source: LocalSource, columns: Columns | None, pool: Iterable[Any]) -> FittedModel:
        """The teacher is tuned, and the student is compressed. Each part of `pool` is an X."""
        if columns and columns.embedding:
            raise ValueError("A distilled model reads no vectors, so `distill` does not go with `embedding`.")

        def fit(encoder: SentenceEncoder | None, options: Options, source: LocalSource) -> FittedModel:
            trainer = self._replace(task=copy.deepcopy(self.task), options=options)  # A spec collects its labels.
            return trainer._train_with(encoder, source, columns, self._solver(), self.executor)

        with self._encoder(columns) as encoder:
            reader = text_featurizer(self.params, columns, False, encoder).without_encoder()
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

    def _solver(self) -> Solver:
        if self.classifier is None:
            return self._with_tree(DualCoordinateDescent(float(self.params.C)))
        if self.solver == "label-tree":
            raise ValueError("A label tree takes the place of `classifier`. Leave one of them out.")
        if self.params.max_size is not None:
            raise ValueError(NOT_COMPRESSIBLE)
        if self.params.C != 1:
            raise ValueError("C belongs to the built-in classifier. Set the parameters of `classifier` instead.")
        return ExternalEstimator(self.classifier)

    def _cluster_solver(self) -> Solver:
        from fastml.training.solvers.cocoa import CoCoA

        if self.classifier is not None:
            raise ValueError("Only the built-in linear classifier learns on a cluster. Use it, or use one machine.")
        return self._with_tree(CoCoA(float(self.params.C)))

    def _with_tree(self, flat: Solver) -> Solver:
        return chosen_solver(self.solver, flat, LabelTree(float(self.params.C)))
