import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import cluster
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import check_clustering

import fastml
from fastml import KMeans
from fastml.core.model_file import State
from fastml.models.cluster import centers
from tests.models.cluster import naive

LAYOUTS = pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
TABLE = np.random.default_rng(0).normal(size=(600, 8)) * (np.random.default_rng(1).random((600, 8)) < 0.7)
WEIGHTS = np.random.default_rng(2).random(600) + 0.1


@LAYOUTS
@pytest.mark.parametrize("stopping", [{}, {"max_iter": 3}, {"tol": 0.05}, {"tol": 0}])
def test_it_agrees_with_scikit_learn(layout, stopping):
    X, params = layout(TABLE), {"n_clusters": 6, "init": TABLE[:6], **stopping}
    ours, theirs = (kind(**params).fit(X, sample_weight=WEIGHTS) for kind in (KMeans, cluster.KMeans))
    assert_array_equal(ours.labels_, theirs.labels_)
    assert_array_equal(ours.predict(X), ours.labels_)
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-12)
    assert_allclose(ours.transform(X), theirs.transform(X))
    assert (ours.inertia_, ours.n_iter_) == (pytest.approx(theirs.inertia_), theirs.n_iter_)
    assert ours.score(X[:50], sample_weight=WEIGHTS[:50]) == pytest.approx(theirs.score(X[:50], None, WEIGHTS[:50]))


def test_scikit_learns_check_for_clusterers():
    check_clustering("KMeans", KMeans())


@LAYOUTS
@pytest.mark.parametrize("spherical", [False, True])
def test_the_objective_never_rises(layout, spherical):
    init = np.vstack([TABLE[:3], TABLE[:3], np.full(8, 50)])  # Some clusters start empty.
    models = [KMeans(7, init=init, max_iter=rounds, tol=0, spherical=spherical) for rounds in range(1, 20)]
    inertias = [model.fit(layout(TABLE), sample_weight=WEIGHTS).inertia_ for model in models]
    assert (np.diff(inertias) <= 0).all()
    assert inertias[-1] < inertias[0]
    assert len(set(models[-1].labels_)) == 7


@LAYOUTS
@pytest.mark.parametrize(("far", "dtype"), [(1e4, np.float32), (1e7, np.float32), (1e10, np.float64)])
def test_rows_far_from_zero_are_told_apart(layout, far, dtype):
    table = np.array([[far, 1, 0], [far, 2, 0], [0, 1, 0], [0, 2, 0]], dtype)
    for n_points in 2, 4:
        model = KMeans(n_points).fit(layout(np.tile(table[:n_points], (7, 1))))
        assert_array_equal(model.cluster_centers_[model.labels_], np.tile(table[:n_points], (7, 1)))
        assert (model.inertia_, model.cluster_centers_.dtype) == (0, dtype)
        assert_array_equal(model.transform(layout(table[:1]))[0, model.labels_[:2]], [0, 1])
        assert_array_equal(model.predict(layout(table[1:2])), model.labels_[1:2])


@LAYOUTS
def test_moving_float32_rows_far_away_changes_little(layout):
    near = make_blobs(500, centers=4, cluster_std=2, random_state=0)[0].astype(np.float32)
    models = [KMeans(4, init=table[:4]).fit(layout(table)) for table in (near, near + 10_000)]
    assert np.mean(models[0].labels_ == models[1].labels_) > 0.99
    assert models[1].inertia_ == pytest.approx(models[0].inertia_, rel=1e-3)


@LAYOUTS
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("init", ["k-means++", "random", TABLE[10:17]])
@pytest.mark.parametrize("points", [TABLE[:3], np.zeros((1, 8))])
def test_more_clusters_than_distinct_points(layout, dtype, init, points):
    X = layout(np.repeat(points, 33, axis=0).astype(dtype))
    with pytest.warns(fastml.ConvergenceWarning, match=f"only {len(points)} of 7 clusters.*distinct"):
        model = KMeans(7, init=init, tol=0).fit(X, sample_weight=WEIGHTS[: X.shape[0]])
    assert model.n_iter_ < 20
    assert model.inertia_ < 1e-10
    assert np.isfinite(model.cluster_centers_).all()


def test_seeding_finds_blobs_that_random_rows_miss_and_restarts_help():
    X, blobs = make_blobs(1000, 10, centers=30, cluster_std=0.2, random_state=0)
    assert adjusted_rand_score(blobs, KMeans(30).fit_predict(X)) == 1
    once, often = (KMeans(30, init="random", n_init=n_init).fit(X) for n_init in (1, "auto"))
    assert KMeans(30).fit(X).inertia_ < often.inertia_ < once.inertia_
    assert often.inertia_ == pytest.approx(-often.score(X))


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_rows_with_zero_weight_are_ignored(init):
    model = KMeans(2, init=init).fit([[0], [1], [1000], [2000]], sample_weight=[1, 1, 0, 0])
    assert sorted(model.cluster_centers_.ravel()) == [0, 1]


