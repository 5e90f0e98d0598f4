import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm
from sklearn.metrics import log_loss
from sklearn.metrics.pairwise import rbf_kernel

import fastml
from fastml import SVC
from fastml.models.kernel_machines import one_vs_one, smo
from fastml.models.kernel_machines.one_vs_one import couple_probabilities
from tests.models.kernel_machines.problems import rings
from tests.models.linear.problems import wide_rows


@pytest.fixture
def small_working_set(monkeypatch):
    monkeypatch.setattr(smo, "WORKING_SET_SIZE", 32)
    monkeypatch.setattr(one_vs_one, "_MAX_EAGER_ITEMS", 32)


def test_the_margin_between_separable_classes_is_two_over_the_weight_norm():
    X = np.random.default_rng(0).normal(size=(200, 3))
    X = X[abs(X @ [1, 2, -1] - 0.5) > 0.6]
    y = X @ [1, 2, -1] > 0.5
    [w] = SVC(kernel="linear", C=1e6, tol=1e-8).fit(X, y).coef_
    projections = X @ w / np.linalg.norm(w)
    assert projections[y].min() - projections[~y].max() == pytest.approx(2 / np.linalg.norm(w), rel=1e-6)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize(
    "params", [{}, {"kernel": "poly", "degree": 2, "coef0": 1.0, "C": 0.1}, {"gamma": "auto", "class_weight": {1: 3}}]
)
def test_it_is_scikit_learns_model(n_classes, params):
    (X, y), (others, _) = rings(200, n_classes), rings(100, n_classes, seed=1)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    ours, peer = (kind(tol=1e-7, **params).fit(X, y, weights) for kind in (SVC, svm.SVC))
    for name in "support_", "support_vectors_", "n_support_", "classes_":
        assert_array_equal(getattr(ours, name), getattr(peer, name))
    assert_allclose(ours.dual_coef_, peer.dual_coef_, atol=0.01)
    assert_allclose(ours.intercept_, peer.intercept_, atol=1e-3)
    for change in {}, {"break_ties": True}, {"break_ties": False, "decision_function_shape": "ovo"}:
        ours.set_params(**change), peer.set_params(**change)
        assert_allclose(ours.decision_function(others), peer.decision_function(others), atol=1e-3)
        assert_array_equal(ours.predict(others), peer.predict(others))


@pytest.mark.parametrize("n_classes", [2, 5])
def test_linear_weights_are_scikit_learns_and_stay_sparse(n_classes):
    X, y = wide_rows(150, 1000, n_classes)
    ours, peer = SVC(kernel="linear", tol=1e-7).fit(X, y), svm.SVC(kernel="linear", tol=1e-7).fit(X.toarray(), y)
    assert sp.issparse(ours.coef_)
    assert sp.issparse(ours.support_vectors_)
    assert_allclose(ours.coef_.toarray(), peer.coef_, atol=1e-4)
    assert not hasattr(SVC().fit(X, y), "coef_")


def test_tied_votes_go_as_in_scikit_learn():
    rng = np.random.default_rng(0)
    X, y, others = rng.normal(size=(60, 2)), rng.integers(5, size=60), rng.normal(size=(300, 2))
    answers = []
    for break_ties in False, True:
        ours, peer = (kind(tol=1e-8, gamma=2, C=3, break_ties=break_ties).fit(X, y) for kind in (SVC, svm.SVC))
        answers.append(ours.predict(others))
        assert_array_equal(answers[-1], peer.predict(others))
    assert (answers[0] != answers[1]).any()


