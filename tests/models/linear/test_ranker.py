import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_svmlight_file
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import ndcg_score
from sklearn.model_selection import GroupKFold
from sklearn.svm import LinearSVC

import fastml
from fastml import SGDRanker
from fastml.core.ranking import ndcg_by_query


def ranking_problem(n_rows, n_queries, seed=0):
    """Correlated columns, and three grades of which the best is rare. A query's rows are scattered."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 8)) + rng.normal(size=(n_rows, 1))
    utility = X @ np.linspace(-1, 1.5, 8) + 2 * rng.normal(size=n_rows)
    return X, np.digitize(utility, [1, 4]), rng.integers(n_queries, size=n_rows)


def all_pairs(X, y, ids):
    """Each pair's difference, with every other one turned round; its sign; and its share of the objective."""
    are_partners = (ids[:, None] == ids) & (y[:, None] != y)
    better, worse = np.nonzero(are_partners & (y[:, None] > y))
    n_partners, signs = are_partners.sum(axis=1), np.resize([1, -1], len(better))
    shares = 1 / n_partners[better] + 1 / n_partners[worse]
    return (X[better] - X[worse]) * signs[:, None], signs, shares / shares.sum()


def cosine(a, b):
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)


X, Y, IDS = ranking_problem(1500, 100)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge", "log_loss"])
@pytest.mark.parametrize("alpha", [1e-4, 1e-2])
def test_it_finds_the_minimum_over_all_pairs(loss, alpha):
    pairs, signs, shares = all_pairs(X, Y, IDS)
    units = np.sqrt(shares @ pairs**2 * X.shape[1])
    peer = LogisticRegression(tol=1e-8) if loss == "log_loss" else LinearSVC(loss=loss, max_iter=10**5, random_state=0)
    best = peer.set_params(C=1 / alpha, fit_intercept=False).fit(pairs / units, signs, shares).coef_[0] / units
    assert_allclose(SGDRanker(loss, alpha=alpha).fit(X, Y, IDS).coef_, best, atol=0.06 * np.abs(best).max())


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_units_and_offsets_of_columns_change_nothing(layout, method):
    rng = np.random.default_rng(1)
    units, offsets = np.logspace(-9, 12, 8) * [1, -1, 1, 1, -1, 1, 1, -1], 1e9 * rng.normal(size=(100, 8))
    extreme = np.column_stack([(X + offsets[IDS]) * units, 1e15 * IDS])
    model, plain = getattr(SGDRanker(), method)(layout(extreme), Y, IDS), getattr(SGDRanker(), method)(X, Y, IDS)
    assert_allclose(model.coef_[:-1] * units, plain.coef_, atol=1e-4)
    assert model.coef_[-1] == 0


def test_an_offset_does_not_swallow_the_scores_of_float32_rows():
    table = np.column_stack([X, np.random.default_rng(0).integers(2, size=len(X))]).astype(np.float32)
    shifted = table + np.float32([0] * 8 + [2**23])
    model = SGDRanker().fit(shifted, Y, IDS)
    assert_array_equal(model.predict(shifted).argsort(), model.predict(table).argsort())


def test_it_compares_only_within_queries():
    rows, relevance = [[1], [2], [8], [9]], [2, 3, 0, 1]
    assert SGDRanker().fit(rows, relevance, ["a", "a", "b", "b"]).coef_[0] > 0
    assert SGDRanker().fit(rows, relevance).coef_[0] < 0


def test_the_seed_decides_the_model_and_the_type_of_ids_does_not():
    expected = SGDRanker().fit(X, Y, IDS).coef_
    assert_array_equal(SGDRanker().fit(X, Y * 0.1 - 5, [f"q{i:03}" for i in IDS]).coef_, expected)
    assert (SGDRanker(random_state=1).fit(X, Y, IDS).coef_ != expected).all()


def test_weights_count_by_their_ratios_and_zero_drops_a_row():
    is_kept = np.arange(len(Y)) % 3 > 0
    expected = SGDRanker().fit(X[is_kept], Y[is_kept], IDS[is_kept]).coef_
    assert_allclose(SGDRanker().fit(X, Y, IDS, is_kept * 1e-9).coef_, expected, rtol=1e-6)
    for weights, sign in ([5, 5, 1, 1], 1), ([1, 1, 5, 5], -1):
        assert sign * SGDRanker().fit([[0], [1], [0], [1]], [0, 1, 1, 0], [0, 0, 1, 1], weights).coef_[0] > 0.3


