import numpy as np
import pytest

from fastml.core.checks import check_rows
from fastml.core.losses import Hinge
from fastml.solvers.output_targets import one_vs_rest
from fastml.solvers.sgd_epoch import LazyWeights, PowerSchedule, UpdateRule
from tests.models.linear.problems import wide_rows


@pytest.mark.parametrize("l1", [None, 0.001])
@pytest.mark.parametrize("l2", [0.001, 0.3])
def test_an_epoch_reports_the_penalty_of_the_true_weights(l1, l2):
    (X, y), ones = wide_rows(60, 400, n_classes=3), np.ones(60)
    model = LazyWeights(400, 3, np.dtype(np.float64), False, 0, 0.0)
    rule = UpdateRule(Hinge(), PowerSchedule(0.5, 0.0, 0.0), l1, l2, 1.0, np.inf)
    for _ in range(3):
        objective = model.epoch(check_rows(X), ones, None, np.arange(60), one_vs_rest(y, 3, ones, ones), rule)
    model.flush(None, rule)
    penalty = (l1 or 0) * np.abs(model.weights).sum() + l2 / 2 * np.sum(model.weights**2)
    assert objective - model.progress.loss / 60 == pytest.approx(penalty)
