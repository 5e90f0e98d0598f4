"""The side of a model that deals in texts."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from fastml.core.columns import Columns
from fastml.core.estimator import clone
from fastml.core.files import Paths, as_paths
from fastml.core.labels import Labels
from fastml.core.memory import Array
from fastml.core.model_file import State
from fastml.core.parameters import FLAG, POSITIVE, SHARE, one_of, parameter, size_range
from fastml.core.threads import parallel_map, parallel_stream, thread_count
from fastml.distributed.connection import cluster_at
from fastml.features.counting import MAX_NGRAM, TokenRules
from fastml.features.frames import named_columns
from fastml.text.explanation import contributions
from fastml.text.fold_weights import Weighting
from fastml.text.frames import NAMES, as_names, choose_columns, inputs_of
from fastml.text.reader import TextReader
from fastml.text.shrinking import SizeLimit
from fastml.text.training import TextLearner
from fastml.training.budget import SIZE, bytes_in
from fastml.training.driver import Goals, Parts, Trained
from fastml.training.examples import Part
from fastml.training.model import PipelineModel, fields_of, naming, restore_scores
from fastml.training.problem import Learner
from fastml.training.tasks.base import TaskSpec
from fastml.training.tuning import METRICS, restore_tuning

if TYPE_CHECKING:
    from fastml.io.labelled import Labelled

Names = str | Sequence[str] | None

_CHARACTER_SIZES = (2, 5)
_SIZES = size_range(MAX_NGRAM)
_GUARD_BYTES = 250


class TextModel(PipelineModel):
    C: float = parameter(1.0, POSITIVE)
    ngram_range: tuple[int, int] = parameter((1, 2), _SIZES)
    char_ngrams: bool | tuple[int, int] = parameter(False, FLAG | _SIZES)
    word_shapes: bool = parameter(False, FLAG)
    ngram_weight: float = parameter(1.0, SHARE)
    kl_power: float = parameter(0.25, SHARE)
    tune: bool | str = parameter(False, FLAG | one_of(*METRICS))
    max_size: str | int | None = parameter(None, SIZE)
    text: Names = parameter(None, NAMES)
    category: Names = parameter(None, NAMES)

    def _new_reader(self, X: Any, y: Any) -> TextReader:
        text, category = as_names(self.text), as_names(self.category)
        if (table := named_columns(X)) is not None:
            return TextReader(self._rules(), choose_columns(table, text, category, y))
        if text or category:
            raise ValueError("text and category name columns, so X must be a data frame or a list of dicts.")
        return TextReader(self._rules(), None)

    def _keep_reader(self, reader: TextReader) -> None:
        self._reader, self.columns_ = reader, reader.columns

    def _keep_trained(self, trained: Trained) -> None:
        super()._keep_trained(trained)
        self.tuning_, self.unshrunk_held_out_ = trained.tuning, trained.unshrunk_held_out

    def _goals(self) -> Goals:
        return super()._goals()._replace(tune=self.tune)

    def _learner(self, reader: TextReader) -> Learner:
        limit = None
        if self.max_size is not None:
            own = [self.text, self.category, reader.columns, getattr(self, "class_weight", None), self._goals()]
            n_taken = len(json.dumps(repr(own))) + _GUARD_BYTES * len(self._goals().precision or ())
            limit = SizeLimit(bytes_in(self.max_size), n_taken)
        return TextLearner(float(self.C), *self._weighting(reader), limit)

    def _weighting(self, reader: TextReader) -> Weighting:
        if not self.ngram_weight and reader.rules.words and reader.rules.words[0] > 1:
            raise ValueError("ngram_weight=0 leaves only single words, and ngram_range has none.")
        return Weighting(float(self.ngram_weight), float(self.kl_power))

    def _fit_on_dask(self, X: Any, y: Any, sample_weight: Any, valid: Any) -> Self:
        from fastml.text.on_dask.fitting import fit_collections

        blank, data = clone(self), (X, y, sample_weight)
        return self._on_cluster(None, self._intake(), fit_collections, data, valid, blank._new_reader, blank._targets)

    def _on_cluster(self, scheduler: Any, intake: TaskSpec, fit: Callable[..., Any], *arguments: Any) -> Self:
        from fastml.text.on_dask.training import ClusterJob

        plain = TextReader(self._rules(), None)
        if not isinstance(self._learner(plain), TextLearner):
            raise ValueError("Only the built-in linear classifier learns on a cluster. Use it, or use one machine.")
        if self.tune or self.max_size is not None or self._goals().precision:
            raise ValueError(
                "tune, max_size and precision do not run on a cluster. Leave them out, or use one machine."
            )
        with cluster_at(scheduler) as cluster:
            job = ClusterJob(cluster, intake, float(self.C), self._weighting(plain), self._settings())
            reader, trained = fit(job, *arguments)
        self._keep_trained(trained)
        self._keep_reader(reader)
        return self

    def _rules(self) -> TokenRules:
        sizes = self.char_ngrams if isinstance(self.char_ngrams, tuple | list) else _CHARACTER_SIZES
        characters = (int(sizes[0]), int(sizes[1]), True) if self.char_ngrams else None
        return TokenRules((int(self.ngram_range[0]), int(self.ngram_range[1])), characters, bool(self.word_shapes))

    def _fit_files(
        self,
        paths: Paths,
        valid: Paths | None,
        intake: TaskSpec,
        *,
        text: Names,
        category: Names,
        label: str | None,
        weight: str | None,
        task: str | None,
        encoding: str,
        scheduler: Any,
    ) -> None:
        from fastml.io.columns import Wanted
        from fastml.io.labelled import labelled_batches, training_batches

        self._check_params()
        NAMES.check("text", text)
        NAMES.check("category", category)
        paths, has_sets, has_commas = as_paths(paths), False, False
        wanted = Wanted(as_names(text or self.text), as_names(category or self.category), label, weight)
        if scheduler is not None:
            from fastml.text.on_dask.fitting import FileReading, fit_files

            how, held = FileReading(wanted, task, encoding, self._rules()), None if valid is None else as_paths(valid)
            self._on_cluster(scheduler, intake, fit_files, paths, held, how)
            return

        def noted(batches: Iterable["Labelled"]) -> Iterator["Labelled"]:
            nonlocal has_sets, has_commas
            for batch in batches:
                if isinstance(batch.targets, Labels):
                    has_sets |= batch.targets.offsets is not None
                    has_commas |= "," in "".join(batch.targets.names)
                yield batch

        def held_out(paths: Paths) -> Iterator["Labelled"]:
            own_task = "multilabel" if has_sets and not has_commas else task  # Its cells may hold what lists did.
            yield from labelled_batches(as_paths(paths), Wanted(remembered=reader.columns), own_task, encoding)

        def parts(batches: Iterator["Labelled"]) -> Parts:
            return parallel_stream(lambda batch: _part(reader.rules, batch), batches, self._training_threads())

        with naming(paths, valid):
            batches = training_batches(paths, wanted, task, encoding)
            first = next(batches)
            reader, training = TextReader(self._rules(), first.columns), noted(chain([first], batches))
            del first
            self._train(reader, parts(training), None if valid is None else parts(held_out(valid)), intake)

    def _one_row(self, row: Any) -> list[Any]:
        """A text, a dict, a pandas row or a frame of one row, as its cells."""
        self._check_fitted()
        if len(getattr(row, "shape", ())) == 1 and hasattr(row, "to_dict"):
            row = row.to_dict()
        if isinstance(row, str | Mapping):
            row = [row]
        elif named_columns(row) is None or len(row) != 1:
            raise ValueError(f"explain takes one text, or one row of a table, not this {type(row).__name__}.")
        cells = [next(iter(column)) for column in inputs_of(row, self.columns_)]
        return [cell.as_py() if hasattr(cell, "as_py") else cell for cell in cells]

    def _as_table(self, cells: list[Any]) -> Any:
        return [dict(zip(self.columns_.inputs if self.columns_ else ["text"], cells, strict=True))]

    def _contributions(self, cells: list[Any], factors: Array) -> list[tuple[str, float]]:
        [(block, _)] = self._reader.blocks(self._as_table(cells), 1)
        return contributions(self._scorer, self._reader, block, cells, factors)

    def _fingerprints(self, X: Any, y: Any) -> Array:
        """A hash of each row that its copies share, so that evaluation can keep them together."""
        self._check_params()
        reader, n_threads = self._new_reader(X, y), thread_count(self.n_jobs)
        blocks = reader.blocks(X, n_threads)
        return np.concatenate(parallel_map(lambda block: reader.groups(reader.counts(block[0])), blocks, n_threads))

    def _state(self) -> dict[str, Any]:
        rules = self._reader.rules
        own = {
            "columns": self.columns_ and self.columns_._asdict(),
            "word_sizes": rules.words,
            "character_sizes": rules.characters and rules.characters[:2],
            "word_shapes": rules.shapes,
        }
        findings = {"tuning": self.tuning_, "unshrunk_held_out": self.unshrunk_held_out_}
        return super()._state() | own | {name: fields_of(found) for name, found in findings.items() if found}

    def _restore(self, state: State) -> None:
        super()._restore(state)
        # The rules are those of training, which `set_params` may have left behind.
        trained = TextModel(
            ngram_range=state["word_sizes"],
            char_ngrams=state["character_sizes"] or False,
            word_shapes=state["word_shapes"],
        )
        trained._check_params()
        columns = None if state["columns"] is None else Columns(**state["columns"])
        if columns and not (
            type(columns.text) is type(columns.category) is tuple
            and set(map(type, columns.inputs)) == {str}
            and isinstance(columns.label, str | None)
        ):
            raise ValueError("columns must be names")
        self._keep_reader(TextReader(trained._rules(), columns))
        self.tuning_ = restore_tuning(state["tuning"]) if "tuning" in state else None
        self.unshrunk_held_out_ = restore_scores(state.get("unshrunk_held_out"), type(self.held_out_))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array, tags.input_tags.sparse = True, False, False
        return tags


def _part(rules: TokenRules, batch: "Labelled") -> Part:
    reader = TextReader(rules, batch.columns)
    counts = reader.counts(reader.checked(batch.inputs))
    return Part(counts, batch.targets, batch.weights, reader.groups(counts))
