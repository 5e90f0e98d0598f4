import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastml
from fastml import KMeans, MultinomialNB

CHUNKS = (100, 0, 170, 130)


@pytest.fixture(scope="module")
def counts():
    rng = np.random.default_rng(0)
    y = np.sort(rng.integers(4, size=400))
    X = rng.poisson(0.1 + 0.6 * (np.arange(60) % 4 == y[:, None]))
    return sparse.csr_matrix(X * rng.uniform(0.9, 1.1, X.shape), dtype=np.float32), y


def spread(X, widths=(60,)):
    return da.from_array(X, chunks=(CHUNKS, widths), asarray=False, fancy=False, meta=X[:0, :0])


@pytest.mark.parametrize(
    "params", [{}, {"spherical": True}, {"init": "random", "n_init": 2}, {"tol": 0.5}, {"init": np.eye(6, 60) * 99}]
)
def test_kmeans_takes_the_same_course_whatever_the_parameters(in_process, counts, params):
    X, weights = counts[0], np.r_[np.zeros(100), np.linspace(1, 2, 300)]
    model = KMeans(6, **params).fit(spread(X, (25, 35)), sample_weight=da.from_array(weights, 77))
    alone = KMeans(6, **params).fit(X, sample_weight=weights)
    assert_array_equal(model.labels_, alone.labels_)
    assert (model.n_iter_, model.inertia_) == (alone.n_iter_, pytest.approx(alone.inertia_, rel=1e-5))


def test_dense_blocks_are_counted_too(in_process, counts):
    X, y = counts[0].toarray(), counts[1]
    model = MultinomialNB().fit(da.from_array(X, (150, 60)), da.from_array(y, 90))
    assert_allclose(model.feature_count_, MultinomialNB().fit(counts[0], y).feature_count_)


@pytest.mark.parametrize(
    ("fit", "message"),
    [
        (lambda X, y: MultinomialNB().fit(spread(-X), y), "Partition 0: Negative values"),
        (lambda X, y: MultinomialNB().fit(spread(X), y[1:]), "400 rows, but y has the shape"),
        (lambda X, y: MultinomialNB().fit(spread(X), y, 0 * y), "zero in every row"),
        (lambda X, y: MultinomialNB().fit(spread(X), y, unlabelled=X), "does not run on a Dask cluster"),
        (lambda X, y: MultinomialNB().partial_fit(spread(X), y, [0, 1, 2, 3]), "does not take Dask data"),
        (lambda X, y: KMeans().fit(spread(X * np.nan)), "Partition 0: X contains NaN"),
        (lambda X, y: KMeans(401).fit(spread(X)), "only 400 samples"),
        (lambda X, y: KMeans().predict(spread(X)), "not fitted"),
    ],
)
def test_mistakes_are_named(in_process, counts, fit, message):
    with pytest.raises(ValueError, match=message):
        fit(*counts)


def test_naive_bayes_on_a_cluster_is_that_of_one_machine(client, counts, tmp_path):
    X, y = counts[0], np.array(list("abcd"))[counts[1]]
    weights = np.r_[np.zeros(50), np.linspace(1, 2, 350)]
    model, alone = MultinomialNB().fit(spread(X), y, weights), MultinomialNB().fit(X, y, weights)
    assert_array_equal(model.classes_, alone.classes_)
    assert_allclose(model.feature_count_, alone.feature_count_, rtol=1e-12)
    assert_allclose(model.class_count_, alone.class_count_, rtol=1e-12)
    labels, probabilities = dask.compute(model.predict(spread(X)), model.predict_proba(spread(X, (20, 40))))
    assert_array_equal(labels, alone.predict(X))
    assert_allclose(probabilities, alone.predict_proba(X))
    model.save(tmp_path / "m")
    assert_array_equal(fastml.load(tmp_path / "m").predict(X), labels)


def test_kmeans_on_a_cluster_is_that_of_one_machine(client, counts, comes_to_rest):
    X = counts[0]
    alone, model = KMeans(4, max_iter=4).fit(X), KMeans(4, max_iter=4).fit(spread(X))
    assert_array_equal(model.labels_, alone.labels_)
    assert_allclose(model.cluster_centers_, alone.cluster_centers_, atol=1e-5)
    assert comes_to_rest()
    labels, distances = dask.compute(model.predict(spread(X)), model.transform(spread(X)))
    assert_array_equal(labels, alone.labels_)
    assert_allclose(distances, alone.transform(X), rtol=1e-4)
