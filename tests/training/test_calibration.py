import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from fastml.core.losses import platt_targets
from fastml.training import calibration
from fastml.training.solvers.adagrad import AdaGrad
from fastml.training.solvers.dual import DualCoordinateDescent


def calibrate(margins, codes, weights, prior=DualCoordinateDescent.prior):
    targets = platt_targets(codes, np.bincount(codes))
    return calibration.calibrate(margins, targets, weights, prior)


def test_it_recovers_the_piecewise_linear_curve_that_drew_the_labels():
    rng = np.random.default_rng(0)
    margins = rng.normal(-0.5, 0.5, (40_000, 4))
    truth = np.minimum(5 * margins, margins) + np.array([0.5, 0, -1, 0.5])
    codes = (truth + rng.gumbel(size=margins.shape)).argmax(axis=1)
    found = calibrate(margins, codes, np.ones(len(codes)))
    assert_allclose(softmax(found.logits(margins), axis=1), softmax(truth, axis=1), atol=0.06)


def test_two_classes_get_a_weighted_logistic_regression():
    rng = np.random.default_rng(0)
    margins, weights = rng.normal(size=(20_000, 1)), rng.uniform(0, 2, 20_000)
    codes = (2 * margins[:, 0] + 1 + rng.logistic(size=20_000) > 0).astype(int)
    expected = LogisticRegression(C=1e6).fit(margins, codes, weights).predict_proba(margins)
    assert_allclose(softmax(calibrate(margins, codes, weights).logits(margins), axis=1), expected, atol=0.025)


def test_no_mistakes_is_not_certainty():
    codes = np.arange(40) % 2
    margins = 2.0 * codes[:, None] - 1
    assert softmax(calibrate(margins, codes, np.ones(40)).logits(margins), axis=1).max() == pytest.approx(
        21 / 22, abs=0.01
    )


def test_misleading_margins_never_flip_the_model():
    codes = np.arange(400) % 2
    logits = calibrate(1 - 2.0 * codes[:, None], codes, np.ones(400)).logits(np.linspace(-3, 3, 50)[:, None])
    assert (np.diff(logits[:, 1] - logits[:, 0]) > 0).all()


@pytest.mark.parametrize("slope", [1, 0.5])
def test_trusted_logits_are_changed_only_if_they_are_wrong(slope):
    rng = np.random.default_rng(0)
    margins = rng.normal(0, 2, (5000, 1))
    codes = (slope * margins[:, 0] + rng.logistic(size=5000) > 0).astype(int)
    found = calibrate(margins, codes, np.ones(5000), AdaGrad.prior).curve(np.array([-2.0, 2.0]))
    assert found.tolist() == ([-2, 2] if slope == 1 else pytest.approx([-1, 1], abs=0.15))
