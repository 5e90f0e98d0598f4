"""A label tree as a solver. Its subtrees are independent tasks, for threads and for a cluster alike.

The rows of a subtree are gathered from all shards into one task. A node with too many rows for that visits the shards
in turn instead.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastml.runtime.executor import WIDE_FAN_IN, Remote, chained
from fastml.solvers.label_tree import clustering
from fastml.solvers.label_tree.beam_search import MAX_LISTED, SHORTLIST
from fastml.solvers.label_tree.centroids import Centroids, add_centroids
from fastml.solvers.label_tree.clustering import Node
from fastml.solvers.label_tree.nodes import NodeParams
from fastml.solvers.label_tree.packed_tree import BYTES_FOR_A_WEIGHT
from fastml.training.examples import footprint
from fastml.training.protocols import Dataset, Problem
from fastml.training.solvers import tree_tasks
from fastml.training.solvers.base import CrossFit, FitPlan, Job, ParamGrid, Solver, grid_around
from fastml.training.solvers.tree_tasks import FoldRows, NodeTask
from fastml.training.tasks.base import Task
from fastml.training.tasks.shortlist_tasks import shortlisted

# From here a tree is chosen. On the commonest labels of tibsid it was 1.7 points behind at 500, and 0.4 at 2,000 in a
# seventeenth of the time. On rare labels it was ahead.
MIN_LABELS = 2000
_MAX_DENSITY = 0.05  # A heuristic. Denser numeric rows need the standardisation of the flat solver.
# Chosen on validation splits of a product catalogue, and of tibsid. As for flat models, label sets want a lower C.
_FOR_CLASSES, _FOR_LABEL_SETS = NodeParams(4.0, 5, 5, 1.0), NodeParams(2.0, 3, 2, 2.0)
_MANY_ENTRIES = 2**24  # Beyond, classes get the fewer epochs of label sets. That lost a point on the catalogue.
_DENSE_C_FACTOR = 0.1  # It gained 13 points on noisy generated vectors, and lost 0.3 on MiniLM's of clinc150.
_C_FACTORS = 0.03, 0.1, 0.3, 1, 3, 10
_MIN_CENTROID_ENTRIES, _CENTROID_ENTRY_BYTES = 16, 32  # They are copied as they are added up and clustered.
_SMALL_FOLD = 0.05  # If a fold lacks a smaller share of the rows, its clusters serve the final fit too.


@dataclass(frozen=True)
class LabelTree(Solver):
    C: float = 1.0

    def keeps_singletons(self, task: Task) -> bool:
        """Not for label sets, where too many rows have some rare label to keep their numbers."""
        return not task.is_multilabel

    def for_data(self, task: Task, data: Dataset) -> tuple[Solver, Task]:
        return self, shortlisted(task)

    def param_grid(self, problem: Problem[Any]) -> ParamGrid:
        return {"C": grid_around([float(f"{self.C * factor:.3g}") for factor in _C_FACTORS], self.C)}

    def plan(self, problem: Problem[Any]) -> FitPlan:
        params = _FOR_LABEL_SETS if problem.task.is_multilabel else _FOR_CLASSES
        if problem.data.n_entries > _MANY_ENTRIES:
            params = params._replace(leaf_epochs=_FOR_LABEL_SETS.leaf_epochs, inner_epochs=_FOR_LABEL_SETS.inner_epochs)
        strength = self._strength() * (_DENSE_C_FACTOR if problem.dense_widths else 1)
        params, n_labels = params._replace(C=params.C * strength), len(problem.task.classes)
        shared = list(map(problem.executor.broadcast, (problem.task, problem.folds)))
        n_fits = 1 if problem.folds.are_all_final else problem.folds.n_folds + 1
        fit = partial(_fit, params, shared)
        return FitPlan(fit, [[slice(0, n_labels)]], warm_start=True, n_steps=n_fits * n_labels, unit="labels")

    def _strength(self) -> float:
        return self.C

    def scorer(self, problem: Problem[Any], result: CrossFit) -> Remote:
        return problem.executor.submit(
            tree_tasks.tree_scorer, problem.data.vocabulary, result.features[-1], *result.exports
        )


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
        return len(task.classes) >= MIN_LABELS and self.tree.keeps_singletons(task)

    def for_data(self, task: Task, data: Dataset) -> tuple[Solver, Task]:
        is_dense = self.needs_sparse_rows and data.n_entries > _MAX_DENSITY * data.n_rows * data.n_columns
        n_most = self.flat.max_labels if is_dense else MIN_LABELS - 1
        return (self.flat if len(task.classes) <= n_most else self.tree).for_data(task, data)

    def plan(self, problem: Problem[Any]) -> FitPlan:
        raise NotImplementedError("for_data gives the solver that plans")


def chosen_solver(name: str, flat: Solver, tree: LabelTree, *, needs_sparse_rows: bool = False) -> Solver:
    """`name` is the value of an estimator's parameter `solver`."""
    return {"linear": flat, "label-tree": tree, "auto": FlatOrTree(flat, tree, needs_sparse_rows)}[name]