@pytest.mark.usefixtures("small_working_set")
@pytest.mark.parametrize("seed", range(4))
def test_the_solution_is_optimal_whatever_the_cache(seed):
    rng = np.random.default_rng(seed)
    (X, y), C, weights = rings(300, noise=0.5, seed=seed), 10 ** rng.uniform(-1, 1.5), rng.integers(3, size=300)
    model = SVC(C=C, gamma=1, cache_size=[0.02, 100][seed % 2]).fit(X, y, weights)
    alphas, signs = np.zeros(len(y)), 2 * y - 1
    alphas[model.support_] = model.dual_coef_[0] * signs[model.support_]
    margins = signs * (rbf_kernel(X, gamma=1) @ (alphas * signs) + model.intercept_)
    assert alphas @ signs == pytest.approx(0, abs=1e-9)
    assert ((alphas >= 0) & (alphas <= C * weights)).all()
    assert margins[alphas < C * weights].min() >= 1 - model.tol
    assert margins[alphas > 0].max() <= 1 + model.tol


@pytest.mark.parametrize("cache_size", [0.01, 0.1, 0.4])
def test_many_classes_share_a_small_cache(cache_size):
    X, y = rings(300, 9)
    y = np.minimum(y, 6)
    small, large = (SVC(tol=1e-8, cache_size=size, decision_function_shape="ovo") for size in (cache_size, 100))
    assert_allclose(small.fit(X, y).decision_function(X), large.fit(X, y).decision_function(X), atol=1e-5)


@pytest.mark.parametrize("n_classes", [2, 5])
def test_probabilities_are_calibrated_and_change_no_prediction(n_classes):
    (X, y), (others, labels) = rings(500, n_classes, 0.4), rings(2000, n_classes, 0.4, seed=1)
    model = SVC(gamma=0.5, probability=True).fit(X, y)
    probabilities, predicted = model.predict_proba(others), model.predict(others)
    assert_array_equal(predicted, SVC(gamma=0.5).fit(X, y).predict(others))
    assert_array_equal(probabilities.argmax(axis=1), predicted)
    assert probabilities.max(axis=1).mean() == pytest.approx(np.mean(predicted == labels), abs=0.05)
    assert log_loss(labels, probabilities) < 0.7 * np.log(n_classes)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("scale", [0, 1e-12, 1, 1e30])
def test_any_winner_is_the_most_probable(dtype, scale):
    rng = np.random.default_rng(0)
    margins, winners = scale * rng.normal(size=(200, 6, 6)), rng.integers(6, size=200)
    probabilities = couple_probabilities(margins - margins.transpose(0, 2, 1), 3.0, winners, np.dtype(dtype))
    assert_array_equal(probabilities.argmax(axis=1), winners)
    assert_allclose(probabilities.sum(axis=1), 1, rtol=1e-6)


def test_probabilities_must_be_asked_for_before_the_fit():
    model = SVC().fit(*rings(20))
    assert not hasattr(model, "predict_proba")
    with pytest.raises(ValueError, match="probability=False"):
        model.set_params(probability=True).predict_proba([[0, 0]])


def test_classes_of_one_row_or_zero_weight_are_accepted():
    X, y = [[0.0], [1], [2], [2.1], [3]], [0, 1, 2, 2, 3]
    model = SVC(C=100, probability=True).fit(X, y, [1, 1, 1, 1, 0])
    assert model.predict(X).tolist() == model.predict_proba(X).argmax(axis=1).tolist() == [0, 1, 2, 2, 2]


def test_running_out_of_steps_is_a_warning():
    with pytest.warns(fastml.ConvergenceWarning, match="after 3 steps"):
        assert SVC(max_iter=3).fit(*rings()).n_iter_.tolist() == [3]


@pytest.mark.parametrize("offset", [2000, 10_000])
def test_a_linear_kernel_sees_float32_rows_far_from_zero(offset):
    table = np.random.default_rng(0).normal(size=(400, 2))
    far = (table + offset).astype(np.float32)
    assert fastml.SVC(kernel="linear").fit(far, table[:, 0] > 0).score(far, table[:, 0] > 0) > 0.98


def test_a_precomputed_matrix_that_is_not_symmetric_is_refused():
    with pytest.raises(ValueError, match="must be symmetric"):
        fastml.SVC(kernel="precomputed").fit(np.random.default_rng(0).random((20, 20)), [0, 1] * 10)
