from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastml.core.checks import check_rows
from fastml.models.neural.adam import (
    AdamLayer,
    adam_step,
    batch_entries,
    step_dense_rows,
    step_touched_rows,
    zero_moments,
)
from tests.models.neural.naive import lazy_adam, sparse_rows


def fresh_layer(weights):
    return AdamLayer(weights.copy(), *zero_moments(weights))


@pytest.mark.parametrize(("seed", "n_outputs"), [(0, 1), (1, 5), (2, 37)])
def test_both_kernels_take_the_steps_that_a_row_missed(seed, n_outputs):
    rng, X = np.random.default_rng(seed), sparse_rows(60, 25, 0.08, seed)
    X.data[::7] = 0  # A stored zero touches nothing.
    start = rng.normal(size=(26, n_outputs))
    sparse, dense, gradients, changes = fresh_layer(start), fresh_layer(start), [], np.zeros(2)
    for t in range(1, 30):
        indices, deltas, step = rng.permutation(60)[:4], rng.normal(size=(4, n_outputs)), adam_step(t, 0.01, 0.1)
        gradients.append(np.column_stack([X[indices].toarray(), np.ones(4)]).T @ deltas)
        changes[0] += step_dense_rows(dense, 0, gradients[-1].copy(), step)
        entries = batch_entries(check_rows(X), indices)
        for first, last in pairwise([0, *np.sort(rng.integers(len(entries.keys), size=3)), len(entries.keys)]):
            changes[1] += step_touched_rows(sparse, entries, int(first), int(last), deltas, np.zeros(n_outputs), step)
    expected = lazy_adam(start, gradients, 0.01, 0.1)
    assert_allclose([sparse.weights, dense.weights], [expected, expected], atol=1e-12)
    assert_allclose(changes, (expected[:-1] ** 2).sum() - (start[:-1] ** 2).sum())


def test_nothing_decays_into_denormal_numbers():
    layer = fresh_layer(np.ones((2, 3), np.float32))
    for t in range(1, 4000):  # One unit learns, one only shrinks, and one has gradients that fade.
        step_dense_rows(layer, 0, np.array([[1, 0, 0.9**t]] * 2, np.float32), adam_step(t, 0.01, 1e-3))
        sizes = np.abs(np.append(layer.weights, layer.moments))
        assert sizes[sizes > 0].min() >= np.finfo(np.float32).tiny
    assert abs(layer.weights[0, 1]) < 1e-12


def test_old_momentum_does_not_explode_after_a_long_wait():
    layer = fresh_layer(np.zeros((2, 2)))
    step_dense_rows(layer, 0, np.array([[1.0, 1.0]]), adam_step(10**6, 0.001, 0.0))
    step_dense_rows(layer, 0, np.array([[1.0, 1.0]]), adam_step(10**6 + 1, 0.001, 0.0))
    step_dense_rows(layer, 0, np.array([[1.0, 0.0]]), adam_step(10**7, 0.001, 0.0))
    assert np.abs(layer.weights).max() < 0.1
