"""A label tree as a solver. Its subtrees are independent tasks, for threads and for a cluster alike.

The rows of a subtree are gathered from all shards into one task. A node with too many rows for that visits the shards
in turn instead.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastml.core.labels import entry_rows
from fastml.core.rows import row_blocks, squared_norms
from fastml.features.vocabulary import Vocabulary
from fastml.runtime.arrays import Array, aligned_empty
from fastml.runtime.executor import WIDE_FAN_IN, Remote, chained
from fastml.runtime.threads import parallel_map
from fastml.solvers.label_tree import clustering
from fastml.solvers.label_tree.beam_search import MAX_LISTED, SHORTLIST, shortlists
from fastml.solvers.label_tree.centroids import Centroids, add_centroids
from fastml.solvers.label_tree.clustering import Node
from fastml.solvers.label_tree.compact_rows import CompactRows
from fastml.solvers.label_tree.nodes import DenseWeights, NodeParams, NodeRows, train_node, train_subtree
from fastml.solvers.label_tree.packed_tree import BYTES_FOR_A_WEIGHT, PackedTree
from fastml.solvers.label_tree.weights import NodeWeights, pruned
from fastml.training.examples import Examples, concatenate, footprint
from fastml.training.folds import Folds
from fastml.training.protocols import Dataset, Problem
from fastml.training.sharded_rows import rows_in_shard
from fastml.training.solvers.base import CrossFit, FitPlan, Job, ParamGrid, Solver, grid_around
from fastml.training.tasks.base import Task
from fastml.training.tasks.shortlist_tasks import shortlisted
from fastml.training.term_weighting import FeatureWeights
from fastml.training.tree_scorer import TreeScorer

# From here a tree is chosen. docs/many-labels.md has the measurements.
MIN_LABELS = 2000
_MAX_DENSITY = 0.05  # A heuristic. Denser numeric rows need the standardisation of the flat solver.
# Chosen on validation splits of a product catalogue, and of tibsid. As for flat models, label sets want a lower C.
_FOR_CLASSES, _FOR_LABEL_SETS = NodeParams(4.0, 5, 5, 1.0), NodeParams(2.0, 3, 2, 2.0)
_MANY_ENTRIES = 2**24  # Beyond, classes get the fewer epochs of label sets. That lost a point on the catalogue.
_C_FACTORS = 0.03, 0.1, 0.3, 1, 3, 10
_MIN_CENTROID_ENTRIES, _CENTROID_ENTRY_BYTES = 16, 32  # They are copied as they are added up and clustered.
_SMALL_FOLD = 0.05  # If a fold lacks a smaller share of the rows, its clusters serve the final fit too.
_ENTRIES_TO_SEARCH = 2**14


@dataclass(frozen=True)
class LabelTree(Solver):
    C: float = 1.0

    def keeps_singletons(self, task: Task) -> bool:
        return True

    def for_data(self, task: Task, data: Dataset) -> tuple[Solver, Task]:
        return self, shortlisted(task)

    def param_grid(self, problem: Problem[Any]) -> ParamGrid:
        return {"C": grid_around([float(f"{self.C * factor:.3g}") for factor in _C_FACTORS], self.C)}

    def plan(self, problem: Problem[Any]) -> FitPlan:
        params = _FOR_LABEL_SETS if problem.task.is_multilabel else _FOR_CLASSES
        if problem.data.n_entries > _MANY_ENTRIES:
            params = params._replace(leaf_epochs=_FOR_LABEL_SETS.leaf_epochs, inner_epochs=_FOR_LABEL_SETS.inner_epochs)
        params, n_labels = params._replace(C=params.C * self._strength()), len(problem.task.classes)
        shared = list(map(problem.executor.broadcast, (problem.task, problem.folds)))
        n_fits = 1 if problem.folds.are_all_final else problem.folds.n_folds + 1
        fit = partial(_fit, params, shared)
        return FitPlan(fit, [[slice(0, n_labels)]], warm_start=True, n_steps=n_fits * n_labels, unit="labels")

    def _strength(self) -> float:
        return self.C

    def scorer(self, problem: Problem[Any], result: CrossFit) -> Remote:
        return problem.executor.submit(_scorer, problem.data.vocabulary, result.features[-1], *result.exports)


@dataclass(frozen=True)
class SparseLabelTree(LabelTree):
    """For the estimator whose parameter is a penalty."""

    alpha: float = 1.0

    def param_grid(self, problem: Problem[Any]) -> ParamGrid:
        return {"alpha": grid_around([float(f"{self.alpha / factor:.3g}") for factor in _C_FACTORS], self.alpha)}

    def _strength(self) -> float:
        return 1 / self.alpha


@dataclass(frozen=True)
class FlatOrTree(Solver):
    """It chooses once the rows have been read."""

    flat: Solver
    tree: LabelTree
    needs_sparse_rows: bool = False

    def keeps_singletons(self, task: Task) -> bool:
        return len(task.classes) >= MIN_LABELS

    def for_data(self, task: Task, data: Dataset) -> tuple[Solver, Task]:
        is_dense = self.needs_sparse_rows and data.n_entries > _MAX_DENSITY * data.n_rows * data.n_columns
        n_most = self.flat.max_labels if is_dense else MIN_LABELS - 1
        return (self.flat if len(task.classes) <= n_most else self.tree).for_data(task, data)

    def plan(self, problem: Problem[Any]) -> FitPlan:
        raise NotImplementedError("for_data gives the solver that plans")


def chosen_solver(name: str, flat: Solver, tree: LabelTree, *, needs_sparse_rows: bool = False) -> Solver:
    """`name` is the value of an estimator's parameter `solver`."""
    return {"linear": flat, "label-tree": tree, "auto": FlatOrTree(flat, tree, needs_sparse_rows)}[name]


