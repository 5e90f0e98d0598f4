"""What the text and sparse models share: their parameters, `fit`, scoring in blocks, and saving."""

from collections.abc import Callable, Iterator, Sized
from contextlib import contextmanager
from itertools import accumulate
from typing import Any, ClassVar, Protocol, Self, TypeVar

from fastml.core.containers import is_dask
from fastml.core.errors import DataFileError
from fastml.core.estimator import Estimator
from fastml.core.files import Paths, as_paths, described
from fastml.core.labels import Labels
from fastml.core.memory import Array
from fastml.core.model_file import State
from fastml.core.parameters import FLAG, JOBS, NOT_NEGATIVE, SEED, Seed, draw_seed, parameter
from fastml.core.progress import progress_bar
from fastml.core.targets import check_weights
from fastml.core.threads import parallel_map, parallel_stream, thread_count
from fastml.features.counting import Counts
from fastml.training.budget import SIZE, budget_for
from fastml.training.driver import Goals, Parts, Trained, train
from fastml.training.examples import Part
from fastml.training.problem import Learner, Settings
from fastml.training.scorer import LinearScorer, Scorer
from fastml.training.tasks.base import TaskSpec, ValidationSetError

T = TypeVar("T")

# Training cuts its input as if for this many threads, so that their real number cannot change the model.
_NOMINAL_THREADS = 4


class Reader(Protocol):
    """The way from a caller's X to rows of keys."""

    def blocks(self, X: Any, n_threads: int, effort: int = 1) -> list[tuple[Any, int]]:
        """Check X, and cut it into at least one block, each with its number of rows."""

    def counts(self, block: Any) -> Counts: ...

    def groups(self, counts: Counts) -> Array:
        """A hash that copies of a row share."""


class PipelineModel(Estimator):
    """A subclass joins one kind of input with one kind of target."""

    memory: str | int | None = parameter(None, SIZE)
    random_state: Seed = parameter(0, SEED)
    n_jobs: int | None = parameter(None, JOBS)
    verbose: bool = parameter(False, FLAG)

    _is_ranker: ClassVar[bool] = False

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, valid: tuple[Any, Any] | None = None) -> Self:
        """Learn from rows and their targets. `valid` is a pair (X, y) to hold out, in place of some of the rows."""
        self._check_params()
        if valid is not None and not (isinstance(valid, tuple | list) and len(valid) == 2):
            raise ValueError("valid must be a pair (X, y).")
        if is_dask(X):
            return self._fit_on_dask(X, y, sample_weight, valid)
        reader = self._new_reader(X, y)
        held = None if valid is None else self._parts(reader, *valid)
        self._train(reader, self._parts(reader, X, y, sample_weight), held, self._intake())
        return self

    def _fit_on_dask(self, X: Any, y: Any, sample_weight: Any, valid: Any) -> Self:
        raise ValueError(f"{type(self).__name__} cannot learn on a Dask cluster. Pass X.compute().")

    def _new_reader(self, X: Any, y: Any) -> Reader:
        raise NotImplementedError

    def _keep_reader(self, reader: Any) -> None:
        self._reader = reader

    def _learner(self, reader: Any) -> Learner:
        raise NotImplementedError

    def _goals(self) -> Goals:
        return Goals(by_query=self._is_ranker)

    def _targets(self, y: Any, n_rows: int) -> Labels | Array:
        raise NotImplementedError

    def _intake(self) -> TaskSpec:
        raise NotImplementedError

    def _parts(self, reader: Reader, X: Any, y: Any, sample_weight: Any = None, groups: Array | None = None) -> Parts:
        """The input is checked at once, and counted as it is asked for."""
        blocks, sizes = zip(*reader.blocks(X, _NOMINAL_THREADS), strict=True)
        starts = list(accumulate(sizes, initial=0))
        targets = self._targets(y, starts[-1])
        weights = None if sample_weight is None else check_weights(sample_weight, starts[-1])

        def part(number: int) -> Part:
            counts, rows = reader.counts(blocks[number]), slice(*starts[number : number + 2])
            own = targets.between(rows.start, rows.stop) if isinstance(targets, Labels) else targets[rows]
            own_groups = reader.groups(counts) if groups is None else groups[rows]
            return Part(counts, own, None if weights is None else weights[rows], own_groups)

        return parallel_stream(part, range(len(blocks)), min(self._training_threads(), len(blocks)))

    def _training_threads(self) -> int:
        return min(thread_count(self.n_jobs), budget_for(self.memory).most_threads)

    def _settings(self) -> Settings:
        budget, seed = budget_for(self.memory), draw_seed(self.random_state)
        return Settings(budget, seed, self._training_threads(), bool(self.verbose))

    def _train(self, reader: Reader, parts: Parts, valid: Parts | None, intake: TaskSpec) -> None:
        self._keep_trained(train(parts, valid, intake, self._learner(reader), self._settings(), self._goals()))
        self._keep_reader(reader)

    def _keep_trained(self, trained: Trained) -> None:
        self._scorer, self.held_out_, self.n_examples_ = trained.scorer, trained.held_out, trained.n_rows
        self._keep_head(trained.head)

    def _keep_head(self, head: Any) -> None:
        self._head = head

    def _from_margins(self, finish: Callable[[Array], T], X: Any) -> list[T]:
        """Score the rows and apply `finish`, block by block, so that the margins of all are never held at once."""
        if isinstance(X, list) and len(X) == 1:  # One row must not wait for the set-up of many.
            return [finish(self._scorer.margins(self._reader.counts(self._reader.blocks(X, 1)[0][0])))]
        if is_dask(X):
            raise ValueError("On Dask data, use predict or predict_proba, or call this method within map_partitions.")
        JOBS.check("n_jobs", self.n_jobs)
        n_threads = thread_count(self.n_jobs)
        blocks = self._reader.blocks(X, n_threads, self._scorer.n_outputs // 64 + 1)
        with progress_bar("Predicting", sum(size for _, size in blocks), "rows", wanted=bool(self.verbose)) as advance:

            def score(block: tuple[Sized, int]) -> T:
                result = finish(self._scorer.margins(self._reader.counts(block[0])))
                advance(block[1])
                return result

            return parallel_map(score, blocks, n_threads)

    def _state(self) -> dict[str, Any]:
        return {"n_examples": self.n_examples_, "held_out": fields_of(self.held_out_), **self._scorer.state()}

    def _restored_scorer(self, state: State, n_outputs: int) -> Scorer:
        return LinearScorer.restore(state, n_outputs)

    def _restore_trained(self, state: State, n_outputs: int, scores: Callable[..., Any]) -> None:
        self._scorer, self.n_examples_ = self._restored_scorer(state, n_outputs), state.value("n_examples", int)
        self.held_out_ = restore_scores(state["held_out"], scores)
        NOT_NEGATIVE.check("n_examples", self.n_examples_)


def fields_of(record: Any) -> dict[str, Any] | None:
    return record and record._asdict()


def restore_scores(fields: dict[str, Any] | None, scores: Callable[..., Any]) -> Any:
    if fields is not None and not all(map(NOT_NEGATIVE.allows, fields.values())):
        raise ValueError("held-out scores must be numbers of at least 0")
    return fields and scores(**fields)


@contextmanager
def naming(paths: Paths, valid: Paths | None) -> Iterator[None]:
    """Say in an error about the rows which files they came from."""
    try:
        yield
    except DataFileError:
        raise
    except ValueError as error:
        at_fault = valid if valid is not None and isinstance(error, ValidationSetError) else paths
        raise ValueError(f"{described(as_paths(at_fault))}: {error}") from None
