import itertools
import math
from typing import get_args

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, log_softmax

from fastml.core import losses
from fastml.core.losses import Softmax, curvature, expand_binary_scores, slope, softmax, value

FORMULAS = [
    (losses.SquaredError(), lambda s, y: (s - y) ** 2 / 2),
    (losses.EpsilonInsensitive(0.5), lambda s, y: max(0, abs(s - y) - 0.5)),
    (losses.Huber(0.5), lambda s, y: (s - y) ** 2 / 2 if abs(s - y) <= 0.5 else 0.5 * abs(s - y) - 0.125),
    (losses.Perceptron(), lambda s, y: max(0, -s * y)),
    (losses.Hinge(), lambda s, y: max(0, 1 - s * y)),
    (losses.SmoothHinge(0.5), lambda s, y: max(0, 1 - s * y) ** 2 if s * y >= 0.5 else 0.75 - s * y),
    (losses.SquaredHinge(), lambda s, y: max(0, 1 - s * y) ** 2),
    (losses.Logistic(), lambda s, y: math.log(1 + math.exp(-s * y))),
]
# No score is at a kink.
POINTS = list(itertools.product([-3.1, -1.2, -0.7, -0.1, 0.2, 0.8, 1.3, 4.0], [-1.0, 1.0]))
STEP = 1e-6


@numba.njit
def compiled(loss, score, target):
    return value(loss, score, target), slope(loss, score, target), curvature(loss, score, target)


def derivative(function):
    return (function(STEP) - function(-STEP)) / (2 * STEP)


def test_every_loss_has_a_formula_here():
    assert {type(loss) for loss, _ in FORMULAS} == set(get_args(losses.Loss))


@pytest.mark.parametrize(("loss", "formula"), FORMULAS, ids=[type(loss).__name__ for loss, _ in FORMULAS])
def test_value_and_derivatives_in_python_and_in_a_kernel(loss, formula):
    def expected(s, y):
        return formula(s, y), derivative(lambda h: formula(s + h, y)), derivative(lambda h: loss.slope(s + h, y))

    for point in POINTS:
        assert_allclose([part(loss, *point) for part in (value, slope, curvature)], expected(*point), atol=1e-7)
        assert_allclose(compiled(loss, *point), expected(*point), atol=1e-7)


def test_ties():
    assert slope(losses.Perceptron(), 0.0, 1.0) == -1
    assert slope(losses.Hinge(), 1.0, 1.0) == 0
    assert slope(losses.EpsilonInsensitive(0.0), 2.0, 2.0) == 0


def test_extreme_scores_stay_finite():
    assert compiled(losses.Logistic(), -1e300, 1.0) == (1e300, -1, 0)
    assert compiled(losses.Logistic(), 1e300, 1.0) == (0, 0, 0)
    scores = np.array([[1e4, -1e4]])
    assert softmax(scores).tolist() == [[1, 0]]
    assert Softmax().value(scores, np.array([[0.0, 1.0]])).tolist() == [2e4]


def test_softmax_value_and_derivatives():
    rng, loss = np.random.default_rng(0), Softmax()
    (scores, directions), targets = rng.normal(size=(2, 5, 4)), rng.dirichlet(np.ones(4), 5)
    assert_allclose(loss.value(scores, targets), -(targets * log_softmax(scores, axis=1)).sum(axis=1))
    along = derivative(lambda h: loss.value(scores + h * directions, targets))
    assert_allclose((loss.slope(scores, targets) * directions).sum(axis=1), along, atol=1e-7)
    hessian_product = derivative(lambda h: loss.slope(scores + h * directions, targets))
    assert_allclose(loss.curvature(softmax(scores), directions), hessian_product, atol=1e-7)


def test_one_column_of_scores_gives_the_sigmoid():
    scores = np.array([[-2.0], [0.5]], np.float32)
    assert_allclose(softmax(expand_binary_scores(scores)), expit(np.hstack([-scores, scores])), rtol=1e-6, strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n_classes", range(2, 10))
def test_softmax_gives_a_row_the_same_bits_alone_as_in_a_batch(n_classes, dtype):
    scores = np.random.default_rng(0).normal(0, 3, (200, n_classes)).astype(dtype)
    together = softmax(scores)
    assert together.flags.c_contiguous
    assert together.tobytes() == b"".join(softmax(row[None]).tobytes() for row in scores)
