"""The steps of `pipeline.training`, each as a part for every partition and a sum."""

from itertools import accumulate
from typing import NamedTuple

import numpy as np

from fastml.core.memory import Array
from fastml.core.progress import progress_bar
from fastml.core.tiles import output_groups, padded_width
from fastml.distributed.cluster import Cluster, Remote
from fastml.features.vocabulary import Vocabulary
from fastml.text.fold_weights import Weighting
from fastml.text.on_dask import columns, rounds
from fastml.text.on_dask.arrivals import Arrivals, hashed, joined, sampled, shuffled
from fastml.text.on_dask.damping import damped
from fastml.text.on_dask.held import hold_out, margins_of, supplied_margins, targets_of, vetted
from fastml.text.on_dask.rounds import Lanes
from fastml.text.reader import TextReader
from fastml.text.training import NEGLIGIBLE_WEIGHT, TextRecipe
from fastml.training.driver import NOTHING_TO_LEARN, Trained
from fastml.training.examples import Examples
from fastml.training.folds import MAX_VALIDATION_ROWS, Folds, held_apart
from fastml.training.problem import Settings
from fastml.training.scorer import LinearScorer
from fastml.training.shards import MAX_ROWS
from fastml.training.target_stats import TargetStats, target_stats
from fastml.training.tasks.base import Task, TaskSpec, ValidationSetError
from fastml.training.weights import WeightCollector, most_columns

_FEWEST_ROWS = 50  # In a partition.
_MOST_SUPPLIED_BYTES = 2**27


class ClusterJob(NamedTuple):
    cluster: Cluster
    intake: TaskSpec
    C: float
    weighting: Weighting
    settings: Settings


class _Indexed(NamedTuple):
    parts: list[Remote]
    task: Task
    vocabulary: Remote
    n_columns: int
    keys: Remote