def test_one_query_with_billions_of_pairs_takes_memory_by_its_rows():
    rows, relevance, _ = ranking_problem(100_000, 1)
    SGDRanker().partial_fit(X, Y)  # Compiling takes memory too.
    tracemalloc.start()
    model = SGDRanker().fit(rows, relevance)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300 * len(rows)
    assert model.n_iter_ < 30
    assert cosine(model.coef_, np.linspace(-1, 1.5, 8)) > 0.999


@pytest.mark.parametrize("n_batches", [2, 100])
def test_a_few_epochs_of_partial_fit_come_close_to_fit(n_batches):
    rows, relevance, ids = ranking_problem(10_000, 500)
    rows, model = sp.csr_array(rows * np.logspace(-3, 4, 8), dtype=np.float32), SGDRanker()
    for batch in np.tile(np.arange(n_batches), 3):
        members = ids % n_batches == batch
        model.partial_fit(rows[members], relevance[members], ids[members])
    assert np.corrcoef(model.predict(rows), SGDRanker().fit(rows, relevance, ids).predict(rows))[0, 1] > 0.998


@pytest.mark.parametrize(("extreme", "n_batches"), [(1e3, 1), (1e9, 1), (1e6, 20)])
def test_a_few_outliers_do_not_set_their_columns_scale(extreme, n_batches):
    rows, relevance, ids = ranking_problem(10_000, 500)
    dirty, model = rows.copy(), SGDRanker()
    dirty[::1000, -1] = extreme
    for batch in np.tile(np.arange(n_batches), 3):
        members = ids % n_batches == batch
        model.partial_fit(dirty[members], relevance[members], ids[members])
    for fitted in model, SGDRanker().fit(dirty, relevance, ids):
        assert cosine(fitted.coef_, np.linspace(-1, 1.5, 8)) > 0.99


def test_a_column_that_turns_up_late_and_large_is_learnt():
    model = SGDRanker().partial_fit(X * ([1] * 7 + [1e-6]) * ([0] + [1] * 7), Y, IDS)
    for _ in range(5):
        model.partial_fit(X, Y, IDS)
    assert cosine(model.coef_, SGDRanker().fit(X, Y, IDS).coef_) > 0.99


def test_a_saved_model_resumes_where_it_stopped(tmp_path):
    model = SGDRanker().partial_fit(X, Y, IDS)
    model.save(tmp_path / "model")
    assert_array_equal(fastml.load(tmp_path / "model").partial_fit(X, Y, IDS).coef_, model.partial_fit(X, Y, IDS).coef_)


@pytest.mark.parametrize(("relevance", "ids"), [(Y, np.arange(len(Y))), (IDS % 3, IDS)], ids=["alone", "equal"])
def test_rows_without_a_pair_are_an_error_in_fit_and_change_nothing_in_partial_fit(relevance, ids):
    with pytest.raises(ValueError, match="no pair"):
        SGDRanker().fit(X, relevance, ids)
    model = SGDRanker().partial_fit(X, relevance, ids)
    assert not model.predict(X).any()
    model.partial_fit(X, Y, IDS).partial_fit(X, relevance, ids).partial_fit(X, Y, IDS)
    assert_array_equal(model.coef_, SGDRanker().partial_fit(X, Y, IDS).partial_fit(X, Y, IDS).coef_)


def test_stopping_short_warns():
    with pytest.warns(fastml.ConvergenceWarning, match="max_iter=2"):
        SGDRanker(max_iter=2).fit(X, Y, IDS)
    assert SGDRanker(max_iter=2, tol=None).fit(X, Y, IDS).n_iter_ == 2


def test_score_is_the_mean_ndcg_at_10():
    model = SGDRanker().fit(X, Y, IDS)
    scores = model.predict(X)
    expected = [ndcg_score([Y[query == IDS]], [scores[query == IDS]], k=10) for query in range(100)]
    assert_allclose(scores, X @ model.coef_)
    assert model.score(X, Y, IDS) == pytest.approx(np.mean(expected))


def test_it_matches_a_linear_svm_on_mq2008(data_dir):
    rows, y, ids = load_svmlight_file(data_dir / "svmlight" / "mq2008_test.qid.bz2", query_id=True)
    table, (ours, peers) = rows.toarray(), np.zeros((2, len(y)))
    for train, test in GroupKFold(5, shuffle=True, random_state=0).split(table, groups=ids):
        pairs, signs, _ = all_pairs(table[train], y[train], ids[train])
        peers[test] = LinearSVC(fit_intercept=False).fit(pairs, signs).decision_function(table[test])
        ours[test] = SGDRanker().fit(rows[train], y[train], ids[train]).predict(rows[test])
    assert ndcg_by_query(y, ours, ids).mean() > ndcg_by_query(y, peers, ids).mean() - 0.01
