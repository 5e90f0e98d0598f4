import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neural_network

import fastml
from fastml.models.neural import backprop, network
from fastml.runtime.worker_pool import WorkerPool
from tests.models.neural import naive

X = naive.sparse_rows(12, 6, 0.45)
RNG = np.random.default_rng(0)
WEIGHTS, CODES, TABLE = RNG.uniform(0.5, 2, 12), np.arange(12) % 3, RNG.normal(size=(12, 2))
# The estimator, its y, the kind of loss, and the y of that loss.
PROBLEMS = {
    "three classes": (fastml.MLPClassifier, CODES, "classes", CODES),
    "two classes": (fastml.MLPClassifier, CODES % 2, "labels", CODES[:, None] % 2),
    "labels": (fastml.MLPClassifier, TABLE > 0, "labels", TABLE > 0),
    "numbers": (fastml.MLPRegressor, TABLE, "numbers", TABLE),
    "autoencoder": (fastml.Autoencoder, None, "numbers", X.toarray()),
}


@pytest.mark.parametrize("rows", [X, X.toarray()], ids=["sparse", "dense"])
@pytest.mark.parametrize("activation", naive.ACTIVATIONS)
@pytest.mark.parametrize("problem", PROBLEMS)
def test_gradients_match_finite_differences(problem, activation, rows):
    kind, y, loss, wanted = PROBLEMS[problem]
    model = kind((4, 3), activation, alpha=0.3, learning_rate_init=1e-300, standardize=False, random_state=3)
    classes = {"classes": np.unique(y)} if kind is fastml.MLPClassifier else {}
    layers = naive.layers_of(model.partial_fit(rows, y, sample_weight=WEIGHTS, **classes))

    def objective():
        return naive.objective(layers, activation, loss, X.toarray(), wanted, WEIGHTS, 0.3)

    assert model.loss_ == pytest.approx(objective())
    expected = naive.finite_differences(objective, layers)
    for (moments, last_steps), gradient in zip(model._optimizer.layer_states, expected, strict=True):
        is_touched = last_steps > 0  # After a ReLU that is off in every row, the penalty has to wait.
        assert is_touched.all() or (activation == "relu" and is_touched.sum() > 1)
        assert_allclose(
            10 * moments[is_touched, 0], gradient[is_touched], atol=1e-8
        )  # The first moment starts at 0.1·g.


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("activation", ["tanh", "logistic"])
@pytest.mark.parametrize("problem", ["three classes", "two classes", "labels", "numbers"])
def test_on_full_rows_it_takes_scikit_learns_steps(problem, activation):
    (kind, y, _, _), table = PROBLEMS[problem], X.toarray() + 0.1
    shared = {"hidden_layer_sizes": (5, 4), "activation": activation, "alpha": 0.1, "batch_size": 5, "shuffle": False}
    start = naive.layers_of(
        kind(**shared, learning_rate_init=1e-300, max_iter=1, tol=None, standardize=False).fit(table, y)
    )
    ours = kind(**shared, learning_rate_init=0.01, max_iter=20, tol=None, standardize=False).fit(table, y)
    theirs = getattr(neural_network, kind.__name__)(**shared, learning_rate_init=0.01, max_iter=1, warm_start=True)
    theirs.fit(table, y).set_params(max_iter=20, n_iter_no_change=20)
    theirs.coefs_, theirs.intercepts_ = [layer[:-1] for layer in start], [layer[-1] for layer in start]
    for own, other in zip(naive.layers_of(ours), naive.layers_of(theirs.fit(table, y)), strict=True):
        assert_allclose(own, other, atol=1e-9)


@pytest.mark.parametrize("kind", [fastml.MLPClassifier, fastml.Autoencoder])
def test_parts_threads_and_layouts_give_one_model(kind, monkeypatch):
    rows, y = naive.sparse_rows(150, 200, 0.02), np.arange(150) % 4
    model = kind((70, 9), batch_size=64, max_iter=3, tol=None, alpha=0.1)
    whole = naive.layers_of(model.fit(rows, y))
    monkeypatch.setattr(backprop, "_TASK_PRODUCTS", 100)
    monkeypatch.setattr(network, "_BLOCK_PRODUCTS", 100)
    for layout in rows, rows.toarray():
        alone, threaded = (naive.layers_of(model.set_params(n_jobs=n_jobs).fit(layout, y)) for n_jobs in (1, 3))
        for expected, first, second in zip(whole, alone, threaded, strict=True):
            assert_array_equal(first, second)
            assert_allclose(first, expected, atol=1e-9)
        is_classifier = kind is fastml.MLPClassifier
        outputs = model.decision_function(layout) if is_classifier else model.inverse_transform(model.transform(layout))
        assert_allclose(outputs, naive.scores(whole, model.activation, rows), atol=1e-8)


@pytest.mark.parametrize("n_threads", [1, 4])
def test_a_worker_pool_keeps_the_order_and_passes_errors_on(n_threads):
    with WorkerPool(n_threads) as pool:
        for n_tasks in 1, 2, 50:
            assert pool.run([lambda k=k: k for k in range(n_tasks)]) == list(range(n_tasks))
    with pytest.raises(ZeroDivisionError), WorkerPool(n_threads) as pool:
        pool.run([lambda: np.ones(10**6).sum(), lambda: 1 / 0, int])
    assert not any(thread.is_alive() for thread in pool._workers)
