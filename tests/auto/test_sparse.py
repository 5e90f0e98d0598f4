import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array
from sklearn.datasets import dump_svmlight_file
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastml
from fastml import SparseClassifier, SparseRanker, SparseRegressor
from tests.auto.numeric_problems import label_table, numbers, queries, unscaled
from tests.models.linear.problems import wide_rows


def scaled(peer):
    return make_pipeline(StandardScaler(), peer)


@pytest.mark.parametrize(("n_rows", "n_classes", "slack"), [(200, 2, 0.04), (5000, 2, 0.004), (5000, 5, 0.03)])
def test_unscaled_columns_give_scikit_learns_log_loss_on_scaled_ones(n_rows, n_classes, slack):
    train, (X, y) = unscaled(n_rows, n_classes), unscaled(5000, n_classes, seed=1)
    model, peer = SparseClassifier().fit(*train), scaled(LogisticRegression()).fit(*train)
    assert log_loss(y, model.predict_proba(X)) < log_loss(y, peer.predict_proba(X)) + slack
    assert model.score(X, y) > peer.score(X, y) - slack - 0.005


def test_wide_sparse_rows_match_scikit_learn():
    X, y = wide_rows(4000, 5000, n_classes=2)
    peer = LogisticRegression(C=10).fit(X[:3000], y[:3000])
    assert SparseClassifier().fit(X[:3000], y[:3000]).score(X[3000:], y[3000:]) > peer.score(X[3000:], y[3000:]) - 0.02


def test_label_sets_match_scikit_learn():
    train, (X, truth) = label_table(3000, 20), label_table(2000, 20, seed=1)
    model, peer = SparseClassifier().fit(*train), scaled(OneVsRestClassifier(LogisticRegression())).fit(*train)
    own, expected = (log_loss(truth.ravel(), fitted.predict_proba(X).ravel()) for fitted in (model, peer))
    assert own < expected + 0.003


@pytest.mark.parametrize("n_rows", [100, 5000])
def test_regression_matches_least_squares(n_rows):
    train, test = numbers(n_rows), numbers(3000, seed=1)
    assert (
        SparseRegressor().fit(*train).score(*test)
        > scaled(LinearRegression()).fit(*train).score(*test) - 2 / n_rows - 0.001
    )


def test_one_wild_row_does_not_wreck_the_model():
    (X, y), test = unscaled(3000, 2), unscaled(3000, 2, seed=1)
    expected = SparseClassifier().fit(X, y).score(*test)
    X[0, 5:7] *= 1e6
    assert SparseClassifier().fit(X, y).score(*test) > expected - 0.01


def test_short_rows_that_repeat_are_each_evidence():
    X = np.tile(np.eye(2), (5000, 1))
    y = np.random.default_rng(0).random(10_000) < X @ [0.9, 0.3]
    assert_allclose(SparseClassifier().fit(X, y).predict_proba(np.eye(2))[:, 1], [0.9, 0.3], atol=0.02)


def test_the_ranker_matches_sgd_ranker_and_knows_its_score():
    train, test = queries(400), queries(400, seed=1)
    model = SparseRanker().fit(*train)
    assert model.score(*test) == pytest.approx(fastml.SGDRanker().fit(*train).score(*test), abs=0.005)
    assert model.held_out_.ndcg_at_10 == pytest.approx(model.score(*test), abs=0.05)
    assert model.held_out_.random_ndcg_at_10 < 0.7
    with pytest.raises(ValueError, match="no pair"):
        SparseRanker().fit([[1], [2]], [0, 1], ["tea", "jam"])


def test_a_file_gives_the_model_of_its_matrix_and_takes_any_width(tmp_path):
    X, y = unscaled(300, 3)
    X = X.astype(np.float32).astype(float)
    dump_svmlight_file(X, y, str(tmp_path / "train"))
    model, expected = SparseClassifier().fit_file(tmp_path / "train"), SparseClassifier().fit(X, y).predict_proba(X)
    assert_allclose(model.predict_proba(np.hstack([X, X])), expected)
    assert model.classes_.tolist() == [0, 1, 2]


def test_a_huge_index_costs_nothing(tmp_path):
    (tmp_path / "train").write_text("+1 2000000000:1\n-1 0:1\n1 2000000000:2\n")
    SparseClassifier().fit_file(tmp_path / "train").save(tmp_path / "model")
    model = fastml.load(tmp_path / "model")
    assert model.predict(csr_array(([1.0], [2000000000], [0, 1]), (1, 2**31 - 1))).tolist() == [1]
    assert (model.spellings_, (tmp_path / "model").stat().st_size < 5000) == (["-1", "+1"], True)


@pytest.mark.parametrize(
    ("content", "task", "is_multilabel"),
    [
        ("0 1:1\n1 2:1\n 3:1\n", None, False),
        ("0 1:1\n1 2:1\n 3:1\n", "multilabel", True),
        ("0,1,1 1:1\n1 2:1\n 3:1\n", None, True),
    ],
)
def test_a_row_without_labels_is_an_empty_set_or_is_left_out(content, task, is_multilabel, tmp_path, recwarn):
    (tmp_path / "train").write_text(content)
    model = SparseClassifier().fit_file(tmp_path / "train", task=task)
    assert (model.is_multilabel_, model.n_examples_) == (is_multilabel, 3 if is_multilabel else 2)
    assert ["Left out 1 row" in str(warning.message) for warning in recwarn] == [True] * (not is_multilabel)


def test_a_small_difference_between_two_columns_is_learnt():
    rng = np.random.default_rng(0)
    common, gap = rng.normal(size=(2, 6000))
    X, y = np.column_stack([common, common + 0.01 * gap, rng.normal(size=6000)]), gap + 0.1 * rng.normal(size=6000)
    assert SparseRegressor().fit(X[:3000], y[:3000]).score(X[3000:], y[3000:]) > 0.985
    assert SparseClassifier().fit(X[:3000], y[:3000] > 0).score(X[3000:], y[3000:] > 0) > 0.95


@pytest.mark.parametrize("n_rare", [600, 3000])
def test_a_rare_class_keeps_its_share_of_the_probability(n_rare):
    rng, y = np.random.default_rng(0), np.arange(250_000) < n_rare
    X = rng.normal(size=(len(y), 2)) + y[:, None]
    assert SparseClassifier().fit(X, y).predict_proba(X)[:, 1].sum() == pytest.approx(n_rare, rel=0.04)


@pytest.mark.parametrize("values", ["binary", "measured"])
def test_duplicates_of_short_wide_rows_do_not_flatter_the_held_out_score(values):
    rng, length = np.random.default_rng(0), 10 if values == "binary" else 4
    data = np.ones(1000 * length) if values == "binary" else rng.random(1000 * length)
    X = csr_array((data, rng.integers(0, 5000, len(data)), np.arange(1001) * length))
    order = np.tile(np.arange(1000), 4)
    assert SparseClassifier().fit(X[order], rng.integers(0, 2, 1000)[order]).held_out_.accuracy < 0.6


def test_renamed_classes_are_predicted_and_saved(tmp_path):
    model = SparseClassifier().fit([[0], [1], [8], [9]], [0, 0, 1, 1])
    model.classes_, model.spellings_ = np.array([-1, 1]), ["-1", "+1"]
    model.save(tmp_path / "model")
    for copy in model, fastml.load(tmp_path / "model"):
        assert copy.predict([[0], [9]]).tolist() == copy.predict_top([[0], [9]], 1)[0].ravel().tolist() == [-1, 1]
        assert copy.spellings_ == ["-1", "+1"]
