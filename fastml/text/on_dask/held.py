"""Held-out rows that stay on the workers. The client sees only their targets and their margins."""

import numpy as np
from numpy import uint64

from fastml.core.errors import warn
from fastml.core.memory import Array
from fastml.core.rows import with_data
from fastml.core.tiles import multiply_some, zero_tile
from fastml.distributed.bfloat16 import as_float32
from fastml.distributed.cluster import Cluster, Remote
from fastml.distributed.tasks import collected_warnings
from fastml.features.counting import Counts
from fastml.text.on_dask.columns import LocalRows, without_entries
from fastml.text.on_dask.damping import DampedRows, gather_weights
from fastml.text.on_dask.rounds import Lanes
from fastml.training.examples import Examples, join
from fastml.training.folds import Candidates, Folds, choose_held, join_kinds, kinds_in
from fastml.training.sampling import sample_of
from fastml.training.scorer import LinearScorer
from fastml.training.tasks.base import Task
from fastml.training.validation_set import ValidationSet, check_validation_set

_UNLIMITED = 2**62


def targets_of(blocks: list[Examples], task: Task) -> Examples:
    return task.admit(join(list(map(without_entries, blocks))))


def hold_out(cluster: Cluster, parts: list[Remote], task: Task, seed: int) -> tuple[Folds, list[Array]]:
    """From the results of `targets_of`, the held-out rows and their numbers in each partition."""
    rng, shared, numbers = np.random.default_rng(seed), cluster.constant(task), list[Array]()

    def candidates(rates: Array) -> Candidates:
        lot = int(rng.integers(2**63))
        found = [cluster.submit(_kinds, part, at, shared, rates, lot, is_urgent=True) for at, part in enumerate(parts)]
        return cluster.result(cluster.tree(join_kinds, found, fan_in=32))

    def rows_at(places: Array) -> Examples:
        numbers.extend(np.split(places % 2**32, np.searchsorted(places, np.arange(1, len(parts)) << 32)))
        pairs = zip(parts, numbers, strict=True)
        return join(cluster.results([cluster.submit(Examples.take, *pair, is_urgent=True) for pair in pairs]))

    return choose_held(candidates, rows_at, task, _UNLIMITED, rng), numbers


def _kinds(part: Examples, number: int, task: Task, rates: Array, lot: int) -> Candidates:
    return kinds_in(part, number, task, rates, uint64(lot), np.random.default_rng([lot, number]))


def margins_of(part: LocalRows, own: DampedRows, lanes: Lanes, weights: Array, members: Array) -> Array:
    rows, margins = with_data(part.rows, own.data), []
    for group, span in zip(lanes.groups, lanes.spans, strict=True):
        tile = zero_tile(rows.n_columns, group.stop - group.start, np.float32)
        gather_weights(weights, part.columns, own.roots, span.start, tile.values)
        scores = multiply_some(rows, members, tile) + as_float32(weights[-1, span])
        margins.append(scores[:, : group.stop - group.start])
    return np.concatenate(margins, axis=1)


def vetted(cluster: Cluster, blocks: Remote, training: list[Remote], task: Task) -> tuple[Remote, ValidationSet]:
    """The user's own held-out rows: in full on a worker, and here without their entries."""
    sample = cluster.submit(_sample, blocks, task.most_held_out)
    known = cluster.tree(_either, cluster.map(_known, training, cluster.submit(without_entries, sample)), fan_in=32)
    rows, report = cluster.items(cluster.submit(_vet, sample, task, known), 2)
    supplied, warnings = cluster.result(report)
    for warning in warnings:
        warn(*warning)
    return rows, supplied


def _sample(blocks: list[Examples], n_rows: int) -> Examples:
    return sample_of(blocks, n_rows, _UNLIMITED, keeps_groups=False)


def _known(blocks: list[Examples], sample: Examples) -> Array:
    return np.isin(sample.groups, np.concatenate([block.groups for block in blocks]))


def _either(*marks: Array) -> Array:
    return np.any(marks, axis=0)


def _vet(sample: Examples, task: Task, is_known: Array) -> tuple[Examples, tuple[ValidationSet, list[object]]]:
    with collected_warnings() as warnings:
        supplied = check_validation_set(sample, task, [sample.take(np.flatnonzero(is_known))])
    return supplied.examples, (supplied._replace(examples=without_entries(supplied.examples)), list(warnings))


def supplied_margins(scorer: LinearScorer, examples: Examples) -> Array:
    return scorer.margins(Counts._make(array.copy() for array in examples.counts))