class _FoldRows(NamedTuple):
    """How one fit takes its rows from the shards."""

    task: Task
    folds: Folds
    fold: int
    features: FeatureWeights
    n_columns: int

    def weighted(self, copy: Examples, n_threads: int = 1) -> Examples:
        """In place."""
        self.features.transform(copy, self.n_columns, n_threads, out=copy.data)
        return copy

    def below(self, shard: Examples, columns: Array | None, nodes: list[Node]) -> list[Examples]:
        """For each node, a copy of the training rows that have one of its labels. All rows go to the root."""
        shard, n_labels = shard.between(0, shard.n_rows), len(self.task.classes)
        rows, is_trained = self.folds.training_rows(shard, self.fold), np.zeros(shard.n_rows, bool)
        is_trained[rows], owners, parts = True, entry_rows(shard.target_offsets()), []
        for node in nodes:
            is_below, is_member = np.zeros(n_labels, bool), np.full(shard.n_rows, len(node.labels) == n_labels)
            is_below[node.labels] = True
            is_member[owners[is_below[shard.targets]]] = True
            parts.append(_taken(shard, columns, np.flatnonzero(is_member & is_trained)))
        return parts

    def for_node(self, node: Node, part: Examples) -> NodeRows:
        positions = np.full(len(self.task.classes), -1)
        positions[node.labels] = np.arange(len(node.labels))
        rows = CompactRows.of(
            self.features.transform(part, self.n_columns, 1, out=aligned_empty(len(part.data), np.float32))
        )
        return NodeRows(
            rows,
            part.target_offsets(),
            positions[part.targets],
            self.task.costs(part),
            np.maximum(squared_norms(rows.rows, 1), 1),
        )


def _taken(shard: Examples, columns: Array | None, rows: Array) -> Examples:
    """A copy, with the vocabulary's columns."""
    part = shard.take(rows)
    return part if columns is None else part._replace(indices=columns.astype(np.uint32)[part.indices])


def _kept_columns(features: FeatureWeights) -> tuple[Array, Array]:
    """The columns that the model keeps, and each column's number among them. The others have no weight, and get 0."""
    assert features.column_weights is not None
    is_kept = features.column_weights != 0
    is_kept[0] |= not is_kept.any()
    if features.dense_columns is not None:
        is_kept[features.dense_columns] = True
    return np.flatnonzero(is_kept), ((is_kept.cumsum() - 1) * is_kept).astype(np.uint32)


