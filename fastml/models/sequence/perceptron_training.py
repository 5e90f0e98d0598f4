"""Training for the averaged structured perceptron (Collins 2002), with a margin.

Each sequence is decoded with `margin` subtracted from the score of every gold tag (cost-augmented decoding). Where the
result is wrong, the gold features are added to the weights and the predicted ones subtracted. The model is the mean of
the weights over all steps, so each update is also added to the mean, scaled by the fraction of steps that remain.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32, uint64

from fastml.core.rows import Csr
from fastml.models.sequence.trellis import SIMD, SIMD_WIDTH, Trellis
from fastml.models.sequence.viterbi import backtrack, viterbi_step
from fastml.runtime.arrays import Array, aligned_zeros, check_fits, offsets_of
from fastml.runtime.jit import inlined, kernel
from fastml.runtime.simd import add_scaled, load, prefetch, store, zeros
from fastml.runtime.threads import check_cancelled, split_by_cost

# One update per long sequence would learn slowly, so it is split into segments, each conditioned on the gold tag
# before it. The length is a heuristic: it leaves ordinary sentences whole.
MAX_SEGMENT_LENGTH = 128
_WORK_PER_CALL = 2**28


class TaggedRows(NamedTuple):
    rows: Csr
    tags: Array
    is_start: Array
    segments: Array  # Offsets: where each starts, and where the last one ends.


class TaggerWeights(NamedTuple):
    """Padded tables, with a column for each tag. The padding of `transitions` is -inf."""

    features: Array
    transitions: Array


class DecodingBuffers(NamedTuple):
    predicted: Array
    emissions: Array
    lattice: Array


def train(
    rows: Csr, tags: Array, trellis: Trellis, max_iter: int, margin: float32, rng: np.random.Generator | None
) -> tuple[TaggerWeights, int]:
    """The averaged weights, and the number of epochs. It stops after an epoch with no mistake. `rng` shuffles."""
    what = f"The weights of {rows.n_columns:,} features for {trellis.n_states:,} tags"
    check_fits(8 * rows.n_columns * trellis.width, what, "Raise min_df.")
    shapes = (rows.n_columns, trellis.width), (trellis.n_states + 1, trellis.width)
    current, mean = (TaggerWeights(*(aligned_zeros(shape, float32) for shape in shapes)) for _ in range(2))
    current.transitions[:, trellis.n_states :] = mean.transitions[:, trellis.n_states :] = -np.inf
    tables = (aligned_zeros((MAX_SEGMENT_LENGTH + 1, trellis.width), float32) for _ in range(2))
    buffers = DecodingBuffers(np.empty(MAX_SEGMENT_LENGTH, np.int64), *tables)
    data = TaggedRows(rows, tags, trellis.is_start, _segments(trellis))
    costs = np.diff(rows.indptr[data.segments].astype(np.int64) + data.segments * trellis.n_states) * trellis.width
    n_visits, n_done = len(costs) * max_iter, 0
    for n_epochs in range(1, max_iter + 1):
        order, n_mistakes = rng.permutation(len(costs)) if rng else np.arange(len(costs)), 0
        for run in split_by_cost(offsets_of(costs[order]), _WORK_PER_CALL):
            check_cancelled()
            fractions = (1 - (n_done + np.arange(len(run))) / n_visits).astype(float32)
            n_mistakes += _train_segments(data, order[run.start : run.stop], fractions, margin, current, mean, buffers)
            n_done += len(run)
        if not n_mistakes:
            return mean, n_epochs
    return mean, max_iter


def _segments(trellis: Trellis) -> Array:
    positions = np.arange(trellis.n_tokens) - np.repeat(trellis.offsets[:-1], np.diff(trellis.offsets))
    return np.append(np.flatnonzero(positions % MAX_SEGMENT_LENGTH == 0), trellis.n_tokens)


@kernel
def _train_segments(
    data: TaggedRows,
    order: Array,
    fractions: Array,
    margin: float32,
    current: TaggerWeights,
    mean: TaggerWeights,
    buffers: DecodingBuffers,
) -> int:
    """Decode and update on the segments in `order`. Returns the number of wrong tags."""
    n_tags, n_mistakes = len(current.transitions) - 1, 0
    for visit in range(len(order)):
        first, fraction = data.segments[order[visit]], fractions[visit]
        length = data.segments[order[visit] + 1] - first
        upcoming = data.segments[order[min(visit + 1, len(order) - 1)]]
        prev_tag = n_tags if data.is_start[first] else data.tags[first - 1]
        for i in range(n_tags):
            buffers.lattice[0, i] = 0 if i == prev_tag else -np.inf
        for t in range(length):
            # Prefetch the rows of the next segment here, and the weights of a later token in `_score`.
            _prefetch_row(data.rows, min(upcoming + t, len(data.tags) - 1))
            later = first + min(t + 2, length - 1)
            _score(data.rows, first + t, later, current.features, buffers.emissions[t])
            buffers.emissions[t, data.tags[first + t]] -= margin
            viterbi_step(current.transitions, buffers.emissions, uint64(t), data.is_start[first + t], buffers.lattice)

        predicted = -1
        for t in range(length - 1, -1, -1):
            buffers.predicted[t] = predicted = backtrack(current.transitions, buffers.lattice, uint64(t), predicted)
        prev_gold = prev_predicted = prev_tag
        for t in range(length):
            gold, predicted = data.tags[first + t], buffers.predicted[t]
            if gold != predicted:
                n_mistakes += 1
                for p in range(data.rows.indptr[first + t], data.rows.indptr[first + t + 1]):
                    feature, value = data.rows.indices[p], data.rows.data[p]
                    _update(current.features, mean.features, feature, gold, value, fraction)
                    _update(current.features, mean.features, feature, predicted, -value, fraction)
            if gold != predicted or prev_gold != prev_predicted:
                _update(current.transitions, mean.transitions, prev_gold, gold, float32(1), fraction)
                _update(current.transitions, mean.transitions, prev_predicted, predicted, float32(-1), fraction)
            prev_gold, prev_predicted = gold, predicted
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
    for first in range(uint64(0), width, SIMD_WIDTH):
        total = zeros(weights, SIMD)
        for p in range(rows.indptr[i], rows.indptr[i + 1]):
            total = add_scaled(total, rows.data[p], load(weights, rows.indices[p] * width + uint64(first), SIMD))
        store(out, first, total)


@inlined
def _update(current: Array, mean: Array, row: int, tag: int, amount: float32, fraction: float32) -> None:
    current[uint64(row), uint64(tag)] += amount
    mean[uint64(row), uint64(tag)] += amount * fraction
