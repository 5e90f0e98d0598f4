"""Training the structured perceptron (Collins 2002).

Each sequence is decoded, with `margin` taken from the score of every true tag. Where the result is wrong, the true
features are added to the weights and the predicted ones are subtracted. The model is the mean of the weights over all
visits, so a change adds to it in proportion to the share of visits that are still to come.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy import float32, uint64

from fastml.core.jit import inlined, kernel
from fastml.core.lanes import add_scaled, load, prefetch, store, zeros
from fastml.core.memory import Array, aligned_zeros, check_fits, offsets_of
from fastml.core.rows import Csr
from fastml.core.threads import checkpoint, cut
from fastml.sequence.trellis import LANES, N_LANES, Trellis
from fastml.sequence.viterbi import best_state, extend

# One update for a very long sequence would teach little. It is learnt in stretches, each from the true tag before it.
LONGEST_STRETCH = 128
_WORK_PER_CALL = 2**28


class TaggedRows(NamedTuple):
    rows: Csr
    tags: Array
    opens: Array
    stretches: Array  # Where each starts, and where the last one ends.


class TaggerWeights(NamedTuple):
    """Padded tables, with a column for each tag. The padding of `steps` is -inf."""

    features: Array
    steps: Array


class StretchRoom(NamedTuple):
    guesses: Array
    emissions: Array
    lattice: Array


@dataclass(frozen=True)
class Schedule:
    max_iter: int
    margin: float
    rng: np.random.Generator | None  # None keeps the order.


def train(rows: Csr, tags: Array, trellis: Trellis, schedule: Schedule) -> tuple[TaggerWeights, int]:
    """The mean weights, and the number of passes. Once a pass makes no mistake, the rest would change nothing."""
    what = f"The weights of {rows.n_columns:,} features for {trellis.n_states:,} tags"
    check_fits(8 * rows.n_columns * trellis.width, what, "Raise min_df.")
    now, mean = (
        TaggerWeights(*(aligned_zeros((n, trellis.width), float32) for n in (rows.n_columns, trellis.n_states + 1)))
        for _ in range(2)
    )
    now.steps[:, trellis.n_states :] = mean.steps[:, trellis.n_states :] = -np.inf
    tables = (aligned_zeros((LONGEST_STRETCH + 1, trellis.width), float32) for _ in range(2))
    room = StretchRoom(np.empty(LONGEST_STRETCH, np.int64), *tables)
    data = TaggedRows(rows, tags, trellis.opens, _stretches(trellis))
    costs = np.diff(rows.indptr[data.stretches].astype(np.int64) + data.stretches * trellis.n_states) * trellis.width
    n_visits, n_done = len(costs) * schedule.max_iter, 0
    for n_passes in range(1, schedule.max_iter + 1):
        order, n_mistakes = schedule.rng.permutation(len(costs)) if schedule.rng else np.arange(len(costs)), 0
        for run in cut(offsets_of(costs[order]), _WORK_PER_CALL):
            checkpoint()
            shares = (1 - (n_done + np.arange(len(run))) / n_visits).astype(float32)
            n_mistakes += _learn(data, order[run.start : run.stop], shares, float32(schedule.margin), now, mean, room)
            n_done += len(run)
        if not n_mistakes:
            return mean, n_passes
    return mean, schedule.max_iter


def _stretches(trellis: Trellis) -> Array:
    positions = np.arange(trellis.n_tokens) - np.repeat(trellis.offsets[:-1], np.diff(trellis.offsets))
    return np.append(np.flatnonzero(positions % LONGEST_STRETCH == 0), trellis.n_tokens)


@kernel
def _learn(
    data: TaggedRows,
    order: Array,
    shares: Array,
    margin: float32,
    now: TaggerWeights,
    mean: TaggerWeights,
    room: StretchRoom,
) -> int:
    """Visit some stretches, and return the number of wrong tags."""
    n_tags, n_mistakes = len(now.steps) - 1, 0
    for visit in range(len(order)):
        first, share = data.stretches[order[visit]], shares[visit]
        length = data.stretches[order[visit] + 1] - first
        upcoming = data.stretches[order[min(visit + 1, len(order) - 1)]]
        entry = n_tags if data.opens[first] else data.tags[first - 1]
        for i in range(n_tags):
            room.lattice[0, i] = 0 if i == entry else -np.inf
        for t in range(length):
            # The rows of the next stretch are fetched early, and the weights of a later token.
            _prefetch_row(data.rows, min(upcoming + t, len(data.tags) - 1))
            later = first + min(t + 2, length - 1)
            _score(data.rows, first + t, later, now.features, room.emissions[t])
            room.emissions[t, data.tags[first + t]] -= margin
            extend(now.steps, room.emissions, uint64(t), data.opens[first + t], room.lattice)

        guess = -1
        for t in range(length - 1, -1, -1):
            room.guesses[t] = guess = best_state(now.steps, room.lattice, uint64(t), guess)
        true_before = guess_before = entry
        for t in range(length):
            true, guess = data.tags[first + t], room.guesses[t]
            if true != guess:
                n_mistakes += 1
                for p in range(data.rows.indptr[first + t], data.rows.indptr[first + t + 1]):
                    feature, value = data.rows.indices[p], data.rows.data[p]
                    _move(now.features, mean.features, feature, true, value, share)
                    _move(now.features, mean.features, feature, guess, -value, share)
            if true != guess or true_before != guess_before:
                _move(now.steps, mean.steps, true_before, true, float32(1), share)
                _move(now.steps, mean.steps, guess_before, guess, float32(-1), share)
            true_before, guess_before = true, guess
    return n_mistakes


@inlined
def _prefetch_row(rows: Csr, i: int) -> None:
    for p in range(rows.indptr[i], rows.indptr[i + 1], uint64(16)):
        prefetch(rows.indices, p)
        prefetch(rows.data, p)


@inlined
def _score(rows: Csr, i: int, later: int, weights: Array, out: Array) -> None:
    """out = rows[i] @ weights. These rows are too short for the unrolling in `tiles` to pay."""
    width = uint64(weights.shape[1])
    for p in range(rows.indptr[later], rows.indptr[later + 1]):
        prefetch(weights, rows.indices[p] * width)
        prefetch(weights, rows.indices[p] * width + width - uint64(1))
    for first in range(uint64(0), width, N_LANES):
        total = zeros(weights, LANES)
        for p in range(rows.indptr[i], rows.indptr[i + 1]):
            total = add_scaled(total, rows.data[p], load(weights, rows.indices[p] * width + uint64(first), LANES))
        store(out, first, total)


@inlined
def _move(now: Array, mean: Array, row: int, tag: int, amount: float32, share: float32) -> None:
    now[uint64(row), uint64(tag)] += amount
    mean[uint64(row), uint64(tag)] += amount * share