def train(job: ClusterJob, reader: TextReader, rows: Arrivals, valid: Arrivals | None, n_partitions: int) -> Trained:
    """`valid` holds the user's own held-out rows."""
    cluster, recipe, seed = job.cluster, TextRecipe(), job.settings.seed
    if rows.n_rows > MAX_ROWS:
        raise ValueError(f"There are more rows than the limit of {MAX_ROWS:,}.")
    intake, n_partitions = cluster.constant(job.intake), min(n_partitions, rows.n_rows // _FEWEST_ROWS + 1)
    parts = cluster.map(hashed, shuffled(cluster, rows.tables(cluster, intake), n_partitions, seed), reader, intake)
    censuses, sizes = zip(*cluster.results(cluster.map(_census, parts)), strict=True)
    task = job.intake.task(censuses)
    parts = [part for part, census in zip(parts, censuses, strict=True) if census.n_rows]
    cluster.settle(parts)
    own_rows = supplied = None
    if valid is not None:
        own_rows, supplied = vetted(cluster, _sample_of(cluster, valid, reader, intake), parts, task)

    targets, min_rows = cluster.map(targets_of, parts, cluster.constant(task)), recipe.min_rows(sum(sizes))
    most = _most_columns(task, job.settings.budget.model)
    common = columns.common_keys(cluster, parts, sum(sizes), min_rows, most, recipe.word_bonus)
    vocabulary, keys, extent = cluster.items(cluster.submit(columns.vocabulary_of, common, min_rows), 3)
    parts = cluster.map(columns.indexed, parts, vocabulary, cluster.constant(task))
    if supplied and supplied.calibrates:
        held, numbers = held_apart(supplied.examples.between(0, 0)), list[Array]()
    else:
        held, numbers = hold_out(cluster, targets, task, seed)
    if not (n_columns := cluster.result(extent)):
        raise ValueError(NOTHING_TO_LEARN)
    del common, targets
    problem = _Indexed(parts, task, vocabulary, n_columns, keys)
    scorer, margins = _learn(job, problem, held, numbers)

    scored, to_score = margins, held.examples
    if supplied:
        scored, to_score = cluster.result(cluster.submit(supplied_margins, scorer, own_rows)), supplied.examples
    calibrating = (scored, to_score) if supplied and supplied.calibrates else (margins, held.examples)
    head = task.head(*calibrating, recipe.expected)
    scores = task.scores(head, scored, to_score) if to_score.n_rows else None
    return Trained(cluster.result(scorer), head, scores, int(task.stratum_sizes.sum()))


def _census(blocks: list[Examples]) -> tuple[TargetStats, int]:
    return target_stats(blocks), sum(len(block.data) for block in blocks)


def _sample_of(cluster: Cluster, valid: Arrivals, reader: TextReader, intake: Remote) -> Remote:
    if not valid.n_rows:
        raise ValidationSetError("The held-out data has no rows.")
    rate = min(MAX_VALIDATION_ROWS / valid.n_rows, _MOST_SUPPLIED_BYTES / valid.n_bytes)
    samples = [cluster.submit(sampled, table, at, rate) for at, table in enumerate(valid.tables(cluster, intake))]
    return cluster.submit(hashed, cluster.tree(joined, samples, fan_in=32), reader, intake)


def _most_columns(task: Task, n_bytes: int) -> int:
    """Both the model and the weights of one group must fit."""
    return min(most_columns(task.n_outputs, n_bytes), n_bytes // (4 * padded_width(output_groups(task.n_outputs)[-1])))


def _learn(job: ClusterJob, problem: _Indexed, held: Folds, numbers: list[Array]) -> tuple[Remote, Array]:
    """Fit without each fold's rows, and score them. Then go on from the same duals with all rows."""
    cluster, (parts, task, vocabulary, n_columns, keys) = job.cluster, problem
    shared_task, shared_held = cluster.constant(task), cluster.constant(held)
    holders, n_trials = columns.holders(cluster, parts, n_columns), held.n_folds if held.examples.n_rows else 0
    weighted = [
        columns.column_weights(cluster, parts, task, shared_held, fold, n_columns, keys, job.weighting)
        for fold in range(n_trials + 1)
    ]
    trials, collectors = [], []
    folds = np.split(held.folds, list(accumulate(map(len, numbers[:-1]))))
    with progress_bar("Training", None, "rounds", wanted=job.settings.verbose) as advance:
        for groups in _waves(task.n_outputs, n_columns):
            lanes, solved = cluster.constant(Lanes(task, groups)), None
            for fold, weights in enumerate(weighted):
                stage = cluster.map(damped, parts, shared_task, shared_held, fold, weights, holders, job.C)
                plan = rounds.RoundPlan(n_columns, int(task.stratum_sizes.sum()), [job.settings.seed, fold])
                solved = rounds.solve(cluster, parts, stage, lanes, plan, solved if fold == n_trials else None, advance)
                if fold < n_trials:
                    members = [rows[own == fold] for rows, own in zip(numbers, folds, strict=True)]
                    scores = _scores(cluster, parts, stage, lanes, solved.state, members)
                    trials.append((fold, slice(groups[0].start, groups[-1].stop), scores))
            assert solved
            collectors.append(cluster.submit(_collected, solved.state, lanes, job.settings.budget.model))
    scorer = cluster.submit(_scorer, vocabulary, weighted[-1], job.settings.budget.model, *collectors)
    margins = np.empty((held.examples.n_rows, task.n_outputs), np.float32)
    for fold, outputs, scores in trials:  # Only now, so that no stage has waited for them.
        margins[held.folds == fold, outputs] = np.concatenate(cluster.results(scores))
    return scorer, margins


def _scores(
    cluster: Cluster, parts: list[Remote], stage: list[Remote], lanes: Remote, state: Remote, members: list[Array]
) -> list[Remote]:
    weights, owns = cluster.submit(rounds.final_weights, state, is_urgent=True), zip(parts, stage, members, strict=True)
    return [cluster.submit(margins_of, part, own, lanes, weights, rows) for part, own, rows in owns]


def _waves(n_outputs: int, n_columns: int) -> list[list[slice]]:
    groups = output_groups(n_outputs)
    size = max(columns.MESSAGE_BYTES // (4 * padded_width(groups[-1]) * n_columns), 1)
    return [groups[first : first + size] for first in range(0, len(groups), size)]


def _collected(state: rounds.Weighed, lanes: Lanes, n_bytes: int) -> WeightCollector:
    table = state.now
    collector = WeightCollector(len(table) - 1, lanes.task.n_outputs, n_bytes, NEGLIGIBLE_WEIGHT)
    for group, span in zip(lanes.groups, lanes.spans, strict=True):
        tile = table[:-1, span].copy()
        collector.prune(tile)
        collector.add(group, tile, table[-1, span][: group.stop - group.start])
    return collector


def _scorer(
    vocabulary: Vocabulary, weights: tuple[Array, float], n_bytes: int, *waves: WeightCollector
) -> LinearScorer:
    collector = WeightCollector(len(vocabulary), len(waves[0].intercepts), n_bytes, NEGLIGIBLE_WEIGHT)
    for wave in waves:
        collector.absorb(wave)
    return LinearScorer.collected(weights[0], collector, vocabulary, 1)