@LAYOUTS
def test_a_spherical_model_sees_only_directions(layout):
    stretched = np.vstack([TABLE * 100 * WEIGHTS[:, None], np.zeros(8)])
    model, plain = (KMeans(5, init=TABLE[:5], tol=0, spherical=True).fit(layout(X)) for X in (stretched, TABLE))
    cosines = naive.unit(TABLE) @ model.cluster_centers_.T
    assert_array_equal(model.labels_, [*cosines.argmax(axis=1), 0])
    assert_allclose(model.cluster_centers_, naive.means(naive.unit(TABLE), 1, plain.labels_, TABLE[:5], True))
    assert model.inertia_ == pytest.approx(np.sum(2 - 2 * cosines.max(axis=1)))


@LAYOUTS
@pytest.mark.parametrize("spherical", [False, True])
def test_batches_make_each_centre_the_mean_of_all_its_rows(layout, spherical):
    table, weights = naive.unit(TABLE) if spherical else TABLE, WEIGHTS * 1.05 ** np.arange(600)
    model = KMeans(4, tol=0, spherical=spherical).partial_fit(layout(TABLE[:40]), sample_weight=weights[:40])
    labels = model.labels_
    for stop in range(60, 601, 20):
        batch, earlier = layout(TABLE[stop - 20 : stop]), model.cluster_centers_
        copy, labels = earlier.copy(), np.append(labels, model.predict(batch))
        model.partial_fit(batch, sample_weight=weights[stop - 20 : stop])
        assert_allclose(model.cluster_centers_, naive.means(table[:stop], weights[:stop], labels, earlier, spherical))
        assert_array_equal(model.labels_, model.predict(batch))
        assert_array_equal(earlier, copy)


def test_batches_seldom_pass_over_the_centres(monkeypatch):
    passes, rescale = [], centers.rescale
    model = KMeans(4).fit(sp.csr_array(TABLE[:30]))
    monkeypatch.setattr(centers, "rescale", lambda *args: passes.append(1) or rescale(*args))
    for first in np.tile(np.arange(0, 600, 30), 5):
        model.partial_fit(sp.csr_array(TABLE[first : first + 30]))
    assert 1 <= len(passes) <= 2


def test_a_later_batch_fills_an_empty_cluster():
    with pytest.warns(fastml.ConvergenceWarning):
        model = KMeans(3).partial_fit([[0], [0], [1]])
    assert sorted(model.partial_fit([[9], [0]]).cluster_centers_.ravel()) == [0, 1, 9]


def test_partial_fit_continues_identically_after_loading(tmp_path):
    model = KMeans(5).fit(TABLE[:100]).partial_fit(TABLE[100:200])
    model.save(tmp_path / "model")
    twins = fastml.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))
    model.partial_fit(TABLE[200:])
    for twin in twins:
        assert_array_equal(twin.partial_fit(TABLE[200:]).cluster_centers_, model.cluster_centers_)


@pytest.mark.parametrize("change", [{"units": np.ones(4)}, {"weights": -np.ones(5)}, {"sums": np.ones((0, 5))}])
def test_altered_centres_are_refused(change):
    with pytest.raises(ValueError, match=r"wrong shape|empty or have negative"):
        KMeans(5)._restore(State(KMeans(5).fit(TABLE)._state() | change))


def test_rows_of_another_layout_or_precision_get_the_same_answers():
    model = KMeans(6).fit(sp.csr_array(TABLE, dtype=np.float32))
    for X in TABLE, sp.csr_array(TABLE), TABLE.astype(np.float32):
        assert_array_equal(model.predict(X), model.labels_)
        assert model.transform(X).dtype == X.dtype


@pytest.mark.parametrize(
    ("params", "X", "message"),
    [
        ({"n_clusters": 9}, TABLE[:5], "n_clusters is 9, but X has only 5 samples"),
        ({"init": TABLE[:3]}, TABLE, r"init must have the shape \(8, 8\)"),
        ({"init": TABLE[:8] * np.nan}, TABLE, "init contains NaN"),
        ({"init": TABLE[:8] * 0, "spherical": True}, TABLE, "Row 0 of init is zero"),
        ({"spherical": True}, TABLE * 0, "needs directions"),
        ({"n_clusters": 5000}, sp.eye_array(5000, 2**31 - 1, format="csr"), "Use fewer clusters"),
    ],
)
def test_mistakes_are_named(params, X, message):
    with pytest.raises(ValueError, match=message):
        KMeans(**params).fit(X)


def test_a_batch_must_suit_the_model():
    with pytest.raises(ValueError, match="has changed since the first batch"):
        KMeans(3).fit(TABLE).set_params(n_clusters=4).partial_fit(TABLE)


def test_sparse_starting_centres_are_saved(tmp_path):
    KMeans(3, init=sp.coo_array(TABLE[:3])).fit(TABLE).save(tmp_path / "model")
    assert_array_equal(fastml.load(tmp_path / "model").init.toarray(), TABLE[:3])