class _TreeFit(NamedTuple):
    job: Job
    rows: Remote  # `_FoldRows`
    root: Node
    tree: Remote  # A `PackedTree`.
    importances: Remote

    def margins(self) -> Remote:
        data, task, folds, _, executor = self.job.problem[:5]
        if folds.are_all_final:  # The final model scores the validation set.
            return executor.submit(np.zeros, (folds.examples.n_rows, min(len(task.classes), MAX_LISTED)), SHORTLIST)
        parts = data.map_shards(_rows_at, self.rows, executor.broadcast(folds.places[folds.fold_ids == self.job.fold]))
        joined = executor.reduce(chained, parts, fan_in=WIDE_FAN_IN)
        return executor.submit(_search, self.tree, joined, self.rows, executor.n_threads)

    def add_importances(self, total: Remote | None) -> Remote:
        return self.importances

    def export(self) -> Remote:
        return self.tree


def _fit(params: NodeParams, shared: list[Remote], job: Job, init: _TreeFit | None) -> _TreeFit:
    data, task, folds, _, executor, options = job.problem[:6]
    if init and folds.are_all_final:
        return init
    rows = executor.submit(_FoldRows, *shared, job.fold, job.features, data.n_columns)
    is_alike = init and len(folds.places) < _SMALL_FOLD * data.n_rows
    root = init.root if init and is_alike else _clustered(job.problem, rows)
    max_weights, row_bytes = (
        options.budget.tree // BYTES_FOR_A_WEIGHT,
        footprint(data.n_entries, data.n_rows) / data.n_rows,
    )

    def size_of(node: Node) -> float:
        """An upper bound, since a row may have several of its labels."""
        return row_bytes * min(task.label_counts[node.labels].sum(), data.n_rows)

    def tasks_of(node: Node) -> Iterator[_NodeTask]:
        is_whole = node is not root and size_of(node) <= options.budget.shard
        share = 2 * task.label_counts[node.labels].sum() / task.label_counts.sum()  # Twice, until all are known.
        yield _NodeTask(node, is_whole, params, int(min(share, 1) * max_weights), [options.seed, job.fold])
        for child in () if is_whole else node.children:
            yield from tasks_of(child)

    tasks, trained = list(tasks_of(root)), dict[int, Remote]()
    batches, n_bytes = [list[int]()], 0.0
    for number, work in enumerate(tasks):
        if (size := size_of(work.node)) > options.budget.shard and data.n_shards > 1:
            state = data.reduce_shards(_train_on_shard, None, rows, remote := executor.broadcast(work))
            trained[number] = executor.submit(_finished, state, remote)
            continue
        if (n_bytes := n_bytes + size) > data.max_gathered_bytes and batches[-1]:
            batches, n_bytes = [*batches, []], size
        batches[-1].append(number)
    for numbers in filter(None, batches):
        by_shard = data.map_shards(_gather, rows, executor.broadcast([tasks[number].node for number in numbers]))
        gathered = [
            executor.reduce(chained, [executor.item(parts, at) for parts in by_shard], fan_in=WIDE_FAN_IN)
            for at in range(len(numbers))
        ]
        inputs = [executor.submit(_pair, tasks[number], parts) for number, parts in zip(numbers, gathered, strict=True)]
        del by_shard, gathered
        trained.update(zip(numbers, executor.map(_train_gathered, inputs, rows), strict=True))
        job.advance(sum(len(tasks[number].node.labels) for number in numbers if tasks[number].is_whole))
    nodes = executor.reduce(chained, [trained.pop(number) for number in range(len(tasks))], fan_in=WIDE_FAN_IN)
    importances = executor.submit(_importances, nodes, data.n_columns) if options.max_size else None
    return _TreeFit(
        job,
        rows,
        root,
        executor.submit(_packed, executor.broadcast(root), nodes, rows, max_weights, executor.n_threads),
        importances,
    )


def _clustered(problem: Problem[Any], rows: Remote) -> Node:
    data, task, _, _, executor, options = problem[:6]
    labels, seed = np.arange(len(task.classes)), [options.seed]
    if len(labels) <= clustering.MAX_CHILDREN:
        return Node(labels)
    n_sums = min(task.label_counts.sum(), len(labels) * data.n_shards)
    max_entries = int(max(options.budget.total / 2 / _CENTROID_ENTRY_BYTES / n_sums, _MIN_CENTROID_ENTRIES))
    sums = executor.reduce(
        add_centroids, data.map_shards(_centroids, rows, max_entries, executor.n_threads), max_entries
    )
    centroids = executor.submit(Centroids.normalized, sums, len(labels))
    clusters = executor.result(executor.submit(clustering.split, centroids, seed, executor.n_threads))
    return clustering.parent_of(*executor.results(executor.map(clustering.subtree, clusters, centroids, None, seed)))


