"""The side of a model that deals in numeric rows."""

from typing import TYPE_CHECKING, Any

from fastml.core.checks import check_rows, column_names
from fastml.core.files import Paths, as_paths
from fastml.core.model_file import State
from fastml.sparse.reader import SparseReader
from fastml.sparse.training import SparseLearner
from fastml.training.examples import Part, mix64
from fastml.training.model import PipelineModel, naming
from fastml.training.problem import Learner
from fastml.training.tasks.base import TaskSpec

if TYPE_CHECKING:
    from fastml.sparse.files import LabelledRows


class SparseModel(PipelineModel):
    def _new_reader(self, X: Any, y: Any) -> SparseReader:
        return SparseReader(type(self).__name__, check_rows(X).n_columns, column_names(X))

    def _keep_reader(self, reader: SparseReader) -> None:
        self._reader = reader
        for name, value in ("n_features_in_", reader.n_columns), ("feature_names_in_", reader.names):
            vars(self).pop(name, None)
            if value is not None:
                setattr(self, name, value)

    def _learner(self, reader: SparseReader) -> Learner:
        return SparseLearner()

    def _fit_files(
        self, paths: Paths, valid: Paths | None, intake: TaskSpec, task: str | None, encoding: str
    ) -> dict[float, str]:
        """Return how the files spell their labels."""
        from fastml.sparse.files import labelled_rows

        self._check_params()
        paths, reader, n_threads = as_paths(paths), SparseReader(type(self).__name__), self._training_threads()

        def part(labelled: "LabelledRows") -> Part:
            counts = reader.counts((labelled.rows, range(labelled.rows.n_rows)))
            queries = labelled.query_ids if self._is_ranker else None
            groups = reader.groups(counts) if queries is None else mix64(queries.view("u8"))
            return Part(counts, labelled.targets, None, groups)

        spellings: dict[float, str] = {}
        held = None if valid is None else labelled_rows(as_paths(valid), task, n_threads, part, encoding=encoding)
        with naming(paths, valid):
            parts = labelled_rows(paths, task, n_threads, part, encoding=encoding, spellings=spellings)
            self._train(reader, parts, held, intake)
        return spellings

    def _state(self) -> dict[str, Any]:
        return super()._state() | {"n_columns": self._reader.n_columns, "column_names": self._reader.names}

    def _restore(self, state: State) -> None:
        super()._restore(state)
        n_columns = state.value("n_columns", int | None)
        names = None if state["column_names"] is None else state.array("column_names", (n_columns or 0,), object)
        self._keep_reader(SparseReader(type(self).__name__, n_columns, names))
