"""What every machine does with every kind of kernel."""

import pickle
import tracemalloc

import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import is_classifier
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import cross_val_score

import fastml
from fastml import SVC
from fastml.core.model_file import State
from tests.models.kernel_machines.problems import rings
from tests.models.linear.problems import wide_rows

FAMILIES = "KernelSGD", "KernelMatchingPursuit", "RBFNetwork"
NAMES = ["SVC", "MinimaxProbabilityMachine", *(a + b for a in FAMILIES for b in ("Classifier", "Regressor"))]
(X, Y), (OTHERS, LABELS) = rings(150, noise=0.15), rings(60, noise=0.15, seed=1)
WORDS = [f"{stem}{ending}" for stem in ("walk", "talk", "jump", "look", "play", "cook") for ending in ("ing", "ed")]
TREES = [f"(S (N {word}) ({'V runs' if i % 2 else 'A red'}))" for i, word in enumerate(WORDS)]


@pytest.fixture(params=NAMES)
def machine(request):
    return getattr(fastml, request.param)


def scores(model, X):
    return model.decision_function(X) if is_classifier(model) else model.predict(X)


def labels(model, X):
    return model.predict(X) if is_classifier(model) else (model.predict(X) > 0.5).astype(int)


def reloaded(model, folder):
    model.save(folder / "model")
    return fastml.load(folder / "model")


def shared_letters(lefts, rights, scale=1):
    return [[scale * len(left & right) for right in rights] for left in lefts]


@pytest.mark.parametrize("params", [{"kernel": "rbf"}, {"kernel": "poly", "degree": 2, "coef0": 1}])
def test_they_learn_rings(machine, params):
    assert np.mean(labels(machine(**params).fit(X, Y), OTHERS) == LABELS) > 0.9


@pytest.mark.parametrize("kernel", ["linear", "cosine", "tanh", "polynomial"])
def test_they_learn_halves_in_float32(machine, kernel):
    model = machine(kernel=kernel, gamma=0.02 if kernel == "tanh" else 0.5).fit(X.astype(np.float32), X[:, 0] > 0)
    assert np.mean(labels(model, OTHERS) == (OTHERS[:, 0] > 0)) > 0.75
    assert scores(model, OTHERS.astype(np.float32)).dtype == np.float32


def test_a_name_a_function_and_a_matrix_agree(machine, tmp_path):
    by_function = machine(kernel=rbf_kernel, kernel_params={"gamma": 2}).fit(X, Y)
    by_matrix = reloaded(machine(kernel="precomputed").fit(rbf_kernel(X, gamma=2), Y), tmp_path)
    expected = scores(by_function, OTHERS)
    assert_allclose(scores(by_matrix, rbf_kernel(OTHERS, X, gamma=2)), expected, atol=1e-4)
    if "RBFNetwork" not in machine.__name__:  # With a name, its centres are means.
        assert_allclose(scores(machine(kernel="rbf", gamma=2).fit(X, Y), OTHERS), expected, atol=1e-4)


def test_a_function_compares_any_objects_and_pickles_but_is_not_saved(machine, tmp_path):
    model = machine(kernel=shared_letters, kernel_params={"scale": 2}).fit([set(word) for word in WORDS], [0, 1] * 6)
    assert labels(pickle.loads(pickle.dumps(model)), [set("walling"), set("walled")]).tolist() == [0, 1]
    with pytest.raises(ValueError, match="Cannot save 'kernel'"):
        model.save(tmp_path / "model")


@pytest.mark.parametrize(
    ("kernel", "options", "texts", "others"),
    [
        ("string", {"max_length": 2}, WORDS, ["calling", "called"]),
        ("tree", {"decay": 0.5}, TREES, ["(S (N cat) (A red))", "(S (N cat) (V runs))"]),
    ],
)
def test_texts_are_learnt_and_saved(machine, kernel, options, texts, others, tmp_path):
    model = machine(kernel=kernel, kernel_params=options).fit(pa.array(texts), [0, 1] * 6)
    assert labels(model, others).tolist() == [0, 1]
    assert_array_equal(scores(reloaded(model, tmp_path), others), scores(model, others))
    function = getattr(fastml, f"{kernel}_kernel")
    by_matrix = machine(kernel="precomputed").fit(function(texts, **options), [0, 1] * 6)
    assert_allclose(scores(model, others), scores(by_matrix, function(others, texts, **options)), atol=1e-4)