def _centroids(
    shard: Examples, number: int, columns: Array | None, rows: _FoldRows, max_entries: int, n_threads: int
) -> Centroids:
    part = rows.weighted(rows.below(shard, columns, [Node(np.arange(len(rows.task.classes)))])[0], n_threads)
    return Centroids.of(part.rows(rows.n_columns), part.target_offsets(), part.targets, max_entries, n_threads)


class _NodeTask(NamedTuple):
    node: Node
    is_whole: bool  # Whether its subtree is part of the task.
    params: NodeParams
    max_weights: int
    seed: list[int]

    def rng(self, shard_number: int = 0) -> np.random.Generator:
        return np.random.default_rng([*self.seed, self.node.labels[0], len(self.node.labels), shard_number])


def _gather(
    shard: Examples, number: int, columns: Array | None, rows: _FoldRows, nodes: list[Node]
) -> list[list[Examples]]:
    return [[part] for part in rows.below(shard, columns, nodes)]


def _pair(work: _NodeTask, parts: list[Examples]) -> tuple[_NodeTask, list[Examples]]:
    return work, parts


def _train_gathered(inputs: tuple[_NodeTask, list[Examples]], rows: _FoldRows) -> list[NodeWeights]:
    work, part = inputs[0], concatenate(list(inputs[1]))
    own = rows.for_node(work.node, part)
    if not work.is_whole:
        return _finished(train_node(work.node, own, work.params, work.rng()), work)
    return pruned(
        train_subtree(work.node, own.take(np.arange(part.n_rows), 0), work.params, work.rng()), work.max_weights
    )


def _train_on_shard(
    shard: Examples, number: int, columns: Array | None, start: DenseWeights | None, rows: _FoldRows, work: _NodeTask
) -> DenseWeights:
    [part] = rows.below(shard, columns, [work.node])
    return train_node(work.node, rows.for_node(work.node, part), work.params, work.rng(number), start)


def _finished(weights: DenseWeights, work: _NodeTask) -> list[NodeWeights]:
    return pruned([weights.pruned(np.arange(len(weights.values), dtype=np.uint32))], work.max_weights)


def _importances(nodes: list[NodeWeights], n_columns: int) -> Array:
    total = np.zeros(n_columns, np.float32)
    for node in nodes:
        np.add.at(total, node.columns, node.values**2)
    return total


def _packed(root: Node, nodes: list[NodeWeights], rows: _FoldRows, max_weights: int, n_threads: int) -> PackedTree:
    if selection := rows.features.selection:
        max_weights = min(max_weights, selection.n_entries or 0)
    kept, numbers = _kept_columns(rows.features)
    return PackedTree.of(root, pruned(nodes, max_weights), numbers, len(kept), n_threads)


def _rows_at(shard: Examples, number: int, columns: Array | None, rows: _FoldRows, places: Array) -> list[Examples]:
    return [rows.weighted(_taken(shard.between(0, shard.n_rows), columns, rows_in_shard(places, number)))]


def _search(tree: PackedTree, parts: list[Examples], rows: _FoldRows, n_threads: int) -> Array:
    validation, n_listed = concatenate(list(parts)), min(tree.n_labels, MAX_LISTED)
    csr = validation._replace(indices=_kept_columns(rows.features)[1][validation.indices]).rows(rows.n_columns)
    blocks = (csr.between(block.start, block.stop) for block in row_blocks(csr, _ENTRIES_TO_SEARCH))
    return np.vstack(parallel_map(partial(shortlists, tree, n_listed=n_listed), list(blocks), n_threads))


def _scorer(vocabulary: Vocabulary, features: FeatureWeights, tree: PackedTree) -> TreeScorer:
    assert features.column_weights is not None
    kept, _ = _kept_columns(features)
    weighting = features.column_weights[kept], features.min_norm, features.dense_means
    return TreeScorer(Vocabulary(vocabulary.keys[kept]), tree, *weighting)