class _TreeFit(NamedTuple):
    job: Job
    rows: Remote  # `FoldRows`
    root: Node
    tree: Remote  # A `PackedTree`.
    importances: Remote

    def margins(self) -> Remote:
        data, task, folds, _, executor = self.job.problem[:5]
        if folds.are_all_final:  # The final model scores the validation set.
            return executor.submit(np.zeros, (folds.examples.n_rows, min(len(task.classes), MAX_LISTED)), SHORTLIST)
        parts = data.map_shards(
            tree_tasks.rows_at, self.rows, executor.broadcast(folds.places[folds.fold_ids == self.job.fold])
        )
        joined = executor.reduce(chained, parts, fan_in=WIDE_FAN_IN)
        return executor.submit(tree_tasks.search, self.tree, joined, self.rows, executor.n_threads)

    def add_importances(self, total: Remote | None) -> Remote:
        return self.importances

    def export(self) -> Remote:
        return self.tree


def _fit(params: NodeParams, shared: list[Remote], job: Job, init: _TreeFit | None) -> _TreeFit:
    problem, executor = job.problem, job.problem.executor
    if init and problem.folds.are_all_final:
        return init
    rows = executor.submit(FoldRows, *shared, job.fold, job.features, problem.data.n_columns)
    is_alike = len(problem.folds.places) < _SMALL_FOLD * problem.data.n_rows
    root = init.root if init and is_alike else _clustered(problem, rows)
    max_weights = problem.options.budget.tree // BYTES_FOR_A_WEIGHT
    whole = NodeTask(root, False, params, max_weights, [problem.options.seed, job.fold])
    nodes = executor.reduce(chained, _trained(job, list(_tasks(problem, whole)), rows), fan_in=WIDE_FAN_IN)
    importances = None
    if problem.options.max_size:
        importances = executor.submit(tree_tasks.importances, nodes, problem.data.n_columns)
    tree = executor.submit(tree_tasks.packed, executor.broadcast(root), nodes, rows, max_weights, executor.n_threads)
    return _TreeFit(job, rows, root, tree, importances)


def _footprint(problem: Problem[Any], node: Node) -> float:
    """Of a node's rows. It is an upper bound, since a row may have several of its labels."""
    data = problem.data
    return footprint(data.n_entries, data.n_rows) * min(problem.task.label_counts[node.labels].sum() / data.n_rows, 1)


def _tasks(problem: Problem[Any], work: NodeTask) -> Iterator[NodeTask]:
    """In preorder: this one, and then the subtrees, each cut until its rows are no more than a shard's."""
    yield work
    counts = problem.task.label_counts
    for child in () if work.is_whole else work.node.children:
        # Twice its share, until the final pruning sees all weights.
        share = min(2 * counts[child.labels].sum() / counts.sum(), 1)
        max_weights = int(share * problem.options.budget.tree / BYTES_FOR_A_WEIGHT)
        is_whole = _footprint(problem, child) <= problem.options.budget.shard
        yield from _tasks(problem, work._replace(node=child, is_whole=is_whole, max_weights=max_weights))


def _trained(job: Job, tasks: list[NodeTask], rows: Remote) -> list[Remote]:
    """Each task's `NodeWeights`. Rows are gathered for as many tasks at once as memory allows."""
    data, executor = job.problem.data, job.problem.executor
    trained: list[Remote] = [None] * len(tasks)
    batches, n_bytes = list[list[int]](), 0.0
    for number, work in enumerate(tasks):
        size = _footprint(job.problem, work.node)
        if size > job.problem.options.budget.shard and data.n_shards > 1:
            state = data.reduce_shards(tree_tasks.train_on_shard, None, rows, remote := executor.broadcast(work))
            trained[number] = executor.submit(tree_tasks.finished, state, remote)
        elif batches and (n_bytes := n_bytes + size) <= data.max_gathered_bytes:
            batches[-1].append(number)
        else:
            batches, n_bytes = [*batches, [number]], size
    for numbers in batches:
        batch = [tasks[number] for number in numbers]
        results = executor.map(tree_tasks.train_gathered, _gathered(job.problem, batch, rows), rows)
        for number, result in zip(numbers, results, strict=True):
            trained[number] = result
        job.advance(sum(len(work.node.labels) for work in batch if work.is_whole))
    return trained


def _gathered(problem: Problem[Any], tasks: list[NodeTask], rows: Remote) -> list[Remote]:
    """Each task with its rows from all shards."""
    executor = problem.executor
    by_shard = problem.data.map_shards(tree_tasks.gather, rows, executor.broadcast([work.node for work in tasks]))
    by_task = ([executor.item(parts, number) for parts in by_shard] for number in range(len(tasks)))
    joined = (executor.reduce(chained, parts, fan_in=WIDE_FAN_IN) for parts in by_task)
    return [executor.submit(tree_tasks.with_rows, *pair) for pair in zip(tasks, joined, strict=True)]


def _clustered(problem: Problem[Any], rows: Remote) -> Node:
    data, task, _, _, executor, options = problem[:6]
    labels, seed = np.arange(len(task.classes)), [options.seed]
    if len(labels) <= clustering.MAX_CHILDREN:
        return Node(labels)
    n_sums = min(task.label_counts.sum(), len(labels) * data.n_shards)
    max_entries = int(max(options.budget.total / 2 / _CENTROID_ENTRY_BYTES / n_sums, _MIN_CENTROID_ENTRIES))
    sums = executor.reduce(
        add_centroids, data.map_shards(tree_tasks.shard_centroids, rows, max_entries, executor.n_threads), max_entries
    )
    centroids = executor.submit(Centroids.normalized, sums, len(labels))
    clusters = executor.result(executor.submit(clustering.split, centroids, seed, executor.n_threads))
    return clustering.parent_of(*executor.results(executor.map(clustering.subtree, clusters, centroids, None, seed)))
