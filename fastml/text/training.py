"""The recipe behind `TextClassifier.fit`: counts, weights, one-vs-rest SVMs and calibration."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastml.core.losses import SquaredHinge
from fastml.core.memory import Array, aligned_empty
from fastml.core.progress import Advance, progress_bar
from fastml.core.rows import Csr, csr_rows, row_blocks
from fastml.core.threads import parallel_map
from fastml.core.tiles import multiply_some, side_by_side
from fastml.features.counting import Counts, TokenRules, count_ngrams, stack
from fastml.features.vocabulary import Vocabulary, document_frequencies
from fastml.features.weighting import class_divergence, dampen, inverse_document_frequency, weigh
from fastml.linear.dual import DualSolver
from fastml.linear.outputs import in_groups, one_vs_rest
from fastml.text.calibration import calibrate, cautious
from fastml.text.held_out import HeldOut, Sample, assign_folds, fingerprints, report
from fastml.text.scorer import Scorer

# Past this many weights (1 GiB), the rarest n-grams are left out.
MAX_WEIGHTS = 2**28
# N-grams of a single text help, short texts most. They are kept while the entries times the classes stay below this.
_SMALL = 2**24
_KL_POWER = 0.25
_CONSTANT = 0.3
_FIRST_SWEEPS, _LAST_SWEEPS = 3, 2
# The last rows of a sweep jolt the margins of all texts alike, and a calibration cannot foresee that. Some steps
# that are this many times smaller calm it down.
_COOLING, _COOLING_ROWS = 10, 1000


class Examples(NamedTuple):
    blocks: list[Any]  # From `text_blocks`.
    codes: Array
    n_classes: int
    row_weights: Array
    costs: Array  # The row weights times the class weights.


class Settings(NamedTuple):
    rules: TokenRules
    C: float
    seed: int
    n_threads: int
    verbose: bool


def train(examples: Examples, settings: Settings) -> tuple[Scorer, HeldOut | None]:
    """Fit without the held-out rows and score them. Then go on from the same duals with all rows."""
    rng = np.random.default_rng(settings.seed)
    vocabulary, counts, prints, min_df = _count(examples, settings)
    folds = assign_folds(prints, examples.codes, rng)
    n_folds = int(folds.max()) + 1

    fit = _Fit(counts, len(vocabulary), min_df, examples, settings)
    n_sweeps = (max(n_folds, 1) * _FIRST_SWEEPS + _LAST_SWEEPS) * len(fit.solvers)
    sample = Sample(prints, examples.codes, folds)
    margins = np.empty((len(sample.rows), sum(solver.outputs.n_outputs for solver in fit.solvers)))
    with progress_bar("Training", n_sweeps, "sweeps", wanted=settings.verbose) as advance:
        for fold in range(max(n_folds, 1)):
            fit.start(np.flatnonzero(folds != fold), rng, advance)
            is_in_fold = folds[sample.rows] == fold
            margins[is_in_fold] = fit.margins(sample.rows[is_in_fold])
        column_weights = fit.finish(rng, advance)

    calibration, held_out = cautious(examples.n_classes), None
    if len(sample.rows):
        calibration = calibrate(margins, sample.codes, sample.weights(examples.costs))
        predicted = calibration.logits(margins).argmax(axis=1)
        held_out = report(sample.codes, predicted, sample.weights(examples.row_weights), examples.n_classes)

    weights = side_by_side([solver.weights for solver in fit.solvers], np.float32, settings.n_threads)
    intercepts = np.concatenate([solver.intercepts for solver in fit.solvers])
    return Scorer(settings.rules, vocabulary, column_weights, weights, intercepts, calibration), held_out


def _count(examples: Examples, settings: Settings) -> tuple[Vocabulary, Counts, Array, int]:
    """The vocabulary, 1 + ln(count) in its columns, the rows' fingerprints, and the fewest rows that a column has."""
    n_threads = settings.n_threads
    with progress_bar("Counting", len(examples.codes), "texts", wanted=settings.verbose) as advance:

        def count(block: Any) -> tuple[Counts, Array]:
            counts = count_ngrams(block, settings.rules)
            advance(len(block))
            return counts, fingerprints(counts)

        blocks, prints = map(list, zip(*parallel_map(count, examples.blocks, n_threads), strict=True))

    min_df = 1 if sum(len(block.data) for block in blocks) * max(examples.n_classes, 32) < _SMALL else 2
    keys, _ = document_frequencies(blocks, min_df, n_threads)
    if not len(keys):
        raise ValueError("There is nothing to learn from: the texts are empty, or no two of them share a word.")
    vocabulary = Vocabulary(keys[: MAX_WEIGHTS // examples.n_classes])

    def look_up(block: Counts) -> Counts:
        block = vocabulary.look_up(block)
        dampen(block.data)
        return block

    blocks = parallel_map(look_up, blocks, n_threads)
    return vocabulary, stack(blocks, n_threads), np.concatenate(prints), min_df


class _Fit:
    """The SVMs of all classes, on rows that are weighted anew for each set of training rows."""

    def __init__(self, counts: Counts, n_columns: int, min_df: int, examples: Examples, settings: Settings) -> None:
        self._counts, self._min_df, self._codes, self._n_threads = counts, min_df, examples.codes, settings.n_threads
        self._values = aligned_empty(len(counts.data), np.float32)
        self._rows: Csr = csr_rows(counts.indptr, counts.indices, self._values, n_columns)
        self._norms = np.ones(self._rows.n_rows)  # An upper bound serves, for the rows that are empty.
        costs = settings.C * examples.costs / examples.costs.mean()
        groups = in_groups(one_vs_rest(examples.codes, examples.n_classes, costs, costs))
        self.solvers = [DualSolver(self._rows, group, SquaredHinge(), _CONSTANT**2) for group in groups]

    def start(self, members: Array, rng: np.random.Generator, advance: Advance) -> None:
        """Train from zero, on `members` alone."""
        self._weigh(members)
        orders = [rng.permutation(members) for _ in range(_FIRST_SWEEPS)]
        self._sweep(DualSolver.reset, orders, advance)

    def finish(self, rng: np.random.Generator, advance: Advance) -> Array:
        """Go on with all rows, and return the columns' weights."""
        column_weights = self._weigh(np.arange(self._rows.n_rows))
        orders = [rng.permutation(self._rows.n_rows) for _ in range(_LAST_SWEEPS)]
        self._sweep(lambda solver: solver.rebuild(self._rows), orders, advance)
        return column_weights

    def margins(self, members: Array) -> Array:
        def score(solver: DualSolver) -> Array:
            return multiply_some(self._rows, members, solver.tile)[:, : len(solver.intercepts)] + solver.intercepts

        return np.hstack(parallel_map(score, self.solvers, self._n_threads))

    def _sweep(self, prepare: Callable[[DualSolver], None], orders: list[Array], advance: Advance) -> None:
        def run(solver: DualSolver) -> None:
            prepare(solver)
            for order in orders:
                solver.sweep(self._rows, self._norms, order)
                advance(1)
            solver.sweep(self._rows, _COOLING * self._norms, orders[0][:_COOLING_ROWS])

        parallel_map(run, self.solvers, self._n_threads)

    def _weigh(self, members: Array) -> Array:
        """Weight all rows as if only `members` had been seen. The others then look just like new texts."""
        divergences, frequencies = class_divergence(self._rows, members, self._codes, self._n_threads)
        weights = inverse_document_frequency(frequencies, len(members)) * divergences**_KL_POWER
        weights = (weights * (frequencies >= self._min_df)).astype(np.float32)
        indptr, indices, counts = self._counts

        def weigh_block(block: range) -> None:
            weigh(indptr[block.start : block.stop + 1], indices, counts, weights, 2, self._values)

        parallel_map(weigh_block, row_blocks(self._rows), self._n_threads)
        return weights