def test_the_model_keeps_none_of_the_users_arrays(machine):
    rows = X[:50].copy()
    model = machine(kernel="rbf").fit(rows, Y[:50])
    expected = scores(pickle.loads(pickle.dumps(model)), OTHERS)
    rows[:], model.support_vectors_[:] = 0, 0
    assert_array_equal(scores(model, OTHERS), expected)


def test_rows_of_zeros_give_a_constant(machine):
    model = machine().fit(sp.csr_array((6, 3)), [0, 1, 1, 1, 1, 1])
    assert np.ptp(scores(model, np.zeros((2, 3)))) == 0


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("SVC", {}),
        ("KernelSGDClassifier", {"max_iter": 1, "tol": None}),
        ("KernelMatchingPursuitClassifier", {"n_candidates": 300}),
        ("MinimaxProbabilityMachine", {"kernel": "rbf", "n_components": 200}),
    ],
)
def test_memory_is_far_below_the_gram_matrixs(name, params):
    (X, y), model = rings(6000), getattr(fastml, name)(cache_size=2, n_jobs=1, **params)
    model.fit(X[:50], y[:50]).predict(X[:50])  # Compiling allocates too.
    tracemalloc.start()
    try:
        accuracy, peak = model.fit(X, y).score(X, y), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert accuracy > 0.9
    assert peak < 8 * len(X) ** 2 / 8


def test_the_default_gamma_suits_rows_of_unit_norm():
    rows, y = wide_rows(100, 5000)
    assert_allclose(SVC().fit(rows, y).dual_coef_, SVC(gamma=1).fit(rows, y).dual_coef_, atol=0.01)


def test_a_precomputed_kernel_is_cross_validated_by_its_rows_and_columns():
    by_matrix = cross_val_score(SVC(kernel="precomputed"), rbf_kernel(X, gamma=1), Y)
    assert_array_equal(by_matrix, cross_val_score(SVC(gamma=1), X, Y))


def test_a_new_fit_forgets_the_columns():
    model = SVC().fit(X, Y).set_params(kernel="string").fit(WORDS, [0, 1] * 6)
    assert not hasattr(model, "n_features_in_")


@pytest.mark.parametrize(
    ("params", "items", "message"),
    [
        ({"kernel": "precomputed"}, np.ones((2, 3)), "must be square"),
        ({"kernel": "precomputed"}, sp.eye_array(2), "must be a dense array"),
        ({"kernel": "precomputed"}, 1e200 * np.eye(2), "too large"),
        ({"kernel": lambda A, B: 1.0}, ["a", "b"], r"shape \(2, 2\)"),
        ({"kernel": lambda A, B: np.full((2, 2), np.nan)}, ["a", "b"], "NaN"),
        ({"kernel": shared_letters}, "ab", "must be a list"),
        ({"kernel": shared_letters}, [], "no items"),
        ({"kernel": "string"}, [1, 2], "Expected a string"),
        ({"kernel": "string", "kernel_params": {"decay": 1}}, ["a", "b"], "'decay'"),
        ({"kernel": "string", "kernel_params": {"max_length": 0}}, ["a", "b"], "max_length"),
        ({"kernel_params": {"gamma": 1}}, np.eye(2), "'gamma'"),
        ({}, ["a", "b"], "vectorizer"),
    ],
)
def test_bad_input_is_named(params, items, message):
    with pytest.raises(ValueError, match=message):
        SVC(**params).fit(items, [0, 1])


@pytest.mark.parametrize(
    ("kernel", "change"),
    [
        ("rbf", lambda state: state.update(n_columns=3)),
        ("rbf", lambda state: state.update(n_columns=None)),
        ("rbf", lambda state: state.update(n_support=state["n_support"] + 1)),
        ("rbf", lambda state: state.update(coefficients=state["coefficients"][:, 1:])),
        ("rbf", lambda state: state.update(classes=np.arange(3))),
        ("rbf", lambda state: state["basis"].update(parameters=(1.0, 10**9, 0.0))),
        ("precomputed", lambda state: state["basis"].update(positions=state["basis"]["positions"] + 1)),
    ],
)
def test_an_inconsistent_state_is_refused(kernel, change):
    state = SVC(kernel=kernel).fit(np.eye(4), [0, 1, 0, 1])._state()
    SVC()._restore(State(state))
    change(state)
    with pytest.raises(ValueError, match=r"wrong|count|must be|outside"):
        SVC()._restore(State(state))
